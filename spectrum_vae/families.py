"""Training and loading a Spectrum VAE, of whichever family."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from mdl_tools.errors import InputError, require
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data, Dataset
from spectrum_core.devices import full_precision, pick_device
from spectrum_core.factories import ModuleSource
from spectrum_core.known_data import KnownData
from spectrum_core.options import NETWORKS, OWN, is_factory
from spectrum_core.run_loop import Store, Task, run
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.box.training import VAETask
from spectrum_vae.codec.fitting import fit_to_model
from spectrum_vae.codec.tables import stored
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.options import VAEConfig
from spectrum_vae.own.model import load_own, own_roles
from spectrum_vae.own.training import OwnTask
from spectrum_vae.own_networks import Sources

# For each value of `--model`.
TASKS: dict[str, type[VAETask | NeuralTask]] = {"box": VAETask, "neural": NeuralTask}
MODELS: dict[str, type[SpectrumVAE | NeuralVAE]] = {"box": SpectrumVAE, "neural": NeuralVAE}
SLOW_FIT = 10**7  # values: with more training data, fitting the tables takes long enough to tell of


class _StoreWithCodec(Store[VAEConfig]):
    """Fits the codec's tables into a run's last checkpoint, so that no finished run is without them."""

    samples: Tensor
    sources: Sources
    observer: Observer

    def save(self, checkpoint: Checkpoint) -> None:
        super().save(replace(checkpoint, codec=self._tables(checkpoint)) if checkpoint.finished else checkpoint)

    def _tables(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        if self.samples.numel() > SLOW_FIT:
            self.observer.note("Fitting the tables for coded files.")
        try:
            model = from_checkpoint(checkpoint, **self.sources).to(pick_device(self.config.device))
            # A user's networks get no sharpener, which would earn them bits that are not theirs.
            codec = fit_to_model(model, self.samples, sharpens=self.config.model == "neural" and not self.sources)
        except InputError as error:  # the trained model is worth saving without them
            self.observer.note(f"The model has no tables for the entropy code, since {error}.")
            return None
        return stored(codec.tables, codec.decoder_fingerprint)


def train(
    config: VAEConfig,
    observer: Observer | None = None,
    *,
    data: Data | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
) -> Path:
    """Train, or resume, and return the checkpoint's path.

    Arguments:
        data: An array, a tensor, a torch Dataset or `Samples`, or a pair (train, test) of them. With it, the
            configuration's `data` is only a name.
        encoder: Your own module from samples to codes [N, r], or MODULE:FACTORY. A copy of it is trained.
        decoder: Your own, from codes to samples. With either, the model is the neural one.
    """
    given = {role: module for role, module in {"encoder": encoder, "decoder": decoder}.items() if module is not None}
    named = {role: name for role, name in vars(config).items() if role in NETWORKS and is_factory(name)}
    if given:
        config = replace(config, model="neural", **dict.fromkeys(given, OWN))  # type: ignore[arg-type]
    heard, device = observer or Observer(), pick_device(config.device)
    store = _StoreWithCodec(config, kind="vae")  # its config holds a resumed run's own defaults
    sources = {role: (named | given).get(role) for role in own_roles(vars(store.config))}

    def make_task(dataset: Dataset) -> Task:
        store.samples, store.sources, store.observer = dataset.train.samples, sources, heard
        if sources:
            return OwnTask(store.config, dataset.train, device, heard, sources)
        return TASKS[store.config.model](store.config, dataset.train, device, heard)

    with full_precision():  # training settles which samples lie within ε/2, and measuring must find the same
        return run(make_task, store, heard, data, device)


def from_checkpoint(
    checkpoint: Checkpoint, *, encoder: ModuleSource | None = None, decoder: ModuleSource | None = None
) -> SpectrumVAE | NeuralVAE:
    sources, roles = {"encoder": encoder, "decoder": decoder}, own_roles(checkpoint.config)
    for role, source in sources.items():
        require(source is None or role in roles, f"this model was trained with no {role} of your own; leave it out")
    model = load_own(checkpoint, sources) if roles else MODELS[checkpoint.config["model"]].from_checkpoint(checkpoint)
    model.known_data, model.stored_codec = KnownData(checkpoint), checkpoint.codec
    return model


def load(
    path: str | os.PathLike[str], *, encoder: ModuleSource | None = None, decoder: ModuleSource | None = None
) -> SpectrumVAE | NeuralVAE:
    """The VAE in a checkpoint, on the CPU.

    A checkpoint names no code. So where it was trained with your `encoder` or `decoder`, give a module of the same
    build, or MODULE:FACTORY. The weights go into a copy of it.
    """
    return from_checkpoint(load_checkpoint(path, "vae"), encoder=encoder, decoder=decoder)
