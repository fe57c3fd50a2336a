"""One table or several, a view each, with their rows paired up."""

from pathlib import Path

import numpy as np

from mdl_tools.errors import InputError, require
from spectrum_core.data.readers.array_files import mapped
from spectrum_core.data.readers.label_files import MISSING, as_labels, read_label_table
from spectrum_core.data.readers.request import Found, Request, view_key
from spectrum_core.data.readers.tables import Table, column_names, read_table


def read_tables(splits: dict[str, list[Path]], request: Request, label_files: dict[str, Path]) -> Found:
    """`splits` holds each split's files, one a view. A view may be an `.npy` file too."""
    found, columns = Found({}), request.columns if len(request.columns) == len(splits["train"]) else ()
    view_names = [path.stem for path in splits["train"]]
    require(len(set(view_names)) == len(view_names), f"the views {', '.join(view_names)} need distinct names")
    for split, paths in splits.items():
        wanted = columns or [()] * len(paths)
        views = [_view(path, request.label, w, gaps=len(paths) > 1) for path, w in zip(paths, wanted, strict=True)]
        if request.label_may_lack and not any(wanted) and _lost_a_feature(views, request.shapes):
            views = [_view(path, None, (), gaps=len(paths) > 1) for path in paths]
        tables = views + ([read_label_table(label_files[split])] if split in label_files else [])
        rows = _paired_rows(tables)
        for name, view, kept in zip(view_names, views, rows, strict=False):
            assert view.features is not None
            whole = len(kept) == len(view.features)  # a mapped file then stays mapped
            found.arrays[view_key(split, name, len(views))] = view.features if whole else view.features[kept]
            if view.columns:
                found.columns[view_key(split, name, len(views))] = view.columns
        named = [(t, t.names[kept]) for t, kept in zip(tables, rows, strict=True) if t.names is not None]
        if (names := _agreed(named, "name")) is not None:
            found.arrays[f"names_{split}"] = names
        needs_them = request.for_training and split == "train" and not request.label_may_lack
        if (labels := _labels(tables, rows, may_be_blank=not needs_them)) is not None:
            found.arrays[f"y_{split}"] = labels
        elif request.label and needs_them:
            named_so = "" if paths[0].suffix.lower() == ".npy" else f"; its columns are {column_names(paths[0])}"
            raise InputError(f"--label {request.label} is neither a file nor a column of {paths[0]}{named_so}")
        found.notes += [note for table in tables for note in table.notes if note not in found.notes]
        columns = columns or tuple(view.columns for view in views)
    return found


def _view(path: Path, label: str | None, wanted: tuple[str, ...], gaps: bool) -> Table:
    if path.suffix.lower() != ".npy":
        return read_table(path, label, wanted, gaps)
    array = np.atleast_1d(mapped(path))
    return Table(path, np.arange(len(array)), np.ones(len(array), bool), array)


def _lost_a_feature(views: list[Table], shapes: tuple[tuple[int, ...], ...]) -> bool:
    """With no header, the labels' column is known only by its number. In new samples, a feature may have that."""
    return any(
        view.labels is not None and (np.asarray(view.features).shape[1] + 1,) == shape
        for view, shape in zip(views, shapes, strict=False)
    )


def _paired_rows(tables: list[Table]) -> list[np.ndarray]:
    """The rows of each table that are samples.

    An empty row is only a spacer where each table is complete without it, which the labels' count tells, or where it
    is empty in all tables. Otherwise it stands for an absent view.
    """
    filled = [np.flatnonzero(table.filled) for table in tables]
    has_labels = any(table.labels is not None for table in tables)
    if has_labels and len({len(rows) for rows in filled}) == 1:
        return filled
    rows = np.unique(np.concatenate(filled))
    if any(len(table.filled) <= rows[-1] for table in tables):
        counts = ", ".join(f"{table.path.name} has {len(own):,}" for table, own in zip(tables, filled, strict=True))
        raise InputError(
            f"the rows in {tables[0].path.parent} do not pair up: {counts}. Each file needs a row for each sample, "
            "an empty one where its view is absent"
        )
    return [rows] * len(tables)


def _labels(tables: list[Table], rows: list[np.ndarray], may_be_blank: bool) -> np.ndarray | None:
    """Where several tables have the column, they must agree. New samples may have it, and leave it blank."""
    labelled = [(table, kept) for table, kept in zip(tables, rows, strict=True) if table.labels is not None]
    columns = [(table, np.asarray(table.labels)[kept]) for table, kept in labelled]
    labels = _agreed(columns, "label")
    if labels is None or (may_be_blank and np.isin(labels.astype(str), MISSING).any()):
        return None
    first, kept = labelled[0]
    return as_labels(labels, first.path, first.lines[kept])


def _agreed(columns: list[tuple[Table, np.ndarray]], what: str) -> np.ndarray | None:
    """The text that several tables give for each sample. An absent view's may be empty."""
    if not columns:
        return None
    (first, agreed), *others = columns
    for table, column in others:
        differs = (column != agreed) & (column != "") & (agreed != "")
        row = differs.argmax()
        require(
            not differs.any(),
            f"the rows of {first.path.name} and {table.path.name} do not pair up: sample {row + 1} has the {what} "
            f"{agreed[row]} in one, and {column[row]} in the other; put them in the same order",
        )
        agreed = np.where(agreed == "", column, agreed)
    return agreed
