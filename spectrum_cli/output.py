"""A report is a list of blocks, from which the terminal's tables and the page are both made."""

import base64
import csv
import dataclasses
import decimal
import functools
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from rich import box, table
from rich.console import Console

from spectrum_core.files import replacing
from spectrum_core.strict_json import to_json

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


@dataclass(frozen=True)
class Plot:
    """Drawn only when a page or a file needs it, and then once."""

    name: str
    caption: str
    draw: Callable[[], "Figure"]
    _rendered: dict[str, bytes] = dataclasses.field(default_factory=dict, init=False, repr=False, compare=False)

    @functools.cached_property
    def _figure(self) -> "Figure":
        return self.draw()

    def render(self, kind: str) -> bytes:
        if kind not in self._rendered:
            buffer = io.BytesIO()
            self._figure.savefig(buffer, format=kind, dpi=150)
            self._rendered[kind] = buffer.getvalue()
        return self._rendered[kind]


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


def print_blocks(blocks: Sequence[Block]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    for block in blocks:
        if isinstance(block, Text):
            console.print(block.text, style="bold" if block.strong else None, soft_wrap=True)
        elif isinstance(block, Table):
            columns = (table.Column(name, overflow="fold") for name in block.header)
            drawn = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in block.rows:
                drawn.add_row(*row)
            console.print(f"\n{block.title}", style="bold", soft_wrap=True)
            console.print(drawn)


def show(as_json: bool, result: Any, blocks: Sequence[Block]) -> None:
    """A command's result on stdout."""
    if as_json:
        print(to_json(result))
    else:
        print_blocks(blocks)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_page(path: Path, title: str, blocks: Sequence[Block]) -> None:
    write_bytes(path, to_page(title, blocks))


def to_page(title: str, blocks: Sequence[Block], whole: bool = True) -> bytes:
    """One self-contained HTML page, in which every text is escaped. If not `whole`, it is a part for another page."""
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(source)
    shown = [(type(block).__name__, block) for block in blocks]
    return page.render(title=title, blocks=shown, whole=whole, base64=_base64).encode()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def to_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    """A column for every key of any row. The byte-order mark tells a spreadsheet that it is UTF-8."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writerow({column: _cell(column) for column in writer.fieldnames})
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return buffer.getvalue().encode("utf-8-sig")


def columns_to_csv(columns: Mapping[str, np.ndarray]) -> bytes:
    """As `to_csv`, for long columns. A file's name need not be valid Unicode, so what is not is escaped."""
    import pandas

    cells = {name: list(map(_cell, c.tolist())) if c.dtype.kind == "U" else c for name, c in columns.items()}
    return pandas.DataFrame(cells).to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig", "backslashreplace")


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A label such as -1 is none."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+", value) else value
