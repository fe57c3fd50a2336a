"""The description length of a decoder on the patterns that its encoder gives (Zhang and Liu, section 3)."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from mdl_tools.boxes import Box
from mdl_tools.certificates import RefusalError
from mdl_tools.certificates.proofs import BOX_EFFORT, TOTAL_EFFORT, Proof, prove
from mdl_tools.errors import InputError, require, require_positive
from mdl_tools.grids import Grid
from mdl_tools.intervals import Ends, as_tensor, require_inside
from mdl_tools.levels import total_bits
from mdl_tools.observer import Callback, Observer, Progress
from mdl_tools.pattern_complexity import Complexity, examine
from mdl_tools.patterns import Patterns
from mdl_tools.precision import measuring
from mdl_tools.sharing import SharedGrids, prove_on_hull

SEPARATE_PATTERNS = 64  # more than these share one certificate, where the decoder allows it
# Among more than that, the search takes so many of the largest, and so many of the others at random.
LARGEST_PATTERNS, SAMPLED_PATTERNS = 16, 32
# The sum is nearly all in its largest terms. So many, if within so many bits of the largest, get the long search.
THOROUGH_PATTERNS, THOROUGH_BITS = 4, 10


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
    # float64 [M]: the bits of each pattern's code, which are its grid's less log₂ of its share of the samples
    code_lengths: Tensor | None = field(default=None, compare=False, repr=False)

    def quantize(self, spectra: Tensor | np.ndarray, rows: Tensor | np.ndarray) -> Tensor:
        """Round spectra [N, d] onto the grids of their `rows`. Those with row -1 stay as they are."""
        if self.grid is None:
            raise RefusalError(self.refusal)
        spectra, rows = as_tensor(spectra, "spectra"), as_tensor(rows, "rows")
        known = math.inf if self.code_lengths is None else len(self.code_lengths)
        require(
            rows.shape == spectra.shape[:1] and (rows < known).all(),
            "need one row of the patterns for each spectrum, as `Patterns.find` gives",
        )
        rounded = spectra.clone() if spectra.is_floating_point() else spectra.double()
        for row in rows[rows >= 0].unique().tolist():
            rounded[rows == row] = self.grid(row).quantize(spectra[rows == row])
        return rounded


@dataclass
class _Findings:
    """What is known of each of the M patterns."""

    lower: Tensor  # [M]; 0 is always a lower bound
    certified: Tensor | None = None  # [M]
    grid: Callable[[int], Grid] | None = None
    shared: bool = False  # the grids come from one proof on the hull
    refusal: str | None = None
    searched: dict[int, Complexity] = field(default_factory=dict)  # by row


@measuring()
def description_length(
    decoder: nn.Module,
    patterns: Patterns,
    *,
    threshold: Ends,
    bound: Ends,
    tolerance: float,
    search: bool = True,
    progress: Progress | None = None,
) -> Description:
    """log₂ Σ_m |P_m|_t, and the mean code length Σ_m (N_m / N)(log₂ |P_m|_t - log₂(N_m / N)).

    These are the bits at a total error ε = 2t, if the model is compatible at t.

    Arguments:
        decoder: Any module from spectra [N, d] to one tensor. A copy is measured, in eval mode and float64.
        patterns: From `count_patterns`. Spectra with active values outside [a, b] are refused.
        threshold: a, as one number or one for each of the d dimensions.
        bound: b, likewise.
        tolerance: t, an L2 distance between two outputs.
        search: Without it there is no estimate and no slack, and a lower bound only for shared grids.
        progress: Is called with (done, total) as the work advances.
    """
    require_positive(tolerance=tolerance)
    whole = _union_box(decoder, patterns, threshold, bound)
    observer = Callback(progress)
    proving, searching = observer.parts(6, 4 if search else 0)
    found = _certify_shared(whole, patterns, tolerance, proving)
    if found is None:
        found = _certify_each(whole, patterns, tolerance, search, proving)
    estimate = _search(whole, patterns, tolerance, found, searching) if search else None
    observer.advance(1, 1, {})

    lower = total_bits(found.lower) if search or found.shared else None
    if estimate is not None and lower is not None:
        estimate = max(estimate, lower)
    refusal = found.refusal or next((result.refusal for result in found.searched.values() if result.refusal), None)
    if refusal or found.certified is None:
        return Description(Bits(None, estimate, lower, None), None, refusal, None)

    certified = total_bits(found.certified)
    shares = patterns.counts.double() / patterns.counts.sum()
    code_lengths = found.certified - shares.log2()
    bits = Bits(certified, None if estimate is None else min(estimate, certified), lower, float(shares @ code_lengths))
    slack = found.searched[int(found.certified.argmax())].slack if search else None
    return Description(bits, slack, None, found.grid, code_lengths)


@measuring()
def certified_curve(
    decoder: nn.Module,
    patterns: Patterns,
    *,
    threshold: Ends,
    bound: Ends,
    tolerances: Sequence[float],
    progress: Progress | None = None,
) -> list[float | None]:
    """The certified bits of `description_length` at each tolerance, or None where there is no certificate.

    Each pattern is proved once, and nothing is searched.
    """
    for tolerance in tolerances:
        require_positive(tolerance=tolerance)
    whole = _union_box(decoder, patterns, threshold, bound)
    observer = Callback(progress)
    try:
        if hull := _hull_proof(whole, patterns, observer):
            return _at_each(tolerances, lambda t: total_bits(SharedGrids.of(hull, patterns, t).bits))
        by_pattern = [_at_each(tolerances, proof.bits) for _, proof in _proofs(whole, patterns, observer)]
        return [None if None in bits else total_bits(bits) for bits in zip(*by_pattern, strict=True)]
    except RefusalError:
        return [None] * len(tolerances)
    finally:
        observer.advance(1, 1, {})


def _at_each(tolerances: Sequence[float], bits_at: Callable[[float], float]) -> list[float | None]:
    """None stands for a tolerance that is too small for a grid."""
    curve: list[float | None] = []
    for tolerance in tolerances:
        try:
            curve.append(bits_at(tolerance))
        except RefusalError:
            curve.append(None)
    return curve


def _union_box(decoder: nn.Module, patterns: Patterns, threshold: Ends, bound: Ends) -> Box:
    """The box of all dimensions that ever spike. Bits for [a, b] would say nothing of spectra outside it."""
    require(isinstance(patterns, Patterns), "patterns must be what `count_patterns(spectra)` returns")
    union = patterns.masks.any(0).nonzero()[:, 0].tolist()
    whole = Box.of(decoder, union, patterns.masks.shape[1], threshold, bound)
    if patterns.least is not None and patterns.most is not None:
        require_inside(patterns.least[union], patterns.most[union], union, whole.threshold, whole.bound)
    return whole


def _hull_proof(whole: Box, patterns: Patterns, observer: Observer) -> Proof | None:
    if len(patterns) <= SEPARATE_PATTERNS:
        return None
    try:
        on_hull, _ = observer.parts(1, 9)  # if it fails, each pattern is still to prove
        return prove_on_hull(whole, patterns, on_hull)
    except (RefusalError, InputError):
        return None  # a decoder that reads the pattern has a certificate on each box, but none on all


def _proofs(whole: Box, patterns: Patterns, observer: Observer) -> Iterator[tuple[int, Proof]]:
    """Each row and its proof, one at a time, since G is large. The patterns share the effort of tuning equally."""
    effort = min(BOX_EFFORT, TOTAL_EFFORT / len(patterns))
    for row, part in enumerate(observer.parts(*[1] * len(patterns))):
        box = replace(whole, dims=patterns.dims(row))
        yield row, prove(box, effort=effort, observer=part)


def _certify_shared(whole: Box, patterns: Patterns, tolerance: float, observer: Observer) -> _Findings | None:
    hull = _hull_proof(whole, patterns, observer)
    if hull is None:
        return None
    try:
        grids = SharedGrids.of(hull, patterns, tolerance)
    except RefusalError as error:
        return _Findings(torch.zeros(len(patterns), dtype=torch.float64), refusal=str(error))
    return _Findings(grids.lower_bits(hull, tolerance), grids.bits, grids.grid, shared=True)


def _certify_each(whole: Box, patterns: Patterns, tolerance: float, search: bool, observer: Observer) -> _Findings:
    """A grid for each pattern, up to the first refusal. An affine one is searched here, while its G is at hand."""
    found = _Findings(torch.zeros(len(patterns), dtype=torch.float64))
    grids = []
    try:
        for row, proof in _proofs(whole, patterns, observer):
            grids.append(proof.grid(tolerance))
            if search and proof.exact:
                found.searched[row] = examine(proof.box, tolerance, grids[row], proof)
    except RefusalError as error:
        return replace(found, refusal=str(error))
    certified = torch.tensor([grid.bits for grid in grids], dtype=torch.float64)
    return replace(found, certified=certified, grid=grids.__getitem__)


def _search(whole: Box, patterns: Patterns, tolerance: float, found: _Findings, observer: Observer) -> float:
    """Search the patterns that matter, note the results in `found`, and give the estimate of log₂ Σ_m |P_m|_t."""
    # Without a certificate, a pattern's dimensions stand in for its bits.
    size = patterns.masks.sum(1).double() if found.certified is None else found.certified
    waiting = [row for row in size.argsort(descending=True, stable=True).tolist() if row not in found.searched]
    stands_for = _sample(waiting)
    parts = observer.parts(*[1] * len(stands_for))
    for number, row in enumerate(stands_for):
        box = replace(whole, dims=patterns.dims(row))
        thorough = number < THOROUGH_PATTERNS and bool(size[row] >= size.max() - THOROUGH_BITS)
        grid = found.grid(row) if found.grid else None
        proof = None
        if found.shared:  # on its own box the decoder may be affine, which makes the search cheap
            with contextlib.suppress(RefusalError):
                proof = prove(box, effort=0)
        found.searched[row] = examine(box, tolerance, grid, proof, thorough, parts[number])
    terms = []
    for row, result in found.searched.items():
        found.lower[row] = max(float(found.lower[row]), result.lower_bits)
        terms.append(result.estimated_bits + math.log2(stands_for.get(row, 1)))
    return total_bits(terms)


def _sample(rows: list[int]) -> dict[int, float]:
    """Of rows that are sorted by size, those to search, each with the number of patterns that it stands for.

    Past the largest, the rest is cut into runs that grow geometrically, since their terms shrink. A
    seeded draw from each run, times the run's length, is an unbiased estimate of the run's sum.
    """
    if len(rows) <= SEPARATE_PATTERNS:
        return dict.fromkeys(rows, 1)
    edges = np.unique(np.geomspace(LARGEST_PATTERNS, len(rows), SAMPLED_PATTERNS + 1).round().astype(int))
    draws = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    sampled = {rows[draw]: float(length) for draw, length in zip(draws, np.diff(edges), strict=True)}
    return dict.fromkeys(rows[:LARGEST_PATTERNS], 1.0) | sampled
