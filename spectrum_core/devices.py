"""Choosing a device, and capturing a training step on it."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch

from mdl_tools.errors import InputError

Step = TypeVar("Step", bound=Callable[..., object])


def pick_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise InputError(f"cannot use the device {name!r} ({cause}); try --device cpu") from None
    return device


def captured(step: Step, device: torch.device, wanted: bool) -> Step:
    """On a GPU, fuse a step of fixed shapes and replay it as a CUDA graph."""
    if not (wanted and device.type == "cuda"):
        return step
    return cast(Step, torch.compile(step, fullgraph=True, dynamic=False, mode="reduce-overhead"))
