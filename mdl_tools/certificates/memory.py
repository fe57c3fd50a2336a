"""Which value lies where in a block of memory, so that views and in-place writes need no rules.

A tensor is a layout on a storage. All views of one storage share one `Memory`, so a write through
any of them is seen through all the others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.program import Value

AddStep = Callable[..., Value]  # (name, function, *args)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def address(tensor: Tensor) -> int:
    """The same number for all views of one storage. It is unique while the tensor is alive."""
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:  # a sparse tensor, or a wrapper such as vmap's, has no storage
        return id(tensor)


class Memory:
    """The writes into one storage, oldest first."""

    def __init__(self, tensor: Tensor) -> None:
        self.storage, self.dtype = tensor.untyped_storage(), tensor.dtype  # held, so that its address is not reused
        self.size = self.storage.nbytes() // tensor.element_size()
        self.writes: list[tuple[Layout, Value | Tensor]] = []
        self.reads: dict[Layout, Value | Tensor] = {}

    def keep_constants(self, tensor: Tensor) -> None:
        """Note what the whole storage holds, before the first varying value goes into a part of it."""
        whole = tensor.as_strided((self.size,), (1,), 0)
        self.write(whole, whole.clone())

    def write(self, tensor: Tensor, value: Value | Tensor) -> None:
        self.writes.append((Layout.of(tensor), value))
        self.reads = {Layout.of(tensor): value}

    def read(self, tensor: Tensor, add_step: AddStep) -> Value | Tensor:
        if tensor.dtype != self.dtype:
            raise RefusalError(f"the bytes of a tensor that varies with z are read as {tensor.dtype}")
        layout = Layout.of(tensor)
        if layout not in self.reads:
            self.reads[layout] = self._assemble(tensor, add_step)
        return self.reads[layout]

    def _assemble(self, tensor: Tensor, add_step: AddStep) -> Value | Tensor:
        """Steps that take each element of `tensor` from the last write that covers it."""
        writer, position = torch.full((2, self.size), -1).unbind()
        writer, position = writer.clone(), position.clone()
        for number, (layout, _) in enumerate(self.writes):
            writer.as_strided(*layout).fill_(number)
            covered = position.as_strided(*layout)
            covered.copy_(torch.arange(covered.numel()).view(layout.shape))
        writer, position = (table.as_strided(*Layout.of(tensor)) for table in (writer, position))
        if (writer < 0).any():
            raise RefusalError("memory is read that nothing has written")
        sources = {number: self.writes[number][1] for number in writer.unique().tolist()}
        if not any(isinstance(source, Value) for source in sources.values()):
            return tensor.clone()
        if len(sources) == 1:
            return add_step("take", take, *sources.values(), position)
        parts: list[Any] = []
        for number, source in sources.items():
            wanted = position[writer == number]
            parts.append(add_step("take", take, source, wanted) if isinstance(source, Value) else take(source, wanted))
        joined_order = writer.flatten().argsort(stable=True).argsort().view(tensor.shape)
        return add_step("take", take, add_step("cat", torch.cat, parts), joined_order)


def take(source: Tensor, positions: Tensor) -> Tensor:
    """The elements of the flattened source at `positions`, in their shape. A mere reshape copies nothing."""
    flat = positions.flatten()
    if len(flat) == source.numel() and flat.equal(torch.arange(len(flat))):
        return source.reshape(positions.shape)
    return source.flatten().index_select(0, flat).view(positions.shape)
