"""Whether a measure is a cause of the gap or a symptom: force it to move, and see whether the gap follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mdl_tools.errors import require
from spectrum_studies.contrasts import Contrast
from spectrum_studies.factors import Layout
from spectrum_studies.measures import PATTERN_COUNT, labels_of

DEFAULT_INTERVENTIONS = ("pattern_penalty", "penalty")  # options that are meant to move a measure and little else
# An interval that holds 0 does not show that the gap stays. It must also rule out this much of another option's effect.
NEGLIGIBLE_SHARE = 1 / 3

Conclusion = Literal["cause", "reversed", "symptom", "neither", "cannot tell"]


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
    yardstick: Contrast | None  # the other option's effect on the gap, against which this one's is judged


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
    yardstick = max(moving_both or moving_the_gap, key=lambda other: abs(other.gap.estimate), default=None)

    moves_alone = contrast.measures[measure].sign and not contrast.gap.sign
    conclusion: Conclusion = "cannot tell"
    if contrast.direction(measure) and factor:
        is_reversed = {other.direction(measure) for other in moving_both} == {-contrast.direction(measure)}
        conclusion = "reversed" if is_reversed else "cause"
    elif moves_alone and yardstick and _share_allowed(contrast, yardstick, measure) < NEGLIGIBLE_SHARE:
        conclusion = "symptom" if moving_both else "neither"
    return Intervention(measure, conclusion, contrast, factor is None, yardstick)


def _share_allowed(contrast: Contrast, yardstick: Contrast, measure: str) -> float:
    """The largest change in the gap that the contrast allows, as a share of the yardstick's.

    Where the yardstick moves the measure further, that change is scaled up in proportion: a small push shows little.
    """
    allowed = max(abs(contrast.gap.low), abs(contrast.gap.high))
    push, yardstick_push = (abs(each.measures[measure].additive[0]) for each in (contrast, yardstick))
    return allowed * max(1.0, yardstick_push / push) / abs(yardstick.gap.estimate)
