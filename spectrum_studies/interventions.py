"""What changing one option does, and from that, whether a measure is a cause of the gap or a symptom.

An effect comes from pairs of runs that differ in the option alone and share a seed. An intervention is an option that
forces the measure to move, so that one can see whether the gap follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mdl_tools.effects import Effect, paired_effect
from mdl_tools.errors import require
from mdl_tools.factorial import Design
from spectrum_studies.factors import Layout, shown_value
from spectrum_studies.measures import PATTERN_COUNT, labels_of

IN_BITS = "_bits"  # a measure whose key ends so is a logarithm already, and its effect is a difference
DEFAULT_INTERVENTIONS = ("pattern_penalty", "penalty")  # options that are meant to move a measure and little else
# An interval that holds 0 does not show that the gap stays. It must also rule out this much of another option's effect.
NEGLIGIBLE_SHARE = 1 / 3

Conclusion = Literal["cause", "reversed", "symptom", "neither", "cannot tell"]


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
    """The lowest level is the lowest that has any pair, so that a stray run from another study hides no effect."""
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


@dataclass(frozen=True)
class Intervention:
    """What one option shows about one measure.

    cause:       The gap follows the measure. That shows a cause, if the option acts through the measure alone.
    reversed:    The gap moves too, but against the way in which every other option moves the two.
    symptom:     The gap stays, while another option moves both.
    neither:     The gap stays, while another option moves the gap and is not shown to move the measure.
    cannot tell: The measure does not clearly move, the interval is too wide, or the option was only guessed.
    """

    measure: str  # its key
    conclusion: Conclusion
    contrast: Contrast  # of the option's contrasts, the one that moves the measure most
    guessed: bool  # no option was named or is a penalty, so this is just the one that moves the measure most
    yardstick: Contrast | None  # the reference: another option's effect on the gap, against which this one's is judged


def chosen_measure(layout: Layout, key: str | None) -> str | None:
    """The measure that the verdict is about: by default the pattern count, or else the first."""
    keys = list(labels_of(layout.runs))
    require(key is None or key in keys, f"no run has the measure {key!r}; choose from {', '.join(keys)}")
    return key or (PATTERN_COUNT if PATTERN_COUNT in keys else next(iter(keys), None))


def chosen_factor(layout: Layout, option: str | None) -> str | None:
    """The name of the factor with this option, which may be spelled as its flag is. By default, that of a penalty."""
    factors = {name.replace("-", "_"): factor.name for factor in layout.factors for name in factor.options}
    if option is None:
        return next((factors[name] for name in DEFAULT_INTERVENTIONS if name in factors), None)
    name = option.replace("-", "_")
    require(name in factors, f"the option {option!r} does not vary here; those that do: {', '.join(factors) or 'none'}")
    return factors[name]


def intervene(contrasts: Sequence[Contrast], measure: str, factor: str | None) -> Intervention | None:
    """None where the factor has no pairs or, without one, where no option clearly moves the measure.

    The contrast is chosen by its effect on the measure alone, and never by that on the gap.
    """
    measured = [contrast for contrast in contrasts if measure in contrast.measures]
    candidates = [c for c in measured if (c.option == factor if factor else c.measures[measure].sign)]
    if not candidates:
        return None
    contrast = max(candidates, key=lambda c: (abs(c.measures[measure].sign), abs(c.measures[measure].additive[0])))

    moving_the_gap = [other for other in measured if other.option != contrast.option and other.gap.sign]
    moving_both = [other for other in moving_the_gap if other.direction(measure)]
    reference = max(moving_both or moving_the_gap, key=lambda other: abs(other.gap.estimate), default=None)

    moves_alone = contrast.measures[measure].sign and not contrast.gap.sign
    conclusion: Conclusion = "cannot tell"
    if contrast.direction(measure) and factor:
        is_reversed = {other.direction(measure) for other in moving_both} == {-contrast.direction(measure)}
        conclusion = "reversed" if is_reversed else "cause"
    elif moves_alone and reference and _share_allowed(contrast, reference, measure) < NEGLIGIBLE_SHARE:
        conclusion = "symptom" if moving_both else "neither"
    return Intervention(measure, conclusion, contrast, factor is None, reference)


def _share_allowed(contrast: Contrast, reference: Contrast, measure: str) -> float:
    """The largest change in the gap that the contrast allows, as a share of the reference's.

    Where the reference moves the measure further, that change is scaled up in proportion: a small push shows little.
    """
    allowed = max(abs(contrast.gap.low), abs(contrast.gap.high))
    push, reference_push = (abs(each.measures[measure].additive[0]) for each in (contrast, reference))
    return allowed * max(1.0, reference_push / push) / abs(reference.gap.estimate)
