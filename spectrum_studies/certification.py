"""`certify`: a bound on the true error from the pattern count, for a checkpoint of any kind."""

import os
from pathlib import Path

from torch import Tensor

from mdl_tools.cells import NO_CELL, certify_table
from mdl_tools.error_bounds import certify_predictions, require_delta
from mdl_tools.errors import InputError
from mdl_tools.observer import SILENT, Observer
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Split
from spectrum_core.data.selection import Selection, SplitName
from spectrum_core.factories import ModuleSource
from spectrum_core.options import OWN
from spectrum_studies.certificate import Cell, Certificate, Head
from spectrum_studies.kinds import Request, kind_of
from spectrum_studies.per_sample import Source, as_data
from spectrum_studies.unseen import Unseen, unseen_samples


class _ProgressOnly(Observer):
    """The notes of `encode` are on columns that a certificate does not use."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def advance(self, done: int, total: int, figures: dict[str, float]) -> None:
        self.observer.advance(done, total, figures)


def certify(
    path: str | os.PathLike[str],
    data: Source | None = None,
    split: SplitName | None = None,
    *,
    training_data: Source | None = None,
    delta: float = 0.05,
    nearest: bool = True,
    device: str | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
    observer: Observer | None = None,
) -> Certificate:
    """Label a model's commonest patterns, and bound that table's true error, as `mdl_tools.certify_table` does.

    The n samples are checked against the rows that the run used, and are refused if they cannot be shown to be new.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: Labelled samples, in any form that `encode` takes. By default, the rows that `train_size` left out.
        split: "test" takes the test split. It must have played no part in choosing the model.
        training_data: The model's training data, if it has moved or was passed from Python.
        delta: δ, the probability with which the bound may fail.
        nearest: Whether another pattern goes to the nearest cell, or counts as an error.
        encoder: Your own, where the model was trained with one: a module, or MODULE:FACTORY. So is `decoder`.
    """
    require_delta(delta)
    checkpoint = load_checkpoint(path)
    kind, request = kind_of(checkpoint), Request(device=device, encoder=encoder, decoder=decoder)
    if (encode := kind.encode) is None:
        raise InputError(f"{path} holds a {checkpoint.kind}, which `certify` does not take")
    given, training = (None if source is None else as_data(source) for source in (data, training_data))
    unseen = unseen_samples(checkpoint, given, split, training)
    on_training, on_samples, on_head = map(_ProgressOnly, (observer or SILENT).parts(1, 1, 1))

    def spiking(samples: Split, is_training_split: bool, progress: Observer) -> Tensor:
        selection = Selection(samples, is_training_split, None, ())
        return encode(Path(path), checkpoint, selection, request, progress)["spectra"] > 0

    classes, class_counts = len(unseen.classes), unseen.class_counts
    table = certify_table(
        spiking(unseen.training, True, on_training),
        spiking(unseen.samples, False, on_samples),
        unseen.labels,
        classes,
        delta=delta,
        nearest=nearest,
        class_counts=class_counts,
        forfeited=unseen.repeats,
    )
    head = None
    if kind.predict is not None:
        selection = Selection(unseen.samples, False, None, ())
        predictions = kind.predict(Path(path), checkpoint, selection, request, on_head).argmax(1).cpu()
        predictions = predictions.masked_fill(unseen.repeats, NO_CELL)
        bound = certify_predictions(predictions, unseen.labels, classes, delta=delta, class_counts=class_counts)
        head = Head(int((predictions != unseen.labels).sum()) / table.n, bound)
    on_head.advance(1, 1, {})

    cells = zip(table.masks, table.table.tolist(), strict=True)
    return Certificate(
        **vars(table),
        path=os.fspath(path),
        model=checkpoint.kind,
        origin=unseen.origin,
        training_samples=len(unseen.training),
        repeats=int(unseen.repeats.sum()),
        head=head,
        class_names=unseen.classes,
        cells=tuple(Cell(tuple(mask.nonzero()[:, 0].tolist()), unseen.classes[label]) for mask, label in cells),
        notes=(*unseen.notes, *_scope_notes(checkpoint, unseen)),
    )


def _scope_notes(checkpoint: Checkpoint, unseen: Unseen) -> list[str]:
    """What the true error is taken over, and what the proof that the samples are new cannot reach."""
    config, notes = checkpoint.config, []
    if config.get("views"):
        draw = "each sample draws its own distortion"
        if config["shared_distortion"]:
            draw = "with --shared-distortion all samples have one affine distortion, and no other is certified"
        notes.append(f"The true error is on the views {config['views']}, as `measure` draws them: {draw}.")
    if unseen.samples.absent:
        notes.append("The true error is on samples whose views are absent as often, and in the same ways, as here.")
    is_pretrained = config.get("encoder") == "resnet18" and config["weights"] != "random"
    if is_pretrained or OWN in (config.get("encoder"), config.get("decoder")):
        notes.append("What the networks saw before this run cannot be checked. It must include none of the n samples.")
    if not checkpoint.finished:
        notes.append(f"Training is unfinished, at step {checkpoint.step}; --resume goes on with it.")
    return notes
