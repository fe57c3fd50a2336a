"""Training many runs side by side. Each has a process of its own, so a crash ends only that run."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require_positive
from mdl_tools.observer import Observer
from spectrum_core.devices import fault_of, pick_device
from spectrum_core.failures import fallbacks_told, warn_of_fallback
from spectrum_core.options import RunConfig
from spectrum_core.run_loop import finished_before, read_for_any_run
from spectrum_core.store import Store
from spectrum_studies.kinds import kind_trained_by


@dataclass(frozen=True)
class SweepResult:
    trained: list[Path]
    skipped: list[Path]  # finished before
    failed: dict[Path, str]  # why, by each run's folder

    @property
    def runs(self) -> list[Path]:
        """The folders of all finished runs, which `compare` takes."""
        return sorted([*self.trained, *self.skipped])

    def __repr__(self) -> str:
        failed = f"{len(self.failed)} failed"
        if self.failed:
            failed += f", the first with: {next(iter(self.failed.values()))}"
        return f"SweepResult({len(self.trained)} trained, {len(self.skipped)} finished before, {failed})"


def sweep(
    configs: Sequence[RunConfig], jobs: int | None = None, observer: Observer | None = None, *, threads: int = 1
) -> SweepResult:
    """Train, or resume, every run that is not finished. `jobs` defaults to one for each GPU, or each core.

    Each run has `threads` threads, whatever `jobs` is: their number decides how sums round, and so the weights.
    If a run in the folders was trained on other data, or its data is missing, the whole sweep is refused.
    """
    require_positive(jobs=jobs, threads=threads)
    observer, result = observer or Observer(), SweepResult([], [], {})
    waiting = unfinished(configs, result)
    workers = _Workers(waiting, jobs, threads)
    try:
        while waiting or workers.running:
            ended = len(configs) - len(waiting) - len(workers.running)
            observer.advance(ended, len(configs), {"failed": len(result.failed)})
            while waiting and workers.free_slots:
                workers.start(waiting.pop(0))
            for out, failure in workers.wait():
                if failure:
                    result.failed[out] = failure
                else:
                    result.trained.append(out)
    finally:
        workers.stop()
    observer.advance(len(configs), len(configs), {"failed": len(result.failed)})
    return result


def unfinished(configs: Sequence[RunConfig], result: SweepResult) -> list[RunConfig]:
    """The runs to train. The others go into `result`: as finished, or as failed where they cannot be resumed."""
    waiting, read_once = [], functools.lru_cache(1)(read_for_any_run)
    for config in configs:
        try:
            started = Store(config).earlier() is not None
        except InputError as error:
            result.failed[config.out] = str(error)
            continue
        # Other data is not one run's failure: the rest would train on it, and the folder would mix two data sets.
        if started and finished_before(config, read_once):
            result.skipped.append(config.out)
        else:
            waiting.append(config)
    return waiting


@dataclass(frozen=True)
class _Job:
    process: multiprocessing.Process
    out: Path
    slot: int


@dataclass(frozen=True)
class _Note:
    text: str


class _Workers:
    """The processes that train. Each runs in a slot, which stands for a GPU or for a share of the cores."""

    def __init__(self, configs: Sequence[RunConfig], jobs: int | None, threads: int) -> None:
        self.context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
        self.context.set_forkserver_preload([__name__, "torch._dynamo"])  # or each run would import them again
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.shared_out = self._devices_to_share({config.device for config in configs})
        gpus = sum(device != "cpu" for device in self.shared_out)
        self.free_slots = list(range(min(jobs or gpus or max(1, cores // threads), len(configs))))
        self.threads = threads
        self.running: dict[Connection, _Job] = {}  # by the pipe on which each will report

    def _devices_to_share(self, names: set[str | None]) -> list[str]:
        """A process that tries a GPU holds it until it ends, and some GPUs admit only one. So another process tries."""
        if torch.cuda.device_count() and names - {"cpu"}:
            with ProcessPoolExecutor(1, self.context) as other:
                devices, notes = other.submit(_working_devices, names).result()
        else:
            devices, notes = _working_devices(names)
        for note in notes:
            warn_of_fallback(note)
        return devices

    def start(self, config: RunConfig) -> None:
        slot = self.free_slots.pop(0)
        if config.device in (None, "cuda"):
            config = replace(config, device=self.shared_out[slot % len(self.shared_out)])
        reader, writer = self.context.Pipe(duplex=False)
        process = self.context.Process(target=_work, args=(config, self.threads, writer), daemon=True)
        process.start()
        writer.close()
        self.running[reader] = _Job(process, config.out, slot)

    def wait(self) -> list[tuple[Path, str | None]]:
        """The folders of the next runs to end, if any, each with the cause of its failure, or None."""
        ready: list[Any] = wait(list(self.running))
        ended = []
        for reader in ready:
            try:
                message = reader.recv()
            except EOFError:
                message = "its process was killed, perhaps for lack of memory"
            if isinstance(message, _Note):
                warn_of_fallback(message.text)
                continue
            job = self.running.pop(reader)
            job.process.join()
            self.free_slots.append(job.slot)
            ended.append((job.out, message))
        return ended

    def stop(self) -> None:
        for job in self.running.values():
            job.process.terminate()


def _working_devices(names: set[str | None]) -> tuple[list[str], list[str]]:
    """The devices for the runs that leave the choice open, and a note on each GPU that is left out.

    A device that a run names must work.
    """
    is_open = names & {None, "cuda"}
    faults = {f"cuda:{index}": fault_of(f"cuda:{index}") for index in range(torch.cuda.device_count()) if is_open}
    gpus = [name for name, fault in faults.items() if fault is None]
    for name in names - {None} - ({"cuda"} if gpus else set()):
        pick_device(name)
    instead = "the other GPUs" if gpus else "the CPU"
    notes = [f"{name} cannot be used ({fault}), so the runs use {instead}." for name, fault in faults.items() if fault]
    return (gpus or ["cpu"]) if is_open else [], notes


def train_one(config: RunConfig, threads: int, tell: Callable[[str], object]) -> str | None:
    """Train a run in a process that has no other work. Returns why it failed, or None. `tell` hears of fallbacks."""
    torch.set_num_threads(threads)
    try:
        with fallbacks_told(tell):
            if (device := pick_device(config.device)).type == "cuda" and device.index is not None:
                torch.cuda.set_device(device)  # or torch would also take hold of the first GPU
            kind_trained_by(config).train(config)
    except Exception as error:
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return None


def _work(config: RunConfig, threads: int, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's to answer
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    try:
        report.send(train_one(config, threads, lambda text: report.send(_Note(text))))
    except KeyboardInterrupt as interrupt:
        report.send(f"KeyboardInterrupt: {interrupt}")


def _end_with_the_sweep() -> None:
    """A sweep that is killed cannot stop its workers, so each watches for that. Its last checkpoint stays whole."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
