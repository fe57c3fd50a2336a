"""What lets a view of data that is not in memory be made by the batch, from numbers that were drawn for each row."""

import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectrum_core.data import LazyView
from spectrum_core.data.lazy import at_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnView(LazyView):
    """Samples that are distorted when they are read, on the device, as those in memory are."""

    distort: Callable[[Tensor, np.ndarray], Tensor]  # takes a batch, and its rows among the draws
    draw_rows: np.ndarray  # [N]: which draws are each of our rows'

    @classmethod
    def of(cls, source: LazyView, distort: Callable[[Tensor, np.ndarray], Tensor]) -> "DrawnView":
        return cls(**vars(source), distort=distort, draw_rows=np.arange(len(source)))

    def finished(self, stored: Tensor, rows: Any) -> Tensor:
        samples, draws = super().finished(stored, rows), at_rows(self.draw_rows, rows).ravel()
        if not len(draws):
            return samples
        return self.distort(samples.reshape(len(draws), *self.sample_shape), draws).reshape(samples.shape)

    def part(self, rows: Any) -> "DrawnView":
        return replace(self, source_rows=at_rows(self.source_rows, rows), draw_rows=at_rows(self.draw_rows, rows))


class StoredDistortions:
    """Each image's affine draws and spared pixels. The latter take a bit each, in a mapped temporary file."""

    def __init__(self, batches: Iterable[tuple[Tensor, Tensor, Tensor]], count: int, size: torch.Size) -> None:
        self.size, self.affine, self.stored_at, done = size, torch.empty(0), torch.empty(count, dtype=torch.long), 0
        with tempfile.TemporaryFile() as file:  # it ends with this object, or with the process
            for samples, affine, spared in batches:  # written, since a full disk would kill a process that fills a map
                self.affine = self.affine if done else affine.new_empty(count, affine.shape[1])
                self.affine[samples], self.stored_at[samples] = affine, torch.arange(done, done + len(samples))
                file.write(np.packbits(spared.flatten(1).numpy(), axis=1).tobytes())
                done += len(samples)
            file.flush()
            self.packed = np.memmap(file, np.uint8, "r").reshape(count, math.ceil(size.numel() / 8))

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        bits = np.unpackbits(self.packed[self.stored_at.numpy()[rows]], axis=1, count=self.size.numel())
        return self.affine[rows], torch.from_numpy(bits.view(bool)).reshape(len(rows), 1, *self.size)
