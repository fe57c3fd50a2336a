"""A program's arrays, tensors, DataFrames and torch Datasets, as the named arrays that a file would hold."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset, Subset

from mdl_tools.errors import require
from spectrum_core.data.lazy import StoredArray, fits_in_memory, require_size, row_chunks
from spectrum_core.data.readers.array_files import read_keys
from spectrum_core.data.readers.request import Found, Request, view_key
from spectrum_core.options import ReadingOptions

FORMS = (
    "data must be an array, a tensor, a DataFrame, a list of views, (x, y), a torch Dataset, Samples, "
    "a pair (train, test) of these, a dict with the keys of an .npz, or DataOptions"
)
ROWS_READ_TWICE = 8  # a random flip passes this check once in 256 times
NO_LABEL = ("", "nan", "<NA>")  # what astype(str) makes of a missing value

Result = TypeVar("Result")


class SharedRead(Generic[Result]):
    """`read`, for a source that gives all views at once: they share one call. One thread calls it at a time."""

    def __init__(self, read: Callable[[np.ndarray], Result]) -> None:
        self._read, self._lock = read, Lock()
        self._last: tuple[np.ndarray, Result] | None = None

    def __call__(self, rows: np.ndarray) -> Result:
        with self._lock:
            if self._last is None or not np.array_equal(self._last[0], rows):
                self._last = rows.copy(), self._read(rows)
            return self._last[1]


def as_array(values: Any) -> np.ndarray:
    """Dense, and with NaN for what is masked or missing."""
    if hasattr(values, "toarray") or (isinstance(values, Tensor) and values.layout != torch.strided):
        require_size(math.prod(values.shape), "the sparse matrix, which is made dense,")
        values = values.to_dense() if isinstance(values, Tensor) else values.toarray()
    if isinstance(values, Tensor):  # NumPy has neither bfloat16 nor floats of 8 bits
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy(force=True)
    if isinstance(values, np.ndarray) and values.dtype.name == "bfloat16":  # as JAX gives it
        return values.astype(np.float32)
    if isinstance(values, Image.Image) and values.mode not in ("L", "RGB", "F"):
        values = values.convert("RGB") if len(values.getbands()) > 1 or values.mode == "P" else values
    if np.ma.is_masked(values):
        return values.astype(float if values.dtype.kind in "buif" else object).filled(np.nan)
    if _is_pandas(values) and values.isna().any(axis=None):
        values = values.astype(object).where(values.notna(), np.nan)
    return values if isinstance(values, np.memmap) else np.asarray(values)


def make_plain(found: Found, request: Request) -> None:
    """Makes each array one of numbers or of text, and finds the labels that are missing."""
    for key, given in list(found.arrays.items()):
        if isinstance(given, StoredArray) or key in found.written:
            continue
        array = found.arrays[key] = as_array(given)
        if array.dtype == object and not any(isinstance(value, str | bytes) for value in array.flat):
            with suppress(TypeError, ValueError):
                array = np.array(array.tolist())
                array = found.arrays[key] = array.astype(float) if array.dtype == object else array
        if array.dtype == object and key[0] != "x":
            is_nothing = [value is None for value in array.flat]
            array = found.arrays[key] = np.where(is_nothing, "", array.ravel()).astype(str).reshape(array.shape)
        if key[0] == "y" and array.dtype.kind == "U" and array.size:
            missing = np.isin(array, NO_LABEL).ravel()
            found.put_labels(key[2:], array, missing, f"{key} has no label at index {missing.argmax()}", request)


def read_objects(data: Any, request: Request, source: str = "the data") -> Found:
    """A tuple is (x, y) or (train, test), and a list of arrays is the views of the same samples."""
    if isinstance(data, Mapping):
        found = read_keys({str(name): 0 for name in data}, data.__getitem__, source, request)
    else:
        is_pair = isinstance(data, tuple | list) and len(data) == 2 and not _is_labelled(data) and not _is_views(data)
        found = Found({})
        parts = dict(zip(("train", "test"), data if is_pair else (data, None), strict=True))
        for split, given in parts.items():
            if given is not None or split == "train":
                views, labels = _split(given, f"the {split} data", request.options)
                found.arrays |= {view_key(split, str(k), len(views)): view for k, view in enumerate(views)}
                found.arrays |= {} if labels is None else {f"y_{split}": labels}
        _name_classes(found, parts, request)
    splits = {s: {key: found.arrays[key] for key in found.views(s)} for s in ("train", "test") if found.views(s)}
    if not any(_is_pandas(view) and view.ndim == 2 for views in splits.values() for view in views.values()):
        return found

    from spectrum_core.data.readers.tables import read_tables

    for split, own in splits.items():
        _require_one_order({key: found.arrays[key] for key in (*own, f"y_{split}") if key in found.arrays})
        own |= {key: as_array(view) for key, view in own.items() if not _is_pandas(view) and _is_array(view)}
    tables = read_tables(splits, request)
    tables.arrays, tables.notes = found.arrays | tables.arrays, found.notes + tables.notes
    return tables


def _name_classes(found: Found, parts: dict[str, Any], request: Request) -> None:
    """A Dataset such as torchvision's `ImageFolder` numbers the classes that it has, and names them in `classes`."""
    names = {f"y_{split}": _class_names(part) for split, part in parts.items() if f"y_{split}" in found.arrays}
    labels = {key: np.asarray(found.arrays[key]) for key, own in names.items() if own}
    if not labels or not all(np.isin(y, range(len(names[key]))).all() for key, y in labels.items()):
        return
    first, known = names[next(iter(labels))], request.model.classes
    was_unnamed = request.recalled("format") in (None, "objects") and not request.recalled("class_names")
    if len(first) == len(known) and all(map(str.isdigit, known)) and (was_unnamed or set(first) != set(known)):
        return  # the model knows these classes only by their numbers
    found.reading["class_names"] = True
    if all(names[key] == first for key in labels):
        found.arrays["classes"] = np.array(first)
    else:
        found.arrays |= {key: np.array(names[key])[y.astype(int)] for key, y in labels.items()}


def _class_names(dataset: Any) -> list[str]:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None) if isinstance(dataset, TorchDataset) else None
    is_usable = isinstance(names, list | tuple) and getattr(dataset, "target_transform", None) is None
    return list(map(str, names or ())) if is_usable else []


def _require_one_order(parts: dict[str, Any]) -> None:
    """pandas pairs rows by their index, and we do by their place, so the two must agree."""
    indexes = [(key, part.index) for key, part in parts.items() if _is_pandas(part)]
    for key, index in indexes[1:]:
        require(
            index.equals(indexes[0][1]) or set(index) != set(indexes[0][1]),
            f"{indexes[0][0]} and {key} have the same index in different orders; pair their rows by it with "
            ".loc, or by their place with .reset_index(drop=True)",
        )


def _is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # a program that has not imported it has none
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and (hasattr(value, "__array__") or hasattr(value, "toarray"))


def _is_one_column(value: Any) -> bool:
    return _is_array(value) and tuple(value.shape[1:]) == (1,)


def _is_views(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(_is_array(v) and len(v.shape) > 1 for v in value)


def _is_labelled(value: Any) -> bool:
    """Whether it is (x, y). A y of N×1 is told from a test split by x being wider."""
    if not (isinstance(value, tuple | list) and len(value) == 2) or _is_views(value):
        return False
    x, y = value
    if _is_array(y):
        return len(y.shape) == 1 or (_is_one_column(y) and not _is_one_column(x))
    return isinstance(y, list) and all(np.isscalar(label) or not hasattr(label, "__len__") for label in y)


def _split(given: Any, what: str, options: ReadingOptions) -> tuple[list[Any], Any]:
    if isinstance(given, TorchDataset):
        require(
            hasattr(given, "__len__") and not isinstance(given, IterableDataset),
            f"{what} must have a length and give a sample by its index, which exact resuming needs",
        )
        return read_items(given, what, options)
    x, y = given if _is_labelled(given) else (given, None)
    require(_is_array(x) or _is_views(x), f"{FORMS}; got {type(x).__name__}")
    return x if _is_views(x) else [x], y


def read_items(dataset: Any, what: str, options: ReadingOptions) -> tuple[list[Any], np.ndarray | None]:
    """The views and the labels of a torch Dataset, or of a list of its items. Views are kept if they fit in memory."""
    count = len(dataset)
    require(count, f"{what} is empty")
    first, _ = _item(dataset[0], what)
    shapes = [view.shape for view in first]

    def read(rows: np.ndarray) -> tuple[list[np.ndarray], list[Any]]:
        views, labels = [np.empty((len(rows), *view.shape), view.dtype) for view in first], []
        for place, row in enumerate(rows):
            sample, label = _item(dataset[int(row)], what)
            found, wanted = ([f"{view.dtype} {list(view.shape)}" for view in item] for item in (sample, first))
            require(found == wanted, f"sample {row} of {what} is {', '.join(found)}, and sample 0 {', '.join(wanted)}")
            for view, values in zip(views, sample, strict=True):
                view[place] = values
            labels.append(label)
        return views, labels

    with torch.random.fork_rng(devices=[]):
        once, again = (read(np.arange(ROWS_READ_TWICE) % count)[0] for _ in range(2))
    require(
        all(a.tobytes() == b.tobytes() for a, b in zip(once, again, strict=True)),
        f"{what} gives another sample each time that a row is read; remove its random transforms",
    )
    shared = SharedRead(read)

    def read_view(k: int, rows: np.ndarray) -> np.ndarray:
        views, _ = shared(rows)
        return views[k].copy()

    stored = [StoredArray(partial(read_view, k), (count, *view.shape), view.dtype) for k, view in enumerate(first)]
    held = [np.empty(view.shape, view.dtype) for view in stored] if fits_in_memory(stored, options) else []
    labels = []
    for rows in row_chunks(count, shapes):
        views, chunk_labels = read(rows)
        labels += chunk_labels
        for whole, view in zip(held, views, strict=False):
            whole[rows] = view
    return [*(held or stored)], None if any(label is None for label in labels) else np.array(labels)


def _item(item: Any, what: str) -> tuple[list[np.ndarray], Any]:
    """The views and the label in x or (x, y), where x may be a list of views. An autoencoder's (x, x) has no label."""
    x, y = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
    views = [as_array(view) for view in (x if isinstance(x, tuple | list) and not np.isscalar(x[0]) else [x])]
    require(
        all(view.dtype.kind in "buif" and view.ndim for view in views),
        f"{what} must give x or (x, y), where x is a tensor, an array, an image or a list of views; "
        f"got {type(x).__name__}",
    )
    label = None if y is None else as_array(y)
    if label is None or label.size != 1 or label.dtype == object:
        # (a, b, y) would lose a view and its labels without a word.
        require(y is None or len(item) == 2, f"{what} gives {len(item)} things a sample; give views as ([a, b], y)")
        return views, None
    return views, label.item()
