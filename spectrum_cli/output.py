"""What a command gives out: tables or JSON on stdout, and CSV files."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import table
from rich.box import SIMPLE_HEAD
from rich.console import Console

from spectrum_core.data.readers import files_of
from spectrum_core.failures import printable
from spectrum_core.files import require_apart, require_no_file_at
from spectrum_core.pages import Block, Table, Text
from spectrum_core.strict_json import to_json


def print_blocks(blocks: Sequence[Block]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    for block in blocks:
        if isinstance(block, Text):
            console.print(printable(block.text), style="bold" if block.strong else None, soft_wrap=True)
        elif isinstance(block, Table):
            columns = (table.Column(printable(name), overflow="fold") for name in block.header)
            drawn = table.Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in block.rows:
                drawn.add_row(*map(printable, row))
            console.print(f"\n{printable(block.title)}", style="bold", soft_wrap=True)
            console.print(drawn)


def show(as_json: bool, result: Any, blocks: Sequence[Block]) -> None:
    """A command's result on stdout."""
    if as_json:
        print(to_json(result))
    else:
        print_blocks(blocks)


def require_folder(out: Path, *sources: str | None) -> None:
    """Refuse an --out that is a file, or is the data."""
    for source in filter(None, sources):
        require_apart(out, files_of(source))
    require_no_file_at(out)


def is_json_with(keys: set[str], content: bytes) -> bool:
    try:
        value = json.loads(content)
    except ValueError:
        return False
    return isinstance(value, dict) and keys <= value.keys()


def to_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    """A column for every key of any row."""
    names = dict.fromkeys(name for row in rows for name in row)
    return columns_to_csv({name: np.fromiter((row.get(name) for row in rows), object) for name in names})


def columns_to_csv(columns: Mapping[str, np.ndarray]) -> bytes:
    """The byte-order mark tells a spreadsheet that it is UTF-8. What is no Unicode in a file's name is escaped."""
    import pandas

    cells = {
        _cell(name): pandas.Series(map(_cell, column.tolist()), dtype=object) if column.dtype.kind in "UO" else column
        for name, column in columns.items()
    }
    return pandas.DataFrame(cells).to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig", "backslashreplace")


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A label such as -1 is none."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+", value) else value
