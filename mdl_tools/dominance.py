"""The dominant ratio δ = N / N₀, where N₀ draws without replacement show every pattern.

The definition is that of Zhang and Liu, section 3.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short
from torch import Tensor

from mdl_tools.errors import require, require_probability

# A probability this close to P₀, in relative terms, has reached it. Exact ties are common:
# one rare sample among 50,000 is seen in 49,500 draws with probability exactly 0.99.
TIE = 1e-10
NEAR_CERTAIN = 1e-5


@dataclass(frozen=True)
class Dominance:
    draws: int  # N₀
    ratio: float  # δ


def dominant_ratio(counts: Sequence[int] | np.ndarray | Tensor, p0: float = 0.99) -> Dominance:
    """N₀ = the least n with [xⁿ] ∏ ((1 + x)^N_m - 1) / C(N, n) ≥ P₀, and δ = N / N₀.

    Arguments:
        counts: N_m, how often each pattern occurs. Zeros are left out.
        p0: P₀, the probability with which all patterns must appear.
    """
    require_probability(p0)
    given = np.asarray(counts.cpu() if isinstance(counts, Tensor) else counts)
    require(
        given.ndim == 1 and given.any() and (given >= 0).all() and (given % 1 == 0).all(),
        "counts must be a list of whole numbers, none negative and at least one above 0",
    )
    sizes, repeats = np.unique(given[given > 0].astype(np.int64), return_counts=True)
    total = int(sizes @ repeats)
    certain = total - int(sizes[0]) + 1

    def enough(draws: int) -> bool:
        if 1 - p0 < NEAR_CERTAIN:
            return _miss_probability(sizes, repeats, draws) <= (1 - p0) * (1 + TIE)
        return _log_all_seen(sizes, repeats, draws) >= math.log(p0) - TIE

    candidates = range(int(repeats.sum()), certain)
    draws = certain if p0 == 1 else candidates.start + bisect.bisect_left(candidates, True, key=enough)
    return Dominance(draws, total / draws)


def _miss_probability(sizes: np.ndarray, repeats: np.ndarray, draws: int) -> float:
    """Pr[some pattern is missed], where that is too small to take from 1 - Pr[all seen].

    Two terms of inclusion-exclusion leave a relative error under the square of the result.
    """
    total = int(sizes @ repeats)
    left = total - np.arange(total)
    # Entry s: the probability that s given samples are all missed.
    missed = np.concatenate([[1.0], np.cumprod(np.maximum(left - draws, 0) / left)])
    pairs = np.outer(repeats, repeats) - np.diag(repeats)
    both = missed[np.minimum(sizes[:, None] + sizes, total)]
    once = float(repeats @ missed[sizes])
    return once if once > 2 * NEAR_CERTAIN else once - float((pairs * both).sum()) / 2


def _log_all_seen(sizes: np.ndarray, repeats: np.ndarray, draws: int) -> float:
    """ln Pr[all seen], for M ≤ draws < N.

    Keep each sample with probability p, which makes the patterns independent. Then

        Pr[all seen] = Pr[none empty] · Pr[total = n | none empty] / Pr[total = n]

    for any p. We take the p that centres the middle factor on n, and invert its characteristic
    function. The terms that matter there are positive, so nothing cancels.
    """
    total = int(sizes @ repeats)
    if draws == repeats.sum():
        return float(repeats @ np.log(sizes) - np.log((total - np.arange(draws)) / np.arange(1, draws + 1)).sum())

    def non_empty(p: float) -> np.ndarray:
        return -np.expm1(sizes * np.log1p(-p))

    p = scipy.optimize.brentq(lambda p: repeats @ (sizes * p / non_empty(p)) - draws, 1e-300, 1 - 1e-15)
    # The characteristic function of one pattern's count, given that it is not 0, is
    # 1 + ((1 - p + p e^iθ)^N_m - 1) / Pr[not 0]. The total's is their product.
    points = int(40 * math.sqrt(total * p * (1 - p))) + 65  # aliases lie 40 deviations away
    angles = 2 * np.pi * np.fft.fftfreq(points)[:, None]
    binomial = np.expm1(sizes * scipy.special.log1p(p * scipy.special.expm1(1j * angles)))
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = scipy.special.log1p(binomial / non_empty(p))
    phase = logs.imag @ repeats - angles[:, 0] * draws
    at_draws = (np.exp(logs.real @ repeats) * np.cos(phase)).mean()
    # pmf keeps more digits than logpmf, until it underflows.
    chance = scipy.stats.binom.pmf(draws, total, p)
    log_chance = math.log(chance) if chance > 1e-300 else scipy.stats.binom.logpmf(draws, total, p)
    return float(repeats @ np.log(non_empty(p)) + math.log(at_draws) - log_chance)
