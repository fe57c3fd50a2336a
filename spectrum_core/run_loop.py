"""The run loop that both trainers share: progress, checkpoints, resuming and stopping."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from mdl_tools.errors import InputError
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data import Data, Dataset, as_dataset, load_data
from spectrum_core.observer import Observer
from spectrum_core.options import DataOptions, RunConfig, defaults_of
from spectrum_core.store import Store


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


def training_data(dataset: Dataset, config: RunConfig) -> Dataset:
    return dataset.with_test_split().subset(config.train_size, config.seed)


def run(make_task: Callable[[Dataset], Task], store: Store, observer: Observer, data: Data | None = None) -> Path:
    """Start or resume the run in `store`, and return its checkpoint's path.

    Arguments:
        make_task: Builds the task. It must read `store.config`, which by then holds a resumed run's own defaults.
        data: What `as_dataset` takes. With it, the configuration's `data` is only a name.
    """
    with store.claimed():
        earlier = store.resume(observer)
        config = store.config
        source = load_data(config) if data is None else replace(as_dataset(data, str(config.data)), from_python=True)
        dataset = training_data(source, config)
        record = dataset.record()
        if earlier:
            store.require_same_data(earlier, record)
        if earlier and earlier.finished:
            observer.note(f"{store.path} is already finished.")
            return store.path
        for note in dataset.notes:
            observer.note(note)
        with torch.random.fork_rng(devices=[]):
            train_task(make_task(dataset), store, earlier, record, observer)
    return store.path


def finished_before(config: RunConfig, read: Callable[[DataOptions], Dataset] = load_data) -> bool:
    """Whether `config.out` holds this very run, finished. Other options, other data or missing data are refused.

    To ask about many runs and read their data once, pass `functools.lru_cache(1)(load_data)` as `read`.
    """
    store = Store(config)
    earlier = store.resume(Observer())
    if earlier:
        dataset = training_data(read(DataOptions.from_values(vars(store.config))), store.config)
        store.require_same_data(earlier, dataset.record())
    return earlier is not None and earlier.finished


def train_task(task: Task, store: Store, earlier: Checkpoint | None, data: dict[str, Any], observer: Observer) -> None:
    """Train to the end, and save after each epoch. Ctrl-C saves after the step in hand."""
    done, history = (earlier.step, earlier.history) if earlier else (0, [])
    defaults = defaults_of(store.config) | (earlier.defaults if earlier else {})
    losses: list[Tensor] = []
    if earlier and earlier.training:
        store.require_same_data(earlier, data)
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
        config = vars(store.config)
        store.save(Checkpoint(task.kind, config, data, architecture, weights, history, done, training, defaults))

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
