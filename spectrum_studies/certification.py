"""`certify`: a bound on the true error from the pattern count, for a VAE or a classifier."""

import os
from typing import Any

import multiview
from mdl_tools.cells import NO_CELL, certify_table
from mdl_tools.error_bounds import certify_predictions, require_delta
from mdl_tools.observer import SILENT, Observer
from spectrum_core.data import Data
from spectrum_core.known_data import SplitName
from spectrum_core.trained import TrainedModel
from spectrum_studies.certificate import Cell, Certificate, HeadBound
from spectrum_studies.trained import load
from spectrum_studies.unseen import Unseen, unseen_samples


def certify(
    path: str | os.PathLike[str],
    data: Data | None = None,
    split: SplitName | None = None,
    *,
    delta: float = 0.05,
    nearest: bool = True,
    observer: Observer | None = None,
    **loading: Any,
) -> Certificate:
    """Label a model's commonest patterns, and bound that table's true error, as `mdl_tools.certify_table` does.

    Any of the n samples that copies one which the run used, exactly or nearly, counts as an error.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: Labelled samples, in any form that `encode` takes. By default, the rows that `train_size` left out.
        split: "test" takes the test split. It must have played no part in choosing the model.
        delta: The probability with which the bound may fail.
        nearest: Whether another pattern goes to the nearest cell, or counts as an error.
        loading: `training_data`, `device`, `encoder` and `decoder`, as for `load`.
    """
    require_delta(delta)
    trained = load(path, **loading)
    unseen = unseen_samples(trained.data, data, split)
    on_training, on_samples, on_head = (observer or SILENT).parts(1, 1, 1)

    classes, class_counts = len(unseen.classes), unseen.class_counts
    table = certify_table(
        trained.spectra(unseen.training, on_training) > 0,
        trained.spectra(unseen.rows, on_samples) > 0,
        unseen.labels,
        classes,
        delta=delta,
        nearest=nearest,
        class_counts=class_counts,
        forfeited=unseen.repeats,
    )
    head = None
    if isinstance(trained, multiview.TrainedClassifier):
        predictions = trained.probabilities(unseen.rows, on_head).argmax(1).masked_fill(unseen.repeats, NO_CELL)
        bound = certify_predictions(predictions, unseen.labels, classes, delta=delta, class_counts=class_counts)
        head = HeadBound(int((predictions != unseen.labels).sum()) / table.n, bound)
    on_head.advance(1, 1, {})

    cells = zip(table.masks, table.table.tolist(), strict=True)
    return Certificate(
        **vars(table),
        path=os.fspath(path),
        model=trained.kind,
        origin=unseen.origin,
        training_samples=len(unseen.training),
        repeats=int(unseen.repeats.sum()),
        head=head,
        class_names=unseen.classes,
        cells=tuple(Cell(tuple(mask.nonzero()[:, 0].tolist()), unseen.classes[label]) for mask, label in cells),
        notes=(*unseen.notes, *_scope_notes(trained, unseen)),
    )


def _scope_notes(trained: TrainedModel, unseen: Unseen) -> list[str]:
    """What the true error is taken over, and what the proof that the samples are new cannot reach."""
    notes = trained.distortion_notes()
    if unseen.rows.samples.absent:
        notes.append("The true error is on samples whose views are absent as often, and in the same ways, as here.")
    if trained.is_pretrained:
        notes.append("The bound assumes that the networks saw none of the n samples before this run.")
    return [*notes, *trained.data.notes]
