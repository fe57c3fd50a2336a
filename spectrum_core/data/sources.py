"""From whatever a user gives as data, through a reader's named arrays, to a `Dataset`."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from mdl_tools.errors import listed, require
from spectrum_core.data.dataset import Dataset, Split, excerpts
from spectrum_core.data.given import from_samples
from spectrum_core.data.labels import read_labels
from spectrum_core.data.lazy import fits_in_memory, require_size
from spectrum_core.data.readers import NAMES, Expected, Found, read_object, read_path
from spectrum_core.data.values import View, joint_rounding, presence, read_views, require_samples
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.samples import Samples

Arrays = np.ndarray | Tensor | Mapping[str, Any] | tuple | list
Data = str | os.PathLike[str] | DataOptions | Dataset | Samples | TorchDataset | Arrays


def load_data(options: DataOptions, shape: tuple[int, ...] | None = None, *, needs_labels: bool = True) -> Dataset:
    """Read and check a source. Mapped files and images past `options.memory_limit` stay on disk.

    Arguments:
        shape: A model's (C, H, W), to which a folder's images are brought.
        needs_labels: Without it, labels that a classifier could not use get a note in place of an error.
    """
    return from_found(read_path(options, needs_labels=needs_labels, shape=shape), options, needs_labels=needs_labels)


def as_dataset(
    data: Data,
    name: str = "the data",
    *,
    options: ReadingOptions | None = None,
    needs_labels: bool = True,
    expected: Expected | None = None,
) -> Dataset:
    """Whatever training and measuring take as data, as a `Dataset`.

    Arguments:
        data: A name or a path, as after --data; `DataOptions`; a dict with the keys of an `.npz`; or one split or a
            pair (train, test), each of them `Samples`, a torch Dataset, x or (x, y). An x is an array, a tensor, a
            DataFrame or a list of views.
        name: What messages and checkpoints call a program's own data.
        options: How to read that.
        expected: What a model tells of its training data. The data is then read and scaled as that was. A test
            split may then be alone. `conform` goes on from there.
    """
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        data = DataOptions(data=os.fspath(data))
    if isinstance(data, DataOptions):
        found = read_path(_for_files(data, expected), expected, needs_labels=needs_labels)
        return from_found(found, data, needs_labels=needs_labels, expected=expected)
    options = options or _for_objects(expected)
    train, test = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    if isinstance(train, Samples) and isinstance(test, Samples | None):
        return from_samples(cast(Samples, train), test, name, options.memory_limit)
    found = replace(read_object(data, options, expected, needs_labels=needs_labels), source=name)
    dataset = from_found(found, options, needs_labels=needs_labels, expected=expected)
    return replace(dataset, views_in_order=dataset.views_in_order or dataset.view_names[0] == "0")


def fetch_named_set(options: DataOptions) -> None:
    """Download and unpack it, if `options.data` is one, ahead of the processes that will read it."""
    if options.data in NAMES and options.data != "digits":  # the digits come with scikit-learn
        load_data(DataOptions(data=options.data, data_root=options.data_root))


def _for_objects(expected: Expected | None) -> ReadingOptions:
    """The scale of a program's data is left to `read_views`, which knows each array's type."""
    if expected is None:
        return ReadingOptions()
    as_given = replace(expected.options, channels=None, pixel_range=None)
    return as_given if expected.from_python else ReadingOptions(memory_limit=expected.options.memory_limit)


def _for_files(options: DataOptions, expected: Expected | None) -> DataOptions:
    """Image files hold whole numbers, so they take no range that training had for floats, such as -1 to 1."""
    if expected is None:
        return options
    trained = expected.options
    black, white = trained.pixel_range or (0, 0)
    return replace(
        options,
        data_root=options.data_root or trained.data_root,
        channels=options.channels or trained.channels,
        pixel_range=options.pixel_range or (trained.pixel_range if black >= 0 and white >= 1 else None),
    )


def from_found(
    found: Found, options: ReadingOptions, *, needs_labels: bool = True, expected: Expected | None = None
) -> Dataset:
    """Check a reader's arrays, scale them and number their labels. The keywords are those of `as_dataset`."""
    splits = [split for split in ("train", "test") if any(key[1:].startswith(f"_{split}") for key in found.arrays)]
    suffixes = [key.removeprefix(f"x_{splits[0]}") for key in found.arrays if key.startswith(f"x_{splits[0]}")]
    require(suffixes and (expected or "train" in splits), f"{found.source} has no x_train")
    arrays, columns = _with_columns_aligned(found, [[f"x_{split}{suffix}" for split in splits] for suffix in suffixes])
    samples = [array for key, array in arrays.items() if key.startswith("x_")]
    whole = all(type(array) is np.ndarray for array in samples) or fits_in_memory(samples, options)
    if whole:
        require_size(sum(math.prod(array.shape) for array in samples), found.source)
    stated = ReadingOptions(channels="last") if found.scaled else options
    trained = expected.options if expected and not found.scaled else None

    views = {}
    for split in splits:
        paired = _paired(
            arrays, [f"x_{split}{suffix}" for suffix in suffixes], [f"y_{split}", f"text_{split}"], found.source
        )
        views[split] = read_views(paired, stated, trained=trained, whole=whole, gaps=len(paired) > 1)
    for suffix, seen, unseen in zip(suffixes, views[splits[0]], views[splits[-1]], strict=True):
        first, second = list(seen.samples.shape[1:]), list(unseen.samples.shape[1:])
        require(first == second, f"a sample of x_train{suffix} is {first}, and one of x_test{suffix} {second}")
    labels = read_labels(arrays, expected.label_values if expected else None, needs_labels)
    train, *test = (_split(views[s], labels.numbers.get(s), arrays, s) for s in splits)
    dataset = Dataset(
        source=found.source,
        train=train,
        test=test[0] if test else None,
        classes=labels.names,
        view_names=tuple(suffix.removeprefix("_") for suffix in suffixes),
        layout=views[splits[0]][0].layout,
        notes=(*found.notes, *labels.notes),
        columns=columns,
        label_values=labels.values,
        views_in_order=bool(options.sources),
        reading=found.reading,
    )
    return dataset.with_absence_noted()


def _with_columns_aligned(found: Found, views: list[list[str]]) -> tuple[dict[str, Any], tuple[tuple[str, ...], ...]]:
    """The arrays with the test split's columns in the training split's order, and each view's columns.

    `views` holds the keys of each view's splits.
    """
    arrays = dict(found.arrays)
    for first, *others in views:
        for other in others:
            wanted, own = found.columns.get(first), found.columns.get(other)
            if wanted and own and own != wanted:
                arrays[other] = arrays[other][:, column_order(own, wanted, f"{other} of {found.source}")]
    return arrays, tuple(found.columns.get(first, ()) for first, *_ in views)


def column_order(own: tuple[str, ...], wanted: tuple[str, ...], what: str) -> list[int]:
    """The place among `own` of each of the `wanted` columns. Letter case counts only where it tells two apart."""
    place = {name.casefold(): k for k, name in enumerate(own)} | {name: k for k, name in enumerate(own)}
    order = [place.get(name, place.get(name.casefold(), -1)) for name in wanted]
    lacking = [name for name, k in zip(wanted, order, strict=True) if k < 0]
    require(not lacking, f"{what} lacks columns that training has: {listed(lacking)}")
    others = [own[k] for k in sorted(set(range(len(own))) - set(order))]
    require(not others, f"{what} has columns that training lacks: {listed(others)}; leave them out with --drop")
    return order


def _paired(arrays: Mapping[str, Any], keys: list[str], beside: list[str], source: str) -> dict[str, Any]:
    """One split's views, whose rows pair up with each other and with the arrays `beside` them, where it has those."""
    for key in keys:
        require(key in arrays, f"{source} has the keys {', '.join(arrays)}; {key} is missing")
        require_samples(key, arrays[key])
    wanted = len(arrays[keys[0]])
    for key in [*keys, *beside]:
        rows = (*np.shape(arrays[key]), 1)[0] if key in arrays else wanted
        require(
            rows == wanted,
            f"{key} has {rows} rows and {keys[0]} has {wanted}: index {min(rows, wanted)} has no partner",
        )
    return {key: arrays[key] for key in keys}


def _split(views: list[View], labels: Tensor | None, arrays: Mapping[str, Any], split: str) -> Split:
    names, texts = arrays.get(f"names_{split}"), arrays.get(f"text_{split}")
    require(
        texts is None or texts.size == len(texts), "the arrays that --text names must hold one text for each sample"
    )
    return Split(
        tuple(view.samples for view in views),
        labels,
        joint_rounding(view.rounding for view in views),
        source_names=np.arange(len(views[0].samples)) if names is None else names,
        present=presence([view.present for view in views], f"x_{split}"),
        texts=None if texts is None else excerpts(texts),
    )
