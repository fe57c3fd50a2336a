"""Training many runs side by side. Each has a process of its own, so a crash ends only that run."""

import multiprocessing
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from mdl_tools.errors import InputError, require_positive
from spectrum_core.devices import pick_device
from spectrum_core.options import RunConfig
from spectrum_core.run_loop import Observer, Store
from spectrum_studies.kinds import kind_trained_by


@dataclass(frozen=True)
class SweepResult:
    trained: list[Path]
    skipped: list[Path]  # finished before
    failed: dict[Path, str]


def sweep(configs: Sequence[RunConfig], jobs: int | None = None, observer: Observer | None = None) -> SweepResult:
    """Train, or resume, every run that is not finished. `jobs` defaults to one for each GPU, or each core."""
    require_positive(jobs=jobs)
    observer, result = observer or Observer(), SweepResult([], [], {})
    waiting = []
    for config in configs:
        pick_device(config.device)
        try:
            earlier = Store(config).earlier()
        except InputError as error:
            result.failed[config.out] = str(error)
            continue
        if earlier and earlier.finished:
            result.skipped.append(config.out)
        else:
            waiting.append(config)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    gpus = torch.cuda.device_count() if all(c.device in (None, "cuda") for c in waiting) else 0
    free = list(range(min(jobs or gpus or cores, len(waiting))))
    threads = max(1, min(torch.get_num_threads(), cores // max(1, len(free))))
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__, "multiview.training", "torch._dynamo"])
    running: dict[Any, tuple[Any, Path, int]] = {}
    try:
        while waiting or running:
            observer.advance(len(configs) - len(waiting) - len(running), len(configs), {"failed": len(result.failed)})
            while waiting and free:
                config, slot = waiting.pop(0), free.pop()
                reader, writer = context.Pipe(duplex=False)
                placed = replace(config, device=f"cuda:{slot % gpus}") if gpus else config
                process = context.Process(target=_work, args=(placed, threads, writer), daemon=True)
                process.start()
                writer.close()
                running[reader] = process, config.out, slot
            ready: list[Any] = wait(list(running))
            for reader in ready:
                process, out, slot = running.pop(reader)
                try:
                    failure = reader.recv()
                except EOFError:
                    failure = "its process was killed, perhaps for lack of memory"
                process.join()
                free.append(slot)
                if failure:
                    result.failed[out] = failure
                else:
                    result.trained.append(out)
    finally:
        for process, _, _ in running.values():
            process.terminate()
    observer.advance(len(configs), len(configs), {"failed": len(result.failed)})
    return result


def _work(config: RunConfig, threads: int, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    try:
        kind_trained_by(config).train(config)
        report.send(None)
    except (Exception, KeyboardInterrupt) as error:
        report.send(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
