"""The user's labels, of any type, as class numbers from 0 to C - 1 and the classes' names."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.data.values import require_finite


def read_labels(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Tensor], tuple[str, ...]]:
    """The numbers for each split that has labels, and the names. Classes are numbered in their sorted order."""
    given = {s: _column(f"y_{s}", arrays[f"y_{s}"]) for s in ("train", "test") if f"y_{s}" in arrays}
    if "train" not in given:
        return {}, ()
    values = np.unique(given["train"])
    labels = {split: _numbered(f"y_{split}", column, values) for split, column in given.items()}
    return labels, _names(values, arrays.get("classes", np.empty(0)).ravel())


def usable_labels(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Tensor], tuple[str, ...], list[str]]:
    """`read_labels`, for a model that can do without: it leaves out the test labels, or all, and adds a note."""
    notes: list[str] = []
    of_training = {key: array for key, array in arrays.items() if key != "y_test"}
    for kept, left_out in ((arrays, "test labels"), (of_training, "labels")):
        try:
            return *read_labels(kept), notes
        except InputError as error:
            notes = [f"The {left_out} are not needed here, and are left out: {error}."]
    return {}, (), notes


def lookalikes(classes: tuple[str, ...]) -> list[str]:
    """A note, if two classes may be one that was typed in two ways. They stay apart: a and A may well differ."""
    first_of: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if first_of.setdefault(plain, name) != name:
            return [f"{first_of[plain]!r} and {name!r} are two classes; if they are one, spell them alike."]
    return []


def _column(key: str, array: np.ndarray) -> np.ndarray:
    """One label a sample: whole numbers, or text."""
    require(
        array.size == len(np.atleast_1d(array)),
        f"{key} has the shape {array.shape}; wanted is one label a sample (for one-hot rows, take argmax)",
    )
    column = _as_text(array.ravel())
    if column.dtype.kind == "f":
        require_finite(key, column)
        whole = column % 1 == 0
        require(whole.all(), f"{key} has {column[whole.argmin()]} at index {whole.argmin()}, which is no class")
    return column.astype(np.int64) if column.dtype.kind in "buif" else column


def _numbered(key: str, column: np.ndarray, values: np.ndarray) -> Tensor:
    number_of = {str(value): number for number, value in enumerate(values)}
    numbers = np.array([number_of.get(str(value), -1) for value in column])
    first = numbers.argmin()
    require(numbers[first] >= 0, f"{key} has the label {column[first]} at index {first}, which y_train lacks")
    return torch.from_numpy(numbers)


def _names(values: np.ndarray, stated: np.ndarray) -> tuple[str, ...]:
    """The array `classes` names numbered labels: by their value where they index it, or else in their order."""
    are_numbers = values.dtype.kind == "i"
    if are_numbers and values[0] >= 0 and values[-1] < len(stated):
        values = stated[values]
    elif are_numbers and len(stated) == len(values):
        values = stated
    return tuple(map(str, _as_text(values)))


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
