"""Everything that `measure` reports on a VAE."""

import os
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mdl_tools.compatibility import check_compatibility, share_interval
from mdl_tools.criteria import Criteria
from mdl_tools.description import Bits, Description, description_length
from mdl_tools.errors import require_positive
from mdl_tools.patterns import Patterns, PatternSummary, count_patterns, summarize_patterns
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import as_float, reload_data
from spectrum_core.devices import pick_device
from spectrum_core.options import DataOptions
from spectrum_vae.box.model import SpectrumVAE

LISTED_GRIDS = 1000
CURVE_FACTORS = (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
EXAMPLES = 6


@dataclass(frozen=True)
class Errors:
    mean: float
    max: float


@dataclass(frozen=True)
class HeldOut:
    """Shares of the test samples: estimates, with their 95% Clopper-Pearson intervals."""

    samples: int
    within_half_epsilon: float
    known_pattern: float
    within_epsilon_quantized: float | None  # on a known pattern, and within ε on its grid
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class GridEntry:
    dims: tuple[int, ...]
    count: int
    half_widths: tuple[float, ...]
    levels: tuple[int, ...]
    bits: float


@dataclass(frozen=True)
class Evidence:
    """What the page draws. It is no part of the JSON."""

    patterns: Patterns
    originals: Tensor  # the worst training samples, then typical ones
    reconstructed: Tensor
    quantized: Tensor | None
    bits_by_epsilon: dict[float, float | None]


@dataclass(frozen=True)
class VAEReport:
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
    evidence: Evidence | None = field(repr=False, metadata={"json": False})
    kind: str = "vae"
    version: int = 1


@torch.no_grad()
def reconstruct(model: SpectrumVAE, samples: Tensor) -> tuple[Tensor, Tensor]:
    """The spectra [N, d] and the L2 errors [N], on the CPU."""
    spectra = torch.empty(len(samples), model.latent_dim)
    for batch, into in zip(samples.split(2048), spectra.split(2048), strict=True):
        into.copy_(model.encode(as_float(batch.to(model.axes.device))))
    return spectra, decoding_errors(model, spectra, samples)


@torch.no_grad()
def decoding_errors(model: SpectrumVAE, spectra: Tensor, samples: Tensor) -> Tensor:
    device = model.axes.device
    pairs = zip(spectra.split(1024), samples.split(1024), strict=True)
    return torch.cat(
        [(model.decode(z.to(device)) - as_float(x.to(device))).flatten(1).norm(dim=1) for z, x in pairs]
    ).cpu()


def describe(model: SpectrumVAE, patterns: Patterns, epsilon: float, search: bool = True) -> Description:
    return description_length(
        model.decoder,
        patterns,
        threshold=model.threshold,
        bound=model.bound,
        tolerance=epsilon / 2,
        search=search,
    )


def measure(
    path: str | os.PathLike[str],
    data: DataOptions | None = None,
    *,
    epsilon: float | None = None,
    criteria: Criteria | None = None,
    device: str | None = None,
    evidence: bool = False,
) -> VAEReport:
    """Measure a checkpoint. What is not given is as it was in training."""
    require_positive(epsilon=epsilon)
    checkpoint = load_checkpoint(path, "vae")
    model = SpectrumVAE.from_checkpoint(checkpoint).to(pick_device(device))
    dataset = reload_data(checkpoint, data)
    epsilon, criteria = epsilon or model.epsilon, criteria or Criteria.from_values(checkpoint.config)
    samples = dataset.train.samples
    spectra, errors = reconstruct(model, samples)
    patterns = count_patterns(spectra)
    summary = summarize_patterns(patterns, dataset.train.labels, criteria.p0)
    verdict = check_compatibility(errors, summary.dominant_ratio, epsilon, criteria)
    description = describe(model, patterns, epsilon)
    grids = list(map(description.grid, range(min(len(patterns), LISTED_GRIDS)))) if description.grid else []
    return VAEReport(
        path=os.fspath(path),
        epsilon=epsilon,
        samples=len(samples),
        compatible=verdict.compatible,
        failed_conditions=verdict.failed_conditions,
        smallest_epsilon=verdict.smallest_epsilon,
        error=Errors(float(errors.mean()), float(errors.max())),
        patterns=summary,
        bits=description.bits,
        slack=description.slack,
        refusal=description.refusal,
        held_out=_held_out(model, dataset.held_out.samples, patterns, description, epsilon),
        grids=[
            GridEntry(grid.dims, int(count), grid.half_widths, grid.levels, grid.bits)
            for grid, count in zip(grids, patterns.counts, strict=False)
        ],
        notes=(*dataset.notes, *summary.warnings),
        evidence=_evidence(model, samples, spectra, errors, patterns, description, epsilon) if evidence else None,
    )


def _held_out(
    model: SpectrumVAE, samples: Tensor, patterns: Patterns, description: Description, epsilon: float
) -> HeldOut:
    spectra, errors = reconstruct(model, samples)
    rows = patterns.find(spectra)
    hits = {"within_half_epsilon": errors.double() <= epsilon / 2, "known_pattern": rows >= 0}
    if description.grid:
        rounded = decoding_errors(model, description.quantize(spectra, rows), samples)
        hits["within_epsilon_quantized"] = (rows >= 0) & (rounded <= epsilon)
    shares = {name: int(hit.sum()) / len(hit) for name, hit in hits.items()}
    return HeldOut(
        len(samples),
        shares["within_half_epsilon"],
        shares["known_pattern"],
        shares.get("within_epsilon_quantized"),
        {name: share_interval(hit) for name, hit in hits.items()},
    )


@torch.no_grad()
def _evidence(
    model: SpectrumVAE,
    samples: Tensor,
    spectra: Tensor,
    errors: Tensor,
    patterns: Patterns,
    description: Description,
    epsilon: float,
) -> Evidence:
    rows = torch.cat([errors.argsort(descending=True)[:EXAMPLES], torch.arange(len(samples))[:EXAMPLES]])

    def decode(z: Tensor) -> Tensor:
        return model.decode(z.to(model.axes.device)).cpu()

    rounded = decode(description.quantize(spectra[rows], patterns.index[rows])) if description.grid else None
    curve = {f * epsilon: describe(model, patterns, f * epsilon, search=False).bits.certified for f in CURVE_FACTORS}
    return Evidence(patterns, as_float(samples[rows]), decode(spectra[rows]), rounded, curve)
