"""Choosing a device, capturing a training step on it, and keeping its float32 whole.

Where a GPU or the compiler does not work, the work goes on without it, and a `FallbackWarning` says why.
"""

import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import backends

from mdl_tools.errors import InputError
from spectrum_core.failures import first_line, warn_of_fallback

Step = TypeVar("Step", bound=Callable[..., object])

# For each type of device on which steps are captured, the arguments of `torch.compile`. This mode means CUDA graphs.
CAPTURE: dict[str, dict[str, Any]] = {"cuda": {"mode": "reduce-overhead"}}


def pick_device(name: str | None, slot: int | None = None) -> torch.device:
    """The named device, which must work. With no name, a GPU if there is one that works, or else the CPU.

    Arguments:
        slot: This process's number, where several share out the machine's GPUs. It matters unless `name` has an index.
    """
    # The count comes from the driver's tools, and so includes a GPU that this build of torch cannot use.
    gpus = torch.cuda.device_count()
    wanted = name or ("cuda" if gpus else "cpu")
    if wanted == "cuda" and gpus and slot is not None:
        wanted = f"cuda:{slot % gpus}"
    fault = fault_of(wanted)
    if fault is None:
        return torch.device(wanted)
    if name:
        raise InputError(f"cannot use the device {name!r} ({fault}); try --device cpu")
    warn_of_fallback(f"The GPU cannot be used ({fault}), so this runs on the CPU.")
    return torch.device("cpu")


def device_note(device: torch.device, name: str | None) -> str:
    """A sentence on where training runs, and why there. `name` is what `pick_device` was given."""
    if device.type != "cpu":
        card = f" ({torch.cuda.get_device_properties(device).name})" if device.type == "cuda" else ""
        return f"Training on {device}{card}, {'as asked' if name else 'a GPU that works'}."
    return f"Training on the CPU, {'as asked' if name == 'cpu' else f'since {_why_no_gpu()}'}."


def _why_no_gpu() -> str:
    if torch.cuda.device_count():
        return "a GPU cannot be used"
    if backends.mps.is_available():
        return "Apple's GPU has no float64, which training and measuring need"
    if not backends.cuda.is_built() and shutil.which("nvidia-smi"):
        return "this build of torch has no CUDA. For this machine's NVIDIA card, install one that has, from pytorch.org"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"torch finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
    return "torch finds no GPU"


def fault_of(name: str) -> str | None:
    """Why a device cannot be used, or None. An old card still allocates, so this runs a kernel, cuDNN and cuBLAS."""
    try:
        ones = torch.ones(1, 1, 2, 2, dtype=torch.float64, device=torch.device(name))
        (torch.conv2d(ones.float(), ones.float()) * (ones @ ones)).sum().item()
    except Exception as error:  # the type differs from one backend, and one stage of its start, to the next
        return first_line(error)
    return None


def captures(device: torch.device, wanted: bool) -> bool:
    """Whether `captured` compiles. If so, each new shape of an argument costs a compilation."""
    return wanted and device.type in CAPTURE


def captured(step: Step, device: torch.device, wanted: bool, *, continues: bool = False) -> Step:
    """On a GPU, fuse a step of fixed shapes and replay it as a CUDA graph. If that fails, run it as it is.

    A replay copies every tensor that the step reads, but for modules' own. So give it a batch, and not row numbers.
    It also writes over the last step's results and gradients: clone what must last, and clear the gradients first.

    Arguments:
        continues: This is a later part of a training step, which reads the results of a captured part before it.
    """
    return cast(Step, _Captured(step, CAPTURE[device.type], continues)) if captures(device, wanted) else step


class _Captured:
    def __init__(self, step: Callable[..., object], options: dict[str, Any], continues: bool) -> None:
        self.step, self.options, self.continues = step, options, continues
        self.compiled: Callable[..., object] | None = None
        self.failed = False

    def __call__(self, *arguments: object, **named: object) -> object:
        if self.failed:
            return self.step(*arguments, **named)
        try:
            return self._replay(arguments, named)
        except Exception as error:
            cause = first_line(getattr(error, "inner_exception", error))
        result = self.step(*arguments, **named)  # if this raises too, the fault was never the compiler's
        self.failed, self.compiled = True, None
        warn_of_fallback(f"A training step cannot be compiled ({cause}), so it runs uncompiled, which is slower.")
        return result

    def _replay(self, arguments: tuple[object, ...], named: dict[str, object]) -> object:
        self.compiled = self.compiled or self._compile()
        if not self.continues:
            # Once any step in a process has been marked, torch replays only those that are.
            torch.compiler.cudagraph_mark_step_begin()
        # Or else the gradient would be compiled in the caller's `backward`, and could fail there.
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            return self.compiled(self.step, arguments, named)

    def _compile(self) -> Callable[..., object]:
        def call(step: Callable[..., object], arguments: tuple[object, ...], named: dict[str, object]) -> object:
            return step(*arguments, **named)

        # torch keeps the graphs with a function's code, and allows it eight. So each step gets code of its own.
        call.__code__ = call.__code__.replace()
        compiled = torch.compile(call, fullgraph=True, dynamic=False, **self.options)
        weakref.finalize(self, torch._dynamo.eval_frame.remove_from_cache, call.__code__).atexit = False
        return compiled


@contextmanager
def full_precision() -> Iterator[None]:
    """Products and convolutions in float32 keep all of its 23 bits. Use it as a context or as a decorator.

    By default cuDNN keeps 10 (TF32), and some containers make cuBLAS do so too. That changes some samples' patterns.
    """
    cudnn: Any = backends.cudnn
    mkldnn: Any = backends.mkldnn
    switches = cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul
    before = [switch.fp32_precision for switch in switches]
    # torch has older switches too, and raises if it finds the two sets at odds. The older ones are set first.
    cudnn_rounded = cudnn.conv.fp32_precision == "tf32"
    products = "high" if backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    products = "medium" if mkldnn.matmul.fp32_precision == "bf16" else products
    try:
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32 = cudnn_rounded
        torch.set_float32_matmul_precision(products)
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision
