"""From runs' options to the factors of a study, and to the numbers that `mdl_tools.scores` takes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mdl_tools.factorial import Design
from spectrum_core.records import Run


@dataclass(frozen=True)
class Factor:
    """An option that varies, or several that only ever change together, as a regularizer does with its default β."""

    options: tuple[str, ...]
    values: list[Any]  # of each level: numbers ascending, then text, then None. For several options, each is a tuple

    @property
    def name(self) -> str:
        return " & ".join(self.options)


@dataclass(frozen=True)
class Layout:
    runs: Sequence[Run]
    factors: list[Factor]  # in the order of the design's options
    design: Design

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Layout":
        settings = [run.setting for run in runs]
        together = defaultdict(list)  # the options that divide the runs in the same way
        for name in varied_options(runs):
            first_with: dict[str, int] = {}
            division = tuple(first_with.setdefault(as_key(s.get(name)), k) for k, s in enumerate(settings))
            together[division].append(name)

        factors, levels = [], np.zeros((len(runs), len(together)), dtype=int)
        for column, (division, names) in enumerate(together.items()):
            values = {run: tuple(settings[run].get(name) for name in names) for run in sorted(set(division))}
            ordered = sorted(values, key=lambda run: _order(values[run][0]))
            level_of = {run: level for level, run in enumerate(ordered)}
            levels[:, column] = [level_of[run] for run in division]
            factors.append(Factor(tuple(names), [values[run] if names[1:] else values[run][0] for run in ordered]))
        rank = {seed: k for k, seed in enumerate(sorted({run.seed for run in runs}))}  # a seed may pass 64 bits
        return cls(runs, factors, Design.of(levels, np.array([rank[run.seed] for run in runs])))

    def measure(self, key: str) -> np.ndarray:
        """[runs], with NaN for those that lack it."""
        return np.array([run.measures.get(key, math.nan) for run in self.runs], dtype=float)

    def outcome(self, name: str) -> np.ndarray:
        """[runs]: `gap`, `test_error` or `test_samples`, with NaN where it is not known."""
        return np.array([getattr(run, name) for run in self.runs], dtype=float)


def varied_options(runs: Sequence[Run]) -> list[str]:
    """The options that are not the same in every run."""
    settings = [run.setting for run in runs]
    names = dict.fromkeys(name for setting in settings for name in setting)
    return [name for name in names if len({as_key(setting.get(name)) for setting in settings}) > 1]


def as_key(value: object) -> str:
    """Text, since an option's value need not be hashable. A β of 1 in a table is the 1.0 of a checkpoint."""
    if isinstance(value, list | tuple):
        return repr([as_key(item) for item in value])
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def shown_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(shown_value, value))})"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _order(value: Any) -> tuple[int, Any]:
    """None comes last, since for a size it means "all"."""
    return (0, value) if isinstance(value, Real) else (2, 0) if value is None else (1, str(value))
