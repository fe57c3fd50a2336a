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
from multiview.encoders import fetch_weights
from spectrum_core.data.sources import fetch_named_set
from spectrum_core.devices import pick_device
from spectrum_core.failures import first_line, warn_of_fallback

ADVICE = "to go on from the last checkpoint, start every process again with --resume"
# By default a thread of torch's aborts the process when NCCL times out. With these, the call that waits raises.
NCCL_RAISES = {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
DOWNLOAD_TIME = timedelta(hours=2)  # that the others wait for a process that downloads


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
def process_group(config: MultiviewConfig, reads_files: bool = True) -> Iterator[torch.device]:
    """Joins the others, with all that the run downloads in place. `reads_files` is false where a program passed data.

    Tensors on the CPU travel over gloo, and those on a GPU over NCCL, which connects only when it is first used.
    """
    require(
        "RANK" in os.environ and "WORLD_SIZE" in os.environ,
        "--parallel runs under torchrun, as in: torchrun --nproc-per-node N -m spectrum_cli train-multiview ...",
    )
    device = pick_device(config.device, slot=int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)

    def on_terminate(*_: object) -> None:  # torchrun's way to end the others when one has died
        raise PeerError(f"told to stop, as happens when another process has died; {ADVICE}")

    has_nccl = device.type == "cuda" and distributed.is_nccl_available()
    os.environ.update(NCCL_RAISES)
    with talking():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=timedelta(seconds=config.timeout)
        )
    previous = signal.signal(signal.SIGTERM, on_terminate)
    try:
        _fetch_in_turn(config, reads_files)
        yield _of_one_type(device) if config.parallel == "data" else device
        _from_every_rank("done")  # as a barrier, which would take NCCL
    finally:
        signal.signal(signal.SIGTERM, previous)
        with suppress(RuntimeError):  # a broken group must not hide why it broke
            distributed.destroy_process_group()


def _fetch_in_turn(config: MultiviewConfig, reads_files: bool) -> None:
    """Rank 0 downloads. Then the first process of each machine does, which finds it all there if they share a disk."""
    with talking():
        patient: Any = distributed.new_group(backend="gloo", timeout=DOWNLOAD_TIME)
    rank = distributed.get_rank()
    for has_the_turn in (rank == 0, rank > 0 and os.environ.get("LOCAL_RANK") == "0"):
        if has_the_turn:
            fetch_weights(config)
            if reads_files:
                fetch_named_set(config)
        with talking():
            distributed.all_reduce(torch.zeros(1), group=patient)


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


def summing_device(device: torch.device) -> torch.device:
    """Where the ranks add up their tensors: on their GPUs if NCCL can join those, or else on the CPU. All must call."""
    if device.type != "cuda":
        return device
    gpus = _from_every_rank(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(gpus)) < len(gpus):
        fault = "some ranks share a GPU"
    elif not all(_from_every_rank(distributed.is_nccl_available())):
        fault = "torch was built without it"
    else:
        return device
    if distributed.get_rank() == 0:
        warn_of_fallback(f"NCCL cannot be used ({fault}), so the ranks talk over gloo, which is slower.")
    return torch.device("cpu")
