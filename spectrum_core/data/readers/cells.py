"""A table's cells under their header, from a text file, a Parquet file or a DataFrame, and the numbers in them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdl_tools.errors import InputError
from spectrum_core.data.lazy import require_size
from spectrum_core.delimited import COMMENT, ONE_COLUMN, SPACES, Sheet
from spectrum_core.failures import reading

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a number whose mark may part thousands or decimals
EMPTY = frozenset(("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "?"))
HEADING = re.compile(r"(?!inf$)[^\W\d]\w*( \D+)?", re.IGNORECASE)  # and no typing error, such as "about 5"
TRUTH = {"true": 1.0, "false": 0.0}
UNNAMED = "Unnamed: "  # and its place from 0, as pandas calls a column with no heading
LONG_AXIS = 8  # so many numbers in order are no accident
FAR, FEWEST_FOR_A_RANGE = 3, 4  # a row is far if it lies so many ranges outside that of at least so many others

Row = list[str]


def name_key(name: str) -> str:
    """Two spellings of a column's name, in another letter case or with other spaces, have one key."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().removeprefix(COMMENT).split())


def number(cell: str) -> float:
    """With either decimal mark. NaN for a cell that is no number."""
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", ".").replace("−", "-"))
    return TRUTH.get(cell.lower(), np.nan)


class Cells:
    """A DataFrame's. Columns are known by their place, and each array has a row for each of the table's."""

    separator, decimal = ",", "."
    preview: list[Row] | None = None  # the first rows as they were written

    def __init__(self, frame: pd.DataFrame, source: Any, header: Row | None) -> None:
        require_size(frame.size, str(source))
        self.frame, self.source, self.header = frame, source, header
        self.notes: list[str] = []
        is_numeric = np.array([dtype.kind in "buif" for dtype in frame.dtypes], bool)
        self.textual = np.flatnonzero(~is_numeric)
        self.values = np.full(frame.shape, np.nan)  # NaN where a cell is empty or holds text
        self.is_text = np.zeros(frame.shape, bool)
        numeric = frame if is_numeric.all() else frame.iloc[:, is_numeric]
        self.values[:, is_numeric] = numeric.to_numpy(float, na_value=np.nan)
        codes, distinct = pd.factorize(Cells.text(self, self.textual).ravel())
        codes, numbers = codes.reshape(len(frame), len(self.textual)), np.array(list(map(number, distinct)), float)
        self.values[:, self.textual] = numbers[codes]
        self.is_text[:, self.textual] = (np.isnan(numbers) & ~np.isin(distinct, list(EMPTY)))[codes]
        self.used = ~np.isnan(self.values) | self.is_text
        self.filled = np.ones(len(frame), bool)  # an empty line of a text file is no sample

    def text(self, columns: Any) -> np.ndarray:
        """[N, columns], with "" for an empty cell. The columns must be in order."""
        cells = self.frame.iloc[:, columns].astype(object)
        as_text = np.frompyfunc(lambda value: str(value).strip(), 1, 1)
        return np.where(cells.isna().to_numpy(bool), "", as_text(cells.to_numpy()))

    def quoted(self, column: int) -> np.ndarray:
        """A DataFrame says itself what is missing, so all its text is meant as text."""
        return self.text([column])[:, 0] != ""

    def place(self, row: int) -> str:
        return f"at index {row}"

    def names(self) -> dict[int, str]:
        """With no header, a column's name is its number from 1. A spare separator makes no column."""
        has_values = self.used.any(axis=0)
        if self.header is None:
            return {k: str(k + 1) for k in range(len(has_values)) if k + 1 < len(has_values) or has_values[k]}
        names, seen = {}, Counter[str]()
        for k, name in enumerate(self.header):
            if name or has_values[k]:
                names[k] = (f"{name}.{seen[name]}" if seen[name] else name) if name else f"{UNNAMED}{k}"
                seen[name] += 1
        return names

    def require_one_decimal_mark(self, columns: list[int]) -> None:
        """Refuse `3.250` beside `640` unless other numbers show what the point is, and `1,5` beside `2.5`."""
        marked = ((k, row[k]) for row in self.preview or () for k in columns if k < len(row) and self.decimal in row[k])
        doubtful, is_shown = set(np.intersect1d(self.textual, columns).tolist()), False
        for k, cell in marked:
            if is_shown := bool(NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell)):
                break
            doubtful.add(k)
        if not is_shown:
            fractions = np.flatnonzero((np.floor(self.values) < self.values).any(axis=0))
            is_shown = self.preview is None and bool(set(fractions) & set(columns) - doubtful)
            doubtful |= set() if self.preview is None else set(fractions) & set(columns)
        cells = self.text(sorted(doubtful)) if doubtful else np.empty((0, 0), object)
        marked_cells = [cell for cell in pd.unique(cells.ravel()) if NUMBER.fullmatch(cell) and re.search("[.,]", cell)]
        marks = {"," if "," in cell else "." for cell in marked_cells} | ({self.decimal} if is_shown else set())
        if len(marks) > 1:
            suspects = [cell for cell in marked_cells if self.decimal not in cell]
        elif is_shown or not all(map(THOUSANDS.fullmatch, marked_cells)) or (marks, self.separator) == ({"."}, ","):
            return
        elif marks == {"," if self.separator == ";" else "."}:  # a program that writes 640 would write 3.25
            beside_whole = cells[:, [any(cell.isdigit() for cell in column) for column in cells.T]]
            suspects = [cell for cell in beside_whole.flat if THOUSANDS.fullmatch(cell) and cell.endswith("0")]
        else:
            suspects = marked_cells
        if suspects:
            raise InputError(
                f"{self.source} has {suspects[0]!r} {self.place((cells == suspects[0]).any(axis=1).argmax())}, whose "
                f"{'comma' if ',' in suspects[0] else 'point'} may mark decimals or thousands; save the table with "
                "commas between the cells, a decimal point in each fraction, and no mark for thousands"
            )


class TextCells(Cells):
    def __init__(self, path: Path, known: Collection[str]) -> None:
        """`known` holds the `name_key`s of columns that the header may have."""
        sheet = _sheet(path)
        self.sheet, self.separator = sheet, sheet.separator
        at, self.start = _header_row(sheet, known)
        self.preview = sheet.rows[self.start :]
        header = None if at is None else _aligned(sheet.rows[at], sheet)
        self.width = max(map(len, [header or [], *self.preview]))
        require_size(self.width * sheet.line_count, str(path))
        numbers = "".join(islice((cell for row in self.preview for cell in row if NUMBER.fullmatch(cell)), 10_000))
        self.decimal = "," if self.separator != "," and numbers.count(",") > numbers.count(".") else "."
        frame = sheet.read(self.start, self.width, na_values=list(EMPTY), decimal=self.decimal)
        super().__init__(frame, path, header and header + [""] * (self.width - len(header)))
        self.filled = self.used.any(axis=1)
        if not self.filled.all():  # a row of NaN is a sample
            self.filled |= self.text([0])[:, 0] != ""
        if at is None:
            self.notes.append(f"{path.name} has no header, so its first row is a sample.")
        elif any(map(any, sheet.rows[:at])):
            self.notes.append(
                f"The header of {path.name} is line {frame.index.start - 1}; the lines above it are left out."
            )
        elif any(map(NUMBER.fullmatch, sheet.rows[at])):
            self.notes.append(f"Line {at + 1} of {path.name} holds numbers, but is taken as its header.")

    def text(self, columns: Any) -> np.ndarray:
        return self.sheet.text(self.start, self.width, list(columns))

    def quoted(self, column: int) -> np.ndarray:
        return self.sheet.quoted(self.start, self.width, column)

    def place(self, row: int) -> str:
        return f"in line {self.frame.index[row]}"


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"reading {path} needs pyarrow; pip install pyarrow") from None
    with reading(path, f"{path} is not a whole Parquet file; save it again"):
        sizes = parquet.read_metadata(path)
        require_size(sizes.num_rows * sizes.num_columns, str(path))
        return pd.read_parquet(path)


def _sheet(path: Path) -> Sheet:
    """Spaces part the cells where nothing else does. So do tabs that only line the columns up, as in UCI's files."""
    sheet = Sheet(path)
    if sheet.separator not in ("\t", ONE_COLUMN):
        return sheet
    spaced = Sheet(path, SPACES)
    if sheet.separator == ONE_COLUMN:
        return spaced if spaced.usual_width > 1 else sheet
    widths, spaced_widths = ({len(row) for row in each.rows[1:] if any(row)} for each in (sheet, spaced))
    is_padded = len(widths) > 1 and max(widths) > max(spaced_widths) == min(widths)
    holds_several = any(sum(map(bool, map(NUMBER.fullmatch, row[0].split()))) > 3 for row in sheet.rows if row)
    return spaced if len(spaced_widths) == 1 and (is_padded or holds_several) else sheet


def _header_row(sheet: Sheet, known: Collection[str]) -> tuple[int | None, int]:
    """The header's row, if there is one, and the row where the samples start. What lies above a header is a title."""
    rows, width = sheet.rows, sheet.usual_width
    filled = [sum(cell not in EMPTY for cell in row) for row in rows]
    comments = [n for n, line in enumerate(sheet.first_lines) if line.startswith(COMMENT)]
    numeric = [n for n, row in enumerate(rows) if n not in comments and any(not np.isnan(number(c)) for c in row)]
    # The first complete sample. A title may hold a number too, but seldom as many.
    first = max(numeric, key=lambda n: (len(rows[n]) == width, filled[n], _count_numbers(rows[n])), default=len(rows))
    full = filled[first] if numeric else width

    def is_wide(n: int) -> bool:
        """Of two columns, pandas and R name only the second. Any other lone cell is a title."""
        may_be_lone = full == 1 or sheet.first_lines[n].lstrip(" ")[:1] in ('"', sheet.separator)
        return filled[n] >= max(full - 1, 1 if may_be_lone else 2) and (n not in comments or len(rows[n]) <= width)

    def likeness(n: int) -> tuple[int, ...]:
        adjoins = all(filled[n:first])
        return named[n], adjoins, len(rows[n]) <= width, filled[n], n if n in comments else -n

    above = [n for n in range(first) if filled[n] and n not in numeric]
    named = {n: sum(name_key(cell) in known for cell in rows[n]) for n in above}
    header = max((n for n in above if named[n] or is_wide(n)), key=likeness, default=None)
    top = next((n for n in numeric if is_wide(n)), None)
    if header is None and top is not None and _names_columns(rows[top], [rows[n] for n in numeric if n > top], known):
        header = top
    if header is not None:
        return header, header + 1
    if titles := [n for n in above if n not in comments and len(rows[n]) < width]:
        raise InputError(
            f"cannot tell the header of {sheet.path}: line {titles[-1] + 1} starts with {rows[titles[-1]][0]!r}, and "
            f"the values below it have {width} columns; keep one line of column names above the values"
        )
    return None, next((n for n in range(len(rows)) if n not in comments and (filled[n] or not comments)), len(rows))


def _count_numbers(row: Row) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in row[:LONG_AXIS])


def _names_columns(row: Row, below: list[Row], known: Collection[str]) -> bool:
    """Whether a row that holds numbers is a header."""
    below = [other for other in below if len(other) >= len(row)]
    places = [k for k, cell in enumerate(row) if NUMBER.fullmatch(cell)]
    words = {k: cell for k, cell in enumerate(row) if cell not in EMPTY and np.isnan(number(cell))}
    if any(name_key(word) in known and all(other[k] != word for other in below) for k, word in words.items()):
        return True  # 400, 402, kind
    if not (below and places):
        return False
    if sum(name_key(row[k]) in known for k in places) == len(places) == len({row[k] for k in places}) > 1:
        return True  # the columns that the model knows
    for k, word in words.items():
        if HEADING.fullmatch(word) and all(NUMBER.fullmatch(other[k]) for other in below):
            return True  # id, 400, 402
    if not row[0] and are_row_names([other[0] for other in below]) and all(other[0] for other in below):
        return True  # , 400, 402
    top, lower = np.array([number(row[k]) for k in places]), np.array([[number(r[k]) for k in places] for r in below])
    has_fractions = np.floor(lower) < lower
    if [row[k] for k in places] == list(map(str, range(len(places)))):  # 0, 1, 2, as pandas numbers its columns
        return len(places) > 2 or bool(has_fractions.any())
    return len(top) > 1 and _is_axis(top, lower, all(row[k].isdigit() for k in places) and has_fractions.mean() > 0.8)


def _is_axis(top: np.ndarray, lower: np.ndarray, is_alone_whole: bool) -> bool:
    """Whether a first row is wavelengths, years or the like: in order, and unlike the rows below it."""
    steps, low, high = np.diff([top, *lower]), lower.min(axis=0), lower.max(axis=0)
    in_order = np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
    is_long = len(top) >= LONG_AXIS and not in_order[1:].any()
    is_even = is_alone_whole and len(top) > 2 and np.ptp(steps[0]) == 0
    if len(lower) >= FEWEST_FOR_A_RANGE:
        is_far = (np.maximum(low - top, top - high) > FAR * (high - low).max()).all()
    else:
        is_far = len(lower) > 1 and top.min() > FAR**3 * np.abs(lower).max()
    return bool(in_order[0] and (is_long or is_even or is_far))


def are_row_names(cells: Row) -> bool:
    return len(set(cells)) == len(cells) and not any(number(cell) % 1 > 0 for cell in cells)


def _aligned(header: Row, sheet: Sheet) -> Row:
    """R's write.table gives the column of row names no heading. Between commas, 1,5 may be one number."""
    body = [n for n, row in enumerate(sheet.rows) if len(row) == len(header) + 1 == sheet.usual_width and row[-1]]
    first_cells = [sheet.rows[n][0] for n in body]
    is_text = all(sheet.first_lines[n].startswith('"') or not NUMBER.fullmatch(sheet.rows[n][0]) for n in body)
    counts = first_cells == [str(k + 1) for k in range(len(body))] and len(body) >= LONG_AXIS
    lacks_one = body and are_row_names(first_cells) and (sheet.separator != "," or is_text or counts)
    return ["", *header] if lacks_one else header
