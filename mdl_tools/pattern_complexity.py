"""The t-complexity of one pattern: the fewest grid points that keep the decoder within t.

Half-widths α are qualified when ‖dec(z) - dec(z′)‖₂ ≤ t for all z and z′ in the pattern's box with
|z_k - z′_k| ≤ α_k. They give Q_k = ⌊(b - a) / 2α_k⌋ + 1 levels, and |P|_t is the least ∏ Q_k
(Zhang and Liu, section 3).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from mdl_tools import robustness
from mdl_tools.boxes import Box
from mdl_tools.certificates import RefusalError
from mdl_tools.certificates.proofs import Proof, prove
from mdl_tools.errors import require_positive
from mdl_tools.grids import Grid, grid_bits
from mdl_tools.intervals import Ends
from mdl_tools.observer import SILENT, Callback, Observer, Progress
from mdl_tools.precision import measuring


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


@measuring()
def complexity(
    decoder: nn.Module,
    pattern: Sequence[int],
    *,
    latent_dim: int,
    threshold: Ends,
    bound: Ends,
    tolerance: float,
    progress: Progress | None = None,
) -> Complexity:
    """Bound and estimate log₂ |P|_t, the least log₂ ∏ Q_k over qualified half-widths.

    Arguments:
        decoder: Any module from spectra [N, d] to one tensor. A copy is measured, in eval mode and float64.
        pattern: P, the spiking dimensions, counted from 0.
        latent_dim: d.
        threshold: a, as one number or one for each of the d dimensions.
        bound: b, likewise.
        tolerance: t, an L2 distance between two outputs.
        progress: Is called with (done, total) as the work advances.
    """
    require_positive(tolerance=tolerance)
    box = Box.of(decoder, pattern, latent_dim, threshold, bound)
    observer = Callback(progress)
    proving, searching = observer.parts(4, 6)
    try:
        proof = prove(box, observer=proving)
        grid = proof.grid(tolerance)
    except RefusalError as error:
        found = replace(examine(box, tolerance, None, observer=searching), refusal=str(error))
    else:
        found = examine(box, tolerance, grid, proof, observer=searching)
    observer.advance(1, 1, {})
    return found


def examine(
    box: Box,
    tolerance: float,
    grid: Grid | None,
    proof: Proof | None = None,
    thorough: bool = True,
    observer: Observer = SILENT,
) -> Complexity:
    """Search the real decoder, for the estimate, the lower bound and the slack. A refuted grid is withdrawn.

    Arguments:
        grid: The certified one. Without it, the search starts from the Jacobian at the box's centre.
        proof: Where it is exact, the search and the lower bound work on its G, at little cost.
        thorough: Otherwise there is one short search, the estimate is in proportion to it, and the lower bound is 0.
    """
    if not box.dims:
        return Complexity(grid, 0.0, 0.0, math.inf, None)
    if grid is None:
        start = robustness.jacobian_half_widths(box, tolerance)
    else:
        start = torch.tensor(grid.half_widths, dtype=torch.float64)

    lower, widest = None, None
    if proof is not None and proof.exact:
        pairs, lower = robustness.search_affine(box, start, proof.grams[0]), proof.lower_bits(tolerance)
    elif thorough:
        searching, widening, bounding = observer.parts(5, 3, 2)
        pairs = robustness.search(box, start, observer=searching)
        if pairs.worst < math.inf:
            widest = robustness.widest_unbroken(box, start, pairs, tolerance, widening)
            least = robustness.least_levels(box, tolerance, bounding, grid.levels if grid else ())
            lower = float(least.log2().sum())
    else:
        pairs = robustness.search(box, start, robustness.FEWEST_STARTS, observer=observer)
    if widest is None:
        widest = start * robustness.proportional_scale(pairs.worst, tolerance)
    lower = lower or 0.0
    estimate = max(lower, grid_bits(widest.tolist(), box.width))

    if grid is None:
        return Complexity(None, estimate, lower, None, None)
    if pairs.worst > tolerance or lower > grid.bits + 1e-9:
        return Complexity(None, estimate, lower, None, refutation(pairs.worst, tolerance))
    slack = tolerance / pairs.worst if pairs.worst else math.inf
    return Complexity(grid, min(estimate, grid.bits), min(lower, grid.bits), slack, None)


def refutation(deviation: float, tolerance: float) -> str:
    evidence = "it lies under the lower bound"
    if deviation > tolerance:
        evidence = f"a search moved the output by {deviation:.4g}, past the tolerance of {tolerance:.4g}"
    return f"the certificate is refuted, and withdrawn: {evidence}. Is the bound of a registered rule too small?"
