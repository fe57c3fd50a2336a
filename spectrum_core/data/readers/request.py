"""What each format's reader is asked for, and what it gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mdl_tools.errors import require
from spectrum_core.options import ReadingOptions

LABEL_NAMES = ("label", "labels", "y", "target", "gt", "truth", "class", "category")


@dataclass(frozen=True)
class Expected:
    """What a trained model tells a reader."""

    source: str  # where its training data was
    reading: dict[str, Any] | None  # the `Found.reading` of that data, of this release or an earlier one
    shapes: tuple[tuple[int, ...], ...]  # each view's
    columns: tuple[tuple[str, ...], ...]  # each view's feature names, or () where they have none
    classes: tuple[str, ...]
    label_values: tuple[str, ...] = ()  # each class's label in that data
    options: ReadingOptions = field(default_factory=ReadingOptions)  # how it was read and scaled
    from_python: bool = False


NO_MODEL = Expected("", None, (), (), ())


@dataclass(frozen=True)
class Request:
    options: ReadingOptions
    needs_labels: bool = True  # without it, labels with gaps are left out and not refused
    model: Expected = NO_MODEL
    label: str | None = None  # what --label names within the data or within `label_file`: a column or a variable
    label_file: Path | None = None
    remembered: bool = False  # whether those two are only the model's memory, so that the data may lack them
    as_before: bool = False  # whether it is an earlier release's training data, which keeps the values that it had

    @property
    def for_training(self) -> bool:
        return not self.model.source

    @property
    def text(self) -> str | None:
        """What --text names or, where it is not given, what it named in training. Later data may lack that."""
        return self.options.text or self.model.options.text

    def recalled(self, key: str) -> Any:
        """An entry of the model's `Found.reading`, or None."""
        return (self.model.reading or {}).get(key)


@dataclass
class Found:
    """What a reader gives. It never reorders columns or views for a model, splits, or numbers the labels."""

    arrays: dict[str, Any]  # x_train[_VIEW], x_test[_VIEW], classes; and y_, names_ and text_ of each split
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by an x's key, in that array's own order
    notes: list[str] = field(default_factory=list)
    source: str = ""  # a set's name or an absolute path; "" for a program's object
    reading: dict[str, Any] = field(default_factory=dict)  # plain values that a checkpoint stores. See docs/formats.md
    scaled: bool = False  # whether --pixel-range is applied already, and the channels lie last
    written: set[str] = field(default_factory=set)  # the labels that are a table's text, of which 1.0 and 1 are alike

    def views(self, split: str) -> list[str]:
        return [key for key in self.arrays if key.startswith(f"x_{split}")]

    def put_labels(self, split: str, labels: np.ndarray, missing: np.ndarray, fault: str, request: Request) -> None:
        """Labels are kept only if each sample has one. `fault` says where the first is missing."""
        self.arrays.pop(f"y_{split}", None)
        if not missing.any():
            self.arrays[f"y_{split}"] = labels
        elif not missing.all() or (request.needs_labels and split == "train"):
            require(not request.needs_labels, f"{fault}; fill it, or remove that sample")
            self.notes.append(f"The labels are not needed here, and are left out: {fault}.")


def view_key(split: str, name: str, views: int) -> str:
    return f"x_{split}_{name}" if views > 1 else f"x_{split}"
