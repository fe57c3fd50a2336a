"""The layout of a study's runs: which share a setting or a seed, and which settings differ in one option alone."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MEAN_BITS = 40  # of float64's 53, that are compared
REDRAWS = 1000


class Neighbours(NamedTuple):
    """Each pair of settings that differ in one option alone, once."""

    first: np.ndarray  # [pairs]
    second: np.ndarray  # [pairs]
    group: np.ndarray  # [pairs], ascending, and the same for pairs that agree in all the other options


@dataclass(frozen=True)
class Design:
    """Everything is numbered from 0. Settings may be missing, and those that are there may have different seeds."""

    levels: np.ndarray  # [settings, options], each setting's value of each option
    setting: np.ndarray  # [runs]
    seed: np.ndarray  # [runs]

    @classmethod
    def of(cls, levels: np.ndarray, seeds: np.ndarray) -> "Design":
        """From each run's levels [runs, options] and its seed [runs]."""
        setting = numbered(levels)
        first_runs = np.unique(setting, return_index=True)[1]
        return cls(levels[first_runs], setting, numbered(seeds[:, None]))

    @property
    def options(self) -> range:
        return range(self.levels.shape[1])

    def background(self, option: int) -> np.ndarray:
        """[settings]: a number that is the same for those that agree in all the other options."""
        return numbered(np.delete(self.levels, option, axis=1))

    @functools.cached_property
    def neighbours(self) -> list[Neighbours]:
        """For each option."""
        found = []
        for group in map(self.background, self.options):
            first, second = np.triu(group[:, None] == group, 1).nonzero()
            order = group[first].argsort(kind="stable")
            found.append(Neighbours(first[order], second[order], group[first[order]]))
        return found

    def means(self, values: np.ndarray) -> np.ndarray:
        """[settings], from the runs' values. It is NaN where one of a setting's is not finite."""
        return without_rounding(self._means(values))

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.setting, np.where(np.isfinite(values), values, np.nan)) / np.bincount(self.setting)

    def redrawn_means(self, values: np.ndarray) -> np.ndarray:
        """[settings, 1 + draws]: the means, and then others that the seeds' spread allows. With one seed, no others.

            mean + Σ_s w_s · (the value at seed s - mean) / √(S (S - 1))

        This is a multiplier bootstrap. All settings and all values share the multipliers w, so what the runs of a seed
        have in common is kept. They follow Student's t on S - 1 degrees, since a few seeds tell their spread poorly.
        """
        means, runs = self._means(values), np.bincount(self.setting)
        if runs.max() == 1:
            return without_rounding(means[:, None])
        scales = np.sqrt(runs * (runs - 1)).clip(min=1)
        residuals = np.zeros((len(means), self.seed.max() + 1))
        np.add.at(residuals, (self.setting, self.seed), (values - means[self.setting]) / scales[self.setting])

        rng, degrees = np.random.default_rng(0), np.median(runs[runs > 1]) - 1
        multipliers = rng.normal(size=(residuals.shape[1], REDRAWS)) / np.sqrt(
            rng.chisquare(degrees, REDRAWS) / degrees
        )
        return without_rounding(np.column_stack([means, means[:, None] + residuals @ multipliers]))


def without_rounding(means: np.ndarray) -> np.ndarray:
    """The means without their last bits, so that equal ones tie: three seeds of 0.1 with four, for example."""
    mantissa, exponent = np.frexp(means)
    return np.ldexp(np.round(mantissa * 2**MEAN_BITS), exponent - MEAN_BITS)


def numbered(rows: np.ndarray) -> np.ndarray:
    """[N]: a number from 0 for each of the rows [N, columns], which equal rows share."""
    if not rows.shape[1]:
        return np.zeros(len(rows), dtype=int)
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()
