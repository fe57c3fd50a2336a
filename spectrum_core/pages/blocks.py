"""A result is shown as a list of blocks, from which the terminal's tables and the page are both made."""

import dataclasses
import decimal
import functools
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Text:
    text: str
    strong: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, Sequence[str]]) -> "Table":
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)))


@dataclass(frozen=True)
class Plot:
    """Drawn only when a page or a file needs it, and then once."""

    name: str
    caption: str
    draw: Callable[[], "Figure"]
    _rendered: dict[str, bytes] = dataclasses.field(default_factory=dict, init=False, repr=False, compare=False)

    @functools.cached_property
    def _drawn(self) -> "Figure":
        return self.draw()

    def render(self, suffix: str) -> bytes:
        if suffix not in self._rendered:
            buffer = io.BytesIO()
            self._drawn.savefig(buffer, format=suffix, dpi=150)
            self._rendered[suffix] = buffer.getvalue()
        return self._rendered[suffix]


Block = Text | Table | Plot


def number(value: float | None, spec: str = ",.2f") -> str:
    return "none" if value is None else format(value, spec)


def upper(bound: float | None, decimals: int = 2) -> str:
    """An upper bound, rounded up, so that what is printed is still a bound."""
    return _rounded(bound, decimals, decimal.ROUND_CEILING)


def lower(bound: float | None, decimals: int = 2) -> str:
    """A lower bound, rounded down."""
    return _rounded(bound, decimals, decimal.ROUND_FLOOR)


def _rounded(bound: float | None, decimals: int, direction: str) -> str:
    if bound is None or not math.isfinite(bound):
        return number(bound)
    with decimal.localcontext(rounding=direction):
        return f"{decimal.Decimal(str(bound)):z,.{decimals}f}"
