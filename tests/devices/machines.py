"""Stagings of machines that lack something. Each changes its process for good, so it runs in one of its own."""

import contextlib
import importlib
import io
import multiprocessing
import os
from functools import partial

import torch
from pretend_gpu import plugged_in
from torch import distributed

from multiview import baselines, mdl, schedule
from spectrum_cli.commands import story
from spectrum_cli.main import main
from spectrum_studies import workers
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural.training import NeuralTask

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device"


def run(staging, arguments):
    """A command's exit code and messages. A sweep's processes are copies of this one, and so on the same machine."""
    forks = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _: forks
    staging()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
        try:
            main(arguments)
        except SystemExit as stop:
            return stop.code, messages.getvalue()
    return 0, messages.getvalue()


def raising(message):
    def fail(*_, **__):
        raise RuntimeError(f"{message}\nand a page of advice")

    return fail


def gpus(count=1):
    plugged_in(setattr, count).__enter__()


def no_drawing(patch):
    """Plots are still built from their tensors. To draw them would take longer than all else."""
    patch(importlib.import_module("matplotlib.figure").Figure, "savefig", lambda *_, **__: None)


def gpu_and_a_shorter_demo():
    gpus()
    no_drawing(setattr)
    mdl.EM_ROUNDS = mdl.SPIKED_ROUNDS = mdl.GRADIENT_STEPS = mdl.JOINT_ROUNDS = baselines.BISECTIONS = 1
    VAETask.steps_per_epoch = NeuralTask.steps_per_epoch = 2
    story.QUICK_SAMPLES, story.SWEEP_GRID = 60, [["encoder", "mlp"], ["views", "L"], ["beta", "0", "1"]]


def old_driver():
    """The driver's tools count a GPU, and CUDA does not start."""
    torch.cuda.device_count = lambda: 1
    torch.cuda.is_available = lambda: False
    torch.cuda._lazy_init = raising(OLD_DRIVER)


def old_first_card():
    gpus(3)
    workers.fault_of = {"cuda:0": OLD_CARD}.get


def no_triton():
    gpus()
    torch.compile = lambda *_, **__: raising("Cannot find a working triton installation")


def eight_cores():
    """The thread count seeds the batches, as a stand-in for the rounding that it changes on a larger machine."""
    threads = [8]
    os.sched_getaffinity = lambda _: range(8)
    torch.get_num_threads, torch.set_num_threads = lambda: threads[-1], threads.append
    schedule.stream = lambda *_, **__: torch.Generator().manual_seed(threads[-1])


def rank(number, store, count, nccl):
    """One of two ranks, with `count` GPUs. They meet through the file `store`, and talk on the loopback address."""
    gpus(count)
    os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    meeting = {"init_method": store.as_uri(), "rank": number, "world_size": 2}
    join, backends = distributed.init_process_group, []
    distributed.init_process_group = lambda backend, timeout: backends.append(backend) or join("gloo", **meeting)
    distributed.is_nccl_available = lambda: nccl != "missing"
    distributed.all_reduce = partial(_summing, distributed.all_reduce, backends, nccl)


def _summing(all_reduce, backends, nccl, tensor, *operation, **named):
    """As torch does for a tensor on a GPU: NCCL raises only if its waits block, and otherwise aborts the process."""
    if not tensor.is_cuda:
        return all_reduce(tensor, *operation, **named)
    assert (backends, nccl) == (["cpu:gloo,cuda:nccl"], "times out")
    if os.environ.get("TORCH_NCCL_BLOCKING_WAIT") != "1":
        raise SystemExit(134)
    raise distributed.DistBackendError("Watchdog caught collective operation timeout")
