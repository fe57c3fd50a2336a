"""Files of arrays: `.npz`, `.npy`, a folder of `.npy` files, and MNIST's IDX files."""

import gzip
import math
import re
import zipfile
from pathlib import Path

import numpy as np

from mdl_tools.errors import listed, require
from spectrum_core.data.lazy import require_size
from spectrum_core.data.readers.keys import choose_keys, our_key
from spectrum_core.data.readers.request import Found, Request
from spectrum_core.failures import reading

IDX_NAME = re.compile(r"(?P<set>.*?)(?P<split>train|t10k|test)-(?P<part>images|labels)[-.]idx\d-ubyte(\.gz)?")
IDX_OF_BYTES = b"\0\0\x08"  # how such a file starts. Then come the number of axes, their lengths and the values


def needed_keys(request: Request) -> tuple[str, ...]:
    return ("x_train",) if request.for_training and not request.test_alone else ("x_train", "x_test", "x_val")


def is_archive(path: Path) -> bool:
    """Whether it is an `.npz` under another name."""
    if not zipfile.is_zipfile(path):
        return False
    with reading(path, f"{path} is a damaged zip archive"), zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def read_archive(path: Path, needed: str | tuple[str, ...], sources: tuple[str, ...] | None = None) -> Found:
    """The arrays of an `.npz` that we use. Their size is checked before any is read."""
    with reading(path, f"{path} is not a whole .npz file; save it with numpy.savez"):
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            keys, notes = choose_keys(members, path, needed, sources)
            values = sum(_claimed_values(archive, members[name]) for name in keys.values())
            require_size(values, str(path), "save each array as KEY.npy in a folder, whose files are mapped")
        with np.load(path, allow_pickle=False) as arrays:
            return Found({key: arrays[name] for key, name in keys.items()}, notes=notes)


def require_archive_size(path: Path) -> None:
    """Refuse an `.npz` whose arrays are too large, before any is read."""
    with zipfile.ZipFile(path) as archive:
        require_size(sum(_claimed_values(archive, name) for name in archive.namelist()), str(path))


def _claimed_values(archive: zipfile.ZipFile, name: str) -> int:
    """An array's size, from its header. A value wider than 8 bytes, such as a string, counts as several."""
    npy = np.lib.format
    with archive.open(name) as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    require(
        not dtype.hasobject,
        f"{name.removesuffix('.npy')} holds Python objects; save it as numbers, or with .astype(str)",
    )
    return math.prod(shape) * math.ceil(dtype.itemsize / 8)


def mapped(path: Path) -> np.ndarray:
    """An `.npy` file, of which only the header is read now."""
    fault = f"{path} is not a whole .npy file, or holds Python objects; save it as numbers, or with .astype(str)"
    with reading(path, fault):
        return np.lib.format.open_memmap(path, mode="r")


def npy_files(folder: Path) -> dict[str, Path]:
    """A folder's `.npy` files by key, if it holds samples under one of ours."""
    files = {path.stem: path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".npy"}
    return files if any((our_key(name) or "").startswith("x_") for name in files) else {}


def read_npy_folder(folder: Path, request: Request) -> Found:
    files = npy_files(folder)
    keys, notes = choose_keys(files, folder, needed_keys(request), request.options.sources)
    return Found({key: mapped(files[name]) for key, name in keys.items()}, notes=notes)


def idx_files(folder: Path) -> list[tuple[Path, re.Match[str]]]:
    return [(p, match) for p in sorted(folder.iterdir()) if (match := IDX_NAME.fullmatch(p.name)) and p.is_file()]


def read_idx_folder(folder: Path, request: Request) -> Found:
    files = idx_files(folder)
    sets = {match["set"] for _, match in files}
    require(len(sets) == 1, f"{folder} holds the IDX files of several sets ({listed(sorted(sets))}); keep them apart")
    paths = {f"{match['split'].replace('t10k', 'test')}_{match['part']}": path for path, match in files}
    keys, notes = choose_keys(paths, folder, needed_keys(request), request.options.sources)
    return Found({key: _read_idx(paths[name]) for key, name in keys.items()}, notes=notes)


def _read_idx(path: Path) -> np.ndarray:
    opened = gzip.open if path.suffix == ".gz" else open
    with reading(path, f"{path} is not a whole IDX file; fetch it again"), opened(path, "rb") as file:
        require(file.read(3) == IDX_OF_BYTES, f"{path} is not an IDX file of bytes")
        shape = np.frombuffer(file.read(4 * file.read(1)[0]), ">u4").tolist()
        require_size(math.prod(shape), str(path))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
