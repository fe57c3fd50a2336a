"""From the user's `--data` to a `Dataset`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from mdl_tools.errors import require
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data.arrays import from_arrays, read_npz, without_test_labels
from spectrum_core.data.dataset import Dataset
from spectrum_core.data.folders import images_under, read_folder
from spectrum_core.data.given import from_samples
from spectrum_core.data.matlab import read_mat
from spectrum_core.data.named import NAMES, downloaded_files, read_named
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.samples import Samples

Data = DataOptions | Dataset | Samples | tuple[Samples, Samples | None]


def load_data(options: DataOptions, shape: tuple[int, ...] | None = None, *, for_training: bool = True) -> Dataset:
    """Read and check a source. A folder's images are brought to `shape`, a model's (C, H, W).

    Without `for_training`, a file may hold `x_test` alone, and the test labels are not read.
    """
    name, path = str(options.data), Path(options.data).expanduser()
    if name in NAMES:
        return from_arrays(read_named(name, options.data_root), name, ReadingOptions())
    require(
        path.exists(),
        f"there is no data at {path}; --data takes {', '.join(NAMES)}, an .npz file or an image folder",
    )
    source = str(path.resolve())
    reading: ReadingOptions = options
    if path.is_dir():
        (arrays, notes), reading = read_folder(path, options.image_size, shape), ReadingOptions(channels="last")
    elif path.suffix.lower() == ".mat":
        arrays, notes = read_mat(path, options), []
    else:
        arrays, notes = read_npz(path, "x_train" if for_training else ("x_train", "x_test")), []
    dataset = from_arrays(arrays if for_training else without_test_labels(arrays), source, reading)
    return replace(dataset, notes=(*notes, *dataset.notes))


def files_of(source: str | os.PathLike[str], data_root: str | None = None) -> Iterator[Path]:
    """What `load_data` reads for a source, which no output may replace. A folder comes first, and then its images."""
    if source in NAMES:
        yield from downloaded_files(str(source), data_root)
        return
    yield (path := Path(source).expanduser())
    if path.is_dir():
        yield from images_under(path)


def as_dataset(data: Data, name: str = "the data", shape: tuple[int, ...] | None = None) -> Dataset:
    """Whatever training and measuring take as data, as a `Dataset`.

    `Samples` are read into memory through `take`, whole, and keep their own fingerprint. Nothing is read by the batch.

    Arguments:
        data: `DataOptions`, a `Dataset`, any `Samples`, or a pair (train, test) of `Samples`.
        name: What messages and checkpoints call `Samples`.
        shape: A model's (C, H, W), to which a folder's images are brought.
    """
    if isinstance(data, DataOptions):
        return load_data(data, shape)
    if isinstance(data, Dataset):
        return data
    train, test = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    require(
        isinstance(train, Samples) and isinstance(test, Samples | None),
        f"data must be DataOptions, a Dataset, Samples or a pair (train, test) of Samples, got {type(data).__name__}; "
        "Samples have __len__, shapes, labels, fingerprint and take",
    )
    return from_samples(cast(Samples, train), test, name)


def reload_data(checkpoint: Checkpoint, options: Data | None = None) -> Dataset:
    """The data that a checkpoint was trained on or, with a note, other data, in any form that `as_dataset` takes."""
    record, config = checkpoint.data, checkpoint.config
    if options is None:
        require(
            not record.get("from_python"),
            f"the training data ({record['source']}) was passed from Python, and a checkpoint holds no samples; "
            "pass the same object as `data`, or name a file of it with --data",
        )
        options = DataOptions.from_values({**config, "data": record["source"]})
        require(
            record["source"] in NAMES or Path(record["source"]).exists(),
            f"the training data is not at {record['source']}; say where it is with --data",
        )
    dataset = as_dataset(options, shape=record["shapes"][0]).with_test_split()
    dataset.require_shapes(record["shapes"])
    if (size := config["train_size"]) and size <= len(dataset.train):
        dataset = dataset.subset(size, config["seed"])
    notes = list(dataset.notes)
    if dataset.record()["fingerprint"] != record["fingerprint"]:
        notes.append("This data differs from what the model was trained on.")
    if not checkpoint.finished:
        notes.append(f"Training is unfinished, at step {checkpoint.step}; --resume goes on with it.")
    return replace(dataset, notes=tuple(notes))
