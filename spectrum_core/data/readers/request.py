"""What each format's reader is asked for, and what it gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spectrum_core.options import ReadingOptions


@dataclass(frozen=True)
class Expected:
    """What a trained model tells a reader."""

    source: str  # where its training data was
    reading: dict[str, Any] | None  # the `Found.reading` of that data, of this release or an earlier one
    shapes: tuple[tuple[int, ...], ...]  # each view's
    columns: tuple[tuple[str, ...], ...]  # each view's feature names, or () where they have none
    classes: tuple[str, ...]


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
    """What a reader gives. It never reorders columns or views for a model, splits, or numbers the labels."""

    arrays: dict[str, Any]  # x_train[_VIEW], x_test[_VIEW], y_train, y_test, names_train, names_test, classes
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by an x's key, in that array's own order
    notes: list[str] = field(default_factory=list)
    source: str = ""  # a set's name or an absolute path; "" for a program's object
    reading: dict[str, Any] | None = None  # plain values that a checkpoint stores, to read other data like this
    scaled: bool = False  # whether --pixel-range is applied already, and the channels lie last


def view_key(split: str, name: str, views: int) -> str:
    return f"x_{split}_{name}" if views > 1 else f"x_{split}"
