"""Going over samples that may not be in memory. They are a tensor or a `LazyView`, and the results are the same."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from spectrum_core.data import LazyView, ViewReader
from spectrum_core.data.lazy import CPU, part_of
from spectrum_core.failures import machine_failures

STATISTIC_SAMPLES = 2**16  # a statistic of the whole set, such as its principal axes, is taken from at most so many
ZEROS_AT_ONCE = 2**24  # bytes


def evenly_spaced(samples: Tensor, most: int) -> Tensor:
    """At most so many of the samples. Those that were unread stay so."""
    rows = slice(None, None, math.ceil(len(samples) / most))
    return cast(Tensor, samples.part(rows)) if isinstance(samples, LazyView) else samples[rows]


def statistic_rows(count: int) -> tuple[Tensor, Tensor]:
    """Up to `STATISTIC_SAMPLES` of the rows, in order, and all the others, shuffled. The count alone decides them."""
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return shuffled[:STATISTIC_SAMPLES].sort().values, shuffled[STATISTIC_SAMPLES:]


def subsample(samples: Tensor) -> Tensor:
    """The samples from which a statistic is taken."""
    if len(samples) <= STATISTIC_SAMPLES:
        return samples
    return part_of(samples, statistic_rows(len(samples))[0].to(samples.device))


def in_batches(samples: Tensor, size: int) -> Iterator[Tensor]:
    """`samples.split(size)`, while a thread reads the next batches."""
    return (batch for (batch,) in ViewReader([samples]).in_order(size))


class Reader:
    """`samples[rows]` for the steps of training. Where that reads, it does so ahead, and not twice in a row."""

    def __init__(self, samples: Tensor) -> None:
        self._samples, self._views = samples, ViewReader([samples])
        self._last: tuple[Tensor, Tensor] | None = None

    def take(self, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> Tensor:
        """`upcoming` is a guess at the next steps' rows, which changes no result. Do not write into the batch."""
        if self._views.in_memory:
            return self._samples[rows.to(self._samples.device, non_blocking=True)]
        rows = rows.to(CPU, copy=True)
        if self._last is None or not self._last[0].equal(rows):
            self._last = rows, self._views.take(rows, upcoming)[0]
        return self._last[1]


def joined(batches: Iterable[Tensor], count: int) -> Tensor:
    """`torch.cat` of batches with `count` rows in all.

    Each is copied and let go. Kept, many small results would pin the freed memory of the large tensors between them.
    """
    whole, done = torch.empty(0), 0
    for batch in batches:
        if not done:
            whole = batch.new_empty(count, *batch.shape[1:])
        whole[done : done + len(batch)] = batch
        done += len(batch)
    assert done == count
    return whole


def table_beside(samples: Tensor, width: int, dtype: torch.dtype, device: torch.device = CPU) -> Tensor:
    """Room for a wide row [width] for each sample, such as its spectrum.

    Beside unread samples it is a mapped temporary file, and so on the CPU. The file has no name, and goes with the
    tensor or the process.
    """
    size = len(samples) * width * dtype.itemsize
    if not (isinstance(samples, LazyView) and size):
        return torch.empty(len(samples), width, dtype=dtype, device=device)
    doing = f"keep {size / 1e9:.2g} GB of results in {tempfile.gettempdir()} (TMPDIR names another folder)"
    with machine_failures(doing), tempfile.TemporaryFile() as file:
        # Written out now, a full disk is an error. In a mapped file with holes, it would kill the process.
        for start in range(0, size, ZEROS_AT_ONCE):
            file.write(bytes(min(ZEROS_AT_ONCE, size - start)))
        file.flush()
        return torch.from_numpy(np.memmap(file, np.uint8, "r+")).view(dtype).view(len(samples), width)


def read_onto(table: Tensor, device: torch.device) -> Tensor:
    """A table whose rows are on the device once they are indexed, wherever it lies itself."""
    if table.device.type == device.type:
        return table
    rows, shape = np.arange(len(table)), tuple(table.shape[1:])
    return cast(Tensor, LazyView(lambda some: table[torch.from_numpy(some)], rows, shape, table.dtype, device))
