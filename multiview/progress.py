"""The progress of work that has several parts."""

from spectrum_core.observer import Observer

WHOLE = 100  # progress is told in percent


class Part(Observer):
    """Tells `observer` of part `index` among `count` equal parts, as progress of the whole."""

    def __init__(self, observer: Observer, index: int, count: int) -> None:
        self.observer, self.index, self.count = observer, index, count

    def note(self, message: str) -> None:
        self.observer.note(message)

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        share = (self.index + done / max(total, 1)) / self.count
        self.observer.advance(int(WHOLE * share), WHOLE, figures)


def parts(observer: Observer | None, count: int) -> list[Observer]:
    return [Part(observer or Observer(), index, count) for index in range(count)]
