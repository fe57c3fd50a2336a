"""The t-complexity of one pattern: the fewest grid points that keep the decoder within t."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mdl_tools import levels, robustness
from mdl_tools.certificates import RefusalError, enclose
from mdl_tools.errors import require_positive
from mdl_tools.grids import Grid, grid_bits
from mdl_tools.robustness import Box

Progress = Callable[[int, int], None]
MARGIN = 1e-6  # outward, on the deviation: covers float64 rounding, and the half-widths' hair


@dataclass(frozen=True)
class Complexity:
    """lower_bits ≤ log₂ |P|_t ≤ certified.bits. `estimated_bits` has no guarantee.

    A certificate also proves that the decoder is t-robust on the pattern.
    """

    certified: Grid | None
    estimated_bits: float
    lower_bits: float
    slack: float | None  # t over the largest deviation found at the certified half-widths
    refusal: str | None  # why there is no certificate


def complexity(
    decoder: nn.Module,
    pattern: Sequence[int],
    *,
    latent_dim: int,
    threshold: float,
    bound: float,
    tolerance: float,
    progress: Progress | None = None,
) -> Complexity:
    """Bound and estimate log₂ |P|_t, the least log₂ ∏ Q_k over qualified half-widths.

    Arguments:
        decoder: Any module from spectra [N, d]. A copy is measured, in eval mode and float64.
        pattern: P, the spiking dimensions, counted from 0.
        latent_dim: d.
        threshold: a.
        bound: b.
        tolerance: t, an L2 distance between two outputs.
    """
    require_positive(tolerance=tolerance)
    found = box_complexity(Box.of(decoder, pattern, latent_dim, threshold, bound), tolerance)
    if progress:
        progress(1, 1)
    return found


def budget_gram(box: Box, tolerance: float, low: Tensor | None = None) -> tuple[Tensor, bool]:
    """G in the units of `mdl_tools.levels`, and whether it is exact, as for an affine decoder."""
    enclosure = enclose(box, low)
    gram = enclosure.gram() * (box.width / 2 / tolerance) ** 2
    if not gram.abs().max() * len(gram) ** 2 < levels.MAX_LEVEL**2:
        raise RefusalError("the decoder's bound is not finite, or too large for a grid in float64")
    return gram, enclosure.exact


def certify(box: Box, tolerance: float) -> tuple[Grid, float | None]:
    """The certified grid and, for an affine decoder, a lower bound in bits."""
    if not box.dims:
        return Grid((), (), box.threshold, box.bound), 0.0
    gram, exact = budget_gram(box, tolerance)
    found = levels.certified_levels(gram * (1 + MARGIN) ** 2)
    grid = Grid(box.dims, tuple(found.long().tolist()), box.threshold, box.bound)
    return grid, float(levels.lower_bits(gram.diagonal())) if exact else None


def box_complexity(box: Box, tolerance: float) -> Complexity:
    grid, lower, refusal = None, None, None
    try:
        grid, lower = certify(box, tolerance)
        start = torch.tensor(grid.half_widths, dtype=torch.float64)
    except RefusalError as error:
        refusal = str(error)
        start = robustness.jacobian_half_widths(box, tolerance)
    if not box.dims:
        return Complexity(grid, 0.0, 0.0, math.inf, None)
    if not (start > 0).all():
        return Complexity(None, math.inf, 0.0, None, "the decoder's output is not finite")
    if lower is None:
        lower = grid_bits(robustness.half_width_caps(box, tolerance).tolist(), box.width)
    found = robustness.search_deviation(box, start)
    widest = robustness.widest_unbroken(box, start, found, tolerance)
    slack = None if grid is None else tolerance / found if found else math.inf
    return Complexity(grid, max(lower, grid_bits(widest.tolist(), box.width)), lower, slack, refusal)
