"""A program's arrays, tensors and torch Datasets, as the named arrays that a file would hold."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from mdl_tools.errors import require
from spectrum_core.data.lazy import StoredArray, fits_in_memory, row_chunks
from spectrum_core.data.readers.array_files import needed_keys
from spectrum_core.data.readers.keys import choose_keys
from spectrum_core.data.readers.request import Expected, Found, Request, view_key
from spectrum_core.options import ReadingOptions

FORMS = (
    "data must be an array, a tensor, a list of views, (x, y), a torch Dataset, Samples, "
    "a pair (train, test) of these, a dict with the keys of an .npz, or DataOptions"
)
ROWS_READ_TWICE = 8  # a random flip passes this check once in 256 times

Result = TypeVar("Result")


class LastBatch(Generic[Result]):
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
    if isinstance(values, Tensor):  # NumPy has no bfloat16
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, Image.Image) and values.mode not in ("L", "RGB", "F"):
        values = values.convert("RGB") if len(values.getbands()) > 1 or values.mode == "P" else values
    return values if isinstance(values, np.memmap) else np.asarray(values)


def read_object(
    data: Any, options: ReadingOptions, expected: Expected | None = None, *, needs_labels: bool = True
) -> Found:
    """A tuple is (x, y) or (train, test), and a list of arrays is the views of the same samples."""
    request = Request(options, needs_labels or expected is None, test_alone=expected is not None)
    if isinstance(data, Mapping):
        keys, notes = choose_keys(map(str, data), "the data", needed_keys(request), request.options.sources)
        return Found({key: _text_as_str(as_array(data[name])) for key, name in keys.items()}, notes=notes)
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not _is_labelled(data) and not _is_views(data)
    arrays: dict[str, Any] = {}
    for split, given in zip(("train", "test"), data if is_pair else (data, None), strict=True):
        if given is None and split == "test":
            continue
        views, labels = _split(given, f"the {split} data", request.options)
        arrays |= {view_key(split, str(k), len(views)): view for k, view in enumerate(views)}
        if labels is not None:
            arrays[f"y_{split}"] = _text_as_str(labels)
    return Found(arrays)


def _text_as_str(array: np.ndarray) -> np.ndarray:
    """pandas holds text as Python objects."""
    return array.astype(str) if array.dtype == object and all(isinstance(v, str) for v in array.flat) else array


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "shape")


def _is_views(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(_is_array(v) and len(v.shape) > 1 for v in value)


def _is_labelled(value: Any) -> bool:
    """Whether it is (x, y). A y of N×1 is told from a test split by x being wider."""
    if not (isinstance(value, tuple | list) and len(value) == 2) or _is_views(value):
        return False
    x, y = value
    if _is_array(y):
        return len(y.shape) == 1 or (tuple(y.shape[1:]) == (1,) and not (_is_array(x) and tuple(x.shape[1:]) == (1,)))
    return isinstance(y, list) and all(map(np.isscalar, y))


def _split(given: Any, what: str, options: ReadingOptions) -> tuple[list[Any], np.ndarray | None]:
    if isinstance(given, TorchDataset):
        return _from_torch(given, what, options)
    x, y = given if _is_labelled(given) else (given, None)
    require(_is_array(x) or _is_views(x), f"{FORMS}; got {type(x).__name__}")
    return [as_array(view) for view in (x if _is_views(x) else [x])], None if y is None else as_array(y)


def _from_torch(dataset: Any, what: str, options: ReadingOptions) -> tuple[list[Any], np.ndarray | None]:
    """One pass finds the labels, and keeps the samples if they fit in memory."""
    require(
        hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset),
        f"{what} must have a length and give a sample by its index, which exact resuming needs",
    )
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
    last = LastBatch(read)
    stored = [
        StoredArray(lambda rows, k=k: last(rows)[0][k].copy(), (count, *view.shape), view.dtype)  # type: ignore[misc]
        for k, view in enumerate(first)
    ]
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
