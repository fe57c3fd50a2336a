"""What a model knows of its data. Training derives it, a checkpoint stores it, and later data conforms to it."""

import math
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from spectrum_core.data.dataset import Dataset, Split
from spectrum_core.data.lazy import as_float, chunks_of, part_of, spread_over
from spectrum_core.data.readers import Expected
from spectrum_core.matching.copies import NEW, Identified, copies_of, digest_of_all, digests, first_places
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.seeding import derived_seed

RANGE_SAMPLES = 4096  # enough to tell how large a view's samples are
FAINT_QUANTILE = 0.01
QUICK_SEARCH = 2**25  # pairs of samples. Up to here, training itself looks for near copies, in under a second


class Role(IntEnum):
    """What a run made of a row of its data."""

    NEW = NEW  # its data had no such row
    TRAINED = 0
    VALIDATED = 1
    HELD_OUT = 2
    UNUSED = 3  # --train-size left it out


USED = Role.TRAINED, Role.VALIDATED


@dataclass(frozen=True)
class Division:
    """How a run divides its data."""

    train_size: int | None = None
    seed: int = 0
    validation: float = 0.0  # the share that a classifier sets aside. A VAE's promise covers all its training split

    def apply(self, dataset: Dataset) -> Dataset:
        """The splits that a run sees: with a test split, and no more training samples than it asks for."""
        return dataset.with_test_split().subset(self.train_size, self.seed)

    def roles(self, dataset: Dataset) -> Tensor:
        """The `Role` of each row of the training split, and then of the test split."""
        count, total = len(dataset.train), sum(map(len, dataset.splits))
        # Dividing the rows' numbers, in place of the samples, shows where each row goes.
        train = Split((torch.arange(count),), dataset.train.labels)
        test = None if dataset.test is None else Split((torch.arange(count, total),), None)
        divided = self.apply(replace(dataset, train=train, test=test))
        (used,), (held_out,) = divided.train.views, divided.held_out.views
        _, aside = divided.train.divide(self.validation, self.seed)
        roles = torch.full((total,), Role.UNUSED, dtype=torch.int8)
        roles[used] = Role.TRAINED
        roles[used[aside]] = Role.VALIDATED
        roles[held_out] = Role.HELD_OUT
        return roles


@dataclass(frozen=True)
class Rows:
    """Every row of a run's data, in the source's order, at 14 bytes each. A row's index here is its place."""

    digests: Tensor  # int64 [N]
    roles: Tensor  # int8 [N]
    labels: Tensor | None  # int32 [N], with -1 where a row has none
    pool: int  # the first rows, which the run divided. Any others are the source's own test split
    # bool [N]: the validation rows that copy one which trained, and the held-out rows that copy any used one.
    copies: Tensor | None  # None where the search is left to measuring

    def have(self, places: Tensor, *roles: Role) -> Tensor:
        """bool [n]: whether the row at each place has one of the roles."""
        own_roles = self.roles[places].where(places != NEW, Role.NEW)
        return torch.isin(own_roles, torch.tensor(roles, dtype=torch.int8))

    def places_of(self, *roles: Role) -> Tensor:
        return self.have(torch.arange(len(self.roles)), *roles).nonzero()[:, 0]

    @property
    def used(self) -> Tensor:
        """The places of the rows that trained or validated the model."""
        return self.places_of(*USED)

    def seeded_test(self, places: Tensor) -> Tensor:
        """bool [n]: whether the run itself held out the row at each place, for want of a test split in the source."""
        return self.have(places, Role.HELD_OUT) & (places < self.pool)

    def at_first_places(self, samples: Identified) -> Identified:
        """Equal samples all get the place of the first of them, so that a model treats them alike in any order."""
        return replace(samples, places=first_places(samples.digests, self.digests))

    def known_copies(self, places: Tensor) -> Tensor:
        """bool [n], with no search: which validation and test rows at `places` are known to be copies."""
        if self.copies is not None:
            return self.copies[places]
        digests, trained = self.digests[places], self.digests[self.places_of(Role.TRAINED)]
        return self.have(places, Role.VALIDATED, Role.HELD_OUT) & torch.isin(digests, trained)

    @property
    def class_counts(self) -> Tensor | None:
        """[C]: in the rows that the run divided."""
        return None if self.labels is None else self.labels[: self.pool].bincount()


@dataclass(frozen=True)
class ViewSchema:
    name: str | None  # None where a checkpoint of version 1 or 2 did not keep it
    shape: tuple[int, ...]
    columns: tuple[str, ...] = ()  # the features' names, where a table gave them
    low: Tensor | None = None  # [F]: each feature's least value in training. Images are always in [0, 1]
    high: Tensor | None = None
    faintest: float = 0.0  # nearly every training sample that is not blank has a value at least this large

    @classmethod
    def of(cls, name: str, view: Tensor, columns: tuple[str, ...]) -> "ViewSchema":
        """`view` holds training samples that have it."""
        if not len(view):
            return cls(name, tuple(view.shape[1:]), columns)
        some = part_of(view, spread_over(len(view), RANGE_SAMPLES))
        sizes = torch.cat([as_float(chunk).flatten(1).abs().amax(1) for chunk in chunks_of(some)])
        faintest = float(sizes[sizes > 0].quantile(FAINT_QUANTILE)) if sizes.any() else 0.0
        if view.ndim > 2:
            return cls(name, tuple(view.shape[1:]), faintest=faintest)
        low, high = torch.full(view.shape[1:], math.inf), torch.full(view.shape[1:], -math.inf)
        for chunk in chunks_of(view):
            low, high = low.minimum(chunk.amin(0)), high.maximum(chunk.amax(0))
        return cls(name, tuple(view.shape[1:]), columns, low, high, faintest)


@dataclass(frozen=True, kw_only=True)
class Schema:
    source: str  # a set's name, an absolute path, or the name of a program's data
    from_python: bool
    options: ReadingOptions  # how it was read and scaled
    reading: dict[str, Any] | None  # what the reader needs to read other data like it
    views: tuple[ViewSchema, ...]
    classes: tuple[str, ...]
    label_values: tuple[str, ...]  # see `Dataset`
    division: Division
    fingerprint: str  # of the training split, in its order. Resuming needs the very same
    rows: Rows | None  # None in a checkpoint of version 1 or 2, until its unchanged training data is found

    @classmethod
    def of(cls, dataset: Dataset, division: Division, options: ReadingOptions, search: bool = True) -> "Schema":
        """Of the whole `dataset`, before it is divided. With `search`, small data is searched for copies now."""
        train, names = dataset.train, dataset.view_names
        columns = dataset.columns or [()] * len(names)
        present = map(train.where_present, range(len(names)))
        return cls(
            source=dataset.source,
            from_python=dataset.from_python,
            options=ReadingOptions.from_values(vars(options)),
            reading=dataset.reading,
            views=tuple(map(ViewSchema.of, names, present, columns)),
            classes=dataset.classes,
            label_values=dataset.label_values or dataset.classes,
            division=division,
            fingerprint=division.apply(dataset).train.fingerprint(),
            rows=_rows_of(dataset, division.roles(dataset), search),
        )

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Schema":
        """`stored` is `dataclasses.asdict` of a schema."""
        parts: dict[str, Any] = {
            "options": ReadingOptions.from_values(stored["options"]),
            "views": tuple(ViewSchema(**view) for view in stored["views"]),
            "division": Division(**stored["division"]),
            "rows": stored["rows"] and Rows(**stored["rows"]),
        }
        return cls(**stored | parts)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(view.shape for view in self.views)

    @property
    def columns(self) -> tuple[tuple[str, ...], ...]:
        return tuple(view.columns for view in self.views)

    @property
    def known_rows(self) -> Rows:
        assert self.rows is not None, "complete the schema first"
        return self.rows

    @property
    def expected(self) -> Expected:
        """What a reader is told."""
        return Expected(**{part.name: getattr(self, part.name) for part in fields(Expected)})

    def options_at(self, source: str) -> DataOptions:
        """How to read the training data, which lies at `source`. The reader remembers the labels and the views."""
        return DataOptions.from_values(vars(self.options) | {"data": source, "label": None})

    def content_digest(self, with_labels: bool) -> str:
        """Text that is the same for the same samples, in any order and container, and however a run divided them.

        `with_labels`, they must also have the same labels, and the source must give the same ones as its test split.
        """
        rows = self.known_rows
        if not with_labels or rows.labels is None:
            return digest_of_all(rows.digests)
        of_classes = torch.tensor([*map(derived_seed, self.classes), 0])  # the last is for -1, which is no label
        in_test_split = torch.arange(len(rows.digests)) >= rows.pool
        return digest_of_all((rows.digests ^ of_classes[rows.labels]) + in_test_split)


def _rows_of(dataset: Dataset, roles: Tensor, search: bool) -> Rows:
    labels = None if dataset.train.labels is None else dataset.all_labels.int()
    rows = Rows(digests_of(dataset), roles, labels, pool=len(dataset.train), copies=None)
    used, trained = rows.used, rows.places_of(Role.TRAINED)
    validated, held_out = rows.places_of(Role.VALIDATED), rows.places_of(Role.HELD_OUT)
    if not search or len(used) * (len(validated) + len(held_out)) > QUICK_SEARCH:
        return rows
    whole = dataset.train if dataset.test is None else dataset.train.followed_by(dataset.test)
    everything = Identified(whole, rows.digests, torch.arange(len(roles)))
    copies = torch.zeros(len(roles), dtype=torch.bool)
    for suspects, originals in ((validated, trained), (held_out, used)):
        copies[suspects] = copies_of(everything[suspects], everything[originals], len(dataset.classes))
    return replace(rows, copies=copies)


def digests_of(dataset: Dataset) -> Tensor:
    """Of the training split's samples, and then the test split's."""
    return torch.cat([digests(split.views) for split in dataset.splits])
