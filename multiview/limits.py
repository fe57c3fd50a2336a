"""The classifier's limits on size. Each is checked before anything of that size is allocated.

They lie far above real use, where d is 64 and M is 5, and are there to refuse a slip of the keyboard at once.
docs/formats.md lists them.
"""

from mdl_tools.errors import require

MAX_LATENT_DIM = 2**16
MAX_COMPONENTS = 2**10
MAX_JOINT_RANK = 2**10
MAX_VIEWS = 2**10
MAX_JOINT_WEIGHTS = 2**26  # C·M^K
MAX_TENSOR_VALUES = 2**28  # in one tensor of the model or of a step: 1 GiB as float32
MAX_LATENT_VALUES = 2**31  # N·K·d, in the latents of a data set: 8 GiB as float32
MAX_FITTED_VALUES = 2**24  # C·K·M·d, in the prior that measuring fits: it needs about fifty float64 copies
MAX_REAL = 1e38  # training computes in float32
MAX_TIMEOUT_SECONDS = 1e9  # torch.distributed counts nanoseconds in 64 bits


def require_at_most(limit: float, **values: float | None) -> None:
    shown = f"{limit:,}" if isinstance(limit, int) else f"{limit:g}"
    for name, value in values.items():
        require(value is None or value <= limit, f"{name} must be at most {shown}, got {value}")


def require_values(values: int, what: str, remedy: str, limit: int = MAX_TENSOR_VALUES) -> None:
    require(values <= limit, f"{what} would hold {values:,} numbers, past the limit of {limit:,}; {remedy}")


def require_prior_size(classes: int, views: int, components: int, dim: int) -> None:
    require_values(classes * views * components * dim, "the prior (C·K·M·d)", "lower --components or --latent-dim")


def require_dense_size(classes: int, views: int, components: int) -> None:
    require_at_most(MAX_VIEWS, views=views)
    require(
        classes * components**views <= MAX_JOINT_WEIGHTS,
        f"each class needs M^K = {components}^{views} joint weights, which passes the limit of "
        f"{MAX_JOINT_WEIGHTS:,} for all classes; give --joint-rank (joint_rank in Python), such as 8",
    )
