"""What changing one option does, from pairs of runs that differ in it alone and share a seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mdl_tools.effects import Effect, paired_effect
from mdl_tools.factorial import Design
from spectrum_studies.factors import Layout, shown_value
from spectrum_studies.measures import labels_of

IN_BITS = "_bits"  # a measure whose key ends so is a logarithm already, and its effect is a difference


@dataclass(frozen=True)
class Contrast:
    """The effects of taking one option from its lowest value to another."""

    option: str
    before: Any
    after: Any
    gap: Effect
    test_error: Effect | None
    measures: dict[str, Effect]  # a ratio for a measure that is above 0 in every run, and otherwise a difference

    @property
    def name(self) -> str:
        return f"{self.option} from {shown_value(self.before)} to {shown_value(self.after)}"

    def direction(self, key: str) -> int:
        """1 where the measure and the gap both clearly move, and the same way; -1 for opposite ways; otherwise 0."""
        return self.measures[key].sign * self.gap.sign if key in self.measures else 0


@dataclass(frozen=True)
class _Pairs:
    """Repeats of one setting and seed are averaged, so each side of a pair is a list of runs."""

    before: list[list[int]]
    after: list[list[int]]
    seed: np.ndarray
    background: np.ndarray

    def effect(self, values: np.ndarray, ratio: bool = False) -> Effect | None:
        before, after = (
            np.array([sum(values[runs]) / len(runs) for runs in side]) for side in (self.before, self.after)
        )
        return paired_effect(before, after, self.seed, self.background, ratio=ratio)


def contrasts_of(layout: Layout) -> list[Contrast]:
    """For each factor, its lowest value against each other one with which it has at least two pairs."""
    gaps, test_errors = layout.outcome("gap"), layout.outcome("test_error")
    measures = {key: layout.measure(key) for key in labels_of(layout.runs)}
    is_ratio = {key: not (key.endswith(IN_BITS) or (values <= 0).any()) for key, values in measures.items()}
    found = []
    for option, factor in enumerate(layout.factors):
        for (lowest, level), pairs in _pairs_by_levels(layout.design, option).items():
            if gap := pairs.effect(gaps):
                effects = {key: pairs.effect(values, is_ratio[key]) for key, values in measures.items()}
                known = {key: effect for key, effect in effects.items() if effect}
                before, after = factor.values[lowest], factor.values[level]
                found.append(Contrast(factor.name, before, after, gap, pairs.effect(test_errors), known))
    return found


def _pairs_by_levels(design: Design, option: int) -> dict[tuple[int, int], _Pairs]:
    """The lowest level is the lowest that has any pair, so that a stray run from another grid hides no effect."""
    levels, backgrounds = design.levels[design.setting, option], design.background(option)[design.setting]
    blocks: dict[tuple[int, int], dict[int, list[int]]] = {}  # by background and seed, and then by level
    for run, (background, seed, level) in enumerate(zip(backgrounds, design.seed, levels, strict=True)):
        blocks.setdefault((background, seed), {}).setdefault(level, []).append(run)
    paired_levels = sorted({level for block in blocks.values() if len(block) > 1 for level in block})

    found = {}
    for level in paired_levels[1:]:
        lowest = paired_levels[0]
        if whole := {key: block for key, block in blocks.items() if lowest in block and level in block}:
            background, seed = np.array(list(whole)).T
            before, after = ([block[side] for block in whole.values()] for side in (lowest, level))
            found[lowest, level] = _Pairs(before, after, seed, background)
    return found
