"""The exception for a user's mistake, and the checks that every package shares."""

import math
from collections.abc import Collection, Iterable
from typing import Any


class InputError(ValueError):
    """A file, option or argument is wrong. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message."""
    shown = list(map(str, names))
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more or "(none)"


def require_positive(**values: float | None) -> None:
    """Refuse each value that is given, and is not a finite number above 0."""
    for name, value in values.items():
        require(value is None or 0 < value < math.inf, f"{name} must be above 0, got {value}")


def require_non_negative(**values: float | None) -> None:
    for name, value in values.items():
        require(value is None or 0 <= value < math.inf, f"{name} must be 0 or more, got {value}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")


def require_interval(threshold: Any, bound: Any) -> None:
    """0 < a < b. Each is a number, or a sequence, array or tensor with one for each dimension."""
    ends = [end.tolist() if hasattr(end, "tolist") else end for end in (threshold, bound)]
    lengths = [len(end) for end in ends if isinstance(end, Collection)]
    if lengths:
        require(lengths[0] == lengths[-1], f"there are {lengths[0]} thresholds and {lengths[-1]} bounds")
    lows, highs = (end if isinstance(end, Collection) else [end] * max(lengths, default=1) for end in ends)
    for k, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if isinstance(low, Collection) or isinstance(high, Collection):
            raise InputError("threshold and bound must each be a number, or a flat list with one for each dimension")
        if not 0 < low < high < math.inf:
            where = f" in dimension {k}" if lengths else ""
            raise InputError(f"need 0 < threshold < bound, got threshold {low} and bound {high}{where}")


def require_probability(p0: float) -> None:
    require(0 < p0 <= 1, f"p0 must be above 0 and at most 1, got {p0}")
