"""Joining the process group, and leaving it with a message when a peer is lost."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed

from mdl_tools.errors import InputError, require
from multiview.config import MultiviewConfig
from spectrum_core.devices import pick_device

ADVICE = "to go on from the last checkpoint, start every process again with --resume"


class PeerError(InputError):
    """Another process died, or kept silent for longer than the timeout."""


@contextmanager
def talking() -> Iterator[None]:
    """Wraps a call to torch.distributed."""
    try:
        yield
    except RuntimeError:
        raise PeerError(f"lost contact with another process (see --timeout); {ADVICE}") from None


@contextmanager
def process_group(config: MultiviewConfig) -> Iterator[torch.device]:
    require(
        "RANK" in os.environ and "WORLD_SIZE" in os.environ,
        "--parallel runs under torchrun, as in: torchrun --nproc-per-node N -m spectrum_cli train-multiview ...",
    )
    device = pick_device(config.device)
    if device.type == "cuda":
        local = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        device = torch.device("cuda", local if device.index is None else device.index)
        torch.cuda.set_device(device)

    def on_terminate(*_: object) -> None:  # torchrun's way to end the others when one has died
        raise PeerError(f"told to stop, as happens when another process has died; {ADVICE}")

    # Clients send little, and may share a GPU, which NCCL forbids.
    backend = "nccl" if device.type == "cuda" and config.parallel == "data" else "gloo"
    with talking():
        distributed.init_process_group(backend, timeout=timedelta(seconds=config.timeout))
    previous = signal.signal(signal.SIGTERM, on_terminate)
    try:
        yield device
        with talking():
            distributed.barrier()
    finally:
        signal.signal(signal.SIGTERM, previous)
        distributed.destroy_process_group()
