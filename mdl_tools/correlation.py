"""Kendall's τ between a measure and an outcome, over the settings of a study.

Seeds of one setting are not independent evidence, so callers average them first, and the
bootstrap resamples settings.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

LEAST_SETTINGS, LEAST_PAIRS = 6, 10
RESAMPLES = 2000


@dataclass(frozen=True)
class Correlation:
    """An estimate with its 95% percentile interval, or None where the runs are too few or all tied."""

    tau: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int:
        """1 or -1 where the interval leaves out 0, and otherwise 0."""
        return 0 if self.low is None or self.high is None else int(self.low > 0) - int(self.high < 0)


def _numbered(groups: Sequence[Hashable]) -> np.ndarray:
    numbers = {group: number for number, group in enumerate(groups)}
    return np.array([numbers[group] for group in groups], dtype=int)


def tau_b(by_x: np.ndarray, by_y: np.ndarray, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """τ-b = (concordant pairs - discordant pairs) / √(pairs untied in x · pairs untied in y), or NaN if all are tied.

    Arguments:
        by_x: The sign of each pair's difference in x. `by_y` is that in y.
        total: Adds up an array of that shape over the pairs that count, once for each τ that is wanted.
    """
    agreeing, untied_x, untied_y = map(total, (by_x * by_y, abs(by_x), abs(by_y)))
    with np.errstate(invalid="ignore"):
        return agreeing / np.sqrt(untied_x * untied_y)


def _weighted_taus(x: np.ndarray, y: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the marked pairs, for each row of `weights`, which says how often each setting counts."""
    by_x, by_y = (np.sign(v[:, None] - v) * pairs for v in (x, y))
    return tau_b(by_x, by_y, lambda signs: ((weights @ signs) * weights).sum(1))


def kendall(
    measure: Sequence[float], outcome: Sequence[float], groups: Sequence[Hashable] | None = None
) -> Correlation:
    """τ-b. With `groups`, only pairs within one group count, which holds what they share fixed.

    NaN marks a setting that lacks the measure.
    """
    x, y = np.asarray(measure, float), np.asarray(outcome, float)
    known = np.isfinite(x) & np.isfinite(y)
    group = np.zeros(len(known)) if groups is None else _numbered(groups)
    x, y, group = x[known], y[known], group[known]
    pairs = group[:, None] == group
    distinct_pairs = (pairs.sum() - len(x)) // 2
    if len(x) < LEAST_SETTINGS or distinct_pairs < LEAST_PAIRS:
        return Correlation()
    tau = _weighted_taus(x, y, pairs, np.ones((1, len(x))))[0]
    if np.isnan(tau):
        return Correlation()
    weights = np.random.default_rng(0).multinomial(len(x), np.full(len(x), 1 / len(x)), RESAMPLES)
    # A resample in which everything ties shows no relation, and counts as that.
    low, high = np.percentile(np.nan_to_num(_weighted_taus(x, y, pairs, weights)), [2.5, 97.5])
    return Correlation(float(tau), float(low), float(high))


def mean_group_tau(
    measure: Sequence[float], outcome: Sequence[float], groups: Sequence[Hashable]
) -> tuple[float | None, int]:
    """The mean of τ-b within each group that has an order, and how many groups those are."""
    x, y, group = np.asarray(measure, float), np.asarray(outcome, float), _numbered(groups)
    members = (np.unique(group)[:, None] == group) & np.isfinite(x) & np.isfinite(y)
    taus = _weighted_taus(np.nan_to_num(x), np.nan_to_num(y), np.ones((len(x), len(x))), members.astype(float))
    taus = taus[np.isfinite(taus)]
    return (float(taus.mean()) if len(taus) else None), len(taus)
