"""The run loop that both trainers share: progress, checkpoints, resuming and stopping."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.checkpoint import FILE_NAME, Checkpoint, load_checkpoint, plain, save_checkpoint
from spectrum_core.data import Dataset, load_data
from spectrum_core.options import CIRCUMSTANCES, RunConfig


class Task(Protocol):
    """A step depends only on its number and on `state_dict`, which makes resuming exact."""

    kind: str
    epochs: int
    steps_per_epoch: int

    def step(self, epoch: int, index: int) -> Tensor:
        """Take a step, and return its loss without reading it from the device."""

    def end_epoch(self, epoch: int) -> dict[str, float]: ...

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The model's architecture and weights, as they stand."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Observer:
    """Hears of a run's progress. This one stays silent."""

    def note(self, message: str) -> None:
        pass

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        pass


class Store:
    """Where a run keeps its checkpoint."""

    stops_alone = True  # false where processes must save at the same step

    def __init__(self, config: RunConfig, name: str = FILE_NAME, kind: str | None = None) -> None:
        self.config, self.path, self.kind = config, Path(config.out) / name, kind

    def earlier(self) -> Checkpoint | None:
        """The checkpoint to resume from. Refuses to replace a run unasked, or to change one."""
        if self.config.overwrite or not self.path.exists():
            return None
        require(
            self.config.resume,
            f"{self.path} already exists; add --resume to go on with it, or --overwrite to replace it",
        )
        found = load_checkpoint(self.path, self.kind)
        defaults = {f.name: f.default for f in fields(self.config) if f.default is not MISSING}
        before = plain(defaults) | found.config  # an option newer than the checkpoint had its default
        changed = [
            f"--{name.replace('_', '-')} was {before[name]}"
            for name, value in plain(vars(self.config)).items()
            if name not in CIRCUMSTANCES and before.get(name, value) != value
        ]
        require(not changed, f"cannot resume {self.path} with other options: {', '.join(changed)}")
        return found

    def save(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.path)


def training_data(dataset: Dataset, config: RunConfig) -> Dataset:
    return dataset.with_test_split().subset(config.train_size, config.seed)


def run(make_task: Callable[[Dataset], Task], store: Store, observer: Observer) -> Path:
    """Start or resume the run in `store`, and return its checkpoint's path."""
    earlier = store.earlier()
    if earlier and earlier.finished:
        observer.note(f"{store.path} is already finished.")
        return store.path
    dataset = training_data(load_data(store.config), store.config)
    for note in dataset.notes:
        observer.note(note)
    with torch.random.fork_rng(devices=[]):
        train_task(make_task(dataset), store, earlier, dataset.record(), observer)
    return store.path


def train_task(task: Task, store: Store, earlier: Checkpoint | None, data: dict[str, Any], observer: Observer) -> None:
    """Train to the end, and save after each epoch. Ctrl-C saves after the step in hand."""
    done, history = (earlier.step, earlier.history) if earlier else (0, [])
    losses: list[Tensor] = []
    if earlier and earlier.training:
        require(
            earlier.data["fingerprint"] == data["fingerprint"],
            f"cannot resume {store.path}: the data differs from what it was trained on",
        )
        task.load_state_dict(earlier.training["task"])
        losses = list(earlier.training["losses"])
    total, clock = task.epochs * task.steps_per_epoch, time.monotonic()

    def checked_losses() -> Tensor:
        values = torch.stack([loss.cpu() for loss in losses]) if losses else torch.zeros(0)
        if len(bad := (~values.isfinite()).nonzero()):
            raise _diverged("the loss", done - len(values) + int(bad[0]) + 1, store.path)
        return values

    def save() -> None:
        architecture, weights = task.export()
        if not all(w.isfinite().all() for w in weights.values()):
            raise _diverged("a weight", done, store.path)
        training = None if done == total else {"task": task.state_dict(), "losses": checked_losses()}
        store.save(Checkpoint(task.kind, vars(store.config), data, architecture, weights, history, done, training))

    with _deferred_interrupt(store.stops_alone) as interrupted:
        while done < total:
            epoch, index = divmod(done, task.steps_per_epoch)
            losses.append(task.step(epoch, index).detach().clone())
            done += 1
            if index + 1 == task.steps_per_epoch:
                figures = {"loss": float(checked_losses().mean()), **task.end_epoch(epoch)}
                history.append({"epoch": epoch + 1, **figures, "seconds": time.monotonic() - clock})
                losses, clock = [], time.monotonic()
            stopping = interrupted.is_set() and done < total
            if stopping or not losses:
                save()
            observer.advance(done, total, history[-1] if history else {})
            if stopping:
                raise KeyboardInterrupt(
                    f"saved {store.path} at step {done} of {total}; to go on, run the same command with --resume"
                )


def _diverged(what: str, step: int, path: Path) -> InputError:
    kept = f"{path} is the last good checkpoint" if path.exists() else "no checkpoint was written yet"
    return InputError(f"{what} is not finite at step {step}; {kept}. Try a smaller learning rate or penalty")


@contextmanager
def _deferred_interrupt(wanted: bool) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag. A second one stops at once."""
    interrupted = threading.Event()
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def on_signal(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, on_signal)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
