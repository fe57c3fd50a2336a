"""Telling a machine's failure from a fault in a file, so that a message names the true cause."""

import errno
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mdl_tools.errors import InputError

# torch raises a plain RuntimeError when the CPU's memory runs out, so only its words tell.
ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
REFUSALS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO)
CAUSE_LENGTH = 200  # characters of a library's message that ours quotes


class FallbackWarning(UserWarning):
    """The machine lacks something, and the work goes on in a slower way."""


def warn_of_fallback(message: str) -> None:
    warnings.warn(message, FallbackWarning, stacklevel=2)


@contextmanager
def fallbacks_told(tell: Callable[[str], object]) -> Iterator[None]:
    """Gives the text of each `FallbackWarning` to `tell`, once. Other warnings are shown as before."""
    told: set[str] = set()
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **named: Any) -> None:
        if not issubclass(category, FallbackWarning):
            show_others(message, category, *place, **named)
        elif str(message) not in told:
            told.add(str(message))
            tell(str(message))

    with warnings.catch_warnings(action="always", category=FallbackWarning):
        warnings.showwarning = show
        yield


def printable(text: str) -> str:
    """With each control character spelled out, so that no text in a user's data can command the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote as a cause."""
    return str(error).strip().partition("\n")[0][:CAUSE_LENGTH] or type(error).__name__


def with_type(error: BaseException) -> str:
    """The first line of an error in a user's own code, after the name of its type."""
    return f"{type(error).__name__}: {error}".splitlines()[0]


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
