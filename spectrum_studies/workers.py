"""Training many runs side by side. Each has a process of its own, so a crash ends only that run."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require_positive
from spectrum_core.data import load_data
from spectrum_core.devices import pick_device
from spectrum_core.observer import Observer
from spectrum_core.options import RunConfig
from spectrum_core.run_loop import finished_before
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


def sweep(configs: Sequence[RunConfig], jobs: int | None = None, observer: Observer | None = None) -> SweepResult:
    """Train, or resume, every run that is not finished. `jobs` defaults to one for each GPU, or each core.

    If a run in the folders was trained on other data, or its data is missing, the whole sweep is refused.
    """
    require_positive(jobs=jobs)
    observer, result = observer or Observer(), SweepResult([], [], {})
    waiting = _unfinished(configs, result)
    workers = _Workers(waiting, jobs)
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


def _unfinished(configs: Sequence[RunConfig], result: SweepResult) -> list[RunConfig]:
    """The runs to train. The others go into `result`: as finished, or as failed where they cannot be resumed."""
    waiting, read_once = [], functools.lru_cache(1)(load_data)
    for config in configs:
        pick_device(config.device)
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


class _Workers:
    """The processes that train. Each runs in a slot, which stands for a GPU or for a share of the cores."""

    def __init__(self, configs: Sequence[RunConfig], jobs: int | None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.gpus = torch.cuda.device_count() if all(c.device in (None, "cuda") for c in configs) else 0
        slots = min(jobs or self.gpus or cores, len(configs))
        self.free_slots = list(range(slots))
        self.threads = max(1, min(torch.get_num_threads(), cores // max(1, slots)))
        self.running: dict[Connection, _Job] = {}  # by the pipe on which each will report
        self.context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
        self.context.set_forkserver_preload([__name__, "torch._dynamo"])  # or each run would import them again

    def start(self, config: RunConfig) -> None:
        slot = self.free_slots.pop()
        placed = replace(config, device=f"cuda:{slot % self.gpus}") if self.gpus else config
        reader, writer = self.context.Pipe(duplex=False)
        process = self.context.Process(target=_work, args=(placed, self.threads, writer), daemon=True)
        process.start()
        writer.close()
        self.running[reader] = _Job(process, config.out, slot)

    def wait(self) -> list[tuple[Path, str | None]]:
        """The folders of the next runs to end, each with the cause of its failure, or None."""
        ready: list[Any] = wait(list(self.running))
        ended = []
        for reader in ready:
            job = self.running.pop(reader)
            try:
                failure = reader.recv()
            except EOFError:
                failure = "its process was killed, perhaps for lack of memory"
            job.process.join()
            self.free_slots.append(job.slot)
            ended.append((job.out, failure))
        return ended

    def stop(self) -> None:
        for job in self.running.values():
            job.process.terminate()


def _work(config: RunConfig, threads: int, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's to answer
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    torch.set_num_threads(threads)
    try:
        kind_trained_by(config).train(config)
        report.send(None)
    except (Exception, KeyboardInterrupt) as error:
        report.send(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


def _end_with_the_sweep() -> None:
    """A sweep that is killed cannot stop its workers, so each watches for that. Its last checkpoint stays whole."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
