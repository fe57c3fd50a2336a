"""One table: which of its columns are features, which holds the labels, and which only names the rows."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdl_tools.errors import InputError, listed, require
from spectrum_core.data.dataset import excerpts
from spectrum_core.data.readers.cells import UNNAMED, Cells, are_row_names, name_key
from spectrum_core.data.readers.request import LABEL_NAMES, Request

ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[dD]")  # id, patient_id, PatientID
INDEX_NAME = re.compile(r"#|idx|index|level_0|row|sample|name|file|file_?name|path", re.IGNORECASE)
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median):?", re.IGNORECASE)  # a spreadsheet's last rows
CHANCE = 1e-4  # how seldom a table of real features may show what we take for an index
FEWEST_SUMMED = 8  # rows. Of fewer, the last may be the sum of the others by chance
FIRST_ROWS = 100
NEARLY_ORDERED, FEWEST_NEARLY_ORDERED = 0.9, 20  # this share of steps goes one way, in at least this many rows


class ColumnLayout(NamedTuple):
    """How a table's columns were used. The test split, and a trained model's later tables, follow it."""

    columns: tuple[str, ...]  # the features' names, or () where there was no header
    width: int  # the number of features
    left_out: dict[int, str]  # the name of each other column, by its place
    label: int | None = None  # the place of the labels
    naming: int | None = None  # the place of the column that named the rows


@dataclass
class Table:
    cells: Cells
    features: np.ndarray  # [N, F], with NaN for an empty cell
    layout: ColumnLayout
    names: np.ndarray | None  # of the rows, as text
    texts: np.ndarray | None  # the column that --text names


def read_table(cells: Cells, request: Request, known: ColumnLayout | None, gaps: bool) -> Table:
    """`known` is the layout that this table follows, and `gaps` says whether a row may lack all its features."""
    require(cells.filled.any(), f"{cells.source} has a header and no samples")
    names = cells.names()
    finder = _Finder(cells, names)
    # Of FILE:COLUMN, a column with that heading is no feature here either. A number counts the file's own columns.
    is_elsewhere = request.label_file not in (None, cells.source) and (request.label or "").isdigit()
    label = finder.find(request.label) if request.label and not is_elsewhere else None
    text = finder.find(request.text) if request.text else None
    dropped = {text, *(finder.find(name) for name in request.options.drop or ())}
    kept = {finder.find(name) for name in request.options.keep or ()}
    _require_headings(cells, [k for k in names if k not in {0, label, *dropped, *kept}])
    index = None
    if known and cells.header is None and (request.remembered or label is None) and len(names) >= known.width:
        label, index, dropped = _by_place(cells, known, len(names)) or (label, None, dropped)
    elif known and known.naming is not None:
        index = finder.find(known.left_out[known.naming])
    free = [k for k in names if k != label and k not in dropped]
    may_name = [*free, text] if text is not None and request.label_file else free  # such labels go by the rows' names
    indexes, doubtful = _indexes(cells, {k: names[k] for k in may_name if k not in kept})
    doubtful = [k for k in doubtful if k != text]

    if known and known.columns and cells.header:
        found = {name: finder.find(name, known.columns) for name in known.columns}
        lacking = [name for name, k in found.items() if k is None or k == label or k in dropped]
        require(not lacking, f"{cells.source} lacks columns that the model was trained on: {listed(lacking)}")
        names |= {k: name for name, k in found.items() if k is not None}
        features, reason = sorted(k for k in found.values() if k is not None), "the model was trained without"
    elif known and len(free) == known.width and not names[free[0]].startswith(UNNAMED):
        features, reason = free, ""
    else:
        features, reason = sorted(set(free) - set(indexes)), "names or counts the rows"
        _refuse_doubts(cells, request, {k: names[k] for k in features if k not in kept}, doubtful)
    others = sorted(set(names) - set(features))
    if left_out := [_shown(k, names[k]) for k in others if k != label and k not in dropped]:
        remedy = "" if known else " --keep makes such a column a feature."
        cells.notes.append(f"Left out of {_file_name(cells)} what {reason}: {listed(left_out)}.{remedy}")
    require(features, f"{cells.source} has no column of features among {listed(names.values())}; name one with --keep")
    if index not in others:
        index = min((k for k in indexes if k in others), key=lambda k: not ID_NAME.fullmatch(names[k]), default=None)

    if not request.as_before:
        _refuse_summaries(cells, features, others)
    _require_numbers(cells, features, names, gaps)
    if not request.as_before:
        cells.require_one_decimal_mark(features)
    columns = tuple(names[k] for k in features) if cells.header else ()
    layout = ColumnLayout(columns, len(features), {k: names[k] for k in others}, label, index)
    row_names = None if index is None else cells.column(index)
    if row_names is not None and len(set(row_names[cells.filled])) < cells.filled.sum():
        row_names = None
    texts = excerpts(cells.text([text])) if text in others else None
    return Table(cells, cells.values[:, features], layout, row_names, texts)


def _require_headings(cells: Cells, columns: list[int]) -> None:
    for k in columns:
        if cells.header and not cells.header[k]:
            raise InputError(
                f"column {k + 1} of {cells.source} has values and no name, first "
                f"{cells.place(cells.used[:, k].argmax())}; name it in the header, or give --drop {k + 1}"
            )


class _Finder:
    def __init__(self, cells: Cells, names: dict[int, str]) -> None:
        self.cells, self.exact = cells, {name: k for k, name in names.items()}
        self.exact |= {str(k + 1): k for k in names if names[k].startswith(UNNAMED) and str(k + 1) not in self.exact}
        self.alike: dict[str, list[int]] = {}
        for k, name in names.items():
            self.alike.setdefault(name_key((cells.header and cells.header[k]) or name), []).append(k)

    def find(self, name: str, beside: tuple[str, ...] = ()) -> int | None:
        """The column's place. A heading may stand twice only if `beside` has the second too, as NAME.1."""
        alike, header = self.alike.get(name_key(name), []), self.cells.header
        twice = [k for k in alike if name not in self.exact or (header and header[k] == name)]
        require(
            len(twice) < 2 or f"{name}.1" in beside,
            f"{self.cells.source} has {len(twice)} columns named {name}; rename all but one",
        )
        return self.exact.get(name, alike[0] if alike else None)


def _by_place(cells: Cells, known: ColumnLayout, width: int) -> tuple[int | None, int | None, set[int | None]] | None:
    """A table with no header has the features alone, all of training's columns, or those without the labels.

    Gives the places of the labels, of the index and of all that is left out.
    """
    if width == known.width:
        return None, None, set()
    if width == known.width + len(known.left_out):
        return known.label, known.naming, set(known.left_out)
    if known.label is None or width != known.width + len(known.left_out) - 1:
        return None
    moved = {k: k - (k > known.label) for k in known.left_out if k != known.label}
    index = None if known.naming is None else moved[known.naming]
    require(
        index is not None and are_row_names(cells.column(index)[cells.filled].tolist()),
        f"{cells.source} has no header, and one column fewer than the training table, so it is unclear which it "
        f"lacks; give it all of that table's columns, or its {known.width} features alone",
    )
    return None, index, set(moved.values())


def _indexes(cells: Cells, names: dict[int, str]) -> tuple[list[int], list[int]]:
    """The columns that name or count the rows, and those of which the values cannot tell.

    Distinct whole numbers are an index if they rise through the file, or if they lie so close together that
    measurements would have repeated: n of them with a median gap of g would show about n/(3g) ties. A heading such
    as `id` decides only where the values agree with it.
    """
    ids = {k for k in names if ID_NAME.fullmatch(names[k])}
    hinted = {k for k in names if INDEX_NAME.fullmatch(names[k])}
    indexes = {k for k in names if names[k].startswith(UNNAMED)}
    with_text = set(np.flatnonzero(cells.is_text.any(axis=0)).tolist()) & set(names)
    indexes |= {k for k in with_text if _words_name_rows(cells, k, k in ids, k in hinted)}

    values = cells.values if cells.filled.all() else cells.values[cells.filled]
    count, places = len(values), _whole_columns(values, np.array(list(names), int), ids)
    has_id, has_hint = np.isin(places, [*ids]), np.isin(places, [*hinted])
    steps = np.diff(values[:, places], axis=0)  # from each row to the next
    gaps = np.diff(np.sort(values[:, places], axis=0), axis=0)  # from each value to the next
    surprise = math.log(max(1, len(names)) / CHANCE)  # in nats: what no feature of this table shows by chance
    is_long = math.lgamma(count + 1) > surprise - 1  # whether one order among count! is that surprising

    distinct, rises = (gaps > 0).all(axis=0), (steps > 0).all(axis=0)
    crowded = (gaps == 1).all(axis=0) & is_long
    if count > 1:
        crowded |= count > 3 * np.median(gaps, axis=0) * surprise
    is_index = distinct & (crowded | has_id | (rises & (is_long | has_hint)))

    steps_one_way = np.maximum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0))
    share = NEARLY_ORDERED if count >= FEWEST_NEARLY_ORDERED else 1
    is_ordered = is_long & (steps_one_way >= share * (count - 1))
    is_doubtful = ~is_index & (has_id | has_hint | is_ordered)
    return sorted({*indexes, *places[is_index].tolist()}), places[is_doubtful].tolist()


def _words_name_rows(cells: Cells, k: int, is_id: bool, is_hinted: bool) -> bool:
    """For a column with text. Under a heading such as `id` or `name` most must differ, and in the first column all."""
    count = int(cells.filled.sum())
    is_mostly_text = 2 * cells.is_text[:, k].sum() > count
    if not (k == 0 or is_id or (is_hinted and is_mostly_text)):
        return False
    words = cells.column(k)[cells.filled]
    distinct = len(set(words))
    all_differ = distinct == count > 1 and all(word[:1].isalpha() for word in words)
    return all_differ or ((is_id or is_hinted) and 2 * distinct > count)


def _whole_columns(values: np.ndarray, places: np.ndarray, ids: set[int]) -> np.ndarray:
    """Those of the `places` that hold whole numbers, mostly distinct ones unless they are among the `ids`."""
    top = np.sort(values[:FIRST_ROWS, places], axis=0)  # most columns show at once that they are no index
    distinct = (np.diff(top, axis=0) > 0).sum(axis=0) + 1
    is_varied = 2 * distinct > len(top)
    places = places[_is_whole(top).all(axis=0) & (is_varied | np.isin(places, [*ids]))]
    return places[_is_whole(values[:, places]).all(axis=0)]


def _refuse_doubts(cells: Cells, request: Request, features: dict[int, str], doubtful: list[int]) -> None:
    """An index or the labels among the features would give a false accuracy, and so would a feature that is lost."""
    for k in doubtful:
        raise InputError(
            f"the whole numbers in {_shown(k, features[k])} of {cells.source} may be a feature, or may only name the "
            f"rows; give --keep {features[k]} or --drop {features[k]}"
        )
    keys = {name.lower(): k for k, name in features.items()}
    if "x" in keys:  # then y is a coordinate
        keys.pop("y", None)
    suspects = [] if request.label else [keys[key] for key in LABEL_NAMES if key in keys]
    for k in suspects:
        values, name = cells.values[cells.filled, k], features[k]
        if _is_whole(values).all() and 2 * len(np.unique(values)) <= len(values):
            raise InputError(
                f"column {name!r} of {cells.source} may be a feature, or hold labels; "
                f"give --label {name}, --drop {name} or --keep {name}"
            )


def _refuse_summaries(cells: Cells, features: list[int], others: list[int]) -> None:
    last = np.flatnonzero(cells.filled)[-3:]
    sums_above, last_row = np.nansum(cells.values[: last[-1]], axis=0)[features], cells.values[last[-1], features]
    can_tell = cells.filled.sum() >= FEWEST_SUMMED and np.count_nonzero(last_row) > 1
    if can_tell and np.allclose(sums_above, last_row, rtol=1e-4, atol=0):
        raise InputError(f"the row {cells.place(last[-1])} of {cells.source} is the total of those above; remove it")
    for k in (k for k in others if cells.is_text[last, k].any()):
        words = Cells.text(cells, [k])[:, 0]
        for row in last:
            if SUMMARY.fullmatch(words[row]) and (words == words[row]).sum() == 1:
                raise InputError(f"the row {cells.place(row)} of {cells.source} is a {words[row]}; remove it")


def _require_numbers(cells: Cells, features: list[int], names: dict[int, str], gaps: bool) -> None:
    used = cells.used[:, features]
    excused = ~used.any(axis=1) if gaps else ~cells.filled
    for faults in (cells.is_text[:, features], ~np.isfinite(cells.values)[:, features] & ~excused[:, None]):
        if not faults.any():
            continue
        row, column = np.unravel_index(faults.argmax(), faults.shape)
        k, place = features[column], cells.place(int(row))
        if cells.is_text[row, k]:
            fault = (
                f"{cells.text([k])[row, 0]!r} {place}, which is not a number; write it in digits alone, with no unit "
                f"or mark for thousands. If the column holds the labels, give --label {names[k]}; if the rows' text, "
                f"--text {names[k]}"
            )
        else:
            fault = f"{'infinity' if used[row, column] else 'an empty cell'} {place}; fill it, or "
            fault += "empty the whole row to mark the view absent" if gaps else "remove that row"
        raise InputError(
            f"{_shown(k, names[k])} of {cells.source} has {fault}. --drop {names[k]} leaves the column out"
        )


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (np.floor(values) == values)


def _shown(place: int, name: str) -> str:
    return f"column {place + 1}" if name.startswith(UNNAMED) else f"column {name!r}"


def _file_name(cells: Cells) -> str:
    return getattr(cells.source, "name", cells.source)
