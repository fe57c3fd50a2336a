"""Honest held-out samples: those that no model has trained on, and that copy none which it has."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, seeded_split_note
from spectrum_core.matching.conform import Conformed
from spectrum_core.matching.copies import NEW, Identified, copies_of, digest_of_all, digests, require_no_altered_copy
from spectrum_core.matching.schema import USED, Role, Rows, Schema

MOST_MISSING = 0.01  # of the training samples. Past it, a search for their near copies would miss too many
FEW_RELABELLED, MOST_RELABELLED = 3, 0.05  # so many training samples, or such a share, may have had their labels mended


@dataclass(frozen=True)
class Splits:
    """The samples that a model is measured on."""

    dataset: Dataset  # whose two splits are the samples of `training` and of `held_out`
    training: Identified  # in training's order
    held_out: Identified  # in an order that is the same for any order of the file
    copied: Identified  # the samples that are left out of `held_out`
    digest: str  # the same for the same data. Reports and runs are compared only where it is
    # Where every held-out sample is a copy, they stay in `held_out` for what needs some samples to run on.
    # Nothing that is measured on them may then be reported.
    has_new: bool = True

    @property
    def copies(self) -> int:
        return len(self.copied)

    def with_notes(self, *notes: str) -> "Splits":
        return replace(self, dataset=replace(self.dataset, notes=(*self.dataset.notes, *notes)))


def held_out_of(given: Conformed, training: Identified, home: Dataset, schema: Schema, with_labels: bool) -> Splits:
    """For a model with a schema: its `training` samples, which were found in `home`, and the unseen ones of `given`."""
    rows, places, notes = schema.known_rows, given.places, [*given.dataset.notes]
    if with_labels:
        _require_same_labels(given, rows)
    unseen = rows.have(places, Role.HELD_OUT, Role.NEW)
    if not (given.is_own and unseen.any()):  # in the run's own data, the rows that --train-size left are for `certify`
        unseen |= rows.have(places, Role.UNUSED)
    if seeded := int(rows.seeded_test(places).sum()):
        notes.append(seeded_split_note(seeded))

    was_searched = rows.have(places, Role.HELD_OUT) & (rows.copies is not None)  # for copies, by training itself
    if missing := len(rows.used) - len(training):
        lost = f"{missing:,} of the {len(rows.used):,} training samples are missing from {home.source}, or were changed"
        notes.append(f"{lost}. The training figures are of the others.")
        may_be_a_changed_one = (places == NEW) & given.is_own
        can_be_checked = (was_searched | (missing <= MOST_MISSING * len(rows.used))) & ~may_be_a_changed_one
        require(
            (unseen & can_be_checked).any(),
            f"{lost}, so no sample can be shown to be new to the model; give the unchanged data with --training-data",
        )
        if unchecked := int((unseen & ~can_be_checked).sum()):
            notes.append(f"{unchecked:,} samples could be altered copies of the missing ones, and are left out.")
        unseen &= can_be_checked

    is_copy = torch.isin(given.digests, rows.digests[rows.used])
    is_copy[was_searched] |= rows.known_copies(places[was_searched])
    if (to_search := unseen & ~was_searched & ~is_copy).any():
        is_copy[to_search] = copies_of(given[to_search], training, len(schema.classes))
    is_new = unseen & ~is_copy
    require_no_altered_copy(given[is_new & (places == NEW)], training, given.dataset.source)
    was_offered = unseen if given.is_own else torch.ones_like(unseen)
    copied = rows.at_first_places(given[was_offered & is_copy])
    require(
        unseen.any(),
        f"{given.dataset.source} holds only samples that trained or validated the model; give others with --data",
    )
    notes += _copies_notes(len(copied), int(was_offered.sum()))

    has_new = bool(is_new.any())
    chosen = _in_fixed_order(given, is_new if has_new else unseen)
    held_out = rows.at_first_places(given[chosen])
    digest = schema.content_digest(with_labels)
    if (held_out.places == NEW).any():
        digest += f"+{digest_of_all(given.digests[unseen & (places == NEW)])}"
    test = held_out.samples if given.dataset.classes == home.classes else replace(held_out.samples, labels=None)
    dataset = replace(home, train=training.samples, test=test, notes=tuple(notes))
    return Splits(dataset, training, held_out, copied, digest, has_new)


def _require_same_labels(given: Conformed, rows: Rows) -> None:
    """Held-out labels mean nothing if the file labels the training samples otherwise than training did."""
    assert rows.labels is not None
    _, index, counts = rows.digests.unique(return_inverse=True, return_counts=True)
    is_alone = counts[index] == 1  # equal rows may have had different labels
    labels = given.dataset.all_labels
    checked = rows.have(given.places, *USED) & is_alone[given.places] & (labels >= 0)
    differs = labels != rows.labels[given.places]
    changed, total = int(differs[checked].sum()), int(checked.sum())
    is_the_training_data = 2 * total > min(len(labels), len(rows.used))  # and no chance matches
    require(
        not is_the_training_data or changed <= max(FEW_RELABELLED, MOST_RELABELLED * total),
        f"{given.dataset.source} gives {changed:,} of {total:,} training samples other labels than the model was "
        "trained on; give the labels that it had, or train again",
    )


def _in_fixed_order(given: Conformed, chosen: Tensor) -> Tensor:
    """The chosen rows' numbers: first those of the model's data, in its order, and then the new ones by digest."""
    numbers = chosen.nonzero()[:, 0]
    is_new = given.places[numbers] == NEW
    known, new = numbers[~is_new], numbers[is_new]
    return torch.cat([known[given.places[known].argsort()], new[given.digests[new].argsort(stable=True)]])


def validation_copies(training: Identified, rows: Rows, classes: int) -> Tensor:
    """bool [N]: which of a model's `training` samples validated it, and copy one that trained it."""
    copies, validated = rows.known_copies(training.places), rows.have(training.places, Role.VALIDATED)
    if rows.copies is None:
        copies[validated] |= copies_of(training[validated], training[~validated], classes)
    return copies


def splits_of(dataset: Dataset, seen: Tensor | None = None) -> Splits:
    """For a model with no schema: the data's own splits, or a seeded fifth. `seen` are more digests to leave out."""
    dataset = dataset.with_test_split()
    training, test = (Identified(s, digests(s.views), torch.full((len(s),), NEW)) for s in dataset.splits)
    is_copy = copies_of(test, training, len(dataset.classes))
    if seen is not None:
        is_copy |= torch.isin(test.digests, seen)
    has_new = not is_copy.all()
    held_out = test[~is_copy] if has_new else test
    digest = digest_of_all(torch.cat([training.digests, test.digests]))
    splits = Splits(replace(dataset, test=held_out.samples), training, held_out, test[is_copy], digest, has_new)
    return splits.with_notes(*_copies_notes(splits.copies, len(test)))


def _copies_notes(copies: int, offered: int) -> list[str]:
    if not copies:
        return []
    left_out = f"{copies:,} of the {offered:,} held-out samples are exact or near copies of training samples"
    if copies == offered:
        return [f"All {left_out}, so nothing is known of new samples."]
    return [f"{left_out}, and are left out. The held-out figures are of the other {offered - copies:,}."]
