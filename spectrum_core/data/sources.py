"""From the user's `--data` to a `Dataset`."""

import contextlib
import socket
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from mdl_tools.errors import InputError, require
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data.arrays import from_arrays, read_npz
from spectrum_core.data.dataset import Dataset
from spectrum_core.data.folders import read_folder
from spectrum_core.data.given import from_samples
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.samples import Samples

Data = DataOptions | Dataset | Samples | tuple[Samples, Samples | None]

# torchvision's class for each named set, and the files that it looks for.
NAMED = {
    "cifar10": ("CIFAR10", "cifar-10-python.tar.gz"),
    "cifar100": ("CIFAR100", "cifar-100-python.tar.gz"),
    "usps": ("USPS", "usps.bz2 and usps.t.bz2"),
}
NETWORK_TIMEOUT_SECONDS = 15


def load_data(options: DataOptions, shape: tuple[int, ...] | None = None) -> Dataset:
    """Read and check a source. A folder's images are brought to `shape`, a model's (C, H, W)."""
    name, path = str(options.data), Path(options.data).expanduser()
    if name == "digits":
        return from_arrays(_digits(), name, ReadingOptions())
    if name in NAMED:
        return from_arrays(_named(name, options.data_root), name, ReadingOptions())
    require(
        path.exists(),
        f"there is no data at {path}; --data takes digits, {', '.join(NAMED)}, an .npz file or an image folder",
    )
    source = str(path.resolve())
    if not path.is_dir():
        return from_arrays(read_npz(path), source, options)
    arrays, notes = read_folder(path, options.image_size, shape)
    dataset = from_arrays(arrays, source, ReadingOptions(channels="last"))
    return replace(dataset, notes=(*notes, *dataset.notes))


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
            record["source"] in ("digits", *NAMED) or Path(record["source"]).exists(),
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


def _digits() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    held_out = np.arange(len(digits.target)) % 5 == 0
    return {
        f"{axis}_{split}": values[rows]
        for axis, values in (("x", digits.images / 16), ("y", digits.target))
        for split, rows in (("train", ~held_out), ("test", held_out))
    }


def _named(name: str, data_root: str | None) -> dict[str, np.ndarray]:
    from torchvision import datasets

    root = Path(data_root or "~/.cache/spectrum-mdl").expanduser()
    reader, files = NAMED[name]
    arrays, timeout = {}, socket.getdefaulttimeout()
    socket.setdefaulttimeout(NETWORK_TIMEOUT_SECONDS)
    try:
        for split in ("train", "test"):
            with contextlib.redirect_stdout(sys.stderr):
                part = getattr(datasets, reader)(str(root), train=split == "train", download=True)
            arrays[f"x_{split}"], arrays[f"y_{split}"] = part.data, np.array(part.targets)
    except (OSError, RuntimeError, EOFError) as error:
        raise InputError(
            f"cannot download {name} ({error}). Put {files} in {root}, or name their folder with "
            "--data-root; --data digits needs no download"
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)
    return {**arrays, "classes": np.array(getattr(part, "classes", []))}
