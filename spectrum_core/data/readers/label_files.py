"""Labels that were written as text, and the files that hold nothing else."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from pathlib import Path, PurePosixPath

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.readers.cells import (
    EMPTY,
    LONG_AXIS,
    NUMBER,
    Cells,
    are_row_names,
    name_key,
    number,
    read_parquet,
)
from spectrum_core.data.readers.columns import ID_NAME, INDEX_NAME
from spectrum_core.data.readers.request import LABEL_NAMES, Found, Request
from spectrum_core.delimited import ONE_COLUMN, PREVIEW_LINES, SPACES, Spreadsheet

WHOLE = re.compile(r"-?(0|[1-9]\d*)[.,]0+|-?\d\.\d+[eE][-+]\d\d")  # 1.0, and 1.000000e+00 as numpy.savetxt writes it
RUNAWAY = re.compile(r"\n.*[,;\t]")
MAY_BE_CODES = {"NA", "?"}  # among EU and AS, NA is North America
SURE_NAMES = LABEL_NAMES[:4]  # beside another column, these headings still say which holds the labels
FEWEST_MEASURED = 20  # distinct fractions, from which on they are a quantity and no classes


def missing_labels(text: np.ndarray, quoted: Callable[[], np.ndarray], request: Request) -> np.ndarray:
    """bool [N]. A mark such as NA is a class only in quotes, among codes, or where the model has that class."""
    for label in np.unique(text).tolist():
        require(
            not RUNAWAY.search(label), f"the label {label[:40]!r} runs over several rows; close or remove its quote"
        )
    marked = np.isin(text, list(EMPTY - set(request.model.classes)))
    if not (marked & (text != "")).any():
        return text == ""
    in_quotes, others = quoted(), set(text[~marked])
    are_codes = all(len(label) <= 2 or label.isupper() for label in others) and not all(map(NUMBER.fullmatch, others))
    if are_codes and not in_quotes[~marked].any():
        marked &= ~np.isin(text, list(MAY_BE_CODES))
    return (marked & ~in_quotes) | (text == "")


def label_fault(source: object, place: str, text: str) -> str:
    return f"{source} has no label {place}" + (f" (if {text} is a class, put it in quotes)" if text else "")


def spell_alike(found: Found, keys: list[str], request: Request) -> None:
    """A label is its text, but 1.0 is 1. It takes the spelling of the model's class, if it has one.

    Earlier releases named a class by its label's value, so 01 is their class 1.
    """
    labels = {label for key in keys for label in np.unique(found.arrays[key]).tolist()}
    fractions = [label for label in labels if number(label) % 1 > 0]
    if len(fractions) >= FEWEST_MEASURED and 2 * len(labels) > sum(len(found.arrays[key]) for key in keys):
        found.arrays |= {key: np.array(list(map(number, found.arrays[key]))) for key in keys}
        return
    spelling = {}
    if fractions:  # among 2.5 and 3.1, 3.0 stays as it is. Of several spellings, the shortest comes last and is kept
        spelling = {_plain(label): " ".join(label.split()) for label in sorted(labels, key=len, reverse=True)}
    spelling |= {_plain(name): name for name in request.model.classes}
    if request.model.classes and request.recalled("version") is None:
        by_value = {label: f"{number(label):.0f}" for label in labels if number(label) % 1 == 0}
        spelling = {_plain(label): name for label, name in by_value.items() if name in spelling} | spelling
    for key in keys:
        distinct, index = np.unique(found.arrays[key], return_inverse=True)
        found.arrays[key] = np.array([spelling.get(plain, plain) for plain in map(_plain, distinct.tolist())])[index]


def _plain(label: str) -> str:
    if WHOLE.fullmatch(label) and number(label) % 1 == 0:
        return str(int(Decimal(label.replace(",", "."))))
    return unicodedata.normalize("NFC", " ".join(label.split()))


class LabelTable:
    """A column of labels, perhaps beside one that names the rows. Which rows are a title or a heading is left open."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = read_parquet(path)
            cells = np.vstack([list(map(str, frame.columns)), Cells(frame, path, None).text(slice(None))]).astype(str)
            column = self._choose_columns(cells, request.label)
            quoted = np.ones(len(cells), bool)
        else:
            sheet = Spreadsheet(path)
            if sheet.separator == ONE_COLUMN and (request.label or _start_with_names(sheet)):
                sheet = Spreadsheet(path, SPACES)
            width = max(map(len, sheet.rows))
            cells = sheet.text(0, width).astype(str)
            top = next(n for n, row in enumerate(sheet.rows) if any(row))
            if len(sheet.rows[top]) + 1 == sheet.usual_width == width and sheet.first_lines[top].startswith('"'):
                cells[top] = np.roll(cells[top], 1)  # R gives the column of row names no heading
            column = self._choose_columns(cells, request.label)
            quoted = sheet.quoted(0, width, column)
        self.text = cells[:, column]
        self.rows = np.flatnonzero((cells != "").any(axis=1) | (quoted & (cells.shape[1] == 1)))
        self.missing = self.text == ""
        below = slice(self.top + 1, None) if self._is_heading(self.top) else slice(None)
        self.missing[below] = missing_labels(self.text[below], lambda: quoted[below], request)

    def _choose_columns(self, cells: np.ndarray, stated: str | None) -> int:
        """The labels' column. It sets `top`, the header if there is one, `names`, and `names_have_heading`."""
        filled = cells != ""
        used = np.flatnonzero(2 * filled.sum(axis=0) > filled.any(axis=1).sum()).tolist() or [0]
        sought = [name_key(stated)] if stated else LABEL_NAMES
        first_full = int(filled[:, used[1:] or used].all(axis=1).argmax())  # the row names may have no heading
        self.top = next(_headings(cells, sought, first_full), first_full)
        header, below = list(map(name_key, cells[self.top])), cells[self.top + 1 :]
        body = below[(below != "").any(axis=1)]
        distinct = {k: len(set(body[:, k])) for k in used}
        differ = [k for k in used if distinct[k] == len(body) or not header[k]]
        hinted = [k for k in used if ID_NAME.fullmatch(cells[self.top, k]) or INDEX_NAME.fullmatch(header[k])]
        naming = [k for k in differ if k in hinted or (k == 0 and are_row_names(body[:, k].tolist()))]
        if stated:
            by_name = [k for k, name in enumerate(header) if name == name_key(stated)]
            choice = by_name or [k for k in used if stated == str(k + 1)]
        else:
            by_name = [k for k, name in enumerate(header) if name in SURE_NAMES]
            like_names = [k for k in hinted if 2 * distinct[k] > len(body)]
            repeated = [k for k in used if k not in differ and k not in like_names]
            choice = by_name or repeated or [k for k in used if k not in naming] or used
        if len(choice) != 1:
            raise InputError(
                f"{self.path} has the columns {listed(cells[self.top, k] or k + 1 for k in used)}; name the one that "
                f"holds the labels with --label FILE:COLUMN, by its heading or its number, as in --label {self.path}:2"
            )
        (column,) = choice
        only_counts = len(body) >= LONG_AXIS and (_counts(body[:, column]) or _counts(cells[:, column]))
        names_the_rows = column in naming and (column in hinted or only_counts) and len(body) > 2
        require(
            stated or not names_the_rows,
            f"{self.path} has a column that names the rows, and no column of labels beside it; add one, or fill it",
        )
        index = min((k for k in naming if k != column), key=lambda k: not header[k], default=None)
        self.names = None if index is None else cells[:, index]
        self.names_have_heading = index is not None and bool(header[index])
        return column

    def _is_heading(self, row: int) -> bool:
        """Whether it is surely no label: a usual heading, or a word above numbers, that never comes again."""
        word, below = self.text[row], set(self.text[row + 1 :]) - EMPTY
        above_numbers = not NUMBER.fullmatch(word) and word not in EMPTY and below and all(map(NUMBER.fullmatch, below))
        lacks_a_name = self.names is not None and not self.names[row]
        return lacks_a_name or (word not in below and bool(name_key(word) in LABEL_NAMES or above_numbers))

    @property
    def likely_count(self) -> int:
        rows, top = self.rows[self.rows >= self.top], self.text[self.top]
        may_be_a_heading = (self.text[rows] == top).sum() == 1 and not top.isdigit()
        return len(rows) - may_be_a_heading

    def _may_be_a_title(self, row: int, labels: set[str]) -> bool:
        """Or a heading, as 0 may be: pandas writes it."""
        text = self.text[row]
        if row < self.top or (row == self.top and name_key(text) in ("0", *LABEL_NAMES)):
            return True
        return text not in labels and not NUMBER.fullmatch(text)

    def rows_in_order(self, count: int, samples: str) -> np.ndarray:
        """The last `count` rows. Any above them must pass for a title and a heading."""
        top, with_blanks = self.text[self.top], np.arange(self.top, self.rows[-1] + 1)
        if len(self.rows) <= count and len(with_blanks) > 1:
            is_odd = (self.text == top).sum() == 1 or top == "0"
            has_heading = self._is_heading(self.top) or (is_odd and len(with_blanks) == count + 1)
            if len(with_blanks) - has_heading == count:
                return with_blanks[-count:]  # an empty line stands for a label
        above, rows = self.rows[: max(0, len(self.rows) - count)], self.rows[-count:]
        labels = set(self.text[rows]) - {""}
        takes_the_heading = self.top >= rows[0] and self._is_heading(self.top)
        if len(rows) == count and not takes_the_heading and all(self._may_be_a_title(row, labels) for row in above):
            return rows
        raise InputError(
            f"the labels do not pair up with the samples: {self.path.name} has {self.likely_count:,}, and {samples} "
            f"{count:,}. Keep one label a line, with at most a title and a heading above them"
        )

    def rows_named(self, names: np.ndarray, are_files: bool) -> np.ndarray:
        """Each sample's row, or -1. An image is named by the end of its path, with or without the suffix."""
        if self.names is None:
            return np.full(len(names), -1)
        row_of = {_row_key(self.names[row]): row for row in self.rows if self.names[row]}

        def row_named(name: str) -> int:
            keys = map(_row_key, _endings(name) if are_files else [name])
            return next((int(row_of[key]) for key in keys if key in row_of), -1)

        return np.array(list(map(row_named, names.tolist())))

    def rows_of(self, names: np.ndarray | None, count: int, samples: str) -> np.ndarray:
        """By name where both sides name their rows. A bare count, as pandas and R write it, is no name."""
        if names is None or self.names is None:
            return self.rows_in_order(count, samples)
        rows = self.rows_named(names, are_files=False)
        only_counts = not self.names_have_heading and _counts(self.names[self.rows[self.rows > self.top]])
        if (rows >= 0).all() and (not only_counts or (np.diff(rows) > 0).all()):
            return rows
        lacking = rows < 0
        require(
            (only_counts and lacking.any()) or (_counts(names) and lacking.all()),
            f"the rows of {self.path.name} and of {samples} do not pair up by their names, first at "
            f"{names[lacking.argmax()]}; give both one column of names with a heading, or the labels none",
        )
        return self.rows_in_order(count, samples)


def _headings(cells: np.ndarray, sought: Collection[str], first: int) -> Iterator[int]:
    """The rows with a sought heading. Below the first full row it may be a class, unless nothing above it repeats."""
    for (row, k), cell in np.ndenumerate(cells[:PREVIEW_LINES][:-1]):
        above = (title for title in cells[: row + 1, k] if title)
        if name_key(cell) in sought and (row <= first or all((cells[:, k] == title).sum() == 1 for title in above)):
            yield row


def _start_with_names(sheet: Spreadsheet) -> bool:
    """Whether each line is a name, a space and a label. Classes such as "red fox" repeat their first word."""
    lines = [line.split() for line in sheet.read(0, 1, dtype=object)[0].dropna()]
    if len(lines) <= 2 or any(len(words) < 2 for words in lines[1:]):
        return False
    return len({words[0] for words in lines}) == len(lines)


def _counts(names: np.ndarray) -> bool:
    return any(names.tolist() == [str(k + first) for k in range(len(names))] for first in (0, 1))


def _row_key(name: str) -> str:
    """A spreadsheet turns 003 into 3, and Windows writes paths with backslashes."""
    name = _plain(name).replace("\\", "/").removeprefix("./")
    return name.lstrip("0") if name.isdigit() else name


def _endings(file: str) -> list[str]:
    parts = PurePosixPath(file).parts
    endings = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
    return [str(spelling) for ending in endings for spelling in (ending, ending.with_suffix(""))]


def add_labels(found: Found, files: dict[str, Path], request: Request, source: str, are_files: bool) -> None:
    """`files` holds the file of each split that has one. A test split may also be named in the training split's."""
    taken = np.array([], int)
    for split in (split for split in ("train", "test") if found.views(split)):
        names, count = found.arrays.get(f"names_{split}"), len(found.arrays[found.views(split)[0]])
        if split in files:
            table, taken = LabelTable(files[split], request), taken[:0]
        if split in files and not are_files:
            rows = table.rows_of(names, count, source)
            if names is None and table.names is not None and len(set(table.names[rows])) == count:
                found.arrays[f"names_{split}"] = table.names[rows]
        elif names is None:
            continue
        else:
            require(
                table.names is not None or not are_files,
                f"{table.path} needs two columns for images: each file's name, once, and then its label",
            )
            rows = table.rows_named(names, are_files)
            if split not in files and (np.isin(rows, taken).any() or (rows < 0).all()):
                continue
            named = rows[rows >= 0]
            require(len(set(named)) == len(named), f"a name in {table.path} fits several images; give each one's path")
        taken, missing = rows, table.missing[rows] | (rows < 0)
        first = missing.argmax()
        fault = label_fault(table.path, f"in line {rows[first] + 1}", table.text[rows[first]])
        if names is not None and rows[first] < 0:
            fault = f"{table.path} has no row for the {'image' if are_files else 'sample'} {names[first]}"
        found.put_labels(split, table.text[rows], missing, fault, request)
        found.written.add(f"y_{split}")
