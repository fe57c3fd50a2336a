"""One run inside a Slurm job. Whatever ends the job, the run saves first if it is given the time."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError
from spectrum_core.files import claimed, lock_file_of
from spectrum_core.options import RunConfig
from spectrum_core.store import Store
from spectrum_studies.workers import train_one

LOCK_SECONDS = 300  # a file server frees a dead node's locks only once their lease is over, which is 90 s in NFS
KILL_SECONDS = 300  # after SIGTERM, a job waits this long for its end. Slurm's default is 30 s


class Job:
    """What submitit calls. It returns why the run failed, or None, and the notes on what the node lacked."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __call__(self, config: RunConfig) -> tuple[str | None, list[str]]:
        import submitit

        logging.getLogger("submitit").info("This job trains %s", config.out)
        notes: list[str] = []
        # Slurm sends this one shortly before the time limit. submitit's handler requeues the job, and exits.
        requeue = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        while True:
            heard: list[int] = []
            try:
                with _as_ctrl_c((requeue, signal.SIGTERM), heard):
                    return _await_lock(Store(config).path) or train_one(config, self.threads, notes.append), notes
            except KeyboardInterrupt as stop:
                if not heard:
                    raise
                saved = str(stop).partition(";")[0]  # without the run loop's advice to a person
                logging.getLogger("submitit").warning("Stopped by %s. %s", signal.Signals(heard[0]).name, saved)
            if requeue in heard:
                signal.raise_signal(requeue)
            # SIGTERM means preemption or `scancel`, and Slurm knows which. A job that exited now would not be requeued.
            time.sleep(KILL_SECONDS)

    def checkpoint(self, config: RunConfig) -> Any:
        """What submitit requeues: the same call, since the run resumes from its folder."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, config)


@contextmanager
def _as_ctrl_c(signals: tuple[int, ...], heard: list[int]) -> Iterator[None]:
    """The first of these signals acts as Ctrl-C, so the run loop saves after the step in hand. All go into `heard`."""

    def on_signal(number: int, _: object) -> None:
        heard.append(number)
        if len(heard) == 1:  # a second Ctrl-C would stop the saving
            signal.raise_signal(signal.SIGINT)

    handlers: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, **dict.fromkeys(signals, on_signal)}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _await_lock(path: Path) -> str | None:
    """Wait until `path` can be claimed, since this run's last job may have died with its node. Or else say why not."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            with claimed(path):
                return None
        except InputError as error:
            if not lock_file_of(path).exists():
                return str(error)
            if time.monotonic() >= deadline:
                return f"{error}. If none is, delete {lock_file_of(path)}"
        time.sleep(1)
