"""Writing files so that no work is lost.

Each is whole or unchanged, has one writer, is never an input, and takes the place of no one else's file unasked.
"""

import errno
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from mdl_tools.errors import InputError, require

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds between tries to replace a file that another program has open
NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)  # what a file system without locks answers


class FileInUseError(InputError):
    """A new file is whole, and cannot take the place of the old one."""


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Write a file that takes the place of `path` only once it is whole, whenever the process dies."""
    partial = path.with_name(path.name + ".partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            is_in_place = _moved(partial, path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    if not is_in_place:
        raise FileInUseError(
            f"cannot replace {path}, which is read-only or open in another program. The new version is whole, "
            f"in {partial.name} beside it; close the old one, and rename that"
        )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`write_bytes`, for a library that saves to a stream. That is in memory: torch and NumPy hide a full disk."""
    buffer = io.BytesIO()
    yield buffer
    write_bytes(path, buffer.getbuffer())


def _moved(source: Path, target: Path) -> bool:
    """Windows refuses to replace a file while any program has it open, as a virus scanner does for a moment."""
    for pause in (*PAUSES, 0):
        with suppress(PermissionError):
            source.replace(target)
            return True
        time.sleep(pause)
    return False


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names `path` and the cause, where the system refuses a write."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}. Any earlier version is unchanged") from None


def lock_file_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Be the one process that writes `path`, or be refused at once.

    The system holds the lock for as long as the process lives, so the file `.NAME.lock` that a killed run leaves
    stops nobody. Folders that were made only for the lock go with it.
    """
    lock_file = lock_file_of(path)
    new_folders = [folder for folder in lock_file.parents if not folder.exists()]
    in_use = f"another process is writing {path}; wait for it to end, or give another --out"
    lock = FileLock(lock_file, timeout=0)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(in_use) from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            lock_file.unlink(missing_ok=True)
            raise InputError(
                f"the file system of {path.parent} has no locks ({error.strerror}), and without them two runs could "
                "write one file; write to another disk, or have this one mounted with locks"
            ) from None
    try:
        require(lock_file.exists(), in_use)  # or its last holder removed it just as we opened it
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()


def require_free(path: Path, overwrite: bool) -> None:
    """Without `overwrite`, refuse a path that is taken. A folder with only hidden files, such as our lock, is free."""
    taken = any(not child.name.startswith(".") for child in path.iterdir()) if path.is_dir() else path.exists()
    require(overwrite or not taken, f"{path} already exists; add --overwrite to replace it")


def require_no_file_at(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"--out takes a folder, and {folder} is a file")


def require_replaceable(path: Path, is_ours: Callable[[bytes], bool], overwrite: bool) -> None:
    """Without `overwrite`, refuse to replace a file unless `is_ours` knows its content as our own earlier output."""
    if overwrite or not path.is_file() or not path.stat().st_size:
        return
    require(
        is_ours(path.read_bytes()),
        f"{path} exists, and is not as spectrum-mdl wrote it; write to another place, or add --overwrite to replace it",
    )


def require_apart(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of `inputs`, by whatever name or link."""
    if not output.exists():
        return
    for source in inputs:
        require(
            not (source.exists() and output.samefile(source)),
            f"the output {output} is also an input ({source}); write to another place",
        )


def require_outside(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse to replace a folder that is, or holds, one of `inputs`."""
    for source in inputs:
        require(
            not source.resolve().is_relative_to(folder.resolve()),
            f"the output {folder} is, or holds, an input ({source}); write to another place",
        )
