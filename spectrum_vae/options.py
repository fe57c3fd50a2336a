"""The options of `train-vae`."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal

from mdl_tools.criteria import Criteria
from mdl_tools.errors import require, require_interval, require_non_negative, require_positive
from spectrum_core.options import RunConfig, require_network

ENCODERS, DECODERS = ("auto", "mlp", "conv"), ("affine", "mlp", "conv")
MAX_PATTERNS, MAX_KINDS = 64, 256
NEURAL_ONLY = "kinds", "kind_dim", "kind_share", "encoder", "remainder"
KINDS = 12
STORED_BY_BOXES = ("kinds", KINDS), ("encoder", "mlp"), ("remainder", "box")  # in their checkpoints
MAX_LATENT_DIM = 2**16  # far above any use: the spectra of 50,000 samples would take 13 GB
LEAST_EPSILON, LARGEST_EPSILON = 1e-18, 1e18  # errors are squared in float32


def require_epsilon(epsilon: float | None) -> None:
    require_positive(epsilon=epsilon)
    require(
        epsilon is None or LEAST_EPSILON <= epsilon <= LARGEST_EPSILON,
        f"epsilon must be from {LEAST_EPSILON:g} to {LARGEST_EPSILON:g}, for its square to fit float32, got {epsilon}",
    )


@dataclass(frozen=True, kw_only=True)
class VAEConfig(Criteria, RunConfig):
    needs_labels: ClassVar[bool] = False

    model: Literal["box", "neural"] = "neural"
    """neural: networks, and patterns that are kinds of sample. box: a rotated and clipped PCA, with no network."""
    epsilon: float | None = None
    """ε, the L2 error allowed after quantizing. Default: ¾ of the samples' RMS distance from their mean."""
    gates: Literal["codebook", "free"] = "codebook"
    """codebook: a few patterns, by construction. free: each dimension spikes on its own, as in the paper."""
    decoder: str = "affine"
    """affine; mlp or conv, which add a network beside it; or your own MODULE:FACTORY. The box takes affine or conv."""
    latent_dim: int | None = None
    """The widest pattern's size. Default: as many principal axes as bring every training sample within ε/4."""
    epochs: int = 40
    """An epoch is 40 steps. The box model takes this many, and a neural model three to five times as many."""
    patterns: int = 12
    """The most patterns that the box, or a neural model's remainder, holds."""
    coverage: float = 0.99
    """The share of unseen samples that should be within ε/2. It sets the margin."""
    margin_rule: Literal["steady", "worst"] = "steady"
    """steady fits a tail to the validation errors. worst follows the worst of them, and varies with the seed."""
    threshold: float = 1.0
    """a."""
    bound: float = 3.0
    """b."""
    activity_penalty: float = 0.01
    """Free gates: bits charged for each spiking dimension."""
    entropy_penalty: float = 1.0
    """Free gates: bits charged for each bit of pattern entropy."""

    kinds: int | None = None
    """Neural: M, the number of kinds. Those too rare for --min-dominant-ratio are merged away.
    Default: 12, and up to 20 for a large data set where the values come by projection."""
    kind_dim: int | None = None
    """Neural: r, the size of a kind's block. Default: 12 to 64 by projection, 12 otherwise, and 32 with free gates."""
    kind_share: float = 0.92
    """Neural: the share of samples that their own kind should bring within ε/2, where there is a remainder.
    Where the values come by projection, these are new samples, as judged by the validation ones."""
    encoder: str = "auto"
    """Neural: the encoder network. mlp, conv, or your own MODULE:FACTORY. auto: conv from 16 pixels a side."""
    remainder: Literal["auto", "box", "none"] = "auto"
    """Neural: box gives the samples that the kinds miss to a box model. none is the paper's model, pure.
    auto drops the remainder where the validation samples show fewer certified bits without it."""
    values: Literal["auto", "network"] = "auto"
    """Neural: network takes a spectrum's values from the encoder network. auto finds them by projection,
    which certifies fewer bits, unless the decoder is a network, the gates are free or the encoder is your own."""

    def __post_init__(self) -> None:
        Criteria.__post_init__(self)
        RunConfig.__post_init__(self)
        require_network("encoder", self.encoder, ENCODERS)
        require_network("decoder", self.decoder, DECODERS)
        require_interval(self.threshold, self.bound)
        require_epsilon(self.epsilon)
        require_positive(latent_dim=self.latent_dim, epochs=self.epochs)
        require(
            (self.latent_dim or 0) <= MAX_LATENT_DIM,
            f"--latent-dim can be at most {MAX_LATENT_DIM:,}, got {self.latent_dim}",
        )
        require_non_negative(activity_penalty=self.activity_penalty, entropy_penalty=self.entropy_penalty)
        require(1 <= self.patterns <= MAX_PATTERNS, f"patterns must be from 1 to {MAX_PATTERNS}, got {self.patterns}")
        require(0 < self.coverage <= 1, f"coverage must be above 0 and at most 1, got {self.coverage}")
        kinds = KINDS if self.kinds is None else self.kinds
        require(1 <= kinds <= MAX_KINDS, f"kinds must be from 1 to {MAX_KINDS}, got {self.kinds}")
        require_positive(kind_dim=self.kind_dim)
        require(
            kinds * (self.kind_dim or 0) <= MAX_LATENT_DIM,
            f"--kinds times --kind-dim can be at most {MAX_LATENT_DIM:,}, got {kinds} and {self.kind_dim}",
        )
        require(0 < self.kind_share < 1, f"kind_share must be above 0 and under 1, got {self.kind_share}")
        if self.model == "box":
            harmless = (*_neural_defaults().items(), *STORED_BY_BOXES)
            given = [name for name in NEURAL_ONLY if (name, getattr(self, name)) not in harmless]
            flags = [f"--{name.replace('_', '-')}" for name in given]
            flags += [f"--decoder {self.decoder}"] * (self.decoder not in ("affine", "conv"))
            require(not flags, f"the box takes no {' or '.join(flags)}; use --model neural")
        require(
            self.gates == "codebook" or self.decoder in DECODERS,
            "--gates free takes no decoder of your own; leave it out, or use `spike` in a loop of your own",
        )

    @property
    def projects(self) -> bool:
        """Whether a neural model's values come by projection."""
        return (self.values, self.decoder, self.gates) == ("auto", "affine", "codebook") and self.encoder in ENCODERS

    def of_remainder(self, epsilon: float) -> "VAEConfig":
        """The options with which a neural model's remainder is trained."""
        return replace(self, model="box", epsilon=epsilon, gates="codebook", decoder="affine", **_neural_defaults())


def _neural_defaults() -> dict[str, Any]:
    return {field.name: field.default for field in fields(VAEConfig) if field.name in NEURAL_ONLY}
