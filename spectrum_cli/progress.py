"""Progress, on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from spectrum_core.run_loop import Observer

LOG_SECONDS = 10


class _Bar(Observer):
    def __init__(self, bar: progress.Progress, label: str) -> None:
        self.bar, self.label, self.logged = bar, label, time.monotonic()
        self.task = bar.add_task(label, total=None, figures="")

    def note(self, message: str) -> None:
        self.bar.console.print(message, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        text = ", ".join(
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in figures.items() if name != "seconds"
        )
        self.bar.update(self.task, completed=done, total=total, figures=text)
        if self.bar.disable and (done == total or time.monotonic() - self.logged > LOG_SECONDS):
            self.logged = time.monotonic()
            self.note(f"{self.label} {done}/{total} {text}")


@contextmanager
def progress_bar(label: str) -> Iterator[Observer]:
    columns = (
        "{task.description}",
        progress.BarColumn(20),
        progress.TimeRemainingColumn(),
        "{task.fields[figures]}",
    )
    with progress.Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        yield _Bar(bar, label)
