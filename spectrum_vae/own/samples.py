"""A program's tensors, arrays and torch Datasets, as the data that is measured."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from mdl_tools.errors import InputError, require
from spectrum_core.data import Dataset
from spectrum_core.data.arrays import from_arrays
from spectrum_core.options import ReadingOptions

Given = Tensor | np.ndarray | TorchDataset
BATCH = 1024
DRAWN_CHANNELS = 1, 3  # a page draws grey and RGB images


def as_own_dataset(train: Given, test: Given | None) -> tuple[Dataset, tuple[int, ...]]:
    """The data, and the shape that one sample was given in. No value changes, but uint8 images are divided by 255.

    Images in [0, 1] with their channels first stay images. All else becomes features, in the order given.
    """
    x, labels = _read(train, "train")
    arrays, shape = {"x_train": x}, x.shape[1:]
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
    return from_arrays(arrays, "the data", ReadingOptions(channels="first")), shape


def _flat(array: np.ndarray) -> np.ndarray:
    flat = array.reshape(len(array), -1)
    return flat / np.float32(255) if array.dtype == np.uint8 and array.ndim > 2 else flat


def _read(given: Given, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The samples and, where a Dataset gives a class for each, the labels."""
    labels = None
    if isinstance(given, TorchDataset):
        given, labels = _gathered(given, name)
    require(
        isinstance(given, Tensor | np.ndarray),
        f"`{name}` must be a tensor, an array or a torch Dataset of x or of (x, y), got a {type(given).__name__}",
    )
    if isinstance(given, Tensor):  # NumPy has no bfloat16
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    samples = np.asarray(given)
    require(samples.ndim > 1 and samples.size, f"`{name}` must hold samples [N, ...], got {list(samples.shape)}")
    return samples, labels


def _gathered(dataset: TorchDataset, name: str) -> tuple[Tensor, np.ndarray | None]:
    try:
        batches: list[Any] = list(DataLoader(dataset, BATCH, generator=torch.Generator()))
        parts = [batch if isinstance(batch, Sequence) else [batch] for batch in batches]
        samples = torch.cat([part[0] for part in parts])
    except (TypeError, RuntimeError, ValueError) as error:
        raise InputError(
            f"`{name}` must give x or (x, y), where each x is a tensor or an array of one shape; images need a "
            f"transform such as ToTensor ({str(error).splitlines()[0]})"
        ) from error
    if len(parts[0]) < 2 or not _are_classes(parts[0][1]):
        return samples, None
    return samples, np.concatenate([y.numpy(force=True) if isinstance(y, Tensor) else y for _, y, *_ in parts])


def _are_classes(targets: Any) -> bool:
    """A batch of whole numbers or of names. A Dataset for an autoencoder may well give (x, x)."""
    if isinstance(targets, Tensor):
        return targets.ndim == 1 and not targets.is_floating_point()
    return isinstance(targets, Sequence) and isinstance(targets[0], str)
