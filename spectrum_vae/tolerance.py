"""ε: its default, the values that float32 rules out, and those that ask for nothing."""

import math

from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_core.data import Split
from spectrum_vae.subspace import Spread, spread_of

DEFAULT_SHARE = 0.75  # of the samples' RMS distance from their mean: ε is then well under what the mean alone gives
LEAST_RADIUS, LARGEST_RADIUS = 1e-15, 1e15  # squares and their sums must stay within float32
RESOLUTION = 2**-24  # float32 moves a value by up to this share of itself
PASSING = 1 - 2e-4  # a sample passes this far inside ε/2, so that float32 rounding cannot undo it
EPSILON_DIGITS = 3
ROUNDING_REMEDY = "subtract the offset of any column that lies far from 0, or give a larger --epsilon"


def choose_epsilon(wanted: float | None, split: Split, observer: Observer, spread: Spread | None = None) -> float:
    """The ε to train for: `wanted`, or a default for these samples. Refuses one that no float32 model can meet.

    The samples' `spread`, if it is known, saves two passes over them.
    """
    _, radius, farthest = spread or spread_of(split.samples)
    require(
        LEAST_RADIUS < radius < LARGEST_RADIUS,
        f"the samples lie {radius:.3g} from their mean; they must differ, within float32",
    )
    epsilon = wanted or float(f"{DEFAULT_SHARE * radius:.2g}")
    require(
        epsilon / 2 > RESOLUTION * radius,
        f"ε = {epsilon:g} is finer than float32 resolves, for samples that lie {radius:.3g} from their mean; "
        "give a larger --epsilon",
    )
    # A model's output is float32, and no float32 lies nearer to the user's sample than its own rounding does.
    lost = largest_rounding(split)
    require(
        lost < epsilon / 2,
        f"rounding to float32 moves a sample by {lost:.4g}, so none can be within ε/2 = {epsilon / 2:g}; "
        + ROUNDING_REMEDY,
    )
    observer.note(f"ε = {epsilon:g}" + ("" if wanted else ", chosen for this data (see --epsilon)"))
    for note in (*rounding_notes(split, epsilon), *_notes_if_trivial(farthest, epsilon)):
        observer.note(note)
    return epsilon


def epsilon_covering(worst_error: float) -> float:
    """The least ε, rounded up, at which this error passes."""
    exact = 2 * worst_error / PASSING**2
    step = 10 ** (math.floor(math.log10(exact)) + 1 - EPSILON_DIGITS)
    return float(f"{math.ceil(exact / step) * step:.{EPSILON_DIGITS}g}")


def largest_rounding(split: Split) -> float:
    return 0.0 if split.rounding is None else float(split.rounding.max())


def rounding_notes(split: Split, epsilon: float) -> list[str]:
    """A warning, where float32 took more of the user's values than training leaves room for."""
    lost = largest_rounding(split)
    if lost <= (1 - PASSING) * epsilon / 2:
        return []
    return [
        f"Rounding to float32 moves a sample by up to {lost:.4g}. Measuring adds that to the errors, "
        f"which are then upper bounds, and may pass ε/2 for that alone. To avoid it, {ROUNDING_REMEDY}."
    ]


def triviality_notes(samples: Tensor, epsilon: float) -> list[str]:
    """A warning, where one fixed output already meets ε."""
    return _notes_if_trivial(spread_of(samples).farthest, epsilon)


def _notes_if_trivial(farthest: float, epsilon: float) -> list[str]:
    if farthest > epsilon:
        return []
    return [
        f"The mean sample alone is within ε = {epsilon:g} of every training sample (the farthest is at "
        f"{farthest:.4g}). So 0 bits suffice, and the bits say nothing of the model: give a smaller --epsilon."
    ]
