"""ε: its default, and the values that the data or float32 rule out."""

from mdl_tools.errors import require
from spectrum_core.data import Split
from spectrum_core.run_loop import Observer
from spectrum_vae.subspace import mean_and_radius

DEFAULT_SHARE = 0.75  # of the samples' RMS distance from their mean: ε is then well under what the mean alone gives
LEAST_RADIUS, LARGEST_RADIUS = 1e-15, 1e15  # squares and their sums must stay within float32


def choose_epsilon(wanted: float | None, split: Split, observer: Observer) -> float:
    """The ε to train for: `wanted`, or a default for these samples. The observer hears which."""
    radius = mean_and_radius(split.samples)[1]
    require(
        LEAST_RADIUS < radius < LARGEST_RADIUS,
        f"the samples lie {radius:.3g} from their mean; they must differ, within float32",
    )
    epsilon = wanted or float(f"{DEFAULT_SHARE * radius:.2g}")
    observer.note(f"ε = {epsilon:g}" + ("" if wanted else ", chosen for this data (see --epsilon)"))
    return epsilon
