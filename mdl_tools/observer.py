"""How long work tells of its progress, with no knowledge of who listens."""

import itertools
from collections.abc import Callable

Progress = Callable[[int, int], None]  # a caller's `progress=`, which is given (done, total)

WHOLE = 1000  # work with several parts tells its progress in thousandths


class Observer:
    """Hears of the progress of a run or a measurement. This one stays silent."""

    def note(self, message: str) -> None:
        """A sentence for the user."""

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        """`done` of `total` steps are taken. `figures` are the latest, such as an epoch's loss."""

    def parts(self, *costs: float) -> list["Observer"]:
        """An observer for each part of the work, which tells this one of the whole. `costs` are their rough sizes."""
        edges = [0.0, *(spent / sum(costs) for spent in itertools.accumulate(costs))]
        return [_Part(self, start, end) for start, end in itertools.pairwise(edges)]


SILENT = Observer()


class _Part(Observer):
    """The work from the share `start` of the whole to the share `end`."""

    def __init__(self, whole: Observer, start: float, end: float) -> None:
        self.whole, self.start, self.end = whole, start, end

    def note(self, message: str) -> None:
        self.whole.note(message)

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        share = self.start + (self.end - self.start) * done / max(total, 1)
        self.whole.advance(round(WHOLE * share), WHOLE, figures)


class Callback(Observer):
    """Calls a `progress` function, with `done` rising from 0 to `WHOLE`."""

    def __init__(self, progress: Progress | None) -> None:
        self.progress, self.told = progress, -1
        self.advance(0, 1, {})

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        thousandths = round(WHOLE * done / total)
        if self.progress is not None and thousandths > self.told:
            self.told = thousandths
            self.progress(thousandths, WHOLE)


def as_progress(observer: Observer) -> Progress:
    """The `progress` function that tells an observer."""
    return lambda done, total: observer.advance(done, total, {})
