"""Writing files so that no work is lost: each is whole or unchanged, has one writer, and is never an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from mdl_tools.errors import InputError, require


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole, whenever the process dies."""
    partial = path.with_name(path.name + ".partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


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
