"""What each format's reader is asked for, and what it gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spectrum_core.options import ReadingOptions


@dataclass(frozen=True)
class Request:
    options: ReadingOptions
    for_training: bool = True  # false where a model is only applied, which needs no training split
    label_file: Path | None = None  # what --label names, if that is a file
    # The rest is known where a trained model will take the data.
    shapes: tuple[tuple[int, ...], ...] = ()
    classes: tuple[str, ...] = ()
    columns: tuple[tuple[str, ...], ...] = ()  # of each table that it was trained on
    label_may_lack: bool = False  # whether --label is only the checkpoint's memory
    test_alone: bool = False  # whether a test split with no training split is read as one, labels and all

    @property
    def label(self) -> str | None:
        """What --label names within the data: a column or a variable."""
        return None if self.label_file else self.options.label


@dataclass
class Found:
    arrays: dict[str, Any]  # under the keys that `from_arrays` takes
    notes: list[str] = field(default_factory=list)
    columns: tuple[tuple[str, ...], ...] = ()  # each table's features, or () for one with no header


def view_key(split: str, name: str, views: int) -> str:
    return f"x_{split}_{name}" if views > 1 else f"x_{split}"


def listed(names: Any, most: int = 12) -> str:
    """Names for a message."""
    names = list(map(str, names))
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "(none)"
