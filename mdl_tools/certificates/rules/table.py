"""The table of rules, and the checks of their arguments."""

from collections.abc import Callable
from typing import Any

from mdl_tools.certificates.enclosure import Enclosure, RefusalError

Function = Callable[..., Any]
RULES: dict[str, Function] = {}


def rule(names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return add


def need(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def fixed(*values: object) -> None:
    """Refuse unless these operands are constants."""
    for value in values:
        if isinstance(value, list | tuple):
            fixed(*value)
        need(not isinstance(value, Enclosure), "an operand that must be constant varies with z")
