"""The fields of a VAE's report and of a curve, which are also their JSON. docs/vae.md and codec.md explain each."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import pydantic
from torch import Tensor

from mdl_tools.description import Bits
from mdl_tools.patterns import PatternSummary
from spectrum_vae.evidence import Evidence

PCA = "pca"  # the name of its curve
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
class KindSummary:
    """Of the gates' favourite kinds. An agreement is the adjusted mutual information with the labels."""

    counts: dict[int, int]  # each kind's training samples
    agreement: float | None
    held_out_agreement: float | None  # an estimate


@dataclass(frozen=True)
class GridEntry:
    dims: tuple[int, ...]
    count: int
    half_widths: tuple[float, ...]
    levels: tuple[int, ...]
    bits: float
    remainder: bool = False


@dataclass(frozen=True)
class SparseParts:
    """Where the bits of a sparse autoencoder's file go, for each sample. The header takes the rest."""

    pattern: float  # which latents are active
    values: float  # their values
    residual: float  # what the decoder leaves, to within ε
    latents: float  # how many the file holds


@dataclass(frozen=True)
class FileEstimate:
    """The bits a sample in a file of the held-out samples, header included. The intervals are 95%, over samples."""

    samples: int  # that were coded
    bits: float
    interval: tuple[Share, Share]
    without_networks: float  # the same plain components and rounding
    saved_interval: tuple[Share, Share]  # of `without_networks` - `bits`, sample by sample
    without_sharpener: float | None  # None where the model has none
    pca: float
    own_error: float | None  # the mean error of the encoder and the decoder alone, with no rounding and no residual
    dead_decoder: bool  # whether the model has a decoder network, whose output does not depend on the encoder's values
    parts: SparseParts | None = None  # only a sparse autoencoder has them


@dataclass(frozen=True)
class Baseline:
    """The same numbers without the networks. All but `file_bits` are those of the box model, where there is one."""

    certified_bits: float | None = None
    mean_code: float | None = None  # on the held-out samples
    file_bits: float | None = None
    within_half_epsilon: float | None = None  # the held-out share
    compatible: bool | None = None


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
    file_bits: float | None = None  # an estimate; None where no file could be written, or nothing is held out
    file: FileEstimate | None = None
    baseline: Baseline = Baseline()
    kinds: KindSummary | None = None  # None where the model has none

    @property
    def networks_help(self) -> bool:
        """Whether they shorten the file by more than chance."""
        return self.file is not None and self.file.saved_interval[0] > 0


@dataclass(frozen=True)
class CurvePoint:
    """One real file. It is a row of `curve`'s CSV file."""

    model: str
    epsilon: float
    bits: float  # a sample, header included
    bits_low: float  # its 95% interval over samples
    bits_high: float
    bits_without_networks: float
    mean_psnr: float  # in dB
    worst_error: float
    weight_bytes: int  # of the networks, which the bits leave out
    table_bytes: int  # and of the codec's tables, likewise
    pattern_bits: float | None = None  # the `SparseParts`, which only a sparse autoencoder has
    value_bits: float | None = None
    residual_bits: float | None = None
    latents: float | None = None


@dataclass(frozen=True, repr=False)
class CurveResult:
    epsilons: list[float]
    samples: int
    bits: dict[str, list[float]]  # for each model and for `PCA`, one number for each ε
    points: list[CurvePoint]  # model after model
    notes: tuple[str, ...]
    originals: Tensor = field(metadata={"json": False})  # the first few samples
    decoded: dict[tuple[str, float], Tensor] = field(metadata={"json": False})  # the same, by model and ε
    version: int = 1
