"""The data sets that are known by name, as arrays with the keys of an `.npz`."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from mdl_tools.errors import InputError
from spectrum_core.failures import machine_failures


class Download(NamedTuple):
    reader: str  # the class in torchvision.datasets
    train: str  # the file that it looks for, for each split
    test: str
    folder: str = ""  # where it keeps them, within the root
    labels: tuple[str, ...] = ()  # the files of the labels, where those lie apart


IDX_IMAGES = "train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz"
IDX_LABELS = "train-labels-idx1-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
NAMED = {
    "cifar10": Download("CIFAR10", "cifar-10-python.tar.gz", "cifar-10-python.tar.gz"),
    "cifar100": Download("CIFAR100", "cifar-100-python.tar.gz", "cifar-100-python.tar.gz"),
    "usps": Download("USPS", "usps.bz2", "usps.t.bz2"),
    "mnist": Download("MNIST", *IDX_IMAGES, "MNIST/raw", IDX_LABELS),
    "fashion-mnist": Download("FashionMNIST", *IDX_IMAGES, "FashionMNIST/raw", IDX_LABELS),
}
NAMES = ("digits", *NAMED)
NETWORK_TIMEOUT_SECONDS = 15
DIGITS_WHITE, DIGITS_HELD_OUT_EVERY = 16, 5


def read_named(name: str, data_root: str | None) -> dict[str, np.ndarray]:
    if name == "digits":
        return _digits()
    arrays = {}
    for split in ("train", "test"):
        part = _fetch(name, split, data_root)
        arrays[f"x_{split}"], arrays[f"y_{split}"] = np.asarray(part.data), np.asarray(part.targets)
    classes = [] if name == "mnist" else getattr(part, "classes", [])  # torchvision calls a 7 "7 - seven"
    return {**arrays, "classes": np.array(classes)}


def downloaded_files(name: str, data_root: str | None) -> list[Path]:
    """Where a named set's files lie, or will."""
    if name not in NAMED:
        return []
    download = NAMED[name]
    files = dict.fromkeys([download.train, download.test, *download.labels])
    return [_root(data_root) / download.folder / file for file in files]


def _root(data_root: str | None) -> Path:
    return Path(data_root or "~/.cache/spectrum-mdl").expanduser()


def _digits() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    held_out = np.arange(len(digits.target)) % DIGITS_HELD_OUT_EVERY == 0
    return {
        f"{axis}_{split}": values[rows]
        for axis, values in (("x", digits.images / DIGITS_WHITE), ("y", digits.target))
        for split, rows in (("train", ~held_out), ("test", held_out))
    }


def _fetch(name: str, split: str, data_root: str | None) -> Any:
    """torchvision's data set for one split, downloaded if it is missing. Other processes wait for that."""
    from torchvision import datasets

    root, reader = _root(data_root), getattr(datasets, NAMED[name].reader)
    try:
        with (
            machine_failures(f"keep {name} in {root}"),
            _alone(root / f".{name}.lock"),
            _impatient(),
            contextlib.redirect_stdout(sys.stderr),
        ):
            return reader(str(root), train=split == "train", download=True)
    except InputError:
        raise
    except (OSError, RuntimeError, EOFError, ValueError, IndexError) as error:
        files = downloaded_files(name, data_root)
        file = files[0].with_name(getattr(NAMED[name], split))
        if file.exists() and all(file.with_name(labels).exists() for labels in NAMED[name].labels):
            # torchvision leaves what it got of a download, and for USPS takes that for the whole
            raise InputError(f"{file} is cut short or damaged ({error}); delete it, and run again") from None
        wanted = " and ".join(path.name for path in files)
        option = "--data" if NAMED[name].labels else "--data-root"  # a folder of IDX files is a source itself
        raise InputError(
            f"cannot download {name} ({error}). Put {wanted} in {file.parent}, or name their folder with "
            f"{option}; --data digits needs no download"
        ) from None


@contextlib.contextmanager
def _alone(lock_file: Path) -> Iterator[None]:
    """A folder that is read-only, or has no locks, can still be read."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_file))
        yield


@contextlib.contextmanager
def _impatient() -> Iterator[None]:
    """torchvision sets no timeout, and would wait for ever on a network that drops packets."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(NETWORK_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
