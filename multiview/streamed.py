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


class StoredMasks:
    """bool [N, *shape], at one bit a value, in a mapped temporary file that ends with this object or the process."""

    def __init__(self, blocks: Iterable[Tensor], shape: tuple[int, ...]) -> None:
        self.shape = shape
        with tempfile.TemporaryFile() as file:
            for block in blocks:  # written, since a full disk would kill a process that fills a map
                file.write(np.packbits(block.flatten(1).numpy(), axis=1).tobytes())
            file.flush()
            self.packed = np.memmap(file, np.uint8, "r").reshape(-1, math.ceil(math.prod(shape) / 8))

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        bits = np.unpackbits(self.packed[rows], axis=1, count=math.prod(self.shape))
        return torch.from_numpy(bits.view(bool)).reshape(len(rows), *self.shape)
