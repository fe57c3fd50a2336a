"""The mean of paired differences, with an interval that allows for pairs that share a seed or a setting."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short

from mdl_tools.factorial import numbered

TAIL = 0.025  # on each side of a 95% interval
LARGEST_LOG = 700  # of a ratio that float64 can hold


@dataclass(frozen=True)
class Effect:
    """An estimate, with its 95% interval."""

    estimate: float
    low: float
    high: float
    pairs: int
    independent: Literal["seeds", "settings"]  # what the interval takes for independent draws
    scale: Literal["difference", "ratio"] = "difference"

    @property
    def additive(self) -> tuple[float, float, float]:
        """The estimate and the interval's ends, on a scale where 0 is no effect: a ratio's are its logarithms."""
        convert = math.log if self.scale == "ratio" else float
        return convert(self.estimate), convert(self.low), convert(self.high)

    @property
    def sign(self) -> int:
        """1 or -1 where the interval leaves out "no effect", and otherwise 0."""
        none = 1 if self.scale == "ratio" else 0
        return int(self.low > none) - int(self.high < none)


def _half_width(variance: float, draws: int) -> float:
    """Of Student's 95% interval, for a variance that was estimated from so many independent draws."""
    return float(scipy.special.stdtrit(draws - 1, 1 - TAIL)) * math.sqrt(variance)


def paired_effect(
    before: np.ndarray, after: np.ndarray, seed: np.ndarray, setting: np.ndarray, *, ratio: bool = False
) -> Effect | None:
    """The mean of `after - before` over pairs of runs or, with `ratio`, the geometric mean of `after / before`.

    Runs with one seed share their samples and their start, so only whole seeds are independent. The interval is
    Student's over the S seeds, widened by how much the effect varies between settings (two-way clustering):

        ± t_(S - 1) · √(V_seeds + max(0, V_settings - V_pairs))

    Each V is the jackknife's variance over those parts. With one seed, the settings are taken as independent.
    Pairs that lack a value are left out, and with fewer than two there is no result.

    Arguments:
        seed: [pairs], the seed that both runs have.
        setting: [pairs], a number for their values of all the other options.
    """
    known = np.isfinite(before) & np.isfinite(after)
    before, after = before[known], after[known]
    if len(before) < 2:
        return None
    changes = np.log(after) - np.log(before) if ratio else after - before
    seed, setting = numbered(seed[known, None]), numbered(setting[known, None])
    seeds, settings = int(seed.max()) + 1, int(setting.max()) + 1

    by_pair = _variance_of_mean(changes, np.arange(len(changes)))
    by_setting = _variance_of_mean(changes, setting) if settings > 1 else 0.0
    if seeds > 1:
        reach = _half_width(_variance_of_mean(changes, seed) + max(0.0, by_setting - by_pair), seeds)
    else:
        reach = _half_width(by_setting, settings)

    ends = changes.mean() + np.array([0, -reach, reach])
    if ratio:
        ends = np.exp(ends.clip(-LARGEST_LOG, LARGEST_LOG))
    estimate, low, high = ends.tolist()
    independent: Literal["seeds", "settings"] = "seeds" if seeds > 1 else "settings"
    return Effect(estimate, low, high, len(changes), independent, "ratio" if ratio else "difference")


def _variance_of_mean(values: np.ndarray, part: np.ndarray) -> float:
    """The jackknife's: (G - 1) / G · Σ (θ_g - θ̄)², over the G means θ_g that each leave out one part."""
    without_each = (values.sum() - np.bincount(part, values)) / (len(values) - np.bincount(part))
    return float((len(without_each) - 1) * without_each.var())
