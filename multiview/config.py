"""The classifier's options, its two recipes, and the names of views."""

import math
from dataclasses import dataclass
from typing import Literal

from mdl_tools.errors import require, require_interval, require_non_negative, require_positive
from spectrum_core.options import RunConfig, circumstance


@dataclass(frozen=True)
class Level:
    """The maxima of a distortion."""

    erased: float
    degrees: float
    scale: float
    shift: float


LEVELS = {
    "clean": None,
    "light": Level(0.05, 5, 0.1, 0),
    "medium": Level(0.1, 7.5, 0.2, 0),
    "heavy": Level(0.2, 10, 0.4, 0.2),
    "ultimate": Level(0.4, 20, 0.5, 0.4),
}
OCCLUSIONS = ("L", "R", "U", "B", "LU", "RU", "LB", "RB")


def parse_view(name: str) -> tuple[str, Level | None]:
    """The sides kept, and the distortion, of a name such as `L+heavy`."""
    parts = [part.strip() for part in name.split("+")]
    sides, levels = (
        [p.upper() for p in parts if p.upper() in OCCLUSIONS],
        [p.lower() for p in parts if p.lower() in LEVELS],
    )
    require(
        len(sides) <= 1 and len(levels) <= 1 and len(sides + levels) == len(parts),
        f"unknown view {name!r}; a view is a level ({', '.join(LEVELS)}), "
        f"an occlusion ({', '.join(OCCLUSIONS)}) or both, as in L+heavy",
    )
    return "".join(sides), LEVELS[levels[0]] if levels else None


MAX_JOINT_WEIGHTS = 2**26  # C·M^K


def require_dense_size(classes: int, views: int, components: int) -> None:
    require(
        classes * components**views <= MAX_JOINT_WEIGHTS,
        f"each class needs M^K = {components}^{views} joint weights, which passes the limit of "
        f"{MAX_JOINT_WEIGHTS:,} for all classes; give --joint-rank (joint_rank in Python), such as 8",
    )


RegularizerName = Literal["none", "vib", "cdvib", "marginal", "gpm", "l2", "spiked"]
DEFAULT_BETAS = {"none": 0.0, "l2": 0.01, "vib": 0.01, "cdvib": 0.003, "marginal": 0.3, "gpm": 0.3, "spiked": 0.003}


@dataclass(frozen=True, kw_only=True)
class MultiviewConfig(RunConfig):
    views: str | None = None
    """Such as light,heavy or L+heavy,R+heavy. Default: the data's own views, or the data as one view."""
    regularizer: RegularizerName = "gpm"
    """l2, on μ, is a control. So is gpm with --components 1. spiked, the exact KL of spectra, is for small bounds."""
    beta: float | None = None
    """β, the regularizer's weight. Default: 0.3 for gpm and marginal, 0.01 for vib and l2, and otherwise 0.003."""
    latent: Literal["spectrum", "gaussian"] = "spectrum"
    latent_dim: int = 64
    """d, in each view."""
    threshold: float = 0.5
    """a."""
    bound: float = 3.0
    """b."""
    least_sigma: float = 0.0
    """Added to every σ. Such noise pushes μ away from a and b, so that a spectrum is sure of its value."""
    head: Literal["latents", "patterns"] = "latents"
    """patterns: the head sees only which dimensions of μ spike."""
    pattern_penalty: float = 0.0
    """The weight on the pattern's code length given the class, in nats."""

    encoder: Literal["cnn4", "resnet18", "mlp"] | None = None
    """Default: cnn4 for images, mlp for features."""
    weights: str = "imagenet"
    """ResNet18's start: imagenet (torchvision's), random, or a .pth or .safetensors file."""
    fresh_views: bool = False
    """Draw the training views anew each epoch. This is augmentation."""
    shared_distortion: bool = False
    """One affine distortion for a view's whole split, as in the paper's released code."""

    recipe: Literal["modern", "paper"] = "modern"
    """modern: AdamW on one cycle. paper: Adam at 1e-4 for 200 epochs, on 32×32 inputs."""
    epochs: int | None = None
    """Default: enough for 600 steps, from 8 to 40; 200 in the paper's recipe."""
    learning_rate: float | None = None
    weight_decay: float | None = None
    """Decoupled, as in AdamW. Default: 0.05, and 0 in the paper's recipe."""
    batch_size: int = 128

    components: int = 5
    """M, the Gaussians of each class in each view."""
    lossy: bool = True
    scale: float | None = None
    """s in the lossy regularizer. Default: √(Kd), and √d for marginal."""
    variance_floor: float = 0.5
    """f in the lossy regularizer."""
    rates: tuple[float, float, float] = (0.9, 0.0005, 0.9)
    """How fast the prior's means, variances and weights move."""
    prior_noise: float = 0.0
    """The deviation of the noise that is added to the prior's means and variances at each update."""
    joint_rank: int | None = None
    """Write the joint weights as a mixture of this many products, for many views."""

    parallel: Literal["data", "views"] | None = None
    """Under torchrun. data: ranks share each batch. views: a server, and a client for each view."""
    timeout: float = circumstance(60.0)
    """Seconds that a process waits for a silent peer before it stops."""
    mixed_precision: bool = True
    """On a GPU, run the encoders in bfloat16."""
    batch_encoders: bool | None = circumstance(None)
    """Run alike encoders as one batched computation. Default: on a GPU only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.view_names:
            parse_view(name)
        require_interval(self.threshold, self.bound)
        positive = "latent_dim epochs learning_rate batch_size components scale joint_rank timeout"
        require_positive(**{name: getattr(self, name) for name in positive.split()})
        non_negative = "beta least_sigma pattern_penalty weight_decay variance_floor prior_noise"
        require_non_negative(**{name: getattr(self, name) for name in non_negative.split()})
        require(all(0 <= rate <= 1 for rate in self.rates), f"rates must be from 0 to 1, got {self.rates}")
        if self.regularizer == "gpm" and not self.joint_rank:  # before the data tells the classes, take two
            require_dense_size(2, len(self.view_names), self.components)
        gated = self.head == "patterns" or self.pattern_penalty > 0
        require(
            self.latent == "spectrum" or not gated,
            "--head patterns and --pattern-penalty need --latent spectrum",
        )
        require(
            self.regularizer != "spiked" or (self.latent, self.head) == ("spectrum", "latents"),
            "--regularizer spiked needs --latent spectrum and --head latents",
        )
        require(
            self.parallel != "views" or (self.regularizer in ("gpm", "marginal") and not gated),
            "--parallel views takes --regularizer gpm or marginal (with --beta 0 for none), on --head latents",
        )

    @property
    def view_names(self) -> tuple[str, ...]:
        return () if self.views is None else tuple(name.strip() for name in self.views.split(","))

    @property
    def effective_beta(self) -> float:
        return DEFAULT_BETAS[self.regularizer] if self.beta is None or self.regularizer == "none" else self.beta

    def scale_for(self, views: int) -> float:
        return self.scale or (self.latent_dim * (1 if self.regularizer == "marginal" else views)) ** 0.5

    def epochs_for(self, samples: int) -> int:
        modern = min(max(math.ceil(600 * self.batch_size / samples), 8), 40)
        return self.epochs or (200 if self.recipe == "paper" else modern)
