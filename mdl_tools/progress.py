"""Progress of a long measurement. Each stage reports its own share done, from 0 to 1."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # the caller's, which is given (done, total)
Advance = Callable[[float], None]

TOTAL = 1000


def silent(share: float) -> None:
    """Report nothing."""


def reporter(progress: Progress | None) -> Advance:
    """Turn shares of the whole into calls of `progress`, with `done` rising from 0 to `total`."""
    reported = -1

    def advance(share: float) -> None:
        nonlocal reported
        done = min(round(share * TOTAL), TOTAL)
        if progress is not None and done > reported:
            reported = done
            progress(done, TOTAL)

    advance(0)
    return advance


def stage(advance: Advance, start: float, end: float) -> Advance:
    """The reporter of a stage that takes the work from the share `start` to the share `end`."""
    return lambda share: advance(start + share * (end - start))


def nth(advance: Advance, number: int, count: int) -> Advance:
    """The reporter of one of `count` equal stages, numbered from 0."""
    return stage(advance, number / count, (number + 1) / count)
