"""Named arrays, as users save them, checked and turned into a `Dataset`. Every format ends here."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, Split
from spectrum_core.data.labels import lookalikes, read_labels, usable_labels
from spectrum_core.data.lazy import chunks_of, fits_in_memory, require_size
from spectrum_core.data.readers.array_files import read_archive, require_archive_size
from spectrum_core.data.readers.keys import KEY, WANTED
from spectrum_core.data.rounding import side_by_side
from spectrum_core.data.values import View, presence, read_views, require_samples
from spectrum_core.options import ReadingOptions

__all__ = ["KEY", "WANTED", "from_arrays", "read_npz", "require_archive_size", "without_test_labels"]

NEARLY_BLACK = 32  # 8-bit images that never reach this were probably counted to another white, such as 1 or 16


def read_npz(path: Path, needed: str | tuple[str, ...] = "x_train") -> dict[str, np.ndarray]:
    """The arrays that we use, under lower-case keys."""
    return read_archive(path, needed).arrays


def from_arrays(
    arrays: Mapping[str, Any], source: str, options: ReadingOptions, *, needs_labels: bool = True
) -> Dataset:
    """`arrays` has the keys that `read_npz` gives, and may name the samples under `names_train` and `names_test`.

    A view's suffix is "_NAME", or "" where there is only one. Mapped arrays and `StoredArray`s past the memory limit
    stay unread. Without `needs_labels`, labels that are no classes get a note in place of an error.
    """
    suffixes = [key.removeprefix("x_train") for key in arrays if key.startswith("x_train")]
    has_test = any(key.startswith(("x_test", "y_test")) for key in arrays)
    samples = [array for key, array in arrays.items() if key.startswith("x_")]
    whole = all(type(array) is np.ndarray for array in samples) or fits_in_memory(samples, options)
    if whole:
        require_size(sum(math.prod(array.shape) for array in samples), source)
    train = _read_views(arrays, "train", suffixes, source, options, whole)
    test = _read_views(arrays, "test", suffixes, source, options, whole) if has_test else None
    for suffix, seen, unseen in zip(suffixes, train, test or train, strict=True):
        shapes = list(seen.samples.shape[1:]), list(unseen.samples.shape[1:])
        require(
            shapes[0] == shapes[1], f"a sample of x_train{suffix} is {shapes[0]}, and one of x_test{suffix} {shapes[1]}"
        )
    notes = [
        f"x_train{suffix} is nearly black; if 255 is not its white, give --pixel-range."
        for suffix, view in zip(suffixes, train, strict=True)
        if _is_nearly_black(view.samples)
    ]
    labels, classes, left_out = (*read_labels(arrays), []) if needs_labels else usable_labels(arrays)
    dataset = Dataset(
        source=source,
        train=_split(train, labels.get("train"), arrays.get("names_train"), "x_train"),
        test=_split(test, labels.get("test"), arrays.get("names_test"), "x_test") if test else None,
        classes=classes,
        view_names=tuple(suffix.removeprefix("_") for suffix in suffixes),
        layout=train[0].layout,
        notes=(*notes, *left_out, *lookalikes(classes)),
    )
    return dataset.with_absence_noted()


def _read_views(
    arrays: Mapping[str, Any], split: str, suffixes: list[str], source: str, options: ReadingOptions, whole: bool
) -> list[View]:
    """One split's views, whose rows pair up with each other and with its labels."""
    keys = [f"x_{split}{suffix}" for suffix in suffixes]
    for key in keys:
        require(key in arrays, f"{source} has the keys {', '.join(arrays)}; {key} is missing")
        require_samples(key, arrays[key])
    wanted = len(arrays[keys[0]])
    for key in [*keys, f"y_{split}"]:
        rows = (*np.shape(arrays[key]), 1)[0] if key in arrays else wanted
        require(
            rows == wanted,
            f"{key} has {rows} rows and {keys[0]} has {wanted}: index {min(rows, wanted)} has no partner",
        )
    return read_views({key: arrays[key] for key in keys}, options, whole=whole, gaps=len(keys) > 1)


def _is_nearly_black(samples: Tensor) -> bool:
    if samples.dtype != torch.uint8:
        return False
    brightest = 0
    for chunk in chunks_of(samples):
        brightest = max(brightest, int(chunk.max()))
        if brightest >= NEARLY_BLACK:
            return False
    return brightest > 0


def _split(views: list[View], labels: Tensor | None, names: np.ndarray | None, what: str) -> Split:
    return Split(
        tuple(view.samples for view in views),
        labels,
        side_by_side(view.rounding for view in views),
        source_names=np.arange(len(views[0].samples)) if names is None else names,
        present=presence([view.present for view in views], what),
    )


def without_test_labels(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays for a command that only applies a model. Test samples that are alone become the one split."""
    kept = {key: array for key, array in arrays.items() if key != "y_test"}
    if any(key.startswith("x_train") for key in kept):
        return kept
    tested = {key: array for key, array in kept.items() if key.startswith(("x_test", "names_test"))}
    return {key.replace("_test", "_train", 1): array for key, array in tested.items()}
