"""The fields of a VAE's report, which are also its JSON. docs/vae.md explains each."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import pydantic

from mdl_tools.description import Bits
from mdl_tools.patterns import PatternSummary
from spectrum_vae.evidence import Evidence

NOT_READ = pydantic.PlainValidator(lambda value: None)  # for a field that no JSON holds
# The share of no samples is NaN, which is null in JSON.
Share = Annotated[float, pydantic.BeforeValidator(lambda value: math.nan if value is None else value)]


@dataclass(frozen=True)
class Errors:
    mean: float
    max: float
    rounding: float = 0.0  # the most that float32 moved a sample. Errors include it, and are then upper bounds


@dataclass(frozen=True)
class HeldOut:
    """Estimates, from the test samples. The shares have 95% Clopper-Pearson intervals.

    The first share is the subject of the paper's Hypothesis 1, and the second of its Hypothesis 2.
    """

    samples: int
    within_half_epsilon: Share
    known_pattern: Share
    within_epsilon_quantized: float | None  # on a known pattern, and within ε on its grid
    intervals: dict[str, tuple[float, float]]
    # The mean of log₂ |P_m| - log₂(N_m / N), with certified |P_m| and the training samples' N_m, over the test samples
    # that are within ε/2 on a known pattern. None where there is no such sample, or no certificate.
    mean_code: float | None = None

    @classmethod
    def of_no_samples(cls) -> "HeldOut":
        return cls(0, math.nan, math.nan, None, dict.fromkeys(["within_half_epsilon", "known_pattern"], (0.0, 1.0)))


@dataclass(frozen=True)
class Remainder:
    """The shares of samples that go to the model's remainder. Both are 0 where it has none."""

    train: float = 0.0
    held_out: Share = 0.0


@dataclass(frozen=True)
class GridEntry:
    dims: tuple[int, ...]
    count: int
    half_widths: tuple[float, ...]
    levels: tuple[int, ...]
    bits: float
    remainder: bool = False


@dataclass(frozen=True)
class VAEResult:
    path: str
    epsilon: float
    samples: int
    compatible: bool
    failed_conditions: tuple[str, ...]
    smallest_epsilon: float | None  # None where no ε would make the model compatible
    error: Errors
    patterns: PatternSummary
    bits: Bits  # a description length only if the model is compatible
    slack: float | None
    refusal: str | None
    held_out: HeldOut
    grids: list[GridEntry]
    notes: tuple[str, ...]
    evidence: Annotated[Evidence | None, NOT_READ] = field(default=None, repr=False, metadata={"json": False})
    kind: str = "vae"
    version: int = 1
    remainder: Remainder = Remainder()
    remedies: tuple[str, ...] = ()  # what would mend each of the failed conditions
    copies: int = 0  # the held-out samples that copy a training sample, and so are no part of `held_out`
    data_digest: str | None = None  # the same for reports on the same data
