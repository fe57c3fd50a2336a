"""The cells of a CSV or TSV file, under their header. pandas parses; this finds the separator and the header."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd
from pandas.errors import EmptyDataError, ParserError, ParserWarning

from mdl_tools.errors import InputError, require
from spectrum_core.data.lazy import require_size
from spectrum_core.failures import machine_failures

SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal mark between any of the others
SPACES = r"\s+"
PREVIEW_LINES = 200  # the header, and a row of values, must lie within these
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
EMPTY = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL")

Row = list[str]


class Cells(NamedTuple):
    frame: pd.DataFrame  # its columns are numbered from 0, and its index holds the lines' numbers. Empty rows are kept
    header: Row | None
    separator: str
    notes: list[str]


def read_cells(path: Path, known_names: tuple[str, ...] = (), as_text: bool = False) -> Cells:
    """A row that holds one of `known_names`, in any letter case, is a header even if it holds numbers too."""
    with _opened(path) as file:
        lines = list(islice(file, PREVIEW_LINES))
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator, rows, last_lines = _preview(lines)
        require(any(map(_filled, rows)), f"{path} is empty")
        header_row = _header_row(rows, {name.lower() for name in known_names}, path)
        if header_row is None:
            header, body, skipped_lines = [], rows, 0
        else:
            body, skipped_lines = rows[header_row + 1 :], last_lines[header_row]
            header = _aligned(rows[header_row], body, separator)
        width = max(map(len, [header, *body]))
        require_size(width * (len(lines) + sum(1 for _ in file)), str(path))
        file.seek(0)
        for _ in range(skipped_lines):
            file.readline()
        frame = pd.read_csv(
            file,
            sep=separator,
            names=range(width),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""] if as_text else list(EMPTY),
            dtype=str if as_text else None,
            low_memory=False,
        )
    frame.index += skipped_lines + 1
    if header_row is None:
        return Cells(frame, None, separator, [f"{path.name} has no header, so its first row is a sample."])
    notes = []
    if any(map(_filled, rows[:header_row])):
        notes.append(f"The header of {path.name} is line {skipped_lines}; the lines above it are left out.")
    elif any(map(NUMBER.fullmatch, header)):
        notes.append(f"Line {skipped_lines} of {path.name} holds numbers, but is taken as its header.")
    return Cells(frame, header + [""] * (width - len(header)), separator, notes)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """pandas only warns where it drops cells."""
    try:
        with (
            machine_failures(f"read {path}"),
            warnings.catch_warnings(action="error", category=ParserWarning),
            path.open(encoding="utf-8-sig") as file,
        ):
            yield file
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (csv.Error, ParserError, ParserWarning, EmptyDataError) as error:
        raise InputError(f"{path} is not a table with the same columns in each row ({str(error).strip()})") from None


def _preview(lines: list[str]) -> tuple[str, list[Row], list[int]]:
    """The separator, the rows that it gives, and the line on which each ends. It is the first that divides most."""
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            rows, last_lines = _rows(lines, separator)
            if _usual_width(rows) > 1:
                return separator, rows, last_lines
    words = [line.split() for line in lines]
    if any(len(row) > 1 and all(map(NUMBER.fullmatch, row)) for row in words):  # as numpy.savetxt writes
        return SPACES, words, list(range(1, len(lines) + 1))
    return "\t", *_rows(lines, "\t")  # one column


def _rows(lines: list[str], separator: str) -> tuple[list[Row], list[int]]:
    reader, rows, last_lines = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], []
    for row in reader:
        rows.append([cell.strip() for cell in row])
        last_lines.append(reader.line_num)
    return rows, last_lines


def _filled(row: Row) -> int:
    return sum(cell not in EMPTY for cell in row)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in reversed(rows) if _filled(row))
    return widths.most_common(1)[0][0] if widths else 0


def _header_row(rows: list[Row], known_names: set[str], path: Path) -> int | None:
    """The last row of text above the values. Rows above it are a title, and must hold fewer cells."""
    width = _usual_width(rows)
    filled = [number for number, row in enumerate(rows) if _filled(row)]
    numeric = [n for n in filled if len(rows[n]) >= width and any(map(NUMBER.fullmatch, rows[n]))]
    if not numeric:  # a table of text, such as labels
        named = [n for n in filled if known_names & {cell.lower() for cell in rows[n]}]
        is_a_class = len(named) > 1 and rows[named[0]] in [rows[n] for n in named[1:]]
        return named[0] if named and not is_a_class else None
    above = [number for number in filled if number < numeric[0]]
    has_text_header = above and _filled(rows[above[-1]]) >= max(width - 1, min(width, 2))
    if not has_text_header and _names_columns(rows[numeric[0]], [rows[n] for n in numeric[1:]], known_names):
        above.append(numeric[0])
    if not above:
        return None
    *titles, header = above
    require(
        (len(rows[header]) > 1 or width == 1) and all(_filled(rows[n]) < _filled(rows[header]) for n in titles),
        f"cannot tell the header of {path}: line {header + 1} starts with {rows[header][0]!r}, and the values below "
        f"it have {width} columns; keep one line of column names above the values",
    )
    return header


def _names_columns(row: Row, below: list[Row], known_names: set[str]) -> bool:
    """Whether a row with numbers is a header: by a known name, by "id, 400, 402" above numbers, or by "0, 1, 2"."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    text = {k: cell for k, cell in enumerate(row) if cell not in EMPTY and not NUMBER.fullmatch(cell)}
    if any(cell.lower() in known_names and all(cell not in other for other in below) for cell in text.values()):
        return True
    for k, cell in text.items():
        is_a_name = cell.isidentifier() and cell.lower() != "inf"
        if is_a_name and below and all(k < len(other) and NUMBER.fullmatch(other[k]) for other in below):
            return True
    # pandas numbers unnamed columns so. In one or two columns of whole numbers, that is likelier to be a sample.
    over_fractions = any(NUMBER.fullmatch(cell) and not cell.lstrip("-").isdigit() for other in below for cell in other)
    return numbers == list(map(str, range(len(numbers)))) and (len(numbers) > 2 or over_fractions)


def _aligned(header: Row, body: list[Row], separator: str) -> Row:
    """R's write.table gives the column of row names no heading."""
    lacks_one = separator != "," and len(header) + 1 == _usual_width(body)
    return ["", *header] if lacks_one and any(row[-1] for row in body if row) else header
