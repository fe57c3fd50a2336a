"""One table: which of its columns are features, which holds the labels, and which only names the rows."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.readers.cells import NUMBER, Cells, read_cells

INDEX_NAME = re.compile(r"unnamed: \d+|#|idx|index|row|sample|name|file|file_?name|path|(.*[ _.])?id", re.IGNORECASE)
LABEL_NAMES = ("label", "labels", "class", "target", "category", "y", "gt", "truth")
LEAST_COUNTED_ROWS = 8  # in fewer rows, a feature may count 0, 1, 2 by chance
SUMMARIES = ("total", "sum", "mean", "average")  # a spreadsheet's last row
THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


@dataclass
class Table:
    """Each array has a row for each line under the header, the empty ones too."""

    path: Path
    lines: np.ndarray  # their numbers in the file
    filled: np.ndarray  # whether each holds anything
    features: np.ndarray | None = None  # [N, F], with NaN for an empty cell
    columns: tuple[str, ...] = ()  # the features' names, where a header gives distinct ones
    labels: np.ndarray | None = None  # text
    names: np.ndarray | None = None  # text, from a column that names the rows
    notes: list[str] = field(default_factory=list)


def read_table(path: Path, label: str | None, wanted: tuple[str, ...] = (), gaps: bool = False) -> Table:
    """The table's features and, if it has the column `label`, its labels.

    Arguments:
        wanted: The columns that a model was trained on. They are taken by name, and no others are.
        gaps: Whether a row may lack all its features.
    """
    known_names = (*wanted, *([label] if label and not NUMBER.fullmatch(label) else []))
    cells = read_cells(path, known_names)
    frame, names = cells.frame, _used_columns(cells)
    table = Table(path, frame.index.to_numpy(), frame.notna().any(axis=1).to_numpy(), notes=cells.notes)
    require(table.filled.any(), f"{path} has a header and no samples")
    if label and (column := _column_named(label, names, path)) is not None:
        table.labels = _text(frame[column], path, known_names)
        del names[column]

    index = [k for k, name in names.items() if _is_index(frame[k], name, is_first=k == 0)]
    if wanted and cells.header:
        features, reason = _columns_of_model(wanted, names, path), "the model was trained without"
    else:
        features, reason = [k for k in names if k not in index], "names or counts the rows"
    if index := [k for k in index if k not in features]:
        table.names = _row_names(table, _text(frame[index[0]], path, known_names))
    shown = {k: f"column {name!r}" if name else f"column {k + 1}" for k, name in names.items()}
    if left_out := [shown[k] for k in names if k not in features]:
        table.notes.append(f"Left out of {path.name} what {reason}: {listed(left_out)}.")

    require(features, f"{path} has no column of features; its columns are {column_names(path)}")
    for k in features:
        require(
            names[k],
            f"{shown[k]} of {path} has values and no name, first in line {frame[k].first_valid_index()}; "
            "the last line of text above the values must name every column",
        )
        if label is None and names[k].lower() in LABEL_NAMES:
            table.notes.append(f"The {shown[k]} is read as a feature; if it holds labels, give --label {names[k]}.")
    table.features = _numbers(cells, {k: shown[k] for k in features}, path)
    _require_whole_rows(table, [shown[k] for k in features], gaps)
    if cells.header and len({names[k] for k in features}) == len(features):
        table.columns = tuple(names[k] for k in features)
    return table


def _used_columns(cells: Cells) -> dict[int, str]:
    """Each column's name, which with no header is its number from 1. A spare separator makes no column."""
    has_values = cells.frame.notna().any()
    if cells.header:
        return {k: name for k, name in enumerate(cells.header) if name or has_values[k]}
    last = len(has_values) - 1
    return {k: str(k + 1) for k in range(last + 1) if k < last or has_values[k]}


def _row_names(table: Table, names: np.ndarray) -> np.ndarray | None:
    """An index column's text, if it tells the rows apart."""
    given, last_line = names[table.filled], table.lines[table.filled][-1]
    require(
        given[-1].lower().rstrip(":") not in SUMMARIES,
        f"line {last_line} of {table.path} is a {given[-1]}, and no sample; remove it",
    )
    return names if len(set(given)) == len(given) else None


def column_names(path: Path) -> str:
    """For a message."""
    cells = read_cells(path)
    return listed(cells.header) if cells.header else f"1 to {cells.frame.shape[1]}, since it has no header"


def _column_named(name: str, names: dict[int, str], path: Path) -> int | None:
    found = [k for k in names if names[k] == name] or [k for k in names if names[k].lower() == name.lower()]
    require(len(found) < 2, f"{path} has {len(found)} columns named {name}; rename all but one")
    return found[0] if found else None


def _columns_of_model(wanted: tuple[str, ...], names: dict[int, str], path: Path) -> list[int]:
    number_of = {name: k for k, name in names.items()}
    found = {name: number_of[name] if name in number_of else _column_named(name, names, path) for name in wanted}
    lacking = [name for name in wanted if found[name] is None]
    require(not lacking, f"{path} lacks columns that the model was trained on: {listed(lacking)}")
    return [k for k in found.values() if k is not None]


def _text(column: pd.Series, path: Path, known_names: tuple[str, ...]) -> np.ndarray:
    """A column as text, with "" for an empty cell. Among text, NA is a name like any other."""
    if pd.api.types.is_float_dtype(column):
        return np.array(["" if np.isnan(value) else f"{value:.17g}" for value in column])
    if column.isna().any():
        column = read_cells(path, known_names, as_text=True).frame[column.name]
    return np.array(["" if pd.isna(value) else str(value).strip() for value in column])


def _is_index(column: pd.Series, name: str, is_first: bool) -> bool:
    values = column.dropna()
    if is_first and not name:
        return True
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy(float)
        whole = bool(np.isfinite(numbers).all() and (numbers % 1 == 0).all())
        counts = len(values) >= LEAST_COUNTED_ROWS and np.ptp(numbers) + 1 == len(values) and values.is_unique
        return whole and (counts or bool(INDEX_NAME.fullmatch(name)))
    names_rows = is_first and len(values) > 1 and values.is_unique and all(str(v)[:1].isalpha() for v in values)
    return names_rows or bool(INDEX_NAME.fullmatch(name))


def _numbers(cells: Cells, shown: dict[int, str], path: Path) -> np.ndarray:
    """The columns in `shown`, as float64. A table has one decimal mark throughout."""
    frame = cells.frame[list(shown)]
    text = {k: frame[k].dropna().astype(str).str.strip() for k in shown if not pd.api.types.is_numeric_dtype(frame[k])}
    for k, column in text.items():
        text[k] = column = column[column != ""].replace({"True": "1", "False": "0"}).str.replace("−", "-")
        if len(bad := column[~column.str.fullmatch(NUMBER.pattern)]):
            raise InputError(
                f"{shown[k]} of {path} has {bad.iloc[0]!r} in line {bad.index[0]}, which is not a number; "
                "write the column as numbers, remove it or, if it holds the labels, name it with --label"
            )
    cells_of_text = pd.concat(text.values()) if text else pd.Series(dtype=str)
    if len(commas := cells_of_text[cells_of_text.str.contains(",")]):
        parsed_fractions = frame.drop(columns=list(text)) % 1 > 0
        has_points = parsed_fractions.any(axis=None) or cells_of_text.str.contains(".", regex=False).any()
        require(
            not has_points and (cells.separator == ";" or not commas.str.fullmatch(THOUSANDS).all()),
            f"{path} has {commas.iloc[0]!r} in line {commas.index[0]}, whose comma may mark decimals or thousands; "
            "write all numbers with a decimal point, and with no mark for thousands",
        )
    converted = {k: column.str.replace(",", ".").map(float).reindex(frame.index) for k, column in text.items()}
    return np.column_stack([converted.get(k, frame[k]).to_numpy(float) for k in shown])


def _require_whole_rows(table: Table, shown: list[str], gaps: bool) -> None:
    assert table.features is not None
    empty = np.isnan(table.features)
    excused = empty.all(axis=1) if gaps else ~table.filled
    if len(faults := np.argwhere(~np.isfinite(table.features) & ~excused[:, None])):
        row, column = faults[0]
        remedy = "fill it, or empty the whole row to mark the view absent" if gaps else "fill it, or remove that row"
        fault = "an empty cell" if empty[row, column] else "infinity"
        raise InputError(f"{shown[column]} of {table.path} has {fault} in line {table.lines[row]}; {remedy}")
