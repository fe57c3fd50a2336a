"""From the user's `--data` to a `Dataset`."""

import os
from collections.abc import Iterator, Mapping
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
from spectrum_core.data.formats import FORMATS, READERS, files_in, format_of, label_file
from spectrum_core.data.given import from_samples
from spectrum_core.data.in_python import read_object
from spectrum_core.data.named import NAMES, downloaded_files, read_named
from spectrum_core.data.request import Found, Request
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
    name, path = str(options.data), Path(options.data).expanduser()
    if name in NAMES:
        require(
            not (options.label or options.sources), f"{name} has one view and its labels; give no --label or --sources"
        )
        return from_arrays(read_named(name, options.data_root), name, ReadingOptions())
    require(path.exists(), f"there is no data at {path}; --data takes {FORMATS}")
    path = path.absolute()
    form = format_of(path)
    request = Request(options, for_training, label_file(path, options.label), shapes=(shape,) if shape else ())
    request = replace(request, test_alone=test_alone)
    if trained:
        request = _as_trained(request, trained.data, path, form)
    found = READERS[form](path, request)
    if form == "images":  # decoding has applied the options
        request = replace(request, options=replace(_reading(request.options), channels="last", pixel_range=None))
    dataset = _from_found(found, str(path.resolve()), request, needs_labels)
    label = _label_to_remember(request, path)
    reading = {"format": form, "label": label, "sources": request.options.sources, "columns": found.columns}
    return replace(dataset, reading=reading)


def _reading(options: ReadingOptions) -> ReadingOptions:
    return ReadingOptions.from_values(vars(options))


def _label_to_remember(request: Request, data: Path) -> str | None:
    """A column's name, a file's path within a folder of data, or the absolute path of any other file."""
    if request.label_file is None:
        return request.label
    file = request.label_file.absolute()
    return file.relative_to(data).as_posix() if file.is_relative_to(data) else str(file.resolve())


def _as_trained(request: Request, record: dict[str, Any], path: Path, form: str) -> Request:
    """For data in the format that the model was trained on, --label and --sources default to what they were then."""
    request = replace(request, shapes=tuple(record["shapes"]), classes=tuple(record["classes"]))
    reading, options = record.get("reading") or {}, _reading(request.options)
    if reading.get("format") != form:
        return request
    request = replace(request, columns=tuple(reading["columns"]))
    options = replace(options, sources=options.sources or reading["sources"])
    label = reading["label"]
    if options.label or label is None:
        return replace(request, options=options)
    file = label_file(path, label) if path.is_dir() else None
    if Path(label).is_absolute():  # those labels belong to that data alone, which may have moved with them
        is_own = path.resolve().name == Path(record["source"]).name
        file = (label_file(path, label) or label_file(path, Path(label).name)) if is_own else None
    elif file and not file.is_relative_to(path):
        file = None
    return replace(request, options=replace(options, label=label), label_file=file, label_may_lack=True)


def _from_found(found: Found, source: str, request: Request, needs_labels: bool) -> Dataset:
    arrays = found.arrays if request.for_training else without_test_labels(found.arrays)
    only_test = not any(key.startswith("x_train") for key in found.arrays)
    if only_test and request.test_alone:
        arrays = {key.replace("_test", "_train", 1): array for key, array in arrays.items()}
    dataset = from_arrays(arrays, source, request.options, needs_labels=needs_labels and request.for_training)
    return replace(dataset, notes=(*found.notes, *dataset.notes), only_test=only_test)


def files_of(source: str | os.PathLike[str], data_root: str | None = None, label: str | None = None) -> Iterator[Path]:
    """What `load_data` reads for a source, which no output may replace. A folder comes first, and then its files."""
    if source in NAMES:
        yield from downloaded_files(str(source), data_root)
        return
    yield (path := Path(source).expanduser())
    if path.is_dir():
        yield from files_in(path)
    if label and (file := label_file(path, label) or label_file(path, Path(label).name)):  # it may have moved too
        yield file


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
    request = Request(options, for_training)
    return _from_found(read_object(data, request), name, request, needs_labels)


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
