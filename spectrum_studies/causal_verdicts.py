"""What an intervention shows, and whether factors cancel, in plain sentences."""

import math
from collections.abc import Sequence

from mdl_tools.effects import Effect
from spectrum_studies.contrasts import Contrast
from spectrum_studies.interventions import Intervention
from spectrum_studies.measures import PATTERN_CODE, PATTERN_COUNT
from spectrum_studies.relations import Relation
from spectrum_studies.verdicts import shown

POINTS = 100  # in a share of 1


def in_points(effect: Effect) -> str:
    return "{:+z.2f} [{:+z.2f}, {:+z.2f}]".format(*(POINTS * value for value in effect.additive))


def in_own_units(effect: Effect) -> str:
    if effect.scale == "ratio":
        return f"×{effect.estimate:.3g} [{effect.low:.3g}, {effect.high:.3g}]"
    return f"{effect.estimate:+z.3g} [{effect.low:+z.3g}, {effect.high:+z.3g}]"


def causal_verdict(found: Intervention, name: str) -> list[str]:
    """The conclusion with its evidence, and then how far the evidence goes. `name` is the measure's, in words."""
    subject = f"the {name}" if found.measure in (PATTERN_COUNT, PATTERN_CODE) else name
    headline = {
        "cause": f"A cause: the gap follows {subject}.",
        "reversed": f"Not the cause of its correlation: forcing {subject} moves the gap the opposite way.",
        "symptom": f"A symptom: {subject} can be moved, and the gap does not follow.",
        "neither": f"Neither a cause nor a proven symptom: {subject} can be moved without the gap, "
        "and no option clearly moves both.",
        "cannot tell": f"Cannot tell whether {subject} is a cause of the gap or a symptom.",
    }[found.conclusion]
    lead = f"{headline} {_effects(found.contrast, found.measure, subject)}."
    return [lead, " ".join(_reasons(found, subject)), _basis(found.contrast.gap)]


def _effects(contrast: Contrast, key: str, subject: str) -> str:
    changes = [f"{subject} by {in_own_units(contrast.measures[key])}"]
    if key == PATTERN_COUNT and PATTERN_CODE in contrast.measures:
        changes.append(f"the pattern code by {in_own_units(contrast.measures[PATTERN_CODE])} bits")
    return f"Taking {contrast.name} changes {', '.join(changes)}, and the gap by {in_points(contrast.gap)} points"


def _reasons(found: Intervention, subject: str) -> list[str]:
    contrast, yardstick = found.contrast, found.yardstick
    option, gap = contrast.option, contrast.gap
    if not contrast.measures[found.measure].sign:
        return [f"{option} is not shown to move {subject}, so it tests nothing. Push it further, or add seeds."]

    reasons = [f"The interval allows {_allowed(gap)}."]
    if yardstick:
        reasons.append(f"For scale: t{_effects(yardstick, found.measure, subject)[1:]}.")
    if gap.sign and found.guessed:
        reasons.append(
            f"The gap moves too, but {option} may move it in other ways. If it acts through {subject} alone, "
            "name it with --intervention."
        )
    elif gap.sign:
        direction = "smaller" if contrast.direction(found.measure) > 0 else "larger"
        reasons.append(f"Lowering {subject} makes the gap {direction}, if {option} acts through it alone.")
    elif found.conclusion == "cannot tell" and yardstick:
        reasons.append(f"Beside that, the interval is too wide, or the change in {subject} too small. Add seeds.")
    elif found.conclusion == "cannot tell":
        reasons.append("No other option is shown to move the gap, so there is nothing to judge that size against.")
    return reasons


def _allowed(gap: Effect) -> str:
    """Rounded outwards, so that the words never rule out more than the interval does."""

    def points(share: float) -> str:
        return f"{math.ceil(abs(share) * POINTS * 100) / 100:.2f} points"

    fall, rise = f"a fall of up to {points(gap.low)}", f"a rise of up to {points(gap.high)}"
    allowed = {-1: fall, 0: f"{fall}, or {rise},", 1: rise}[gap.sign]
    return f"{allowed} in the gap"


def _basis(effect: Effect) -> str:
    pairs = f"These are estimates with 95% intervals, from {effect.pairs} pairs of runs that share a seed."
    if effect.independent == "seeds":
        return f"{pairs} The intervals take only whole seeds as independent, and the test set as fixed."
    return f"{pairs} With one seed, the intervals take the settings as independent, and may be too narrow."


def no_intervention(factor: str | None, name: str) -> str:
    if factor:
        why = f"fewer than two pairs of runs with {name} share a seed and differ in {factor} alone"
    else:
        why = f"no option is shown to move {name} in pairs of runs that share a seed"
    return f"These runs cannot tell a cause from a symptom: {why}."


def factors_that_cancel(relation: Relation, contrasts: Sequence[Contrast], key: str, name: str) -> list[str]:
    """Said where one option clearly moves the measure with the gap, and another against it.

    The evidence for an option is its ψ's interval or, where that holds 0, the intervals of its paired effects.
    """
    by_direction: dict[int, list[str]] = {1: [], -1: []}
    for option, psi in relation.granulated_tau_by_option.items():
        paired = {contrast.direction(key) for contrast in contrasts if contrast.option == option}
        direction = psi.sign or sum(paired)  # contrasts that disagree add up to 0
        if direction and psi.tau is not None and psi.tau * direction > 0:
            by_direction[direction].append(f"{option} (ψ = {psi.tau:+.2f})")
    if not all(by_direction.values()):
        return []
    along, against = (", ".join(by_direction[direction]) for direction in (1, -1))
    pooled = "" if relation.gap.tau is None else f" The pooled τ, {shown(relation.gap)}, mixes the two."
    return [f"Factors cancel: {name} moves with the gap under {along}, and against it under {against}.{pooled}"]
