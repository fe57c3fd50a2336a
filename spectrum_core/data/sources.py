"""From the user's `--data` to a `Dataset`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from mdl_tools.errors import require
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data.arrays import from_arrays, without_test_labels
from spectrum_core.data.dataset import TEST_SHARE, Dataset
from spectrum_core.data.given import from_samples
from spectrum_core.data.readers import NAMES, Expected, Found, read_object, read_path
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.samples import Samples

Data = DataOptions | Dataset | Samples | np.ndarray | Tensor | TorchDataset | Mapping[str, Any] | tuple | list


def load_data(
    options: DataOptions,
    shape: tuple[int, ...] | None = None,
    *,
    for_training: bool = True,
    needs_labels: bool = True,
    trained: Checkpoint | None = None,
    test_alone: bool = False,
) -> Dataset:
    """Read and check a source. Mapped files and images past `options.memory_limit` stay on disk.

    Arguments:
        shape: A model's (C, H, W), to which a folder's images are brought.
        for_training: Without it, a file may hold `x_test` alone, and the test labels are not read.
        needs_labels: Without it, labels that a classifier could not use get a note in place of an error.
        trained: The model that will take the data, which is then read as that model's own was.
        test_alone: With it, a file may hold `x_test` alone, and keeps its labels.
    """
    expected = _expected(trained, takes_test_alone=test_alone or not for_training)
    found = read_path(options, expected, needs_labels=needs_labels and for_training, shape=shape)
    if found.scaled:
        options = replace(options, channels="last", pixel_range=None)
    return _from_found(found, found.source, options, expected, for_training, needs_labels, test_alone)


def _expected(trained: Checkpoint | None, takes_test_alone: bool) -> Expected | None:
    if trained is None:
        return Expected("", None, (), (), ()) if takes_test_alone else None
    record, reading = trained.data, trained.data.get("reading")
    columns = tuple((reading or {}).get("columns") or [()] * len(record["shapes"]))
    return Expected(record["source"], reading, tuple(record["shapes"]), columns, tuple(record["classes"]))


def _from_found(
    found: Found,
    source: str,
    options: ReadingOptions,
    expected: Expected | None,
    for_training: bool,
    needs_labels: bool,
    test_alone: bool = False,
) -> Dataset:
    only_test = not any(key.startswith("x_train") for key in found.arrays)
    require(not only_test or test_alone or not for_training, f"{source} has no x_train")
    arrays = _aligned(found, expected)
    arrays = arrays if for_training else without_test_labels(arrays)
    if only_test and test_alone:
        arrays = {key.replace("_test", "_train", 1): array for key, array in arrays.items()}
    dataset = from_arrays(arrays, source, options, needs_labels=needs_labels and for_training)
    columns = tuple(found.columns.get(key, ()) for key in found.arrays if key.startswith("x_train"))
    reading = {**found.reading, "columns": columns} if found.reading and found.source else None
    return replace(dataset, notes=(*found.notes, *dataset.notes), only_test=only_test, reading=reading)


def _aligned(found: Found, expected: Expected | None) -> dict[str, Any]:
    """The arrays with their columns in the model's order, or else the training split's. Numbered labels are numbers."""
    arrays, orders = dict(found.arrays), [*(expected.columns if expected else ()), *found.columns.values()]
    for key, names in found.columns.items():
        order = next(order for order in orders if set(order) == set(names))
        place = {name: k for k, name in enumerate(names)}
        arrays[key] = arrays[key][:, [place[name] for name in order]]
    texts = [key for key in ("y_train", "y_test") if key in arrays and arrays[key].dtype.kind == "U"]
    if not found.scaled and all(
        re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for key in texts for label in arrays[key].flat
    ):
        arrays |= {key: arrays[key].astype(np.int64) for key in texts}
    return arrays


def as_dataset(
    data: Data,
    name: str = "the data",
    shape: tuple[int, ...] | None = None,
    *,
    options: ReadingOptions | None = None,
    for_training: bool = True,
    needs_labels: bool = True,
    trained: Checkpoint | None = None,
) -> Dataset:
    """Whatever training and measuring take as data, as a `Dataset`. `Samples` keep their own fingerprint.

    Arguments:
        data: `DataOptions`; a `Dataset`; a dict with the keys of an `.npz`; or one split or a pair (train, test), each
            of them `Samples`, a torch Dataset, x or (x, y). An x is an array, a tensor or a list of views.
        name: What messages and checkpoints call a program's own data.
        options: How to read that. By default, as `trained` did.

    The other arguments are those of `load_data`.
    """
    if isinstance(data, DataOptions):
        return load_data(data, shape, for_training=for_training, needs_labels=needs_labels, trained=trained)
    if isinstance(data, Dataset):
        return data
    if options is None:
        was_given = trained is not None and trained.data.get("from_python")
        options = ReadingOptions.from_values(trained.config if trained and was_given else {})
    train, test = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    if isinstance(train, Samples) and isinstance(test, Samples | None):
        return from_samples(cast(Samples, train), test, name, options.memory_limit)
    expected = _expected(trained, takes_test_alone=not for_training)
    found = read_object(data, options, expected, needs_labels=needs_labels and for_training)
    return _from_found(found, name, options, expected, for_training, needs_labels)


def reload_data(checkpoint: Checkpoint, options: Data | None = None) -> Dataset:
    """The data that a checkpoint was trained on or, with a note, other data, in any form that `as_dataset` takes."""
    record = checkpoint.data
    if options is None:
        require(
            not record.get("from_python"),
            f"the training data ({record['source']}) was passed from Python, and a checkpoint holds no samples; "
            "pass the same object as `data`, or name a file of it with --data",
        )
        options = remembered_options(checkpoint, record["source"])
        require(
            record["source"] in NAMES or Path(record["source"]).exists(),
            f"the training data is not at {record['source']}; say where it is with --data",
        )
    given = as_dataset(options, needs_labels=checkpoint.kind != "vae", trained=checkpoint)
    given.require_shapes(record["shapes"])
    own = as_in_training(checkpoint, given)
    dataset = own or _divided(given, checkpoint)
    notes = [*dataset.notes, *([] if own else ["This data differs from what the model was trained on."])]
    if not checkpoint.finished:
        notes.append(f"Training is unfinished, at step {checkpoint.step}; --resume goes on with it.")
    return replace(dataset, notes=tuple(notes))


def remembered_options(checkpoint: Checkpoint, source: str) -> DataOptions:
    """The options that training read its data with. --label is left to `load_data`, which knows where its file was."""
    values = {**checkpoint.config, "data": source, "label": None}
    if "reading" not in checkpoint.data and Path(source).is_dir():  # such a run did not apply it to a folder
        values["pixel_range"] = None
    return DataOptions.from_values(values)


def as_in_training(checkpoint: Checkpoint, dataset: Dataset) -> Dataset | None:
    """The run's own splits, if this is the data that it was trained on."""
    candidates = [dataset]
    if dataset.test is not None and "reading" not in checkpoint.data:  # such a run passed over `x_val`
        candidates.append(replace(dataset, test=None))
    for candidate in candidates:
        if candidate.test is not None or len(candidate.train.divide(TEST_SHARE, seed=0)[1]):
            divided = _divided(candidate, checkpoint)
            if divided.train.fingerprint() == checkpoint.data["fingerprint"]:
                return divided
    return None


def _divided(dataset: Dataset, checkpoint: Checkpoint) -> Dataset:
    dataset, size = dataset.with_test_split(), checkpoint.config["train_size"]
    return dataset.subset(size, checkpoint.config["seed"]) if size and size <= len(dataset.train) else dataset
