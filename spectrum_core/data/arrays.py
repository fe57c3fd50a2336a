"""Named arrays, as users save them, checked and turned into a `Dataset`."""

import math
import re
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, Split, require_size
from spectrum_core.data.labels import read_labels
from spectrum_core.data.rounding import side_by_side
from spectrum_core.data.values import View, presence, read_view, read_view_with_gaps
from spectrum_core.failures import reading
from spectrum_core.options import ReadingOptions

WANTED = "x_train, and optionally y_train, x_test and y_test; or x_train_NAME and x_test_NAME for each view"
KEY = re.compile(r"x_(train|test)(_.+)?|y_(train|test)|classes", re.IGNORECASE)
NEARLY_BLACK = 32  # 8-bit images that never reach this were probably counted to another white, such as 1 or 16


def read_npz(path: Path, needed: str | tuple[str, ...] = "x_train") -> dict[str, np.ndarray]:
    """The arrays that we use, under lower-case keys. Their size is checked before any is read."""
    with reading(path, f"{path} is not a whole .npz file; save it with numpy.savez"):
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            keys = [key for key in members if KEY.fullmatch(key)]
            require(
                any(key.lower().startswith(needed) for key in keys),
                f"{path} has the keys {', '.join(list(members)[:12]) or '(none)'}; wanted are {WANTED}",
            )
            require(len({k.lower() for k in keys}) == len(keys), f"{path} has keys that differ only in case")
            require_size(sum(_claimed_values(archive, members[key]) for key in keys), str(path))
        with np.load(path, allow_pickle=False) as arrays:
            return {key.lower(): arrays[key] for key in keys}


def require_archive_size(path: Path) -> None:
    """Refuse an `.npz` whose arrays are too large, before any is read."""
    with zipfile.ZipFile(path) as archive:
        require_size(sum(_claimed_values(archive, name) for name in archive.namelist()), str(path))


def _claimed_values(archive: zipfile.ZipFile, name: str) -> int:
    """An array's size, from its header. A value wider than 8 bytes, such as a string, counts as several."""
    npy = np.lib.format
    with archive.open(name) as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    require(
        not dtype.hasobject,
        f"{name.removesuffix('.npy')} holds Python objects; save it as numbers, or with .astype(str)",
    )
    return math.prod(shape) * math.ceil(dtype.itemsize / 8)


def from_arrays(arrays: dict[str, np.ndarray], source: str, options: ReadingOptions) -> Dataset:
    """`arrays` has the keys that `read_npz` gives, and may name the samples under `names_train` and `names_test`.

    A view's suffix is "_NAME", or "" where there is only one.
    """
    suffixes = [key.removeprefix("x_train") for key in arrays if key.startswith("x_train")]
    has_test = any(key.startswith(("x_test", "y_test")) for key in arrays)
    train = _read_views(arrays, "train", suffixes, source, options)
    test = _read_views(arrays, "test", suffixes, source, options) if has_test else None
    for suffix, seen, unseen in zip(suffixes, train, test or train, strict=True):
        shapes = list(seen.samples.shape[1:]), list(unseen.samples.shape[1:])
        require(
            shapes[0] == shapes[1], f"a sample of x_train{suffix} is {shapes[0]}, and one of x_test{suffix} {shapes[1]}"
        )
    notes = [
        f"x_train{suffix} is nearly black; if 255 is not its white, give --pixel-range."
        for suffix, view in zip(suffixes, train, strict=True)
        if view.samples.dtype == torch.uint8 and 0 < view.samples.max() < NEARLY_BLACK
    ]
    labels, classes = read_labels(arrays)
    dataset = Dataset(
        source=source,
        train=_split(train, labels.get("train"), arrays.get("names_train"), "x_train"),
        test=_split(test, labels.get("test"), arrays.get("names_test"), "x_test") if test else None,
        classes=classes,
        view_names=tuple(suffix.removeprefix("_") for suffix in suffixes),
        layout=train[0].layout,
        notes=tuple(notes),
    )
    return dataset.with_absence_noted()


def _read_views(
    arrays: dict[str, np.ndarray], split: str, suffixes: list[str], source: str, options: ReadingOptions
) -> list[View]:
    """One split's views, whose rows pair up with each other and with its labels."""
    keys = [f"x_{split}{suffix}" for suffix in suffixes]
    for key in keys:
        require(key in arrays, f"{source} has the keys {', '.join(arrays)}; {key} is missing")
    read = read_view_with_gaps if len(keys) > 1 else read_view
    views = [read(key, arrays[key], options) for key in keys]
    wanted = len(arrays[keys[0]])
    for key in [*keys, f"y_{split}"]:
        rows = len(np.atleast_1d(arrays[key])) if key in arrays else wanted
        require(
            rows == wanted,
            f"{key} has {rows} rows and {keys[0]} has {wanted}: index {min(rows, wanted)} has no partner",
        )
    return views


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
    return {key.replace("x_test", "x_train", 1): array for key, array in kept.items() if key.startswith("x_test")}
