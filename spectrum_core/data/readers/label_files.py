"""Labels that lie in a file of their own: an array, a column, or a table of names and labels."""

import unicodedata
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from mdl_tools.errors import require
from spectrum_core.data.readers.array_files import mapped

if TYPE_CHECKING:  # pandas takes a while to import, so only a table does
    from spectrum_core.data.readers.tables import Table

MISSING = ("", "nan", "NaN")


def read_label_table(path: Path) -> "Table":
    """One column of labels, which may follow one that names the rows."""
    from spectrum_core.data.readers.cells import read_cells
    from spectrum_core.data.readers.tables import LABEL_NAMES, Table

    if path.suffix.lower() == ".npy":
        array = np.atleast_1d(mapped(path).squeeze())
        return Table(path, np.arange(len(array)), np.ones(len(array), bool), labels=np.array(array))
    cells = read_cells(path, LABEL_NAMES, as_text=True)
    frame = cells.frame.dropna(axis=1, how="all").fillna("")
    require(frame.size, f"{path} has a header and no labels")
    require(
        frame.shape[1] in (1, 2),
        f"{path} has {frame.shape[1]} columns; wanted is one of labels, which may follow one that names the rows",
    )
    text, lines = np.char.strip(frame.to_numpy(str)), frame.index.to_numpy()
    if cells.header and frame.shape[1] == 2 and cells.header[frame.columns[0]].lower() in LABEL_NAMES:
        text = text[:, ::-1]
    if cells.header is None and _is_heading(text[:, -1]):
        text, lines = text[1:], lines[1:]
    names = text[:, 0] if text.shape[1] == 2 else None
    return Table(path, lines, (text != "").any(axis=1), labels=text[:, -1], names=names)


def _is_heading(labels: np.ndarray) -> bool:
    """A word that comes first and never again, among classes that all repeat."""
    classes, counts = np.unique(labels[1:][labels[1:] != ""], return_counts=True)
    return bool(labels[0][:1].isalpha() and labels[0] not in classes and len(counts) and counts.min() > 1)


def as_labels(labels: np.ndarray, path: Path, lines: np.ndarray) -> np.ndarray:
    """The labels from those lines of a file: numbers if all are, so that 10 comes after 9."""
    if labels.dtype.kind != "U" or labels.ndim > 1:
        return labels
    missing = np.isin(labels, MISSING)
    require(
        not missing.any(),
        f"{path} has no label in line {lines[missing.argmax()]}; fill it, or remove that sample",
    )
    try:
        return np.char.replace(labels, ",", ".").astype(float)
    except ValueError:
        return np.array([unicodedata.normalize("NFC", label) for label in labels])  # é has two spellings


def labels_in_order(path: Path) -> np.ndarray:
    table = read_label_table(path)
    return as_labels(np.asarray(table.labels)[table.filled], path, table.lines[table.filled])


def labels_of_files(path: Path, files: list[str], required: bool) -> np.ndarray | None:
    """Each image's label, from a table that names it by the end of its path, with or without the suffix."""
    table = read_label_table(path)
    require(table.names is not None, f"{path} needs two columns for images: each file's name, and then its label")
    assert table.names is not None
    row_of = {name.replace("\\", "/"): row for row, name in enumerate(table.names) if name}
    require(len(row_of) == np.count_nonzero(table.names), f"{path} names a file twice")
    rows = [next((row_of[name] for name in _spellings(file) if name in row_of), -1) for file in files]
    if -1 in rows:
        require(not required, f"{path} has no row for the image {files[rows.index(-1)]}")
        return None
    require(len(set(rows)) == len(rows), f"a name in {path} fits several images; give each one's path in the folder")
    return as_labels(np.asarray(table.labels)[rows], path, table.lines[rows])


def _spellings(file: str) -> list[str]:
    parts = PurePosixPath(file).parts
    endings = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
    return [str(spelling) for ending in endings for spelling in (ending, ending.with_suffix(""))]
