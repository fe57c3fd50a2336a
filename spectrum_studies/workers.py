"""Training many runs side by side. Each has a process of its own, so a crash ends only that run."""

import functools
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require, require_positive
from mdl_tools.observer import Observer
from multiview import MultiviewConfig, fetch_weights
from spectrum_core.data.sources import fetch_named_set
from spectrum_core.devices import device_note, fault_of, pick_device
from spectrum_core.failures import fallbacks_told, warn_of_fallback
from spectrum_core.options import RunConfig
from spectrum_core.run_loop import finished_before, read_for_any_run
from spectrum_core.store import Store
from spectrum_studies.trainers import trainer_of

Train = Callable[[Any], object]  # takes a run's configuration. Another process calls it, so it must pickle
PRELOADED = [__name__, "multiview.training", "torch._dynamo"]  # or each run would import them again


@dataclass(frozen=True)
class SweepResult:
    trained: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # finished before
    failed: dict[Path, str] = field(default_factory=dict)  # why, by each run's folder

    @property
    def runs(self) -> list[Path]:
        """The folders of all finished runs, which `compare` takes."""
        return sorted([*self.trained, *self.skipped])

    @property
    def ended(self) -> int:
        return len(self.trained) + len(self.skipped) + len(self.failed)

    def add(self, out: Path, failure: str | None) -> None:
        if failure:
            self.failed[out] = failure
        else:
            self.trained.append(out)

    def require_no_failure(self) -> None:
        first = next(iter(self.failed.values()), None)
        require(first is None, f"{len(self.failed)} of the runs failed, the first with: {first}")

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
    result = SweepResult()
    return train_all(
        dict.fromkeys(unfinished(configs, result), train_run), result, jobs, threads, observer or Observer()
    )


def train_run(config: RunConfig) -> None:
    trainer_of(config).train(config)


def train_all(
    runs: Mapping[Any, Train], result: SweepResult, jobs: int | None, threads: int, observer: Observer
) -> SweepResult:
    """Call each configuration's function in a process of its own, and add how it ended to `result`."""
    waiting, total = list(runs), result.ended + len(runs)
    if waiting:
        fetch_downloads(waiting)
        with closing(_Workers(waiting, jobs, threads, observer)) as workers:
            while waiting or workers.running:
                observer.advance(result.ended, total, {"failed": len(result.failed)})
                while waiting and workers.free_slots:
                    config = waiting.pop(0)
                    workers.start(runs[config], config)
                for out, failure in workers.wait():
                    result.add(out, failure)
    observer.advance(total, total, {"failed": len(result.failed)})
    return result


def fetch_downloads(configs: Sequence[RunConfig]) -> None:
    """Named sets and pretrained weights, once and first: runs would write them all at once, or have no network."""
    for config in {(config.data, config.data_root): config for config in configs}.values():
        fetch_named_set(config)
    for config in {(c.encoder, c.weights): c for c in configs if isinstance(c, MultiviewConfig)}.values():
        fetch_weights(config)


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
class _Worker:
    process: multiprocessing.Process
    out: Path
    slot: int


@dataclass(frozen=True)
class _Note:
    text: str


class _Workers:
    """The processes that train. Each runs in a slot, which stands for a GPU or for a share of the cores."""

    def __init__(self, configs: Sequence[RunConfig], jobs: int | None, threads: int, observer: Observer) -> None:
        self.context = _process_context()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.shared_out = self._devices_to_share({config.device for config in configs}, observer)
        gpus = sum(device != "cpu" for device in self.shared_out)
        self.free_slots = list(range(min(jobs or gpus or max(1, cores // threads), len(configs))))
        self.threads = threads
        self.running: dict[Connection, _Worker] = {}  # by the pipe on which each will report

    def _devices_to_share(self, names: set[str | None], observer: Observer) -> list[str]:
        """A process that tries a GPU holds it until it ends, and some GPUs admit only one. So another process tries."""
        if torch.cuda.device_count() and names - {"cpu"}:
            with ProcessPoolExecutor(1, self.context) as other:
                devices, faults, places = other.submit(_working_devices, names).result()
        else:
            devices, faults, places = _working_devices(names)
        for fault in faults:
            warn_of_fallback(fault)
        for place in places:
            observer.note(place)
        return devices

    def start(self, train: Train, config: RunConfig) -> None:
        slot = self.free_slots.pop(0)
        if config.device in (None, "cuda"):
            config = replace(config, device=self.shared_out[slot % len(self.shared_out)])
        reader, writer = self.context.Pipe(duplex=False)
        process = self.context.Process(target=_work, args=(train, config, self.threads, writer), daemon=True)
        process.start()
        writer.close()
        self.running[reader] = _Worker(process, config.out, slot)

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
            worker = self.running.pop(reader)
            worker.process.join()
            self.free_slots.append(worker.slot)
            ended.append((worker.out, message))
        return ended

    def close(self) -> None:
        for worker in self.running.values():
            worker.process.terminate()


def _process_context() -> Any:
    """Forking from a server saves each run some seconds of imports. Where there can be none, each starts afresh."""
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    if context.get_start_method() == "forkserver":
        context.set_forkserver_preload(PRELOADED)
        try:
            multiprocessing.forkserver.ensure_running()
        except OSError as error:  # its socket lies in TMPDIR, and a socket's path has about 100 characters at most
            warn_of_fallback(f"No socket can be made in TMPDIR ({error}), so each run takes a few seconds to start.")
            return multiprocessing.get_context("spawn")
    return context


def _working_devices(names: set[str | None]) -> tuple[list[str], list[str], list[str]]:
    """The devices for the runs that leave the choice open, a note on each GPU that is left out, and one on each device.

    A device that a run names must work.
    """
    is_open = names & {None, "cuda"}
    faults = {f"cuda:{index}": fault_of(f"cuda:{index}") for index in range(torch.cuda.device_count()) if is_open}
    gpus = [name for name, fault in faults.items() if fault is None]
    places = [device_note(pick_device(name), name) for name in names - {None} - ({"cuda"} if gpus else set())]
    shared_out = (gpus or ["cpu"]) if is_open else []
    places += [device_note(torch.device(name), None) for name in shared_out]
    instead = "the other GPUs" if gpus else "the CPU"
    notes = [f"{name} cannot be used ({fault}), so the runs use {instead}." for name, fault in faults.items() if fault]
    return shared_out, notes, places


def train_one(config: RunConfig, threads: int, tell: Callable[[str], object], train: Train = train_run) -> str | None:
    """Train a run in a process that has no other work. Returns why it failed, or None. `tell` hears of fallbacks."""
    torch.set_num_threads(threads)
    try:
        with fallbacks_told(tell):
            if (device := pick_device(config.device)).type == "cuda" and device.index is not None:
                torch.cuda.set_device(device)  # or torch would also take hold of the first GPU
            train(config)
    except Exception as error:
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return None


def _work(train: Train, config: RunConfig, threads: int, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's to answer
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    try:
        report.send(train_one(config, threads, lambda text: report.send(_Note(text)), train))
    except KeyboardInterrupt as interrupt:
        report.send(f"KeyboardInterrupt: {interrupt}")


def _end_with_the_sweep() -> None:
    """A sweep that is killed cannot stop its workers, so each watches for that. Its last checkpoint stays whole."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
