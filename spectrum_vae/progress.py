"""The progress of work that has several stages, told to an `Observer`."""

import itertools

from mdl_tools.progress import Advance, Progress, reporter, stage
from spectrum_core.observer import Observer


def silent(done: int, total: int) -> None:
    """The `Progress` that nobody hears."""


def stages(observer: Observer | None, *costs: float) -> list[Progress]:
    """A `Progress` for each stage, which tells the observer of the whole. `costs` are the stages' rough sizes."""
    heard = observer or Observer()
    whole = reporter(lambda done, total: heard.advance(done, total, {}))
    edges = [0.0, *(spent / sum(costs) for spent in itertools.accumulate(costs))]
    return [_counting(stage(whole, start, end)) for start, end in itertools.pairwise(edges)]


def _counting(advance: Advance) -> Progress:
    return lambda done, total: advance(done / total)
