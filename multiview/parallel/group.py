"""Joining the process group, and leaving it with a message when a peer is lost."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from mdl_tools.errors import InputError, require
from multiview.config import MultiviewConfig
from spectrum_core.devices import pick_device
from spectrum_core.failures import first_line, warn_of_fallback

ADVICE = "to go on from the last checkpoint, start every process again with --resume"
# By default a thread of torch's aborts the process when NCCL times out. With these, the call that waits raises.
NCCL_RAISES = {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}


class PeerError(InputError):
    """Another process died, or kept silent for longer than the timeout."""


@contextmanager
def talking() -> Iterator[None]:
    """Wraps a call to torch.distributed."""
    try:
        yield
    except RuntimeError as error:
        raise PeerError(f"lost contact with another process ({first_line(error)}); see --timeout; {ADVICE}") from None


@contextmanager
def process_group(config: MultiviewConfig) -> Iterator[torch.device]:
    """Joins the others over gloo, which works with any devices. `summing_group` may add a faster way."""
    require(
        "RANK" in os.environ and "WORLD_SIZE" in os.environ,
        "--parallel runs under torchrun, as in: torchrun --nproc-per-node N -m spectrum_cli train-multiview ...",
    )
    device = pick_device(config.device, slot=int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)

    def on_terminate(*_: object) -> None:  # torchrun's way to end the others when one has died
        raise PeerError(f"told to stop, as happens when another process has died; {ADVICE}")

    with talking():
        distributed.init_process_group("gloo", timeout=timedelta(seconds=config.timeout))
    previous = signal.signal(signal.SIGTERM, on_terminate)
    try:
        yield _of_one_type(device) if config.parallel == "data" else device
        with talking():
            distributed.barrier()
    finally:
        signal.signal(signal.SIGTERM, previous)
        with suppress(RuntimeError):  # a broken group must not hide why it broke
            distributed.destroy_process_group()


def _from_every_rank(own: object) -> list[Any]:
    found: list[Any] = [None] * distributed.get_world_size()
    with talking():
        distributed.all_gather_object(found, own)
    return found


def _of_one_type(device: torch.device) -> torch.device:
    """Ranks that each hold the model must draw the same numbers, and a GPU's generator draws others than a CPU's."""
    if len(set(_from_every_rank(device.type))) == 1:
        return device
    if device.type != "cpu":
        warn_of_fallback("Another rank has no GPU that it can use, so all ranks run on the CPU.")
    return torch.device("cpu")


def summing_group(device: torch.device, timeout: float) -> "distributed.ProcessGroup | None":
    """A group over NCCL if that works for every rank, or else None, which stands for gloo's. All ranks must call it."""
    if device.type != "cuda":
        return None
    gpus = _from_every_rank(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(gpus)) < len(gpus):
        fault = "some ranks share a GPU"
    elif not all(_from_every_rank(distributed.is_nccl_available())):
        fault = "torch was built without it"
    else:
        group, own_fault = _tried_nccl(device, timeout)
        fault = next(filter(None, _from_every_rank(own_fault)), "")
        if not fault:
            return group
    if distributed.get_rank() == 0:
        warn_of_fallback(f"NCCL cannot be used ({fault}), so the ranks talk over gloo, which is slower.")
    return None


def _tried_nccl(device: torch.device, timeout: float) -> tuple[Any, str]:
    """A new group, or why it failed. NCCL connects only on first use, which a container may not allow."""
    os.environ.update(NCCL_RAISES)
    try:
        group: Any = distributed.new_group(backend="nccl", timeout=timedelta(seconds=timeout))
        # A rank that fails at once waits for the others over gloo, so they must give up before it does.
        trial: Any = distributed.all_reduce(torch.ones(1, device=device), group=group, async_op=True)
        trial.wait(timedelta(seconds=timeout / 2))
    except RuntimeError as error:
        return None, first_line(error)
    return group, ""
