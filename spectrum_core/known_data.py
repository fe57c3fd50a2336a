"""What a trained model knows of its data: which samples trained it, and which it may be tested on.

docs/new-data.md gives the rules. No split is ever drawn again: a row's role comes from its digest.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from torch import Tensor

from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data import Data, Dataset, as_dataset
from spectrum_core.data.dataset import seeded_split_note
from spectrum_core.data.readers import NAMES
from spectrum_core.matching.completion import completed
from spectrum_core.matching.conform import Conformed, conform
from spectrum_core.matching.copies import NEW, Identified
from spectrum_core.matching.held_out import Splits, held_out_of, splits_of
from spectrum_core.matching.schema import USED, Role, Rows
from spectrum_core.options import DataOptions

SplitName = Literal["train", "test"]


@dataclass(frozen=True)
class Selection:
    """The samples that a model is applied to, in the user's order."""

    rows: Identified
    of: Conformed
    is_training_split: bool  # whether the user asked for the very rows that trained or validated the model
    notes: tuple[str, ...]


class KnownData:
    """The one way in for a trained model's data.

    Arguments:
        training_data: Where the model's training data is, if it has moved or was passed from Python.
    """

    def __init__(self, checkpoint: Checkpoint, training_data: Data | None = None) -> None:
        self.schema, self.stated = checkpoint.schema, training_data
        self.classifies = checkpoint.kind == "classifier"
        unfinished = f"Training is unfinished, at step {checkpoint.step}; --resume goes on with it."
        self.notes = () if checkpoint.finished else (unfinished,)

    def source(self, remedy: str = "--training-data") -> Data:
        """The training data, where the user says that it is, or else where it was. `remedy` is the flag that says."""
        if isinstance(self.stated, str | os.PathLike):
            return self.schema.options_at(os.fspath(self.stated))
        if self.stated is not None:
            return self.stated
        source, keyword = self.schema.source, remedy.removeprefix("--").replace("-", "_")
        require(
            not self.schema.from_python,
            f"the training data ({source}) was passed from Python, and a checkpoint holds no samples; "
            f"pass the same object as `{keyword}`, or name a file of it with {remedy}",
        )
        require(
            source in NAMES or Path(source).exists(),
            f"the training data is not at {source}; say where it is with {remedy}",
        )
        return self.schema.options_at(source)

    def conform(self, data: Data, needs_labels: bool = False) -> Conformed:
        """`data` as the model takes it, and which of its rows the model has seen."""
        if self.schema.rows is None:
            with suppress(InputError):  # what needs the rows refuses later
                source = self.source()
                if not (isinstance(data, DataOptions) and data == source):  # or it would be read twice
                    self._complete(as_dataset(source, needs_labels=False, expected=self.schema.expected))
        dataset = as_dataset(data, needs_labels=needs_labels, expected=self.schema.expected)
        if self.schema.rows is None:
            self._complete(dataset)
        return conform(self.schema, dataset, classifies=self.classifies, needs_labels=needs_labels)

    def _complete(self, dataset: Dataset) -> None:
        self.schema = completed(self.schema, dataset) or self.schema

    @property
    def rows(self) -> Rows:
        require(
            self.schema.rows is not None,
            "this checkpoint is of an earlier release, which kept only a fingerprint of its training data "
            f"({self.schema.source}), and that data was not found unchanged; without it, no sample can be shown to be "
            "new to the model. Give it with --training-data, or train again",
        )
        return self.schema.known_rows

    def training(self, given: Conformed | None = None, least_share: float = 0.5) -> tuple[Identified, Conformed]:
        """The rows that trained or validated the model, in training's order, and the data in which they were found.

        That is the stated training data, or else `given` or the remembered source, whichever has more of them.
        It must have `least_share` of them.
        """
        candidates = [given] if given is not None and self.stated is None else []
        failure = None
        if not (candidates and self.holds_all_used(candidates[0])):
            try:
                candidates.append(self.conform(self.source()))
            except InputError as error:
                if not candidates:
                    raise
                failure = error
        home = max(candidates, key=lambda candidate: len(self._used_in(candidate)))
        found, wanted = self._used_in(home), len(self.rows.used)
        if len(found) < least_share * wanted:
            raise failure or InputError(
                f"{wanted - len(found):,} of the {wanted:,} samples that the model was trained on are not in "
                f"{candidates[-1].dataset.source}, or were changed there; give the unchanged data with --training-data"
            )
        in_training_order = found[home.places[found].argsort()]
        training = home[in_training_order]
        if self.classifies and self.rows.labels is not None:  # as they were then, whatever the file says now
            labels = self.rows.labels[training.places].long()
            training = replace(training, samples=replace(training.samples, labels=labels))
            home = replace(home, dataset=replace(home.dataset, classes=self.schema.classes))
        return training, home

    def _used_in(self, data: Conformed) -> Tensor:
        """The numbers of its rows that trained or validated the model."""
        return self.rows.have(data.places, *USED).nonzero()[:, 0]

    def holds_all_used(self, data: Conformed) -> bool:
        return len(self._used_in(data)) == len(self.rows.used)

    def splits(self, data: Data | None = None) -> Splits:
        """What is measured: the model's own training samples, and those of `data` that it has never seen."""
        given = self.conform(self.source("--data") if data is None else data, needs_labels=self.classifies)
        training, home = self.training(given)
        splits = held_out_of(given, training, home.dataset, self.schema, with_labels=self.classifies)
        return splits.with_notes(*self.notes)

    def splits_as_given(self, data: Data) -> Splits:
        """`splits` for the model's own data. Other data keeps its own splits, less the rows that the model has seen."""
        given = self.conform(data)
        if given.is_own:
            return self.splits(given.dataset)
        return splits_of(given.dataset, seen=self.rows.digests[self.rows.used])

    def select(self, data: Data, split: SplitName | None = None, *, with_unused: bool = False) -> Selection:
        """One split of `data`. The model's own data is divided as it was in training, and other data never is.

        Arguments:
            split: By default the test split, or all samples where the data has none.
            with_unused: Whether the training split includes the rows that --train-size left out.
        """
        require_choice("split", split or "test", ("train", "test"))
        given = self.conform(data)
        notes = [*given.dataset.notes, *self.notes]
        has_test_split = given.dataset.test is not None
        takes_test_split = has_test_split and split != "train"
        chosen = given.in_test_split if takes_test_split else ~given.in_test_split
        is_training_split = split == "train" and given.is_own and not with_unused
        if split and given.is_own:
            chosen = self._own_split(given, split, chosen, is_training_split, notes)
        elif split and not has_test_split:
            notes.append(f"The data has only one split, so all {len(chosen):,} samples are taken.")
        require(chosen.any(), f"{given.dataset.source} holds no sample of the model's {split} split; leave out --split")
        rows = given[chosen]
        if self.schema.rows is not None and not is_training_split:
            rows = self.schema.rows.at_first_places(rows)
        return Selection(rows, given, is_training_split, tuple(notes))

    def _own_split(self, given: Conformed, split: str, in_file: Tensor, only_used: bool, notes: list[str]) -> Tensor:
        """bool [N]. `in_file` are the rows of that split as the file itself has it."""
        rows, places = self.rows, given.places
        held_out = rows.have(places, Role.HELD_OUT)
        if rows.seeded_test(places).any():
            notes.append(seeded_split_note(int(held_out.sum())))
        if split == "test":
            return held_out | (in_file & (places == NEW))
        if not only_used:
            return in_file & ~held_out
        if self.schema.division.train_size:
            notes.append(f"These are the {self.schema.division.train_size:,} samples that --train-size chose.")
        return rows.have(places, *USED)
