"""Bringing a stored checkpoint of any version to the present one. docs/formats.md describes the versions.

A checkpoint keeps the defaults that it was made with, so a default may change with no migration. A new option needs a
row below only where its default is not the old behaviour: an option that a checkpoint lacks had today's default.
"""

from collections.abc import Callable
from typing import Any

Stored = dict[str, Any]  # a checkpoint as torch.load gives it

VERSION = 2

# Version 1 stored no defaults. These are what it had, and never change.
_RUN_1 = {
    "channels": None,
    "pixel_range": None,
    "image_size": None,
    "seed": 0,
    "train_size": None,
    "validation": 0.1,
}
_VAE_1 = {
    "p0": 0.99,
    "min_samples": 1000,
    "min_dominant_ratio": 10.0,
    "epsilon": None,
    "gates": "codebook",
    "decoder": "affine",
    "latent_dim": None,
    "epochs": 40,
    "patterns": 12,
    "coverage": 0.99,
    "threshold": 1.0,
    "bound": 3.0,
    "activity_penalty": 0.01,
    "entropy_penalty": 1.0,
    # Later options, each at the value that does what version 1 did.
    "model": "box",
    "margin_rule": "worst",
}
_CLASSIFIER_1 = {
    "views": None,
    "regularizer": "gpm",
    "beta": None,
    "latent": "spectrum",
    "latent_dim": 64,
    "threshold": 0.5,
    "bound": 3.0,
    "least_sigma": 0.0,
    "head": "latents",
    "pattern_penalty": 0.0,
    "encoder": None,
    "weights": "imagenet",
    "fresh_views": False,
    "shared_distortion": False,
    "recipe": "modern",
    "epochs": None,
    "learning_rate": None,
    "weight_decay": None,
    "batch_size": 128,
    "components": 5,
    "lossy": True,
    "scale": None,
    "variance_floor": 0.5,
    "rates": (0.9, 0.0005, 0.9),
    "prior_noise": 0.0,
    "joint_rank": None,
    "parallel": None,
    "mixed_precision": True,
}
VERSION_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "vae": _RUN_1 | _VAE_1,
    "classifier": _RUN_1 | _CLASSIFIER_1,
    "part": _RUN_1 | _CLASSIFIER_1,
}


def _from_version_1(stored: Stored) -> Stored:
    defaults = VERSION_1_DEFAULTS.get(stored["kind"], {})
    return stored | {"version": 2, "config": defaults | stored["config"], "defaults": dict(defaults)}


_STEPS: dict[int, Callable[[Stored], Stored]] = {1: _from_version_1}


def migrated(stored: Stored) -> Stored:
    """`stored` as the present version would have written it."""
    while stored["version"] < VERSION:
        stored = _STEPS[stored["version"]](stored)
    return stored
