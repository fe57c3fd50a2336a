"""Going through samples by the batch, with the next batches read while this one is used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Generic, TypeVar, cast

import torch
from torch import Tensor

from spectrum_core.data.dataset import Split
from spectrum_core.data.lazy import LazyView, at_rows
from spectrum_core.samples import Batch

BATCHES_AHEAD = 2  # one hides the reading behind a step, and the second evens out a slow file

Result = TypeVar("Result")


class ReadAhead(Generic[Result]):
    """`read(rows)`, done early in one thread.

    A batch is known by its rows alone. A wrong guess of what comes next therefore costs time and never changes a
    result, and a checkpoint needs nothing from here. The thread ends with `close`, or with this object.
    """

    def __init__(self, read: Callable[[Tensor], Result]) -> None:
        """`read` gets rows on the CPU. It must depend on them alone, and draw from no global generator."""
        self._read = read
        self._thread = ThreadPoolExecutor(1, "read-ahead")
        self._started: dict[bytes, Future[Result]] = {}

    def take(self, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> Result:
        """`read(rows)`, or its error. Reading goes on with the first `BATCHES_AHEAD` of `upcoming`."""
        batches = [batch.to("cpu", torch.long, copy=True) for batch in (rows, *islice(upcoming, BATCHES_AHEAD))]
        wanted = {batch.numpy().tobytes(): batch for batch in batches}
        for key in self._started.keys() - wanted.keys():
            self._started.pop(key).cancel()
        for key, batch in wanted.items():
            if key not in self._started:
                self._started[key] = self._thread.submit(self._read, batch)
        return self._started.pop(next(iter(wanted))).result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


class ViewReader:
    """Batches of a split's views, each on its device. Lazy ones are read ahead, and once where they share a source."""

    def __init__(self, views: Sequence[Tensor]) -> None:
        self.views, self._lazy = views, cast(Sequence[LazyView], views)
        self.in_memory = not any(isinstance(view, LazyView) for view in views)
        self._ahead = ReadAhead(partial(_stored, self._lazy))  # its thread starts with the first read

    def take(self, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> tuple[Tensor, ...]:
        """`view[rows]` for each view. `upcoming` is as for `ReadAhead`, and views in memory never look at it."""
        if self.in_memory:
            return tuple(view[rows] for view in self.views)
        rows = rows.cpu()
        stored = self._ahead.take(rows, upcoming)
        return tuple(view.finished(samples, rows) for view, samples in zip(self._lazy, stored, strict=True))

    def in_order(self, size: int) -> Iterator[tuple[Tensor, ...]]:
        """What `Tensor.split` gives of each view, batch after batch. The reader is then closed."""
        if self.in_memory:
            yield from zip(*(view.split(size) for view in self.views), strict=True)
            return
        parts = torch.arange(len(self.views[0])).split(size)
        with closing(self._ahead):
            for number, part in enumerate(parts, 1):
                yield self.take(part, parts[number : number + BATCHES_AHEAD])


def _stored(views: Sequence[LazyView], rows: Tensor) -> list[Tensor]:
    places = [(view.read, at_rows(view.source_rows, rows).tobytes()) for view in views]
    found = {place: view.stored(rows) for place, view in dict(zip(places, views, strict=True)).items()}
    return [found[place] for place in places]


def batches(split: Split, size: int, rows: Tensor | None = None) -> Iterator[tuple[Tensor, Batch]]:
    """Each batch's rows, and `split.take` of them: for all samples in order, or for `rows` in theirs."""
    rows = torch.arange(len(split)) if rows is None else rows
    parts = rows.split(size) if len(rows) else ()
    if split.in_memory:
        yield from ((part, split.take(part)) for part in parts)
        return
    with closing(ReadAhead(split.take)) as reader:
        for number, part in enumerate(parts, 1):
            yield part, reader.take(part, parts[number : number + BATCHES_AHEAD])
