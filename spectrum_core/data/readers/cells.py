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
from spectrum_core.delimited import COMMENT, ONE_COLUMN, SPACES, Spreadsheet
from spectrum_core.failures import reading

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a number whose mark may part thousands or decimals
EMPTY = frozenset(("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "?"))
HEADING = re.compile(r"(?!inf$)[^\W\d]\w*( \D+)?", re.IGNORECASE)  # and no typing error, such as "about 5"
TRUTH = {"true": 1.0, "false": 0.0}
UNNAMED = "Unnamed: "  # and its place from 0, as pandas calls a column with no heading
LONG_AXIS = 8  # so many numbers in order are no accident
MOSTLY_FRACTIONS = 0.8  # the share of them in a table, above which a row of whole numbers stands out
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
        codes = codes.reshape(len(frame), len(self.textual))  # each distinct text is read as a number once
        numbers = np.array(list(map(number, distinct)), float)
        are_words = np.isnan(numbers) & ~np.isin(distinct, list(EMPTY))
        self.values[:, self.textual], self.is_text[:, self.textual] = numbers[codes], are_words[codes]
        self.used = ~np.isnan(self.values) | self.is_text
        self.filled = np.ones(len(frame), bool)  # an empty line of a text file is no sample

    def text(self, columns: Any) -> np.ndarray:
        """[N, columns], with "" for an empty cell. The columns must be in order."""
        cells = self.frame.iloc[:, columns].astype(object)
        as_text = np.frompyfunc(lambda value: str(value).strip(), 1, 1)
        return np.where(cells.isna().to_numpy(bool), "", as_text(cells.to_numpy()))

    def column(self, k: int) -> np.ndarray:
        """[N]: one column's `text`."""
        return self.text([k])[:, 0].astype(str)

    def quoted(self, column: int) -> np.ndarray:
        """A DataFrame says itself what is missing, so all its text is meant as text."""
        return self.column(column) != ""

    def place(self, row: int) -> str:
        return f"at index {row}"

    def names(self) -> dict[int, str]:
        """With no header, a column's name is its number from 1. A spare separator makes no column."""
        has_values = self.used.any(axis=0)
        if self.header is None:
            return {k: str(k + 1) for k in range(len(has_values)) if k + 1 < len(has_values) or has_values[k]}
        names, seen = {}, Counter[str]()
        for k, name in enumerate(self.header):
            if name:
                names[k] = f"{name}.{seen[name]}" if seen[name] else name
                seen[name] += 1
            elif has_values[k]:
                names[k] = f"{UNNAMED}{k}"
        return names

    def require_one_decimal_mark(self, columns: list[int]) -> None:
        """Refuse `3.250` beside `640` unless other numbers show what the point is, and `1,5` beside `2.5`."""
        doubtful, is_shown = self._decimal_evidence(columns)
        cells = self.text(sorted(doubtful)) if doubtful else np.empty((0, 0), object)
        marked = [cell for cell in pd.unique(cells.ravel()) if NUMBER.fullmatch(cell) and re.search("[.,]", cell)]
        marks = {"," if "," in cell else "." for cell in marked} | ({self.decimal} if is_shown else set())
        is_plain_csv = (marks, self.separator) == ({"."}, ",")
        usual_mark = "," if self.separator == ";" else "."
        if len(marks) > 1:
            suspects = [cell for cell in marked if self.decimal not in cell]
        elif is_shown or is_plain_csv or not all(map(THOUSANDS.fullmatch, marked)):
            return
        elif marks == {usual_mark}:  # a program that writes 640 would write 3.25
            has_whole_numbers = [any(cell.isdigit() for cell in column) for column in cells.T]
            beside_whole = cells[:, has_whole_numbers].flat
            suspects = [cell for cell in beside_whole if THOUSANDS.fullmatch(cell) and cell.endswith("0")]
        else:
            suspects = marked
        if suspects:
            raise InputError(
                f"{self.source} has {suspects[0]!r} {self.place((cells == suspects[0]).any(axis=1).argmax())}, whose "
                f"{'comma' if ',' in suspects[0] else 'point'} may mark decimals or thousands; save the table with "
                "commas between the cells, a decimal point in each fraction, and no mark for thousands"
            )

    def _decimal_evidence(self, columns: list[int]) -> tuple[set[int], bool]:
        """The columns whose marks need a look, and whether some number shows that `decimal` parts no thousands."""
        doubtful = set(self.textual.tolist()) & set(columns)
        for row in self.preview or ():
            for k in (k for k in columns if k < len(row) and self.decimal in row[k]):
                if NUMBER.fullmatch(row[k]) and not THOUSANDS.fullmatch(row[k]):
                    return doubtful, True
                doubtful.add(k)
        are_fractions = np.floor(self.values) < self.values
        with_fractions = set(np.flatnonzero(are_fractions.any(axis=0)).tolist()) & set(columns)
        if self.preview is None:  # a DataFrame's own floats were never text
            return doubtful, bool(with_fractions - doubtful)
        return doubtful | with_fractions, False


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
            self.filled |= self.column(0) != ""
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


def _sheet(path: Path) -> Spreadsheet:
    """Spaces part the cells where nothing else does. So do tabs that only line the columns up, as in UCI's files."""
    sheet = Spreadsheet(path)
    if sheet.separator not in ("\t", ONE_COLUMN):
        return sheet
    spaced = Spreadsheet(path, SPACES)
    if sheet.separator == ONE_COLUMN:
        return spaced if spaced.usual_width > 1 else sheet
    widths = {len(row) for row in sheet.rows[1:] if any(row)}
    spaced_widths = {len(row) for row in spaced.rows[1:] if any(row)}
    is_padded = len(widths) > 1 and max(widths) > max(spaced_widths) == min(widths)
    first_cells = (row[0].split() for row in sheet.rows if row)
    holds_several = any(_count_numbers(words) > 3 for words in first_cells)
    return spaced if len(spaced_widths) == 1 and (is_padded or holds_several) else sheet


def _header_row(sheet: Spreadsheet, known: Collection[str]) -> tuple[int | None, int]:
    """The header's row, if there is one, and the row where the samples start. What lies above a header is a title."""
    rows, width = sheet.rows, sheet.usual_width
    filled = [sum(cell not in EMPTY for cell in row) for row in rows]
    comments = [n for n, line in enumerate(sheet.first_lines) if line.startswith(COMMENT)]
    numeric = [n for n, row in enumerate(rows) if n not in comments and any(not np.isnan(number(c)) for c in row)]

    def completeness(n: int) -> tuple[int, ...]:
        """A title may hold a number too, but seldom as many as a sample."""
        return len(rows[n]) == width, filled[n], _count_numbers(rows[n][:LONG_AXIS])

    first = max(numeric, key=completeness, default=len(rows))  # the first complete sample
    full = filled[first] if numeric else width

    def is_wide(n: int) -> bool:
        """Of two columns, pandas and R name only the second. Any other lone cell is a title."""
        may_be_lone = full == 1 or sheet.first_lines[n].lstrip(" ")[:1] in ('"', sheet.separator)
        return filled[n] >= max(full - 1, 1 if may_be_lone else 2) and (n not in comments or len(rows[n]) <= width)

    def likeness(n: int) -> tuple[int, ...]:
        """To a header. Of rows that are otherwise alike, it is the last comment, or the first other row."""
        adjoins_the_samples, fits = all(filled[n:first]), len(rows[n]) <= width
        return named[n], adjoins_the_samples, fits, filled[n], n if n in comments else -n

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
    if not comments:
        return None, 0
    return None, next((n for n in range(len(rows)) if filled[n] and n not in comments), len(rows))


def _count_numbers(row: Row) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in row)


def _names_columns(row: Row, below: list[Row], known: Collection[str]) -> bool:
    """Whether a row that holds numbers is a header."""
    below = [other for other in below if len(other) >= len(row)]
    places = [k for k, cell in enumerate(row) if NUMBER.fullmatch(cell)]
    words = {k: cell for k, cell in enumerate(row) if cell not in EMPTY and np.isnan(number(cell))}
    if any(name_key(word) in known and all(other[k] != word for other in below) for k, word in words.items()):
        return True  # 400, 402, species
    if not (below and places):
        return False
    numbers = [row[k] for k in places]
    if len(set(numbers)) == len(numbers) > 1 and all(name_key(cell) in known for cell in numbers):
        return True  # the columns that the model knows
    for k, word in words.items():
        if HEADING.fullmatch(word) and all(NUMBER.fullmatch(other[k]) for other in below):
            return True  # id, 400, 402
    if not row[0] and are_row_names([other[0] for other in below]) and all(other[0] for other in below):
        return True  # , 400, 402
    top = np.array(list(map(number, numbers)))
    lower = np.array([[number(other[k]) for k in places] for other in below])
    has_fractions = np.floor(lower) < lower
    if numbers == list(map(str, range(len(numbers)))):  # 0, 1, 2, as pandas numbers its columns
        return len(numbers) > 2 or bool(has_fractions.any())
    is_alone_whole = all(map(str.isdigit, numbers)) and has_fractions.mean() > MOSTLY_FRACTIONS
    return len(top) > 1 and _is_axis(top, lower, is_alone_whole)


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


def _aligned(header: Row, sheet: Spreadsheet) -> Row:
    """R's write.table gives the column of row names no heading. Between commas, 1,5 may be one number."""
    body = [n for n, row in enumerate(sheet.rows) if len(row) == len(header) + 1 == sheet.usual_width and row[-1]]
    first_cells = [sheet.rows[n][0] for n in body]
    is_text = all(sheet.first_lines[n].startswith('"') or not NUMBER.fullmatch(sheet.rows[n][0]) for n in body)
    counts = first_cells == [str(k + 1) for k in range(len(body))] and len(body) >= LONG_AXIS
    lacks_one = body and are_row_names(first_cells) and (sheet.separator != "," or is_text or counts)
    return ["", *header] if lacks_one else header
