"""Files of named arrays: `.npz`, `.npy`, `.pt`, `.safetensors`, `.h5`, and folders of `.npy` or of IDX files."""

import gzip
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdl_tools.errors import listed, require
from spectrum_core.data.lazy import require_size
from spectrum_core.data.readers.request import Found, Request, view_key
from spectrum_core.failures import reading
from spectrum_core.options import ReadingOptions

WANTED = "x_train, and optionally y_train, x_test and y_test; or x_train_NAME and x_test_NAME for each view"
KEY = re.compile(r"x_(train|test|val)(_.+)?|y_(train|test|val)|classes")
SPELLINGS = (  # MedMNIST's keys, and an HDF5 file's groups
    (r"^(train|test|val\w*)(_images|/(images|data|features|x))$", r"x_\1"),
    (r"^(train|test|val\w*)(_labels|/(labels?|targets?|y))$", r"y_\1"),
    (r"^([xy])_valid(ation)?(?=_|$)", r"\1_val"),
)
IDX_NAME = re.compile(r"(?P<set>.*?)(?P<split>train|t10k|test)-(?P<part>images|labels)[-.]idx\d-ubyte(\.gz)?")
IDX_OF_BYTES = b"\0\0\x08"  # how such a file starts. Then come the number of axes, their lengths and the values


def our_key(name: str) -> str | None:
    """`X_valid` is x_val, and `train_images` is x_train. None for an array that is not ours."""
    key = name.lower()
    for theirs, ours in SPELLINGS:
        key = re.sub(theirs, ours, key)
    return key if KEY.fullmatch(key) else None


def has_samples(names: Iterable[str]) -> bool:
    return any((our_key(name) or "").startswith("x_") for name in names)


def read_keys(
    sizes: Mapping[str, int], read: Callable[[str], Any], source: object, request: Request, needed: str | None = None
) -> Found:
    """The arrays that we use, under our keys. `sizes` holds each one's number of values, checked before any is read.

    `needed` is how some key must start.
    """
    ours = [(key, name) for name in sizes if (key := our_key(name))]
    texts = {f"{request.text}_{split}": f"text_{split}" for split in ("train", "test", "val") if request.text}
    ours += [(texts[name], name) for name in sizes if name in texts]
    needed = needed or ("x_train" if request.for_training else "x_")
    require(
        any(key.startswith(needed) for key, _ in ours), f"{source} has the keys {listed(sizes)}; wanted are {WANTED}"
    )
    spelled_so = [(key, name) for key, name in ours if key == name.lower()]
    require(len(dict(spelled_so)) == len(spelled_so), f"{source} has keys that differ only in case")
    keys, notes = _with_one_held_out(dict(ours) | dict(spelled_so), request.for_training or request.needs_labels)
    if request.options.sources:
        keys = _of_sources(keys, request.options.sources, source)
    remedy = "save each array as KEY.npy in a folder, whose files are mapped"
    require_size(sum(sizes[name] for name in keys.values()), str(source), remedy)
    return Found({key: read(name) for key, name in keys.items()}, notes=notes)


def _with_one_held_out(keys: dict[str, str], prefers_labels: bool) -> tuple[dict[str, str], list[str]]:
    """The validation arrays become the test split where there is none, or where only they have labels."""
    test = [key for key in keys if key.startswith(("x_test", "y_test", "text_test"))]
    validation = [key for key in keys if key.startswith(("x_val", "y_val", "text_val"))]
    kept = {key: name for key, name in keys.items() if key not in validation}
    if not validation:
        return kept, []
    if test and not (prefers_labels and "y_val" in keys and "y_test" not in keys):
        return kept, [f"Left out {listed(keys[key] for key in validation)}, since the data has a test split."]
    kept = {key: name for key, name in kept.items() if key not in test}
    kept |= {key.replace("_val", "_test", 1): keys[key] for key in validation}
    note = f"Held out {listed(keys[key] for key in validation)} as the test split."
    return kept, [note + (f" Left out {listed(keys[key] for key in test)}, for want of labels." if test else "")]


def _of_sources(keys: dict[str, str], sources: tuple[str, ...], source: object) -> dict[str, str]:
    views = dict.fromkeys(key.split("_", 2)[2] for key in keys if key.count("_") > 1)
    chosen = {key: name for key, name in keys.items() if not key.startswith("x_")}
    for view in map(str.lower, sources):
        require(view in views, f"{source} has no view {view}; its named views are {listed(views)}")
        for split in ("train", "test"):
            if f"x_{split}_{view}" in keys:
                chosen[view_key(split, view, len(sources))] = keys[f"x_{split}_{view}"]
    return chosen


def _one_or_keys(sizes: Mapping[str, int], read: Callable[[str], Any], path: Path, request: Request) -> Found:
    """A lone array is x_train, whatever its name."""
    if len(sizes) == 1 and not has_samples(sizes):
        ((name, size),) = sizes.items()
        return read_keys({"x_train": size}, lambda _: read(name), path, request)
    return read_keys(sizes, read, path, request)


def is_archive(path: Path) -> bool:
    """Whether it is an `.npz` under another name."""
    if not zipfile.is_zipfile(path):
        return False
    with reading(path, f"{path} is a damaged zip archive"), zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def read_npz(path: Path, request: Request, needed: str | None = None) -> Found:
    with reading(path, f"{path} is not a whole .npz file; save it with numpy.savez"), np.load(path) as arrays:
        if {"format", "shape", "data"} <= set(arrays):
            from scipy.sparse import load_npz

            require_archive_size(path)
            return read_keys({"x_train": 0}, lambda _: load_npz(path), path, request)
        claims = _claims(arrays.zip)

        def read(name: str) -> np.ndarray:
            require(not claims[name][1], f"{name} holds Python objects; save it as numbers, or with .astype(str)")
            return arrays[name]

        return read_keys({name: size for name, (size, _) in claims.items()}, read, path, request, needed)


def read_archive(path: Path, needed: str = "x_train") -> Found:
    """The arrays of an `.npz` under our keys, of which one must start with `needed`."""
    return read_npz(path, Request(ReadingOptions()), needed)


def require_archive_size(path: Path) -> None:
    """Refuse an `.npz` whose arrays are too large, before any is read."""
    with zipfile.ZipFile(path) as archive:
        require_size(sum(size for size, _ in _claims(archive).values()), str(path))


def _claims(archive: zipfile.ZipFile) -> dict[str, tuple[int, bool]]:
    """Each array's size by its header, and whether it holds objects. A value wider than 8 bytes counts as several."""
    npy, claims = np.lib.format, {}
    for name in (name for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(name) as member:
            read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(member)
        claims[name.removesuffix(".npy")] = math.prod(shape) * math.ceil(dtype.itemsize / 8), dtype.hasobject
    return claims


def mapped(path: Path) -> np.ndarray:
    """An `.npy` file, of which only the header is read now."""
    fault = f"{path} is not a whole .npy file, or holds Python objects; save it as numbers, or with .astype(str)"
    with reading(path, fault):
        return np.lib.format.open_memmap(path, mode="r")


def read_npy(path: Path, request: Request) -> Found:
    return read_keys({"x_train": 0}, lambda _: mapped(path), path, request)


def npy_files(folder: Path) -> dict[str, Path]:
    """A folder's `.npy` files by key, if it holds samples under one of ours."""
    files = {path.stem: path for path in sorted(folder.iterdir(), key=str) if path.suffix.lower() == ".npy"}
    return files if has_samples(files) else {}


def read_npy_folder(folder: Path, request: Request) -> Found:
    files = npy_files(folder)
    return read_keys(dict.fromkeys(files, 0), lambda name: mapped(files[name]), folder, request)


def load_tensors(path: Path) -> Any:
    """What `torch.save` wrote, if it is only tensors in plain containers. Nothing in the file is run."""
    fault = f"{path} is not a whole file of tensors; save a tensor, (x, y) or a dict of tensors with torch.save"
    with reading(path, fault), warnings.catch_warnings(action="ignore"):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    is_lone = isinstance(loaded, dict) and len(loaded) == 1 and not has_samples(map(str, loaded))
    return next(iter(loaded.values())) if is_lone else loaded


def read_safetensors(path: Path, request: Request) -> Found:
    from safetensors import safe_open

    with reading(path, f"{path} is not a whole .safetensors file"), safe_open(path, "pt") as file:
        sizes = {name: math.prod(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        return _one_or_keys(sizes, file.get_tensor, path, request)


def read_hdf5(path: Path, request: Request) -> Found:
    import h5py

    def read(name: str) -> np.ndarray:
        return file[name].asstr("utf-8")[()] if h5py.check_string_dtype(file[name].dtype) else file[name][()]

    with reading(path, f"{path} is not a whole HDF5 file"), h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        sizes = {name: file[name].size for name in names if isinstance(file[name], h5py.Dataset)}
        by_pandas = any("pandas_type" in file[name].attrs for name in names)
        require(not by_pandas, f"{path} holds a table of pandas; save it with to_parquet or to_csv")
        return _one_or_keys(sizes, read, path, request)


def idx_files(folder: Path) -> list[tuple[Path, re.Match[str]]]:
    return [(p, match) for p in sorted(folder.iterdir()) if (match := IDX_NAME.fullmatch(p.name)) and p.is_file()]


def read_idx_folder(folder: Path, request: Request) -> Found:
    files = idx_files(folder)
    sets = {match["set"] for _, match in files}
    require(len(sets) == 1, f"{folder} holds the IDX files of several sets ({listed(sorted(sets))}); keep them apart")
    paths = {f"{match['split'].replace('t10k', 'test')}_{match['part']}": path for path, match in files}
    return read_keys(dict.fromkeys(paths, 0), lambda name: _read_idx(paths[name]), folder, request)


def _read_idx(path: Path) -> np.ndarray:
    opened = gzip.open if path.suffix == ".gz" else open
    with reading(path, f"{path} is not a whole IDX file; fetch it again"), opened(path, "rb") as file:
        require(file.read(3) == IDX_OF_BYTES, f"{path} is not an IDX file of bytes")
        shape = np.frombuffer(file.read(4 * file.read(1)[0]), ">u4").tolist()
        require_size(math.prod(shape), str(path))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
