"""Training a classifier: in one process, over ranks that share batches, or over clients and a server."""

import itertools
from dataclasses import replace
from pathlib import Path

import torch

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from multiview.classifier import Classifier
from multiview.config import ENCODERS, MultiviewConfig
from multiview.given import Encoders
from multiview.parallel import data_parallel, view_parallel
from multiview.task import ClassifierTask
from spectrum_core.data import Data, Dataset
from spectrum_core.devices import pick_device
from spectrum_core.options import OWN, is_factory
from spectrum_core.run_loop import run
from spectrum_core.store import Store


def train(
    config: MultiviewConfig,
    observer: Observer | None = None,
    *,
    data: Data | None = None,
    encoders: Encoders | None = None,
) -> Path:
    """Train, or resume, and return the path of this process's checkpoint.

    Arguments:
        config: The options of `train-multiview`.
        observer: Hears of the progress.
        data: (x, y), a torch Dataset or `Samples`, or a pair (train, test) of them, to train on. An x is an array, a
            tensor or a list of views. `config.data` is then only their name.
        encoders: Your own networks, in place of `config.encoder`: a module or MODULE:FACTORY for all views, or a list
            with one for each view, where None is our default. Each maps a batch of its view to features of any
            width. Every view trains a copy, which starts from the weights as given.
    """
    observer = observer or Observer()
    config, encoders = _with_encoders(config, encoders)
    if config.parallel:
        return {"data": data_parallel, "views": view_parallel}[config.parallel].train(config, observer, data, encoders)
    device = pick_device(config.device)
    store = Store(config, kind="classifier")  # its config holds a resumed run's own defaults
    return run(
        lambda dataset: ClassifierTask(store.config, dataset, device, None, encoders), store, observer, data, device
    )


def train_in_memory(config: MultiviewConfig, dataset: Dataset) -> Classifier:
    """The model that `train` would give, in eval mode, for many small runs: it keeps no checkpoint and no history."""
    require(
        config.parallel is None and config.until_loss is None,
        "these runs take one process and a fixed number of epochs; leave out parallel and until_loss",
    )
    config, encoders = _with_encoders(config, None)
    fitted = dataset.subset(config.train_size, config.seed).loaded()
    with torch.random.fork_rng(devices=[]):
        task = ClassifierTask(config, fitted, pick_device(config.device), encoders=encoders)
        for epoch, index in itertools.product(range(task.epochs), range(task.steps_per_epoch)):
            task.step(epoch, index)
    return task.model.eval()


def _with_encoders(config: MultiviewConfig, encoders: Encoders | None) -> tuple[MultiviewConfig, Encoders | None]:
    """The user's encoders from the argument or from the option, and a configuration that holds only their marker."""
    is_default = [encoder is None for encoder in encoders] if isinstance(encoders, list | tuple) else [encoders is None]
    if is_default and all(is_default):
        require(config.encoder != OWN, "give your own encoder as --encoder MODULE:FACTORY, or as `encoders`")
        return (replace(config, encoder=OWN), config.encoder) if is_factory(config.encoder) else (config, None)
    require(
        not (any(is_default) and config.encoder in ENCODERS),
        f"None in `encoders` stands for the default encoder, and cannot be {config.encoder}; leave out `encoder`",
    )
    return replace(config, encoder=OWN), encoders
