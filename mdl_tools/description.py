"""The description length of a decoder on the patterns that its encoder gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mdl_tools import levels
from mdl_tools.certificates import RefusalError
from mdl_tools.errors import require_positive
from mdl_tools.grids import Grid
from mdl_tools.intervals import as_tensor, require_inside
from mdl_tools.pattern_complexity import MARGIN, Progress, box_complexity, budget_gram, certify
from mdl_tools.patterns import Patterns, entropy_bits
from mdl_tools.robustness import Box, search_deviation

SEPARATE_PATTERNS = 64  # more than these share one certificate, where the decoder allows it


@dataclass(frozen=True)
class Bits:
    """Bits a sample. The true description length lies between `lower` and `certified`."""

    certified: float | None
    estimated: float | None
    lower: float | None
    mean_code: float | None  # from the certified grids, so an upper bound too


@dataclass(frozen=True)
class Description:
    bits: Bits
    slack: float | None  # of the pattern with the most bits
    refusal: str | None
    grid: Callable[[int], Grid] | None  # the certified grid of a row of the patterns
    code_lengths: Tensor | None = None  # float64 [M]: each pattern's certified bits, less log₂ of its share

    def quantize(self, spectra: Tensor, rows: Tensor) -> Tensor:
        """Round spectra [N, d] onto the grids of their `rows`. Those with row -1 stay as they are."""
        if self.grid is None:
            raise RefusalError(self.refusal)
        spectra, rows = as_tensor(spectra, "spectra"), as_tensor(rows, "rows")
        rounded = spectra.clone()
        for row in rows[rows >= 0].unique().tolist():
            rounded[rows == row] = self.grid(row).quantize(spectra[rows == row])
        return rounded


def description_length(
    decoder: nn.Module,
    patterns: Patterns,
    *,
    threshold: float,
    bound: float,
    tolerance: float,
    search: bool = True,
    progress: Progress | None = None,
) -> Description:
    """log₂ Σ_m |P_m|_t, and the mean code length Σ_m (N_m / N)(log₂ |P_m|_t - log₂(N_m / N)).

    These are the bits at a total error ε = 2t, if the model is compatible at t. Without
    `search` the estimate, the slack and a deep decoder's lower bound are not computed.
    """
    require_positive(tolerance=tolerance)
    union = patterns.masks.any(0).nonzero()[:, 0].tolist()
    whole = Box.of(decoder, union, patterns.masks.shape[1], threshold, bound)
    if patterns.least is not None and patterns.most is not None:
        require_inside(patterns.least[union], patterns.most[union], union, threshold, bound)
    found = _describe(whole, patterns, tolerance, search)
    if progress:
        progress(1, 1)
    if found.grid is None:
        return found
    bits = torch.tensor([found.grid(row).bits for row in range(len(patterns))], dtype=torch.float64)
    return replace(found, code_lengths=bits - (patterns.counts.double() / len(patterns.index)).log2())


def certified_curve(
    decoder: nn.Module,
    patterns: Patterns,
    *,
    threshold: float,
    bound: float,
    tolerances: Sequence[float],
    progress: Progress | None = None,
) -> list[float | None]:
    """The certified bits at each tolerance, or None where there is no certificate."""
    curve = []
    for tolerance in tolerances:
        found = description_length(
            decoder, patterns, threshold=threshold, bound=bound, tolerance=tolerance, search=False
        )
        curve.append(found.bits.certified)
        if progress:
            progress(len(curve), len(tolerances))
    return curve


def _describe(whole: Box, patterns: Patterns, tolerance: float, search: bool) -> Description:
    if len(patterns) > SEPARATE_PATTERNS:
        try:
            return _shared(whole, patterns, tolerance, search)
        except RefusalError:
            pass  # a decoder that reads the pattern has a certificate on each box, but none on all
    boxes = [replace(whole, dims=patterns.dims(row)) for row in range(len(patterns))]
    if not search:
        try:
            grids = [certify(box, tolerance)[0] for box in boxes]
        except RefusalError as error:
            return Description(Bits(None, None, None, None), None, str(error), None)
        return Description(_bits(patterns, [g.bits for g in grids]), None, None, grids.__getitem__)
    results = [box_complexity(box, tolerance) for box in boxes]
    estimated, lower = [r.estimated_bits for r in results], [r.lower_bits for r in results]
    grids = [r.certified for r in results if r.certified]
    if len(grids) < len(results):
        refusal = next(r.refusal for r in results if r.refusal)
        return Description(_bits(patterns, None, estimated, lower), None, refusal, None)
    certified = [grid.bits for grid in grids]
    slack = results[certified.index(max(certified))].slack
    return Description(_bits(patterns, certified, estimated, lower), slack, None, grids.__getitem__)


def _bits(patterns: Patterns, *figures: list[float] | None) -> Bits:
    """Totals from each pattern's certified, estimated and lower bits."""
    given = [None if f is None else torch.tensor(f, dtype=torch.float64) for f in (*figures, None, None)]
    totals = [None if f is None else float((f * math.log(2)).logsumexp(0)) / math.log(2) for f in given]
    mean_code = None
    if given[0] is not None:
        mean_code = float(given[0] @ patterns.counts.double()) / len(patterns.index)
        mean_code += entropy_bits(patterns.counts)
    return Bits(totals[0], totals[1], totals[2], mean_code)


def _shared(whole: Box, patterns: Patterns, tolerance: float, search: bool) -> Description:
    """One diagonal D ⪰ G on the hull of all boxes bounds each of them."""
    masks = patterns.masks[:, list(whole.dims)]
    gram, exact = budget_gram(whole, tolerance, low=masks.all(0).double() * whole.threshold)
    weights = levels.dominating_diagonal(gram) * (1 + MARGIN) ** 2
    ladder = levels.levels_at_price(weights, levels.price_ladder(weights)[:, None])
    chosen: list[int] = []
    certified: list[float] = []
    lower: list[float] = []
    for part in masks.split(4096):
        rungs = (part.double() @ (weights / ladder**2).T >= 1).sum(1)
        chosen += rungs.tolist()
        certified += (ladder.log2()[rungs] * part).sum(1).tolist()
        lower += levels.lower_bits(gram.diagonal(), part).tolist() if exact else [0.0] * len(part)

    def grid(row: int) -> Grid:
        found = ladder[chosen[row]][masks[row]].long().tolist()
        return Grid(patterns.dims(row), tuple(found), whole.threshold, whole.bound)

    slack = None
    if search:
        largest = grid(certified.index(max(certified)))
        box = replace(whole, dims=largest.dims)
        found = search_deviation(box, torch.tensor(largest.half_widths, dtype=torch.float64))
        slack = tolerance / found if found else math.inf
        if not exact:  # the largest box alone gives most of what a lower bound can
            lower[certified.index(max(certified))] = box_complexity(box, tolerance).lower_bits
    return Description(_bits(patterns, certified, None, lower), slack, None, grid)
