"""The run loop that both trainers share: progress, checkpoints, resuming and stopping."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mdl_tools.errors import InputError
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.curves import tensorboard_curves
from spectrum_core.data import Data, Dataset, as_dataset, load_data
from spectrum_core.data.values import require_visible
from spectrum_core.devices import device_note
from spectrum_core.files import FileInUseError
from spectrum_core.matching.conform import with_model_classes
from spectrum_core.matching.schema import Division, Schema
from spectrum_core.options import DataOptions, RunConfig, defaults_of
from spectrum_core.store import Store

# A run to a goal may take thousands of tiny epochs, and saving each would take longer than they do.
GOAL_SAVING_STEPS = 200


class Goal(NamedTuple):
    """A run ends with the first epoch whose `figure` is under `value`."""

    figure: str
    value: float

    def is_met(self, figures: dict[str, float]) -> bool:
        return figures[self.figure] < self.value


class Task(Protocol):
    """A step depends only on its number and on `state_dict`, which makes resuming exact.

    A task may also have a `goal`, at which it ends before its `epochs`, and `final_patterns()` for its last checkpoint.
    """

    kind: str
    epochs: int
    steps_per_epoch: int

    def step(self, epoch: int, index: int) -> Tensor:
        """Take a step, and return its loss without reading it from the device."""

    def end_epoch(self, epoch: int) -> dict[str, float]:
        """The epoch's figures, for the history and the progress bar."""

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The model's architecture and weights, as they stand."""

    def state_dict(self) -> dict[str, Any]:
        """All that later steps depend on, in types that `torch.load(weights_only=True)` reads."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def data_of_run(config: RunConfig, data: Data | None = None, earlier: Checkpoint | None = None) -> Dataset:
    """What `config.data` names, or else a program's own `data`, of which that is only the name.

    A run that goes on from an `earlier` checkpoint reads its data, and numbers its classes, as it did at the start.
    """
    schema = earlier.schema if earlier else None
    source, expected = config if data is None else data, schema.expected if schema else None
    dataset = as_dataset(source, str(config.data), options=config, needs_labels=config.needs_labels, expected=expected)
    if schema:
        dataset = with_model_classes(schema, dataset, strictly=False)
    elif config.pixel_range is None:
        require_visible(dataset.train.views, dataset.source)
    return replace(dataset, from_python=data is not None)


def division_of(config: RunConfig) -> Division:
    return Division(config.train_size, config.seed, config.validation if config.needs_labels else 0.0)


def training_data(dataset: Dataset, config: RunConfig) -> Dataset:
    """The splits that a run sees: with a test split, and no more training samples than it asks for."""
    return division_of(config).apply(dataset)


def run(
    make_task: Callable[[Dataset], Task],
    store: Store,
    observer: Observer,
    data: Data | None,
    device: torch.device,
) -> Path:
    """Start or resume the run in `store`, and return its checkpoint's path.

    Arguments:
        make_task: Builds the task. It must read `store.config`, which by then holds a resumed run's own defaults.
        data: What `as_dataset` takes. With it, the configuration's `data` is only a name.
        device: Where the task trains, for the note that says so.
    """
    with store.claimed(reads_files=data is None):
        earlier = store.resume(observer)
        config = store.config
        whole = data_of_run(config, data, earlier)
        dataset = training_data(whole, config)
        if earlier:
            store.require_same_data(earlier, dataset.train)
        if earlier and earlier.finished:
            observer.note(f"{store.path} is already finished.")
            return store.path
        for note in (*dataset.notes, dataset.summary()):
            observer.note(note)
        schema = Schema.of(whole, division_of(config), config)
        del whole  # or the rows that the run leaves out would stay in memory
        copies = schema.known_rows.known_copies(schema.known_rows.used)
        with torch.random.fork_rng(devices=[]):
            task = make_task(replace(dataset, validation_copies=copies))
            observer.note(device_note(device, config.device))
            train_task(task, store, earlier, schema, observer)
    return store.path


def read_for_any_run(options: DataOptions) -> Dataset:
    """Labels that only a classifier would refuse are left for its run to refuse."""
    return load_data(options, needs_labels=False)


def finished_before(config: RunConfig, read: Callable[[DataOptions], Dataset] = read_for_any_run) -> bool:
    """Whether `config.out` holds this very run, finished. Other options, other data or missing data are refused.

    To ask about many runs and read their data once, pass `functools.lru_cache(1)(read_for_any_run)` as `read`.
    """
    store = Store(config)
    earlier = store.resume(Observer())
    if earlier:
        dataset = with_model_classes(earlier.schema, read(DataOptions.from_values(vars(store.config))), strictly=False)
        store.require_same_data(earlier, training_data(dataset, store.config).train)
    return earlier is not None and earlier.finished


def train_task(task: Task, store: Store, earlier: Checkpoint | None, schema: Schema, observer: Observer) -> None:
    """Train to the end, and save after each epoch. Ctrl-C saves after the step in hand."""
    state = _RunState(task, store, schema)
    if earlier:
        state.restore(earlier)
    curves = tensorboard_curves(store.path.parent) if store.writes_curves else nullcontext()
    with curves as write_curves, _deferred_interrupt(store.stops_alone) as interrupted:
        while state.done < state.total:
            ended_epoch = state.step()
            stopping = interrupted.is_set() and state.done < state.total
            if stopping or (ended_epoch and state.is_worth_saving):
                try:
                    state.save()
                except FileInUseError:
                    if stopping or state.done == state.total:
                        raise
                    observer.note(f"{store.path} is open in another program, so this epoch is not saved there.")
                if write_curves:
                    write_curves(state.history)
            observer.advance(state.done, state.total, state.history[-1] if state.history else {})
            if stopping:
                raise KeyboardInterrupt(
                    f"saved {store.path} at step {state.done} of {state.total}; "
                    "to go on, run the same command with --resume"
                )
    if (goal := state.goal) and not goal.is_met(last := state.history[-1]):
        observer.note(
            f"After {len(state.history):,} epochs, {goal.figure} is {last[goal.figure]:.3g} and not under "
            f"{goal.value:g}. A comparison leaves this run out; allow more --epochs, or lower the penalties."
        )


class _RunState:
    """How far a task has come."""

    def __init__(self, task: Task, store: Store, schema: Schema) -> None:
        self.task, self.store, self.data = task, store, asdict(schema)
        self.done, self.total = 0, task.epochs * task.steps_per_epoch
        self.goal: Goal | None = getattr(task, "goal", None)
        self.saved = 0  # the step of this process's last checkpoint
        self.defaults = defaults_of(store.config)
        self.history: list[dict[str, float]] = []
        self.losses = torch.zeros(task.steps_per_epoch)  # of this epoch's steps, left on the device until it ends
        self.epoch_started = time.monotonic()

    def restore(self, earlier: Checkpoint) -> None:
        self.done, self.history = earlier.step, earlier.history
        self.defaults |= earlier.defaults
        if earlier.training:
            self.task.load_state_dict(earlier.training["task"])
            self.losses[: len(earlier.training["losses"])] = earlier.training["losses"]

    def step(self) -> bool:
        """Take a step, and say whether it ended an epoch."""
        epoch, index = divmod(self.done, self.task.steps_per_epoch)
        loss = self.task.step(epoch, index).detach()
        self.losses = self.losses.to(loss)
        self.losses[index] = loss  # a new tensor for each step would pin the memory that the step has freed
        self.done += 1
        if index + 1 < self.task.steps_per_epoch:
            return False
        figures = {"loss": float(self._checked_losses(index + 1).mean()), **self.task.end_epoch(epoch)}
        self.history.append({"epoch": epoch + 1, **figures, "seconds": time.monotonic() - self.epoch_started})
        self.epoch_started = time.monotonic()
        if self.goal and self.goal.is_met(figures):
            self.total = self.done
        return True

    @property
    def is_worth_saving(self) -> bool:
        return self.goal is None or self.done == self.total or self.done - self.saved >= GOAL_SAVING_STEPS

    def save(self) -> None:
        architecture, weights = self.task.export()
        # Minus infinity alone is no divergence: a user's attention mask holds it.
        if not all((weight.isfinite() | (weight == -torch.inf)).all() for weight in weights.values()):
            raise self._diverged("a weight", self.done)
        training = patterns = None
        if self.done < self.total:
            losses = self._checked_losses(self.done % self.task.steps_per_epoch)
            training = {"task": self.task.state_dict(), "losses": losses}
        elif hasattr(self.task, "final_patterns"):
            patterns = self.task.final_patterns()
        checkpoint = Checkpoint(
            kind=self.task.kind,
            config=vars(self.store.config),
            data=self.data,
            architecture=architecture,
            weights=weights,
            history=self.history,
            step=self.done,
            training=training,
            defaults=self.defaults,
            patterns=patterns,
        )
        self.store.save(checkpoint)
        self.saved = self.done

    def _checked_losses(self, steps: int) -> Tensor:
        values = self.losses[:steps].cpu().clone()
        if len(bad := (~values.isfinite()).nonzero()):
            steps_before = self.done - len(values)
            raise self._diverged("the loss", steps_before + int(bad[0]) + 1)
        return values

    def _diverged(self, what: str, step: int) -> InputError:
        path = self.store.path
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
