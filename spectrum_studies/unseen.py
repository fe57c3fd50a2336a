"""The n samples of a certificate, with the proof that a run never used them. docs/certify.md gives the rules."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data import Data, Dataset, Split, as_dataset, load_data
from spectrum_core.data.readers import NAMES
from spectrum_core.data.selection import SplitName
from spectrum_core.data.sources import as_in_training, remembered_options
from spectrum_core.options import DataOptions
from spectrum_studies.copies import NO_COPY, digests, first_copies

MOST_REPEATS = 0.01  # of the n samples. Real sets hold a few duplicates, and more speak against independent draws


@dataclass(frozen=True)
class Unseen:
    samples: Split
    origin: str  # what they are, in words
    labels: Tensor  # [n], into `classes`
    classes: tuple[str, ...]
    repeats: Tensor  # bool [n]: copies of a training sample, or of an earlier one of the n
    class_counts: Tensor | None  # [C]: of the pool from which a split by class took them. None for independent draws
    training: Split  # all that the run used, its validation samples too
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Run:
    """A run's data as it was read, and what became of each row of its training split."""

    source: Dataset
    used: Tensor  # the rows that trained the model or validated it
    unused: Tensor  # those that --train-size left out
    held_out: Tensor  # those that became the test split, where the data has none
    by_class: bool  # whether labels decided any of this

    @property
    def class_counts(self) -> Tensor:
        return self.source.train.required_labels.bincount(minlength=len(self.source.classes))


def unseen_samples(
    checkpoint: Checkpoint, data: Data | None, split: SplitName | None = None, training_data: Data | None = None
) -> Unseen:
    """The rows of the run's own data that it left unused, or the samples of other `data`. All else is refused."""
    require_choice("split", split or "train", ("train", "test"))
    given = None if data is None else _read(checkpoint, data)
    if given is not None and (run := _run_on(checkpoint, given)):
        unseen = _of_own_data(run, split, is_trusted=given.source == checkpoint.data["source"])
    elif given is not None:
        unseen = _of_other_data(checkpoint, _recalled_run(checkpoint, training_data), given, split)
    else:
        unseen = _of_own_data(_recalled_run(checkpoint, training_data), split, is_trusted=True)
    return _with_repeats_checked(unseen)


def _read(checkpoint: Checkpoint, data: Data) -> Dataset:
    needs_labels = checkpoint.kind != "vae"  # a VAE trains in spite of labels that are no classes
    if isinstance(data, DataOptions):
        dataset = load_data(data, needs_labels=needs_labels, trained=checkpoint, test_alone=True)
    else:
        dataset = as_dataset(data, needs_labels=needs_labels, trained=checkpoint)
    dataset.require_shapes(checkpoint.data["shapes"])
    return dataset


def _run_on(checkpoint: Checkpoint, source: Dataset) -> _Run | None:
    """Divide the data as training did. If the rows so found have the checkpoint's fingerprint, they are the run's."""
    had_labels = bool(checkpoint.data["classes"])  # a VAE's data may have got its labels since
    rows = np.arange(len(source.train))
    numbered = replace(source.train, source_names=rows, labels=source.train.labels if had_labels else None)
    divided = as_in_training(checkpoint, replace(source, train=numbered))
    if divided is None:
        return None
    used, held_out = divided.train.names, rows[:0] if divided.test is source.test else divided.held_out.names
    unused = np.setdiff1d(rows, np.concatenate([used, held_out]))
    by_class = numbered.labels is not None and len(used) < len(rows)
    return _Run(source, torch.from_numpy(used), torch.from_numpy(unused), torch.from_numpy(held_out), by_class)


def _recalled_run(checkpoint: Checkpoint, stated: Data | None) -> _Run:
    source = checkpoint.data["source"]
    unproved = "so no sample can be shown to be new to the model"
    if stated is None:
        require(
            not checkpoint.data.get("from_python"),
            f"the training data ({source}) was passed from Python, {unproved}; pass it again as `training_data`",
        )
        require(
            source in NAMES or Path(source).exists(),
            f"the training data is not at {source}, {unproved}; say where it is with --training-data",
        )
        stated = remembered_options(checkpoint, source)
    dataset = _read(checkpoint, stated)
    run = _run_on(checkpoint, dataset)
    if run is None:
        raise InputError(
            f"{dataset.source} differs from what the model was trained on, {unproved}; "
            "give the unchanged data with --training-data"
        )
    return run


def _of_own_data(run: _Run, split: SplitName | None, is_trusted: bool) -> Unseen:
    """A chance duplicate is let through only if `is_trusted`: where the data is what training itself read."""
    source, is_divided = run.source, True
    if split != "test":
        require(
            len(run.unused),
            f"all {len(run.used):,} training samples trained or validated the model, and a certificate needs others. "
            f"Train with --train-size {max(1, len(run.used) // 2)}, and the rest serve; or give new samples with "
            "--data; or add --split test, if the test split played no part in choosing this model",
        )
        samples, origin = source.train[run.unused], "that --train-size left out"
    elif len(run.held_out):
        samples, origin = source.train[run.held_out], "of the seeded test split"
    else:
        samples, origin, is_divided = source.held_out, "of the test split", False
    labels, training = _labels(samples, source), source.train[run.used]
    repeats = _repeats(digests(samples), digests(training), None if is_trusted else source.source)
    class_counts = run.class_counts if is_divided and run.by_class else None
    return Unseen(samples, origin, labels, source.classes, repeats, class_counts, training, source.notes)


def _of_other_data(checkpoint: Checkpoint, run: _Run, given: Dataset, split: SplitName | None) -> Unseen:
    samples = given.test if split == "test" and given.test is not None else given.train
    part = "" if given.test is None else f"the {'test' if samples is given.test else 'training'} split of "
    known = tuple(checkpoint.data["classes"])
    new = [name for name in given.classes if name not in known]
    require(
        not (new and checkpoint.kind == "classifier"),
        f"the data has classes that the model lacks: {', '.join(new[:5])}",
    )
    classes = given.classes if new else known  # other data may lack some, and so number them otherwise
    labels = torch.tensor([classes.index(name) for name in given.classes], dtype=torch.long)[_labels(samples, given)]

    found, pool = digests(samples), digests(run.source.train)
    repeats = _repeats(found, [pool[row] for row in run.used.tolist()], given.source)
    class_counts, rows = None, first_copies(found, pool)
    if run.by_class and (shared := rows != NO_COPY).any():  # what a split by class left is no independent draw
        require(
            classes == known and (labels[shared] == run.source.train.required_labels[rows[shared]]).all(),
            f"{given.source} holds samples that the run's split by class set aside, under other labels; "
            "leave out --data, or leave those samples out",
        )
        class_counts = run.class_counts
    training = run.source.train[run.used]
    return Unseen(samples, f"of {part}{given.source}", labels, classes, repeats, class_counts, training, given.notes)


def _labels(samples: Split, dataset: Dataset) -> Tensor:
    if samples.labels is None:
        raise InputError(
            f"a certificate needs its samples' labels, and those of {dataset.source} have none; "
            "give labelled samples with --data"
        )
    return samples.labels


def _repeats(found: list[bytes], training: list[bytes], other_source: str | None) -> Tensor:
    """bool [n]. Data that comes from `other_source` may hold no copy of a training sample at all."""
    copies = first_copies(found, training) != NO_COPY
    require(
        other_source is None or not copies.any(),
        f"{int(copies.sum()):,} of the {len(found):,} samples taken from {other_source} trained or validated the "
        f"model, first at place {int(copies.int().argmax())}; leave them out, or take another --split. "
        "If this is the training data, moved, give it as --training-data",
    )
    return copies | (first_copies(found, found) < torch.arange(len(found)))


def _with_repeats_checked(unseen: Unseen) -> Unseen:
    """Counting a repeat as an error is sound, whether it came by chance or by copying."""
    count, n = int(unseen.repeats.sum()), len(unseen.repeats)
    what = f"{count:,} of the {n:,} samples {unseen.origin} repeat a training sample or one another"
    require(
        count <= MOST_REPEATS * n,
        f"{what}, too many to pass for independent draws; remove the duplicates from the data",
    )
    return replace(unseen, notes=(*unseen.notes, f"{what}. They count as errors.")) if count else unseen
