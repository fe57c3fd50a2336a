"""Samples that stay where they are, in files or in a program's object, until some rows of them are asked for."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.options import ReadingOptions

MAX_VALUES = 2**31  # in a data set that is held in memory, or a coded file: 8 GiB as float32
VALUES_IN_A_CHUNK = 2**20  # 4 MiB as float32, which bounds the memory of a pass over all samples
BYTES_IN_A_GB = 10**9
CPU = torch.device("cpu")


def require_size(values: int, what: str, remedy: str = "split the data into smaller parts") -> None:
    require(values <= MAX_VALUES, f"{what} holds {values:,} values, past the limit of {MAX_VALUES:,}; {remedy}")


def row_chunks(count: int, shapes: Iterable[tuple[int, ...]]) -> list[np.ndarray]:
    """The rows from 0 to count - 1, in chunks of a bounded size. `shapes` are those of one sample's views."""
    rows = max(1, VALUES_IN_A_CHUNK // max(1, sum(map(math.prod, shapes))))
    return [np.arange(start, min(start + rows, count)) for start in range(0, count, rows)]


@dataclass(frozen=True)
class StoredArray:
    """The user's own values, unchecked, like a mapped array: indexing by an array of rows reads them."""

    read: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.read(rows)


Array = np.ndarray | StoredArray


def fits_in_memory(arrays: Iterable[Array], options: ReadingOptions) -> bool:
    """Whether to read these samples whole. A value counts 1 byte in a uint8 image, and otherwise 4."""
    sizes = [(math.prod(a.shape), 1 if a.dtype == np.uint8 and len(a.shape) > 2 else 4) for a in arrays]
    held_bytes = sum(values * width for values, width in sizes)
    return held_bytes <= options.memory_limit * BYTES_IN_A_GB and sum(values for values, _ in sizes) <= MAX_VALUES


def at_rows(numbers: np.ndarray, rows: Any) -> np.ndarray:
    """`numbers[rows]`, where `rows` may be a tensor on any device."""
    return np.asarray(numbers[rows.cpu().numpy() if isinstance(rows, Tensor) else rows])


@dataclass(frozen=True, eq=False)
class LazyView:
    """What a `Split` holds in place of a tensor that is too large. `view[rows]` reads, and gives a tensor."""

    read: Callable[[np.ndarray], Tensor]  # from rows of the source to checked samples, on the CPU
    source_rows: np.ndarray  # [N]: where each of our rows lies in the source
    sample_shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device = CPU  # where the rows that are read are put

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self), *self.sample_shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return self.shape.numel()

    def __len__(self) -> int:
        return len(self.source_rows)

    def __getitem__(self, rows: Any) -> Tensor:
        """`rows` is a tensor of row numbers on any device, a mask, a slice or one number."""
        return self.finished(self.stored(rows), rows)

    def stored(self, rows: Any) -> Tensor:
        """The half of `self[rows]` that reads. It never touches the device, so another thread can do it early."""
        wanted = at_rows(self.source_rows, rows)
        if not wanted.size:
            return torch.empty(0, *self.sample_shape, dtype=self.dtype)
        return self.read(wanted.ravel()).reshape(*wanted.shape, *self.sample_shape)

    def finished(self, stored: Tensor, rows: Any) -> Tensor:
        """The other half, which takes `self.stored(rows)` to the device."""
        return stored.to(self.device)

    def part(self, rows: Any) -> "LazyView":
        """Some rows, still unread."""
        return replace(self, source_rows=at_rows(self.source_rows, rows))

    def to(self, device: torch.device) -> "LazyView":
        return replace(self, device=torch.device(device))

    def split(self, size: int) -> Iterator[Tensor]:
        """The batches that `Tensor.split` gives, read one at a time."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def loaded(self) -> Tensor:
        whole = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        for rows in row_chunks(len(self), [self.sample_shape]):
            whole[rows[0] : rows[-1] + 1] = self[rows]
        return whole


def part_of(view: Tensor, rows: Tensor) -> Tensor:
    """Some rows of a split's view. Those of a `LazyView` stay unread."""
    return cast(Tensor, view.part(rows)) if isinstance(view, LazyView) else view[rows]


def stacked(first: Tensor, second: Tensor) -> Tensor:
    """One view's rows after another's. Where either is unread, so is the result."""
    same_type = first.dtype == second.dtype
    if not isinstance(first, LazyView) and not isinstance(second, LazyView):
        return torch.cat([first, second] if same_type else [as_float(first), as_float(second)])

    def read(rows: np.ndarray) -> Tensor:
        in_first = rows < len(first)
        samples = stacked(first[rows[in_first]], second[rows[~in_first] - len(first)])
        return samples[np.argsort(np.argsort(~in_first, kind="stable"))]

    dtype = first.dtype if same_type else torch.float32
    return cast(Tensor, LazyView(read, np.arange(len(first) + len(second)), tuple(first.shape[1:]), dtype))


def as_float(samples: Tensor) -> Tensor:
    """Images are kept as uint8 until they are used."""
    return samples / 255 if samples.dtype == torch.uint8 else samples


def chunks_of(view: Tensor | LazyView) -> Iterator[Tensor]:
    """All of a view in order, with bounded memory."""
    return (view[rows[0] : rows[-1] + 1] for rows in row_chunks(len(view), [tuple(view.shape[1:])]))


def spread_over(count: int, most: int) -> Tensor:
    """At most `most` of the rows from 0 to count - 1, at equal steps."""
    return torch.arange(0, count, math.ceil(count / most))


def moments(view: Tensor, as_rows: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and the deviation, in float64, of each of D quantities. `as_rows` makes [D, n] of a chunk of samples.

    The sums are of x - x₀, for the quantity's first value x₀. So a large offset loses no digits, and a constant has a
    deviation of exactly 0.
    """
    origin = as_rows(as_float(view[:1]))[:, 0].double()
    sums, squares, count = torch.zeros_like(origin), torch.zeros_like(origin), 0
    for chunk in chunks_of(view):
        offsets = as_rows(as_float(chunk)) - origin[:, None]
        sums += offsets.sum(1)
        squares += offsets.square().sum(1)
        count += offsets.shape[1]
    variances = squares / count - (sums / count) ** 2
    return origin + sums / count, variances.clamp(min=0).sqrt()
