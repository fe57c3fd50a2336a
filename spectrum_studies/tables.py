"""A CSV table with a row for each run, read as records. It imports no torch."""

import math
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError, require
from spectrum_core.records import Run

SUFFIXES = (".csv", ".tsv")
OUTCOMES = ("gap", "test_error")
FLAGS = ("reached_loss", "saturated", "collapsed")
PLAIN_COLUMNS = (*OUTCOMES, "test_samples", "seed", "name", "path", *FLAGS)
# The other columns of the table that `compare` writes, which reading it back passes over in silence.
OUR_FIGURES = re.compile(r"validation_accuracy|distinct_components|train_cross_entropy|bounds_\w+")
VAE_COLUMN = "certified_bits"  # that table has it if it lists VAEs too. Their rows have no gap
ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
OPTION, MEASURE = "option:", "measure:"
MISSING = ("", "na", "n/a", "#n/a", "nan", "none", "null")  # as pandas, R and spreadsheets write it
SUMMARIES = ("total", "sum", "mean", "average", "avg", "median", "std")  # what names a row that is no run
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
WANTED = "gap, test_error and measure:NAME, and optionally option:NAME, seed, test_samples, name and reached_loss"


@dataclass(frozen=True)
class RunTable:
    runs: list[Run]
    unused_columns: list[str]


def read_table(path: str | os.PathLike[str]) -> list[Run]:
    """The runs in a table with the columns gap, test_error, option:NAME, measure:NAME and so on, or in runs.csv."""
    return read_run_table(Path(path)).runs


def read_run_table(path: Path) -> RunTable:
    header, rows = _cells(path)
    used = [column for column in header if column in PLAIN_COLUMNS or column.startswith((OPTION, MEASURE))]
    twice = sorted({column for column in used if used.count(column) > 1})
    require(not twice, f"{path} has the column {', '.join(twice)} twice")
    require(
        any(column.startswith(MEASURE) for column in used),
        f"{path} has no measure among its columns ({', '.join(header[:12])}); wanted are {WANTED}",
    )
    require(rows, f"{path} has a header, and no runs")
    # Our own table has each option and measure under its bare name too.
    repeated = {column.partition(":")[2] for column in used} - set(used)
    every_cell = {line: dict(zip(header, row, strict=True)) for line, row in rows.items()}
    cells = {
        line: {column: text for column, text in row.items() if column not in repeated}
        for line, row in every_cell.items()
        if row["gap"] or VAE_COLUMN not in row
    }
    # Errors are shares under 1, so a comma in them can only be the decimal mark.
    decimal_comma = any("," in row[column] for row in cells.values() for column in OUTCOMES)
    runs = [_Row(path, line, row, decimal_comma).run() for line, row in cells.items()]
    only_of_vaes = {
        column for column in header if VAE_COLUMN in header and not any(r.get(column) for r in cells.values())
    }
    others = [column for column in header if column and column not in {*used, *repeated, *only_of_vaes}]
    return RunTable(runs, [column for column in others if not OUR_FIGURES.fullmatch(column)])


def is_reserved(name: str) -> bool:
    """Whether a column of this name would be read as something else than a bare copy of an option or a measure."""
    column = _column_name(name)
    return column in PLAIN_COLUMNS or column.startswith((OPTION, MEASURE)) or bool(OUR_FIGURES.fullmatch(column))


def _cells(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the text of each row that holds any, by its line."""
    from spectrum_core.delimited import Spreadsheet  # pandas takes a while to import

    require(path.is_file(), f"there is no table at {path}")
    sheet = Spreadsheet(path)
    starts = [number for number, row in enumerate(sheet.rows) if set(OUTCOMES) <= set(map(_column_name, row))]
    require(starts, f"no line of {path} names the columns gap and test_error; wanted are {WANTED}")
    cells = sheet.text(starts[0], max(map(len, sheet.rows)))
    header, *rows = (
        [_unescaped(unicodedata.normalize("NFC", cell).replace("\xa0", " ")) for cell in row] for row in cells
    )
    by_line = {line: row for line, row in enumerate(rows, sheet.starts[starts[0]] + 2) if any(row)}
    for line, row in by_line.items():
        require(not any(row[len(sheet.rows[starts[0]]) :]), f"{path}, line {line}: it has more cells than the header")
    return list(map(_column_name, header)), by_line


def _unescaped(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return text[1:] if re.match(r"'\s*[=+@-]", text) else text


def _column_name(text: str) -> str:
    """`Test error` is `test_error`. The name of an option or a measure stays as it is."""
    before, colon, name = text.partition(":")
    if (prefix := before.strip().lower() + colon) in (OPTION, MEASURE):
        return prefix + name.strip()
    plain = re.sub(r"[\s-]+", "_", text.strip().lower())
    return plain if plain in PLAIN_COLUMNS else text


@dataclass(frozen=True)
class _Row:
    path: Path
    line: int
    cells: dict[str, str]
    decimal_comma: bool

    def run(self) -> Run:
        for column, text in self.cells.items():
            words = ("total",) if column.startswith(OPTION) else SUMMARIES  # an option may well be "mean"
            if text.lower().removesuffix(":") in words:
                raise self._mistake(column, "one run a row; remove the rows that sum up others")
        name = self.cells.get("name") or self.cells.get("path") or f"{self.path.name}, line {self.line}"
        options = {key: self._option(column) for key, column in self._columns(OPTION).items() if self.cells[column]}
        measures = {key: self._number(column) for key, column in self._columns(MEASURE).items() if self._has(column)}
        return Run(
            path=name,
            gap=self._share("gap", least=-1),
            test_error=self._share("test_error", least=0),
            test_samples=self._whole("test_samples", least=1) if self._has("test_samples") else None,
            measures=measures,
            options=options if self._columns(OPTION) else {"run": name},
            seed=self._whole("seed", least=0) if self._has("seed") else 0,
            reached_loss=self._answer("reached_loss"),
            saturated=bool(self._answer("saturated")),
            collapsed=bool(self._answer("collapsed")),
        )

    def _columns(self, prefix: str) -> dict[str, str]:
        return {column.removeprefix(prefix): column for column in self.cells if column.startswith(prefix)}

    def _has(self, column: str) -> bool:
        return self.cells.get(column, "").lower() not in MISSING

    def _value(self, column: str) -> float | None:
        """The cell's number, if it is one. A number with the other decimal mark is none: that may part thousands."""
        text = self.cells[column].replace("\N{MINUS SIGN}", "-")
        if self.decimal_comma:
            text = text.translate(str.maketrans(",.", ".,"))
        digits = text.removesuffix("%").rstrip()
        if not NUMBER.fullmatch(digits):
            return None
        return float(digits) / 100 if text.endswith("%") else float(digits)

    def _option(self, column: str) -> Any:
        value = self._value(column)
        if value is None:
            return None if self.cells[column] == "None" else self.cells[column]
        return int(value) if value.is_integer() else value

    def _answer(self, column: str) -> bool | None:
        if not self._has(column):
            return None
        if self.cells[column].lower() not in ANSWERS:
            raise self._mistake(column, "true or false")
        return ANSWERS[self.cells[column].lower()]

    def _number(self, column: str) -> float:
        value = self._value(column)
        if value is None:
            example = "1234,5" if self.decimal_comma else "1234.5"
            raise self._mistake(column, f"a number, written as in {example}")
        return value

    def _share(self, column: str, least: int) -> float:
        value = self._number(column)
        if not least <= value <= 1:
            raise self._mistake(column, f"a share from {least} to 1, or a percentage with its % sign")
        return value

    def _whole(self, column: str, least: int) -> int:
        value = self._number(column)
        could_be_thousands = re.fullmatch(r"\d+[.,]000", self.cells[column])  # 10,000 or 10.000, and hardly 10
        if could_be_thousands or not (math.isfinite(value) and value.is_integer() and value >= least):
            raise self._mistake(column, f"a whole number from {least} up, in digits alone")
        return int(value)

    def _mistake(self, column: str, wanted: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {column} is {self.cells[column]!r}; wanted is {wanted}")
