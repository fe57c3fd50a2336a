"""The one way in for a trained model's data: matched by name, scaled as in training, and known row by row."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor

from mdl_tools.errors import listed, require
from spectrum_core.data.dataset import Dataset, Split, shown_shapes
from spectrum_core.data.sources import Data, as_dataset, column_order
from spectrum_core.matching.copies import NEW, Identified, first_places
from spectrum_core.matching.ranges import require_familiar
from spectrum_core.matching.schema import Schema, ViewSchema, digests_of

NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Conformed:
    dataset: Dataset  # with the model's views, columns and class numbers, and the user's own splits
    digests: Tensor  # int64 [N], for the training split and then the test split
    places: Tensor  # [N]: see `Identified`
    order: list[int] | None  # with the views side by side, the user's value j is the model's value order[j]
    is_own: bool  # whether it is the run's data: a part of it, or nearly all of it with more

    @property
    def in_test_split(self) -> Tensor:
        return torch.arange(len(self.places)) >= len(self.dataset.train)

    def __getitem__(self, rows: Tensor) -> Identified:
        """`rows` count through both splits. Those are joined only where both are needed, since that copies them."""
        rows, train = torch.arange(len(self.places))[rows], self.dataset.train
        size = len(train)
        if (rows < size).all():
            return Identified(train, self.digests[:size], self.places[:size])[rows]
        if (rows >= size).all():
            return Identified(self.dataset.held_out, self.digests[size:], self.places[size:])[rows - size]
        return Identified(train.followed_by(self.dataset.held_out), self.digests, self.places)[rows]


def conform(schema: Schema, data: Data, *, classifies: bool, needs_labels: bool = False) -> Conformed:
    """`data` as the model with this schema takes it, and which of its rows the model has seen.

    Arguments:
        classifies: Whether the model is a classifier, which says nothing of values far from its training's.
        needs_labels: Whether labels that the model cannot use are an error. Otherwise they are left as they are.
    """
    given = as_dataset(data, needs_labels=needs_labels, expected=schema.expected)
    dataset, order, is_guess = in_model_order(schema, given)
    dataset = with_model_classes(schema, dataset, strictly=needs_labels)
    found = digests_of(dataset)
    places = torch.full_like(found, NEW) if schema.rows is None else _places(found, dataset, schema)
    is_known = places != NEW
    require(
        not is_guess or is_known.any(),  # a known sample proves the order
        f"{given.source} has the views {listed(given.view_names)}, and the model {_view_names(schema)}; "
        "name the model's views, in their order, with --sources",
    )
    is_mostly_known = 2 * len(found[is_known].unique()) > len(found.unique())
    has_nearly_all = schema.rows is not None and int(is_known.sum()) >= NEARLY_ALL * len(schema.rows.digests)
    conformed = Conformed(dataset, found, places, order, is_own=is_mostly_known or has_nearly_all)
    if not is_known.all() and (classifies or schema.options.pixel_range):
        _require_familiar_views(conformed[~is_known].samples, dataset, schema, only_images=not classifies)
    return conformed


def _require_familiar_views(new: Split, dataset: Dataset, schema: Schema, only_images: bool) -> None:
    black, _ = schema.options.pixel_range or (0, 1)
    for k, known in enumerate(schema.views):
        what = f"the view {dataset.view_names[k]} of {dataset.source}" if len(new.views) > 1 else dataset.source
        if new.views[k].ndim == 4 or not only_images:
            require_familiar(new.where_present(k), known, what, is_centred=black < 0)


def in_model_order(schema: Schema, given: Dataset) -> tuple[Dataset, list[int] | None, bool]:
    """The data with the model's views and columns; `Conformed.order`; and whether the views' order is a guess."""
    views, is_guess = _view_order(schema, given)
    shapes = [given.train.shapes[k] for k in views]
    named = given.columns or [()] * len(views)
    columns = [
        _column_order(schema, named[k], known, given.source) for k, known in zip(views, schema.views, strict=True)
    ]
    require(shapes == list(schema.shapes), _other_shapes(given.source, shapes, schema))
    if views == sorted(views) and not any(columns):
        return given, None, is_guess

    def reordered(split: Split) -> Split:
        ordered = (split.views[k][:, own] if own else split.views[k] for k, own in zip(views, columns, strict=True))
        return replace(split, views=tuple(ordered), present=None if split.present is None else split.present[:, views])

    # With the user's views side by side, where each of the model's values lies among them.
    starts = [0, *accumulate(map(math.prod, given.train.shapes))]
    theirs = []
    for k, own in zip(views, columns, strict=True):
        within_view = own or range(starts[k + 1] - starts[k])
        theirs += [starts[k] + j for j in within_view]
    dataset = given.mapped(reordered, view_names=tuple(given.view_names[k] for k in views), columns=schema.columns)
    return dataset, torch.tensor(theirs).argsort().tolist(), is_guess


def _view_order(schema: Schema, given: Dataset) -> tuple[list[int], bool]:
    """Which of the given views is each of the model's: by name, else by columns, else as the user ordered them.

    It also says whether that order is only a guess.
    """
    count = len(given.view_names)
    in_views = f", in the views {_view_names(schema)}" if len(schema.views) > 1 else ""
    require(count == len(schema.views), _other_shapes(given.source, given.train.shapes, schema) + in_views)
    names = [name.casefold() for name in given.view_names]
    known = [(view.name or "").casefold() for view in schema.views]
    column_sets, known_sets = ([repr(sorted(columns)) for columns in data.columns] for data in (given, schema))
    for own, wanted in ((names, known), (column_sets, known_sets)):
        if sorted(own) == sorted(wanted) and len(set(own)) == len(own):
            return [own.index(name) for name in wanted], False

    in_order = list(range(count))
    has_misplaced_name = any(name != wanted and name in known for name, wanted in zip(names, known, strict=True))
    if count == 1 or (given.views_in_order and not has_misplaced_name):
        return in_order, False
    had_names = any(known) and known != list(map(str, in_order))
    shapes_tell = len(set(schema.shapes)) == count
    return in_order, had_names or not shapes_tell


def _other_shapes(source: str, shapes: Iterable[tuple[int, ...]], schema: Schema) -> str:
    return f"{source} has samples of {shown_shapes(shapes)}, but the model takes {shown_shapes(schema.shapes)}"


def _view_names(schema: Schema) -> str:
    if schema.views[0].name is None:
        return "names that only its unchanged training data can tell (see --training-data)"
    return listed(view.name for view in schema.views)


def by_column_names(schema: Schema, values: Any, view: int = 0) -> Any:
    """A DataFrame that a program gives a model itself, as an array in the model's order. All else is as it was."""
    if not hasattr(values, "columns"):
        return values
    names = tuple(map(str, values.columns))
    is_numbered = names == tuple(map(str, range(len(names))))  # pandas' default, which names nothing
    order = _column_order(schema, () if is_numbered else names, schema.views[view], "the DataFrame")
    return (values if order is None else values.iloc[:, order]).to_numpy(float)


def _column_order(schema: Schema, own: tuple[str, ...], known: ViewSchema, source: str) -> list[int] | None:
    """None where the columns stay as they are. Those of an array have no names, and go by their place."""
    require(
        not (own and known.name is None and schema.from_python),
        f"this checkpoint is of an earlier release, which kept no names of a program's columns, so those of {source} "
        "cannot be checked; pass its unchanged training data as `training_data`",
    )
    return column_order(own, known.columns, source) if own and known.columns and own != known.columns else None


def with_model_classes(schema: Schema, dataset: Dataset, strictly: bool) -> Dataset:
    """Classes go by name. Labels that nothing names go as the same labels did in training."""
    are_unnamed = (dataset.label_values or dataset.classes) == dataset.classes
    known_as = [schema.classes, schema.label_values] if are_unnamed else [schema.classes]
    if (dataset.reading or {}).get("format") == (schema.reading or {}).get("format"):
        known_as.reverse()  # it matters only where the names are numbers too
    spellings: list[Callable[[str], str]] = [str, str.casefold]  # a spreadsheet writes True as TRUE
    for known, spelling in product(known_as, spellings):
        number_of = {spelling(name): number for number, name in enumerate(known)}
        own = [spelling(name) for name in dataset.classes]
        if len(number_of) == len(known) and set(own) <= set(number_of):
            renumbered = partial(_renumbered, torch.tensor([number_of[name] for name in own], dtype=torch.long))
            return dataset.mapped(renumbered, classes=schema.classes, label_values=schema.label_values)
    unknown = [name for name in dataset.classes if name not in schema.classes]
    require(
        not strictly,
        f"{dataset.source} has classes that the model lacks: {listed(unknown, 5)}; "
        f"its own are {listed(schema.classes)}",
    )
    return dataset


def _renumbered(numbers: Tensor, split: Split) -> Split:
    return split if split.labels is None else replace(split, labels=numbers[split.labels])


def _places(found: Tensor, dataset: Dataset, schema: Schema) -> Tensor:
    """Each place goes to one sample. Of equal samples, the first with the row's label takes it, and else the first."""
    rows = schema.known_rows
    places = torch.full_like(found, NEW)
    if rows.labels is not None and dataset.classes == schema.classes:
        places = _paired_in_turn(found + dataset.all_labels, rows.digests + rows.labels)
    is_taken = torch.isin(torch.arange(len(rows.digests)), places)
    free, unplaced = (~is_taken).nonzero()[:, 0], places == NEW
    among_free = _paired_in_turn(found[unplaced], rows.digests[free])
    free_or_new = torch.cat([free, torch.tensor([NEW])])  # `NEW` is -1, and so picks the last
    places[unplaced] = free_or_new[among_free]
    return places


def _paired_in_turn(wanted: Tensor, among: Tensor) -> Tensor:
    """The place of the k-th `among` of some value for the k-th `wanted` of that value, or `NEW`."""

    def with_turns(values: Tensor) -> Tensor:
        """Each value plus 2³² times the number of equal ones before it, which makes them all differ."""
        ordered, order = values.sort(stable=True)
        turns = torch.arange(len(values)) - torch.searchsorted(ordered, ordered)
        return values.index_add(0, order, turns << 32)

    return first_places(with_turns(wanted), with_turns(among))
