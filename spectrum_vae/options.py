"""The options of `train-vae`."""

from dataclasses import dataclass
from typing import Literal

from mdl_tools.criteria import Criteria
from mdl_tools.errors import require, require_interval, require_non_negative, require_positive
from spectrum_core.options import RunConfig

MAX_RUNGS = 64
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
    epsilon: float | None = None
    """ε, the L2 error allowed after quantizing. Default: ¾ of the samples' RMS distance from their mean."""
    gates: Literal["codebook", "free"] = "codebook"
    """codebook: a few nested patterns. free: each dimension spikes on its own, as in the paper."""
    decoder: Literal["affine", "conv"] = "affine"
    """conv also trains a convolutional path beside the affine one, and keeps it if it saves bits."""
    latent_dim: int | None = None
    """d. Default: as many principal axes as bring every training sample within ε/4."""
    epochs: int = 40
    """An epoch finds the hardest samples, and takes 40 steps on them."""
    patterns: int = 12
    """The most patterns that the codebook holds."""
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

    def __post_init__(self) -> None:
        Criteria.__post_init__(self)
        RunConfig.__post_init__(self)
        require_interval(self.threshold, self.bound)
        require_epsilon(self.epsilon)
        require_positive(latent_dim=self.latent_dim, epochs=self.epochs)
        require(
            (self.latent_dim or 0) <= MAX_LATENT_DIM,
            f"--latent-dim can be at most {MAX_LATENT_DIM:,}, got {self.latent_dim}",
        )
        require_non_negative(activity_penalty=self.activity_penalty, entropy_penalty=self.entropy_penalty)
        require(1 <= self.patterns <= MAX_RUNGS, f"patterns must be from 1 to {MAX_RUNGS}, got {self.patterns}")
        require(0 < self.coverage <= 1, f"coverage must be above 0 and at most 1, got {self.coverage}")
