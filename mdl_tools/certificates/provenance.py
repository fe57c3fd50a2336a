"""Where each tensor of one call comes from. None is taken for a constant unless

- operations that we saw made it from constants, or
- it is older than the call: the same memory that the call before read, or made from constants.

What is computed out of our sight lands in new memory at each call, and so is neither.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.memory import AddStep, Memory, address
from mdl_tools.certificates.program import Value
from mdl_tools.precision import tensors_in

UNTRACED = "a tensor was computed by code that cannot be traced, such as TorchScript or an extension"


class Ledger:
    """The memory of one call, by address. It holds each tensor, which keeps its address from being used again.

    `earlier` is the ledger of the call before. Without it, unknown tensors are noted and not yet judged.
    """

    def __init__(self, earlier: "Ledger | None", add_step: AddStep) -> None:
        self.earlier, self.add_step = earlier, add_step
        self.varying: dict[int, Memory] = {}
        self.made: dict[int, Tensor] = {}  # constants that this call made
        self.older: dict[int, Tensor] = {}  # constants that it found
        self.unwritten: set[int] = set()  # made by `empty`, which an extension may fill unseen

    def varying_among(self, arguments: Iterable[Any]) -> set[int]:
        return {address(tensor) for tensor in tensors_in(arguments) if tensor.numel()} & self.varying.keys()

    def read(self, tensor: Tensor) -> Value | Tensor:
        """The value that a tensor holds now, or the tensor as a constant that no later write can change."""
        key = address(tensor)
        if not tensor.numel():
            return tensor
        if key in self.varying:
            return self.varying[key].read(tensor, self.add_step)
        if key in self.unwritten:
            raise RefusalError(UNTRACED)
        if key in self.made:
            return tensor.detach().clone()
        if self.earlier is not None:
            if key in self.earlier.varying:
                raise RefusalError("the decoder keeps state: it uses a tensor that it computed from an earlier z")
            if key not in self.earlier.older and key not in self.earlier.made:
                raise RefusalError(UNTRACED)
        self.older[key] = tensor.detach()
        return self.older[key]

    def enter(self, tensor: Tensor, value: Value | None) -> None:
        """Note a new tensor: one that holds `value`, or with None a constant."""
        key = address(tensor)
        if not tensor.numel() or key in self.older:
            return
        if value is None:
            self.made[key] = tensor
        else:
            self.varying[key] = Memory(tensor)
            self.varying[key].write(tensor, value)

    def mark_unwritten(self, tensor: Tensor) -> None:
        tensor.zero_()  # so that no stray NaN decides a refusal
        self.unwritten.add(address(tensor))

    def before_write(self, target: Tensor, varies: bool) -> Tensor | None:
        """Get ready for an in-place write. Memory that is older than the call gives a copy, for `after_write`."""
        key = address(target)
        if key in self.varying or not target.numel():
            return None
        if key not in self.made:
            if varies:
                raise RefusalError("the decoder keeps state: it writes what it computes from z into a lasting tensor")
            return target.clone()
        if varies:
            self.varying[key] = Memory(target)
            if key not in self.unwritten:
                self.varying[key].keep_constants(target)
        self.unwritten.discard(key)
        return None

    def after_write(self, target: Tensor, value: Value | None, before: Tensor | None = None) -> None:
        """A lasting tensor may be set up by the first call, as when weights are masked, and must then stay as it is."""
        if address(target) in self.varying:
            self.varying[address(target)].write(target, target.clone() if value is None else value)
        elif before is not None and self.earlier is not None and not before.equal(target):
            raise RefusalError("the decoder keeps state: each call changes one of its tensors")
