"""The user's labels, of any type, as class numbers from 0 to C - 1 and the classes' names."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.data.values import require_finite

NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
INDEX = re.compile(r"0|[1-9][0-9]*")  # a label that may point into the array `classes`


class Labels(NamedTuple):
    numbers: dict[str, Tensor]  # of each split that has labels
    values: tuple[str, ...] = ()  # each class's label, as the user wrote it
    names: tuple[str, ...] = ()  # the same, unless the array `classes` names them
    notes: tuple[str, ...] = ()


def read_labels(arrays: Mapping[str, np.ndarray], trained_values: tuple[str, ...] | None, needed: bool) -> Labels:
    """Classes are numbered in their sorted order: as numbers if all are, and otherwise as text.

    Arguments:
        trained_values: The `values` of a model's training data. With them, the test split may have further classes.
        needed: Without it, labels that are no classes get a note in place of an error. The test split's go first.
    """
    notes: tuple[str, ...] = ()
    of_training = {key: array for key, array in arrays.items() if key != "y_test"}
    for kept, left_out in ((arrays, "test labels"), (of_training, "labels")):
        try:
            labels = _numbered(kept, trained_values)
            return labels._replace(notes=(*notes, *_lookalikes(labels.names)))
        except InputError as error:
            if needed:
                raise
            notes = (f"The {left_out} are not needed here, and are left out: {error}.",)
    return Labels({}, notes=notes)


def _numbered(arrays: Mapping[str, np.ndarray], trained_values: tuple[str, ...] | None) -> Labels:
    given = {split: _texts(f"y_{split}", arrays[f"y_{split}"]) for split in ("train", "test") if f"y_{split}" in arrays}
    if "train" not in given and trained_values is None:
        return Labels({})
    number_of: dict[str, int] = {}
    numbers = {}
    for split, (texts, index) in given.items():
        new = [text for text in texts if text not in number_of]
        if new and split == "test" and trained_values is None:
            first = np.isin(index, [texts.index(text) for text in new]).argmax()
            raise InputError(f"y_test has the label {texts[index[first]]} at index {first}, which y_train lacks")
        as_numbers = _are_numbers(new)
        for text in sorted(new, key=lambda text: (Decimal(text) if as_numbers else 0, text)):
            number_of[text] = len(number_of)
        numbers[split] = torch.tensor([number_of[text] for text in texts])[torch.from_numpy(index).long()]
    values, stated = tuple(number_of), _decoded(np.ravel(arrays.get("classes", [])))
    return Labels(numbers, values, _names(values, [_composed(name) for name in stated], trained_values or ()))


def _texts(key: str, array: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct labels as text, and each sample's index into them."""
    require(
        array.size == len(np.atleast_1d(array)),
        f"{key} has the shape {array.shape}; wanted is one label a sample (for one-hot rows, take argmax)",
    )
    column = _decoded(array.ravel())
    if column.dtype.kind == "f":
        require_finite(key, column)
        whole = column % 1 == 0
        require(whole.all(), f"{key} has {column[whole.argmin()]} at index {whole.argmin()}, which is no class")
    distinct, index = np.unique(column, return_inverse=True)
    texts = [_composed(int(value) if column.dtype.kind == "f" else value) for value in distinct]
    spellings, merged = np.unique(texts, return_inverse=True)
    return spellings.tolist(), merged[index]


def _names(values: tuple[str, ...], stated: list[str], trained_values: tuple[str, ...]) -> tuple[str, ...]:
    """The array `classes` names numbered labels: in their order where each has one, and otherwise by their value.

    A file that lacks some classes cannot show whether it counts from 0 or from 1. It counts as training's did.
    """
    for complete in (values, trained_values):
        if len(complete) == len(stated) and set(values) <= set(complete) and _are_numbers(complete):
            name_of = dict(zip(sorted(complete, key=Decimal), stated, strict=True))
            return tuple(name_of[value] for value in values)
    if all(INDEX.fullmatch(value) and int(value) < len(stated) for value in values):
        return tuple(stated[int(value)] for value in values)
    return values


def _are_numbers(texts: tuple[str, ...] | list[str]) -> bool:
    return all(map(NUMBER.fullmatch, texts))


def _lookalikes(classes: tuple[str, ...]) -> list[str]:
    """A note, if two classes may be one that was typed in two ways. They stay apart: a and A may well differ."""
    first_of: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if first_of.setdefault(plain, name) != name:
            return [f"{first_of[plain]!r} and {name!r} are two classes; if they are one, spell them alike."]
    return []


def _composed(label: object) -> str:
    """é has two spellings, and a Mac's folders take the other one."""
    return unicodedata.normalize("NFC", str(label))


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
