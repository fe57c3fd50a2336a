"""Loading a trained model of either trainer, and applying it to samples. docs/new-data.md lists the columns."""

import os
from typing import Any

import multiview
from mdl_tools.errors import InputError, require_choice
from mdl_tools.observer import SILENT, Observer
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Data
from spectrum_core.factories import ModuleSource
from spectrum_core.known_data import SplitName
from spectrum_core.options import OWN
from spectrum_core.trained import SampleTable, TrainedModel
from spectrum_studies.trainers import TRAINERS


def load(
    path: str | os.PathLike[str],
    *,
    training_data: Data | None = None,
    device: str | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
) -> TrainedModel:
    """The VAE or the classifier in a checkpoint, which can `measure`, `encode` and give its `record`.

    Arguments:
        path: A checkpoint, or a run's folder.
        training_data: Where the model's training data is, if it has moved or was passed from Python.
        device: By default, a GPU where there is one.
        encoder: Your own: a module, or MODULE:FACTORY. A model that was trained with none ignores it. So is `decoder`.
    """
    checkpoint = load_checkpoint(path)
    require_choice("type of checkpoint", checkpoint.kind, TRAINERS)
    networks = {"encoder": encoder, "decoder": decoder}
    own: dict[str, Any] = {name: network for name, network in networks.items() if checkpoint.config.get(name) == OWN}
    return TRAINERS[checkpoint.kind].trained()(path, checkpoint, training_data=training_data, device=device, **own)


def encode(
    path: str | os.PathLike[str],
    data: Data,
    split: SplitName | None = None,
    *,
    observer: Observer | None = None,
    **loading: Any,
) -> SampleTable:
    """Each sample's `spectra`, and its `pattern`: the index in `measure`'s list, or -1 if training never saw it.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: A name or a path, or data in any form that training takes. It needs no labels.
        split: By default the test split, or all samples where the data has none.
        loading: `training_data`, `device`, `encoder` and `decoder`, as for `load`.
    """
    return load(path, **loading).encode(data, split, observer or SILENT)


def predict(
    path: str | os.PathLike[str],
    data: Data,
    split: SplitName | None = None,
    *,
    observer: Observer | None = None,
    **loading: Any,
) -> SampleTable:
    """Each sample's likeliest `label`, its `pattern_count` in training, and all `probabilities`. See `encode`."""
    trained = load(path, **loading)
    if not isinstance(trained, multiview.TrainedClassifier):
        raise InputError(f"{path} holds a {trained.kind}, which has no classes to predict; use `encode`")
    return trained.predict(data, split, observer or SILENT)
