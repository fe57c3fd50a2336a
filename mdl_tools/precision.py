"""Run anyone's decoder in float64, whatever types its code names and whatever mode its caller is in."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

NARROW = (torch.float32, torch.float16, torch.bfloat16)


@contextlib.contextmanager
def measuring() -> Iterator[None]:
    """Gradients off until a search turns them on, which inference mode would forbid; and nothing compiled."""
    # Importing the compiler takes seconds, and until then no module can have been compiled.
    eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()
    with eager, torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among a call's arguments, those inside lists too."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


class Widening(TorchFunctionMode):
    """Converts to float64 what `module.double()` cannot reach: `torch.zeros(3)`, `z.float()`, a global tensor.

    No value changes by it. In particular, `z.float()` still rounds z.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        dtypes = {tensor.dtype for tensor in tensors_in((*args, *kwargs.values()))}
        if dtypes.isdisjoint(NARROW):
            result = function(*args, **kwargs)
            return _widened(result) if isinstance(result, Tensor) else result
        if torch.float64 in dtypes:
            kept = 1 if _writes_into_first(function.__name__) else 0  # a write into a copy would be lost
            args = (*args[:kept], *map(_widened, args[kept:]))
            kwargs = {name: value if name == "out" else _widened(value) for name, value in kwargs.items()}
        return function(*args, **kwargs)


def _writes_into_first(name: str) -> bool:
    return name.startswith(("__i", "__set")) if name.startswith("__") else name.endswith("_")


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return value.double() if isinstance(value, Tensor) and value.dtype in NARROW else value
