"""The progress of work that has several stages."""

import itertools
from collections.abc import Callable

from spectrum_core.observer import Observer

Progress = Callable[[int, int], None]  # hears that `done` of `total` steps are taken
WHOLE = 100  # an observer is told in percent


def silent(done: int, total: int) -> None:
    pass


def stages(observer: Observer | None, *costs: float) -> list[Progress]:
    """A `Progress` for each stage, which tells the observer of the whole. `costs` are the stages' rough sizes."""
    edges = [0.0, *(spent / sum(costs) for spent in itertools.accumulate(costs))]

    def stage(start: float, end: float) -> Progress:
        def advance(done: int, total: int) -> None:
            if observer is not None:
                share = end if done == total else start + (end - start) * done / total
                observer.advance(int(WHOLE * share), WHOLE, {})

        return advance

    return [stage(start, end) for start, end in itertools.pairwise(edges)]
