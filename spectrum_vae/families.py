"""Training and loading a Spectrum VAE, of whichever family."""

import os
from pathlib import Path

from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data
from spectrum_core.devices import pick_device
from spectrum_core.run_loop import Observer, Store, run
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.options import VAEConfig

# For each value of `--model`.
TASKS: dict[str, type[VAETask | NeuralTask]] = {"box": VAETask, "neural": NeuralTask}
MODELS: dict[str, type[SpectrumVAE | NeuralVAE]] = {"box": SpectrumVAE, "neural": NeuralVAE}


def train(config: VAEConfig, observer: Observer | None = None, *, data: Data | None = None) -> Path:
    """Train, or resume, and return the checkpoint's path."""
    heard, device = observer or Observer(), pick_device(config.device)
    store = Store(config, kind="vae")  # its config holds a resumed run's own defaults
    return run(lambda dataset: TASKS[config.model](store.config, dataset.train, device, heard), store, heard, data)


def from_checkpoint(checkpoint: Checkpoint) -> SpectrumVAE | NeuralVAE:
    return MODELS[checkpoint.config["model"]].from_checkpoint(checkpoint)


def load(path: str | os.PathLike[str]) -> SpectrumVAE | NeuralVAE:
    """The VAE in a checkpoint, on the CPU."""
    return from_checkpoint(load_checkpoint(path, "vae"))
