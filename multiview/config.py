"""The classifier's options and its recipes."""

from dataclasses import dataclass
from typing import Literal

from mdl_tools.errors import require, require_interval, require_non_negative, require_positive
from multiview import limits
from multiview.view_names import parse_view
from spectrum_core.options import RunConfig, require_network, runtime_option

ENCODERS = ("cnn4", "resnet18", "mlp")
RegularizerName = Literal["none", "vib", "cdvib", "marginal", "gpm", "l2", "spiked"]
RecipeName = Literal["patterns", "standard", "modern", "paper"]
DEFAULT_BETAS = {"none": 0.0, "l2": 0.01, "vib": 0.01, "cdvib": 0.003, "marginal": 0.3, "gpm": 0.3, "spiked": 0.003}
PATTERN_PENALTY = 0.02  # in the patterns recipe, for one or two views
MANY_VIEWS_RANK = 8  # of the joint weights, where there are too many to hold each one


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
    pattern_penalty: float | None = None
    """The weight on a spectrum's code length in nats: its pattern given the class, and its values.
    Default: 0.02 in the patterns recipe (0.04 / K for K > 2 views), and otherwise 0."""
    value_nats: float = 0.5
    """What the pattern penalty charges for each active value. At 0, gates that are always open cost nothing."""
    view_dropout: float = 0.0
    """The chance that a step hides each view of a sample from the head. It trains for missing views."""
    input_dropout: float = 0.0
    """The chance that a step sets each feature or pixel to its mean. It is for the built-in encoders."""
    label_smoothing: float = 0.0
    """The share of each label that the cross-entropy spreads evenly over all classes."""

    encoder: str | None = None
    """cnn4, resnet18, mlp, or MODULE:FACTORY for your own. Default: cnn4 for images, mlp for features."""
    weights: str = "imagenet"
    """ResNet18's start: imagenet (torchvision's), random, or a .pth or .safetensors file."""
    fresh_views: bool = False
    """Draw the training views anew each epoch. This is augmentation."""
    shared_distortion: bool = False
    """One affine distortion for a view's whole split, as in the paper's released code."""

    recipe: RecipeName = "patterns"
    """modern: AdamW on one cycle. standard: the same, tuned for CNN4 and ResNet18. patterns: standard, with the
    pattern penalty, so that patterns carry the class. paper: Adam at 1e-4 for 200 epochs, on 32×32 inputs."""
    epochs: int | None = None
    """Default: enough for 600 steps, from 8 (6 with several --views) to 40; 200 in the paper's recipe."""
    learning_rate: float | None = None
    weight_decay: float | None = None
    """Decoupled, as in AdamW. Default: 0.05; 0.2 for CNN4 in the standard recipe, and 0 in the paper's recipe."""
    batch_size: int = 128
    until_loss: float | None = None
    """Train at a constant rate until the training cross-entropy is under this. --epochs is then the most allowed."""
    label_noise: float = 0.0
    """The share of the training labels that are replaced by another class."""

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
    """Write the joint weights as a mixture of this many products. Default: 8, if there are too many to hold."""

    parallel: Literal["data", "views"] | None = None
    """Under torchrun. data: ranks share each batch. views: a server, and a client for each view."""
    timeout: float = runtime_option(60.0)
    """Seconds that a process waits for a silent peer before it stops."""
    mixed_precision: bool = True
    """On a GPU, run the encoders in bfloat16."""
    batch_encoders: bool | None = runtime_option(None)
    """Run alike encoders as one batched computation. Default: on a GPU only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.view_names:
            parse_view(name)
        require_network("encoder", self.encoder, ENCODERS)
        require_interval(self.threshold, self.bound)
        positive = "latent_dim epochs learning_rate batch_size components scale joint_rank timeout until_loss"
        require_positive(**{name: getattr(self, name) for name in positive.split()})
        non_negative = "beta least_sigma pattern_penalty value_nats weight_decay variance_floor prior_noise"
        require_non_negative(**{name: getattr(self, name) for name in non_negative.split()})
        require(all(0 <= rate <= 1 for rate in self.rates), f"rates must be from 0 to 1, got {self.rates}")
        for name in ("view_dropout", "input_dropout", "label_smoothing", "label_noise"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and under 1, got {getattr(self, name)}")
        require(
            self.parallel != "views" or self.until_loss is None,
            "--until-loss needs the whole model in one process; leave out --parallel views",
        )
        require(
            not self.input_dropout or self.encoder in (None, *ENCODERS),
            "--input-dropout is for the built-in encoders; put a Dropout layer into your own",
        )
        self._require_within_limits()
        require(
            self.latent == "spectrum" or not (self.head == "patterns" or self.pattern_penalty),
            "--head patterns and --pattern-penalty need --latent spectrum",
        )
        require(
            self.regularizer != "spiked" or (self.latent, self.head) == ("spectrum", "latents"),
            "--regularizer spiked needs --latent spectrum and --head latents",
        )
        require(
            self.parallel != "views" or self.regularizer in ("gpm", "marginal"),
            "--parallel views takes --regularizer gpm or marginal (with --beta 0 for none)",
        )

    def _require_within_limits(self) -> None:
        limits.require_at_most(limits.MAX_LATENT_DIM, latent_dim=self.latent_dim)
        limits.require_at_most(limits.MAX_COMPONENTS, components=self.components)
        limits.require_at_most(limits.MAX_JOINT_RANK, joint_rank=self.joint_rank)
        limits.require_at_most(limits.MAX_VIEWS, views=len(self.view_names))
        limits.require_at_most(limits.MAX_TIMEOUT_SECONDS, timeout=self.timeout)
        reals = "beta bound least_sigma pattern_penalty value_nats learning_rate weight_decay scale variance_floor"
        limits.require_at_most(limits.MAX_REAL, **{name: getattr(self, name) for name in reals.split()})
        limits.require_at_most(limits.MAX_REAL, prior_noise=self.prior_noise)
        self.require_model_size(classes=2, views=max(1, len(self.view_names)))  # the least that any data can have

    def require_model_size(self, classes: int, views: int) -> None:
        """Refuse a model that is too large, before any part of it is built."""
        limits.require_values(classes * views * self.latent_dim, "the head (C·K·d)", "lower --latent-dim")
        if self.has_components:
            limits.require_prior_size(classes, views, self.components, self.latent_dim)

    def require_step_size(self, batch_size: int, views: int) -> None:
        components = self.components if self.has_components else 1
        values = batch_size * views * components * max(self.latent_dim, self.joint_rank or 1)
        limits.require_values(values, "a step (B·K·M·d)", "lower --batch-size, --components or --latent-dim")

    @property
    def is_tuned(self) -> bool:
        """Whether the recipe adds our settings for CNN4 and ResNet18 to the modern one. Other encoders get none."""
        return self.recipe in ("standard", "patterns")

    @property
    def tunes_cnn4(self) -> bool:
        """Whether views that are images get CNN4's tuned settings."""
        return self.is_tuned and self.encoder in (None, "cnn4")

    @property
    def fine_tunes_resnet(self) -> bool:
        return self.is_tuned and self.encoder == "resnet18" and self.weights != "random"

    @property
    def has_components(self) -> bool:
        return self.regularizer in ("gpm", "marginal", "cdvib")

    def coupling_rank(self, classes: int, views: int) -> int | None:
        """R, or None for dense joint weights. For `marginal` they are one product, which leaves each view to itself."""
        if self.regularizer == "marginal":
            return 1
        dense_weights_fit = classes * self.components**views <= limits.MAX_JOINT_WEIGHTS
        return self.joint_rank or (None if dense_weights_fit else MANY_VIEWS_RANK)

    @property
    def view_names(self) -> tuple[str, ...]:
        return () if self.views is None else tuple(name.strip() for name in self.views.split(","))

    @property
    def effective_beta(self) -> float:
        """The regularizer's weight β, as it is used."""
        return DEFAULT_BETAS[self.regularizer] if self.beta is None or self.regularizer == "none" else self.beta

    def pattern_penalty_for(self, views: int) -> float:
        """The pattern penalty, as it is used. Each of many views adds less to the head, so each is charged less."""
        if self.pattern_penalty is not None:
            return self.pattern_penalty
        head_reads_spectra = (self.latent, self.head) == ("spectrum", "latents")
        if self.recipe == "patterns" and head_reads_spectra and self.regularizer != "spiked":  # it has its own code
            return PATTERN_PENALTY * min(1, 2 / views)
        return 0.0

    @property
    def prices_values(self) -> bool:
        """Whether the pattern penalty charges for active values. A head on patterns reads none."""
        return self.head == "latents" and self.value_nats > 0 and self.pattern_penalty_for(views=1) > 0

    def scale_for(self, views: int) -> float:
        """s: by default √(Kd), where K is the number of views that the prior takes together."""
        together = 1 if self.regularizer == "marginal" else views
        return self.scale or (self.latent_dim * together) ** 0.5
