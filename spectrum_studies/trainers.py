"""The one table of the two trainers. Importing it loads no torch, since the packages export lazily."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import multiview
import spectrum_vae
from spectrum_core.options import RunConfig

if TYPE_CHECKING:
    from spectrum_core.trained import TrainedModel


@dataclass(frozen=True)
class Trainer:
    name: str  # in a study's file, and for `sweep --trainer`
    config: type[RunConfig]
    train: Callable[[Any], Path]  # takes an instance of `config`
    trained: Callable[[], type["TrainedModel"]]


# By the `kind` of their checkpoints.
TRAINERS = {
    "vae": Trainer("vae", spectrum_vae.VAEConfig, lambda c: spectrum_vae.train(c), lambda: spectrum_vae.TrainedVAE),
    "classifier": Trainer(
        "multiview", multiview.MultiviewConfig, lambda c: multiview.train(c), lambda: multiview.TrainedClassifier
    ),
}


def trainer_of(config: RunConfig) -> Trainer:
    return next(trainer for trainer in TRAINERS.values() if isinstance(config, trainer.config))
