"""A program's tensors, arrays and torch Datasets, as the data that is measured."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from mdl_tools.errors import require
from spectrum_core.data import Dataset
from spectrum_core.data.lazy import Array, StoredArray
from spectrum_core.data.readers import Found
from spectrum_core.data.readers.objects import as_array, read_items
from spectrum_core.data.sources import from_found
from spectrum_core.options import ReadingOptions

Given = Tensor | np.ndarray | TorchDataset
DRAWN_CHANNELS = 1, 3  # a page draws grey and RGB images


def as_own_dataset(train: Given, test: Given | None) -> tuple[Dataset, tuple[int, ...]]:
    """The data, and the shape that one sample was given in. No value changes, but uint8 images are divided by 255.

    Images in [0, 1] with their channels first stay images. All else becomes features, in the order given.
    """
    x, labels = _read(train, "train")
    arrays, shape = {"x_train": x}, tuple(x.shape[1:])
    if test is not None:
        arrays["x_test"] = held_out = _read(test, "test")[0]
        require(
            held_out.shape[1:] == shape,
            f"a sample of `train` is {list(shape)}, and one of `test` {list(held_out.shape[1:])}",
        )
    drawable = len(shape) == 2 or (len(shape) == 3 and shape[0] in DRAWN_CHANNELS)
    if not (drawable and all(a.dtype == np.uint8 or 0 <= a.min() <= a.max() <= 1 for a in arrays.values())):
        arrays = {key: _flat(array) for key, array in arrays.items()}
    if labels is not None:
        arrays["y_train"] = labels
    return from_found(Found(arrays, source="the data"), ReadingOptions(channels="first")), shape


def _flat(array: Any) -> Array:
    """Features are read by the chunk, so those past the memory limit are never copied whole."""
    if array.ndim == 2:
        return StoredArray(lambda rows: as_array(array[rows]), tuple(array.shape), as_array(array[:1]).dtype)
    flat = array.reshape(len(array), -1)
    return flat / np.float32(255) if array.dtype == np.uint8 else flat


def _read(given: Any, name: str) -> tuple[Any, np.ndarray | None]:
    """The samples and, where a Dataset gives a class for each, the labels.

    Nothing is resumed here, so a Dataset is read once, and may be a stream or have random transforms.
    """
    labels = None
    if isinstance(given, TorchDataset):
        items = list(given) if isinstance(given, IterableDataset) else [given[row] for row in range(len(given))]  # type: ignore[arg-type]
        items = [item[:2] if isinstance(item, tuple | list) else item for item in items]
        (given, *others), labels = read_items(items, f"`{name}`", ReadingOptions(memory_limit=math.inf))
        require(not others, f"`{name}` must give x or (x, y), where x is one tensor and no list of views")
    require(
        hasattr(given, "shape"),
        f"`{name}` must be a tensor, an array or a torch Dataset of x or of (x, y), got a {type(given).__name__}",
    )
    stays = isinstance(given, Tensor) and given.ndim == 2 and given.layout == torch.strided
    samples = given if stays else np.asarray(as_array(given))
    require(samples.ndim > 1 and all(samples.shape), f"`{name}` must hold samples [N, ...], got {list(samples.shape)}")
    return samples, None if labels is None or labels.dtype.kind == "f" else labels
