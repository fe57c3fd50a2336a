"""One table or several, a view each, with their rows paired up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.readers.array_files import mapped
from spectrum_core.data.readers.cells import NUMBER, Cells, TextCells, name_key, read_parquet
from spectrum_core.data.readers.columns import ColumnLayout, Table, read_table
from spectrum_core.data.readers.label_files import LabelTable, label_fault, missing_labels
from spectrum_core.data.readers.request import Found, Request


def read_tables(splits: Mapping[str, Mapping[str, Any]], request: Request) -> Found:
    """`splits` holds each split's views by their keys. A view is a file, a DataFrame or an array."""
    found, layouts = Found({}), _model_layouts(request)
    asked = dict.fromkeys(request.options.drop or (), "--drop") | dict.fromkeys(request.options.keep or (), "--keep")
    if request.options.text:
        asked[request.options.text] = "--text"
    for split, given in splits.items():
        views = {key: _view(key, view, k, len(given), layouts, request) for k, (key, view) in enumerate(given.items())}
        tables = {key: view for key, view in views.items() if isinstance(view, Table)}
        rows = dict(zip(views, _paired_rows(given, views, request), strict=True))
        for key, view in views.items():
            values = view.features if isinstance(view, Table) else view
            found.arrays[key] = values if len(rows[key]) == len(values) else values[rows[key]]  # or it stays mapped
        for key, table in tables.items():
            found.notes += [note for note in table.cells.notes if note not in found.notes]
            if table.layout.columns:
                found.columns[key] = table.layout.columns
        if names := [(table.cells, table.names[rows[key]]) for key, table in tables.items() if table.names is not None]:
            found.arrays[f"names_{split}"] = _agreed(names, "name")
        if texts := [table.texts[rows[key]] for key, table in tables.items() if table.texts is not None]:
            found.arrays[f"text_{split}"] = texts[0]
        labels = []
        for key, table in tables.items():
            if table.layout.label is not None:
                text, fault = _labels(table.cells, table.layout.label, rows[key], request)
                labels.append((table.cells, text))
        if labels:
            agreed = _agreed(labels, "label")
            found.put_labels(split, agreed, agreed == "", fault, request)
            found.written.add(f"y_{split}")
        if split == next(iter(splits)):
            _require_columns(list(tables.values()), asked if request.for_training else {}, bool(labels), request)
            own = [tables[key].layout if key in tables else None for key in views]
            found.reading["tables"] = [layout and [layout.left_out, layout.label, layout.naming] for layout in own]
            layouts = layouts or [layout or ColumnLayout((), 0, {}) for layout in own]
            request = replace(request, remembered=True)
    return found


def _labels(cells: Cells, k: int, rows: np.ndarray, request: Request) -> tuple[np.ndarray, str]:
    """Column k at `rows`, with "" for a missing label; and a message on the first of those."""
    text = cells.column(k)
    missing = missing_labels(text, lambda: cells.quoted(k), request)
    first = rows[missing[rows].argmax()]
    return np.where(missing, "", text)[rows], label_fault(cells.source, cells.place(first), text[first])


def _require_columns(tables: list[Table], asked: dict[str, str], has_labels: bool, request: Request) -> None:
    """Each column that an option names must be in some table."""
    names = [name for table in tables for name in table.cells.names().values()] if asked or not has_labels else []
    where = listed(table.cells.source for table in tables)
    columns = f"its columns are {listed(names)}" + ("" if all(t.cells.header for t in tables) else ", with no header")
    has_them = has_labels or not request.label or request.label_file or request.remembered
    require(has_them, f"--label {request.label} is neither a file nor a column of {where}; {columns}")
    keys = {*map(name_key, names), *(str(k + 1) for table in tables for k in table.layout.left_out)}
    for name, option in asked.items():
        require(name_key(name) in keys or name == "1", f"{option} {name} is no column of {where}; {columns}")


def _model_layouts(request: Request) -> list[ColumnLayout]:
    model = request.model
    stored = request.recalled("tables") or [None] * len(model.shapes)
    named = model.columns or [()] * len(model.shapes)
    layouts = []
    for columns, shape, others in zip(named, model.shapes, stored, strict=False):
        left_out, label, naming = others or ({}, None, None)
        layouts.append(ColumnLayout(columns, shape[0], left_out, label, naming))
    return layouts


def _view(key: str, given: Any, place: int, views: int, layouts: Sequence[ColumnLayout], request: Request) -> Any:
    """A `Table`, or an array as it is. A table follows the layout whose columns it has, and else that of its place."""
    if isinstance(given, Path) and given.suffix.lower() == ".npy":
        return np.atleast_1d(mapped(given))
    if not isinstance(given, Path | pd.DataFrame):
        return given
    wanted = [set(map(name_key, layout.columns)) for layout in layouts]
    if isinstance(given, Path) and given.suffix.lower() not in (".parquet", ".pq"):
        stated = (request.label, request.text, *(request.options.drop or ()), *(request.options.keep or ()))
        known = {name_key(name) for name in stated if name and not NUMBER.fullmatch(name)}
        cells: Cells = TextCells(given, known.union(*wanted))
    else:
        frame = read_parquet(given) if isinstance(given, Path) else given
        frame = _with_vectors_spread(frame, {*map(name_key, request.options.drop or ())})
        header = [str(name).strip() for name in frame.columns]
        is_bare = isinstance(frame.columns, pd.RangeIndex) and any(wanted) and set(header) not in wanted
        cells = Cells(frame, given if isinstance(given, Path) else key, None if is_bare else header)
    own = set(map(name_key, cells.header or ())) if any(wanted) else set()

    def fit(k: int) -> tuple[int, bool]:
        return len(wanted[k]) if wanted[k] <= own else 0, k == place

    layout = layouts[max(range(len(layouts)), key=fit)] if layouts else None
    table = read_table(cells, request, layout, gaps=views > 1)
    index = cells.frame.index
    if table.names is None and not isinstance(cells, TextCells) and index.is_unique and views == 1:
        is_plain = index.equals(pd.RangeIndex(len(index)))
        table.names = None if is_plain else np.array([str(name) for name in index])
    return table


def _with_vectors_spread(frame: pd.DataFrame, dropped: set[str]) -> pd.DataFrame:
    """A column NAME that holds a vector of one length in each row becomes the columns NAME[1], NAME[2] and so on."""
    for name in frame.columns[(frame.dtypes == "object") & ~frame.columns.duplicated(keep=False)]:
        cells = frame[name].tolist()
        lengths = {len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in cells}
        if len(lengths) == 1 and lengths != {0} and name_key(str(name)) not in dropped:
            vectors = pd.DataFrame(cells, frame.index, [f"{name}[{k + 1}]" for k in range(max(lengths))])
            frame = pd.concat([frame.drop(columns=name), vectors], axis=1)
    return frame


def _paired_rows(given: Mapping[str, Any], views: dict[str, Any], request: Request) -> list[np.ndarray]:
    """The rows of each view that are samples.

    An empty row is only a spacer where each table is complete without it, which the labels' count tells, or where it
    is empty in all tables. Otherwise it stands for an absent view.
    """
    filled = [view.cells.filled if isinstance(view, Table) else np.ones(len(view), bool) for view in views.values()]
    own = [np.flatnonzero(rows) for rows in filled]
    rows = np.unique(np.concatenate(own))
    have_as_many = len(set(map(len, own))) == 1
    if have_as_many and len(own[0]) < len(rows):
        has_column = any(isinstance(view, Table) and view.layout.label is not None for view in views.values())
        if has_column or (request.label_file and LabelTable(request.label_file, request).likely_count == len(own[0])):
            return own
    if len(rows) and any(len(each) <= rows[-1] for each in filled):
        sizes = zip(given.items(), own, strict=True)
        counts = (f"{view.name if isinstance(view, Path) else key} has {len(each):,}" for (key, view), each in sizes)
        raise InputError(
            f"the rows of the views do not pair up: {', '.join(counts)}. Each needs a row for each sample, "
            "an empty one where its view is absent"
        )
    return [rows] * len(views)


def _agreed(columns: list[tuple[Cells, np.ndarray]], what: str) -> np.ndarray:
    """The text that several tables give for each sample. An absent view's may be empty."""
    (first, agreed), *others = columns
    for cells, column in others:
        differs = (column != agreed) & (column != "") & (agreed != "")
        row = differs.argmax()
        require(
            not differs.any(),
            f"the rows of {first.source} and {cells.source} do not pair up: sample {row + 1} has the {what} "
            f"{agreed[row]} in one, and {column[row]} in the other; put them in the same order",
        )
        agreed = np.where(agreed == "", column, agreed)
    return agreed
