"""The exception for a user's mistake, and the checks that every package shares."""

import math
from collections.abc import Collection


class InputError(ValueError):
    """A file, option or argument is wrong. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_positive(**values: float | None) -> None:
    """Refuse each value that is given, and is not a finite number above 0."""
    for name, value in values.items():
        require(value is None or 0 < value < math.inf, f"{name} must be above 0, got {value}")


def require_non_negative(**values: float | None) -> None:
    for name, value in values.items():
        require(value is None or 0 <= value < math.inf, f"{name} must be 0 or more, got {value}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")


def require_interval(threshold: float, bound: float) -> None:
    require(
        0 < threshold < bound < math.inf,
        f"need 0 < threshold < bound, got threshold {threshold} and bound {bound}",
    )


def require_probability(p0: float) -> None:
    require(0 < p0 <= 1, f"p0 must be above 0 and at most 1, got {p0}")
