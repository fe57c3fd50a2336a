"""Progress, on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from mdl_tools.observer import Observer
from spectrum_core.failures import printable

QUIET_SECONDS = 3  # a log hears nothing of quicker work, but for its last figures
LOG_SECONDS = 10  # between later lines


class _Bar(Observer):
    def __init__(self, bar: progress.Progress, label: str) -> None:
        self.bar, self.label = bar, label
        self.task = bar.add_task(label, total=None, figures="")
        self.next_line = time.monotonic() + QUIET_SECONDS

    def note(self, message: str) -> None:
        self.bar.console.print(printable(message), markup=False, emoji=False, highlight=False, soft_wrap=True)

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        text = ", ".join(
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in figures.items() if name != "seconds"
        )
        self.bar.update(self.task, completed=done, total=total, figures=text)
        has_last_figures = done == total and bool(figures)
        if self.bar.disable and (has_last_figures or time.monotonic() >= self.next_line):
            self.next_line = time.monotonic() + LOG_SECONDS
            self.note(f"{self.label} {done}/{total} {text}".rstrip())


@contextmanager
def progress_bar(label: str) -> Iterator[Observer]:
    columns = (
        "{task.description}",
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "{task.fields[figures]}",
    )
    with progress.Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        yield _Bar(bar, label)
