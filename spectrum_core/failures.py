"""Telling a machine's failure from a fault in a file, so that a message names the true cause."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from mdl_tools.errors import InputError

# torch raises a plain RuntimeError when the CPU's memory runs out, so only its words tell.
ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
REFUSALS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO)


def lacks_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in ALLOCATION_FAILURES)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def memory_advice(error: BaseException, doing: str = "go on") -> str:
    detail = str(error).partition("\n")[0].partition("DefaultCPUAllocator: ")
    asked = f" ({(detail[2] or detail[0])[:160]})" if str(error) else ""
    return f"there is not enough memory to {doing}{asked}; free some, or use less data or a smaller model"


@contextmanager
def machine_failures(doing: str) -> Iterator[None]:
    """Names a lack of memory, or a disk that is full or closed to us, before the file can be blamed for it."""
    try:
        yield
    except Exception as error:
        if lacks_memory(error):
            raise InputError(memory_advice(error, doing)) from None
        if isinstance(error, OSError) and error.errno in REFUSALS_OF_THE_DISK:
            raise InputError(f"cannot {doing}: {error}") from None
        raise


@contextmanager
def reading(path: object, fault: str) -> Iterator[None]:
    """Wraps a library that reads `path`, and may raise any type. `fault` is the message where the file is to blame."""
    try:
        with machine_failures(f"read {path}"):
            yield
    except InputError:
        raise
    except Exception:
        raise InputError(fault) from None
