"""The n samples of a certificate, and which of them are not new to the model. docs/certify.md gives the rules."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.error_bounds import shares_differ
from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.data import Data
from spectrum_core.known_data import KnownData, SplitName
from spectrum_core.matching.conform import Conformed
from spectrum_core.matching.copies import NEW, Identified, copies_of, repeats_within, require_no_altered_copy
from spectrum_core.matching.schema import Role, Rows


@dataclass(frozen=True)
class Unseen:
    rows: Identified
    origin: str  # what they are, in words
    labels: Tensor  # [n], into `classes`
    classes: tuple[str, ...]
    repeats: Tensor  # bool [n]: exact or near copies of a training sample, or of an earlier one of the n
    class_counts: Tensor | None  # [C]: of training's data, where the n cannot pass for independent draws
    training: Identified  # all that the run used, its validation samples too
    notes: tuple[str, ...] = ()


def unseen_samples(known: KnownData, data: Data | None, split: SplitName | None = None) -> Unseen:
    """The rows of the run's own data that it left unused, or all the samples of one split of other `data`."""
    require_choice("split", split or "train", ("train", "test"))
    given = known.conform(known.source() if data is None else data, needs_labels=known.classifies)
    training, _ = known.training(given, least_share=1)
    # Only where the run's rows are all there, are they taken out. Anywhere else, one may have been drawn anew.
    chosen, origin = _of_own_data(given, known.rows, split) if known.holds_all_used(given) else _of_other(given, split)
    samples, classes = given[chosen], given.dataset.classes
    if (labels := samples.samples.labels) is None:
        raise InputError(
            f"a certificate needs its samples' labels, and those of {given.dataset.source} have none; "
            "give labelled samples with --data"
        )
    require(len(classes) > 1, f"{given.dataset.source} has one class; give samples of all classes with --data")
    copies = copies_of(samples, training, len(classes))
    require(not copies.all(), f"every sample {origin} trained or validated the model, or copies one that did")
    require_no_altered_copy(samples[~copies & (samples.places == NEW)], training, given.dataset.source)
    repeats = copies | repeats_within(samples, len(classes))
    class_counts, notes = _class_counts(known, given, samples, labels, repeats)
    if count := int(repeats.sum()):
        notes.append(
            f"{count:,} of the {len(samples):,} samples {origin} are exact or near copies of a training sample or of "
            "one another. They count as errors, which keeps the bound true."
        )
    return Unseen(samples, origin, labels, classes, repeats, class_counts, training, (*given.dataset.notes, *notes))


def _of_own_data(given: Conformed, rows: Rows, split: SplitName | None) -> tuple[Tensor, str]:
    """bool [N], and what those samples are."""
    is_new = given.places == NEW
    if split == "test":
        chosen = rows.have(given.places, Role.HELD_OUT) | (is_new & given.in_test_split)
        require(chosen.any(), f"{given.dataset.source} holds no sample of the run's test split; leave out --split")
        return chosen, "of the test split" if given.in_test_split[chosen].all() else "of the seeded test split"
    unused, added = rows.have(given.places, Role.UNUSED), is_new & ~given.in_test_split
    used = len(rows.used)
    require(
        (unused | added).any(),
        f"all {used:,} training samples trained or validated the model, and a certificate needs others. "
        f"Train with --train-size {max(1, used // 2)}, and the rest serve; or give new samples with "
        "--data; or add --split test, if the test split played no part in choosing this model",
    )
    origin = f"of {given.dataset.source} that the run left" if added.any() else "that --train-size left out"
    return unused | added, origin


def _of_other(given: Conformed, split: SplitName | None) -> tuple[Tensor, str]:
    if given.dataset.test is None:
        return ~given.in_test_split, f"of {given.dataset.source}"
    name = "test" if split == "test" else "training"
    return given.in_test_split == (split == "test"), f"of the {name} split of {given.dataset.source}"


def _class_counts(
    known: KnownData, given: Conformed, samples: Identified, labels: Tensor, repeats: Tensor
) -> tuple[Tensor | None, list[str]]:
    """Training's class counts, where the bound must hold under those shares and not only under the samples' own."""
    rows, source = known.rows, given.dataset.source
    # The pool is the rows that the run divided. It did so by class, so what it left there is no independent draw.
    in_pool = (samples.places != NEW) & (samples.places < rows.pool) & ~repeats
    pool_places = samples.places[in_pool]
    is_mostly_pool = 2 * in_pool.sum() > (~repeats).sum()
    if rows.labels is None or rows.class_counts is None:  # a VAE that saw no labels
        of_their_roles = rows.places_of(*rows.roles[pool_places].unique().tolist())
        require(
            not is_mostly_pool or torch.isin(of_their_roles, given.places).all(),
            f"{source} is a part of the model's data, which had no labels, so its classes' shares cannot be checked; "
            "give all of that data, with its labels",
        )
        return None, []
    has_other_classes = given.dataset.classes != known.schema.classes
    was_divided = len(rows.used) < rows.pool
    if was_divided and is_mostly_pool:
        require(
            not has_other_classes and (labels[in_pool] == rows.labels[pool_places]).all(),
            f"{source} holds samples that the run's split by class set aside, under other labels; "
            "leave out --data, or leave those samples out",
        )
        return rows.class_counts, []
    if has_other_classes:
        return None, []
    counts = labels.bincount(minlength=len(rows.class_counts))
    if not counts.all() or shares_differ(counts, rows.class_counts):
        return rows.class_counts, [
            "These samples do not have the classes in training's shares. The bounds hold under training's shares "
            "too, and take a class that is missing here to be wholly wrong."
        ]
    # What the split left may also come back unrecognized, as when the file is saved again with fewer decimals.
    has_test_rows = (samples.places >= rows.pool).any()  # of the source's own test split
    may_be_its_rest = was_divided and (repeats | in_pool).any() and not has_test_rows
    return rows.class_counts if may_be_its_rest else None, []
