"""Named arrays, as users save them, checked and turned into a `Dataset`."""

import math
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, Split, require_size
from spectrum_core.data.rounding import feature_rounding, pixel_rounding, side_by_side
from spectrum_core.failures import reading
from spectrum_core.options import ReadingOptions

WANTED = "x_train, and optionally y_train, x_test and y_test; or x_train_NAME and x_test_NAME for each view"
KEY = re.compile(r"x_(train|test)(_.+)?|y_(train|test)|classes", re.IGNORECASE)
CHANNEL_COUNTS = (1, 2, 3, 4)


def read_npz(path: Path, needed: str = "x_train") -> dict[str, np.ndarray]:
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


def _claimed_values(archive: zipfile.ZipFile, name: str) -> int:
    npy = np.lib.format
    with archive.open(name) as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    require(
        not dtype.hasobject,
        f"{name.removesuffix('.npy')} holds Python objects; save it as numbers, or with .astype(str)",
    )
    return math.prod(shape) * -(-dtype.itemsize // 8)


def from_arrays(arrays: dict[str, np.ndarray], source: str, options: ReadingOptions) -> Dataset:
    suffixes = [key.removeprefix("x_train") for key in arrays if key.startswith("x_train")]
    splits = ["train", *(["test"] if any(key[1:].startswith("_test") for key in arrays) else [])]
    views, notes = {}, []
    for split in splits:
        keys = [f"x_{split}{suffix}" for suffix in suffixes]
        for key in keys:
            require(key in arrays, f"{source} has the keys {', '.join(arrays)}; {key} is missing")
        views[split] = [read_view(key, arrays[key], options) for key in keys]
        for key in filter(arrays.__contains__, [*keys, f"y_{split}"]):
            lengths = len(np.atleast_1d(arrays[key])), len(arrays[keys[0]])
            require(
                lengths[0] == lengths[1],
                f"{key} has {lengths[0]} rows and {keys[0]} has {lengths[1]}: index {min(lengths)} has no partner",
            )
    for suffix, (train, *_), (test, *_) in zip(suffixes, views["train"], views[splits[-1]], strict=True):
        require(
            train.shape[1:] == test.shape[1:],
            f"a sample of x_train{suffix} is {list(train.shape[1:])}, and one of x_test{suffix} {list(test.shape[1:])}",
        )
        if train.dtype == torch.uint8 and 0 < train.max() < 32:
            notes.append(f"x_train{suffix} is nearly black; if 255 is not its white, give --pixel-range.")
    labels, classes = _labels(arrays)
    made = {
        s: Split(tuple(v.samples for v in views[s]), labels.get(s), side_by_side(v.rounding for v in views[s]))
        for s in splits
    }
    names = tuple(suffix[1:] for suffix in suffixes)
    return Dataset(source, made["train"], made.get("test"), classes, names, views["train"][0][1], tuple(notes))


def _require_finite(key: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f":
        good = np.isfinite(array).reshape(len(array), -1).all(1)
        require(
            good.all(),
            f"{key} has NaN or infinity, first at index {good.argmin()}; remove or fill that sample",
        )


class View(NamedTuple):
    samples: Tensor  # images [N, C, H, W], or features [N, F]
    layout: str  # of the user's array
    rounding: Tensor | None  # see `Split.rounding`


def read_view(key: str, array: np.ndarray, options: ReadingOptions) -> View:
    """One array of samples, checked. Messages call it `key`."""
    require(array.dtype.kind in "buif", f"{key} holds {array.dtype}, not real numbers")
    require(array.ndim in (2, 3, 4), f"{key} has the shape {array.shape}; wanted are N×F features or N images")
    require(array.size, f"{key} has no samples: its shape is {array.shape}")
    if array.ndim == 2:
        features = _as_float32(key, array)
        return View(features, "NF", feature_rounding(array, features))
    layout = "NHW" if array.ndim == 3 else _channel_layout(key, array.shape, options.channels)
    images = array[:, None] if layout == "NHW" else array.transpose(0, 3, 1, 2) if layout == "NHWC" else array
    if images.dtype == np.uint8 and options.pixel_range is None:
        return View(torch.from_numpy(np.ascontiguousarray(images)), layout, None)
    black, white = options.pixel_range or (0.0, 1.0)
    pixels = _pixels(key, _as_float32(key, images), black, white)
    return View(pixels, layout, pixel_rounding(images, pixels, black, white))


def _as_float32(key: str, array: np.ndarray) -> Tensor:
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(array, dtype=np.float32)
    _require_finite(key, rounded)
    return torch.from_numpy(rounded)


def _channel_layout(key: str, shape: tuple[int, ...], channels: str | None) -> str:
    first, last = shape[1] in CHANNEL_COUNTS, shape[3] in CHANNEL_COUNTS
    require(
        channels or first != last,
        f"the channel axis of {key}, of shape {shape}, is ambiguous; give --channels first or --channels last",
    )
    return "NCHW" if (channels == "first" if channels else first) else "NHWC"


def _pixels(key: str, images: Tensor, black: float, white: float) -> Tensor:
    """Pixels in [0, 1]. Those that are 8-bit values become uint8, however they were stored."""
    low, high, rounding = float(images.min()), float(images.max()), 1e-5 * (white - black)
    require(
        black - rounding <= low and high <= white + rounding,
        f"{key} runs from {low:g} to {high:g}, outside [{black:g}, {white:g}]; "
        "state its black and white, as in --pixel-range 0 255 or --pixel-range -1 1",
    )
    images = images.sub(black).div_(white - black).clamp_(0, 1)
    if all(((part * 255).round() - part * 255).abs().max() < 1e-3 for part in images.split(1024)):
        return images.mul_(255).round_().byte()
    return images


def _labels(arrays: dict[str, np.ndarray]) -> tuple[dict[str, Tensor], tuple[str, ...]]:
    """Labels from 0 to C - 1 for each split that has them, and the user's names for them."""
    given = {s: _label_values(f"y_{s}", arrays[f"y_{s}"]) for s in ("train", "test") if f"y_{s}" in arrays}
    if "train" not in given:
        return {}, ()
    values = np.unique(given["train"])
    numbers = {str(value): number for number, value in enumerate(values)}
    labels = {}
    for split, column in given.items():
        rows = np.array([numbers.get(str(value), -1) for value in column])
        first = rows.argmin()
        require(rows[first] >= 0, f"y_{split} has the label {column[first]} at index {first}, which y_train lacks")
        labels[split] = torch.from_numpy(rows)
    names = arrays.get("classes", np.empty(0)).ravel()
    if values.dtype.kind == "i" and values[0] >= 0 and values[-1] < len(names):
        values = names[values]
    elif len(names) == len(values) and values.dtype.kind == "i":
        values = names
    return labels, tuple(map(str, _as_text(values)))


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _label_values(key: str, array: np.ndarray) -> np.ndarray:
    require(
        array.size == len(np.atleast_1d(array)),
        f"{key} has the shape {array.shape}; wanted is one label a sample (for one-hot rows, take argmax)",
    )
    column = _as_text(array.ravel())
    _require_finite(key, column)
    if column.dtype.kind == "f":
        whole = column % 1 == 0
        require(whole.all(), f"{key} has {column[whole.argmin()]} at index {whole.argmin()}, which is no class")
    return column.astype(np.int64) if column.dtype.kind in "buif" else column
