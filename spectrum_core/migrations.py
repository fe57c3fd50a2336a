"""Bringing a stored checkpoint of any version to the present one. docs/formats.md describes the versions.

A checkpoint keeps the defaults that it was made with, so a default may change with no migration. A new option needs a
row below only where its default is not the old behaviour: an option that a checkpoint lacks had today's default.
"""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from spectrum_core.options import ReadingOptions

Stored = dict[str, Any]  # a checkpoint as torch.load gives it

VERSION = 3

USUAL_DEVIATIONS = 4.0  # a feature's range in training is taken to be its mean, give or take as many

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
# Later options, each at the value that does what version 2 did.
_NEURAL_2 = {"values": "network"}
_CLASSIFIER_2 = {"value_nats": 0.0}
# Version 2 stored None as the default of these, and the recipe filled them in.
_RECIPE_DEFAULTS_2: dict[str, dict[str, Any]] = {
    "patterns": {"latent_dim": 16, "pattern_penalty": 0.1},
    "standard": {"latent_dim": 64, "pattern_penalty": 0.0},
}


def _from_version_1(stored: Stored) -> Stored:
    defaults = VERSION_1_DEFAULTS.get(stored["kind"], {})
    return stored | {"version": 2, "config": defaults | stored["config"], "defaults": dict(defaults)}


def _from_version_2(stored: Stored) -> Stored:
    """Its schema has no rows and no names of views. `KnownData` adds them, from the unchanged training data."""
    config, data = stored["config"], stored["data"]
    reading = data.get("reading")
    options = {option.name: config[option.name] for option in fields(ReadingOptions) if option.name in config}
    if "reading" not in data and Path(data["source"]).is_dir():  # such a run did not apply it to a folder
        options["pixel_range"] = None
    columns = (reading or {}).get("columns") or [()] * len(data["shapes"])
    views = [
        {"name": None, "shape": tuple(shape), "columns": tuple(names), **_feature_range(stored["weights"], k, shape)}
        for k, (shape, names) in enumerate(zip(data["shapes"], columns, strict=False))
    ]
    validation = 0.0 if stored["kind"] == "vae" else config["validation"]
    schema = {
        "source": data["source"],
        "from_python": bool(data.get("from_python")),
        "options": options,
        "reading": reading,
        "views": views,
        "classes": tuple(data["classes"]),
        "label_values": tuple(data["classes"]),
        "division": {"train_size": config["train_size"], "seed": config["seed"], "validation": validation},
        "fingerprint": data["fingerprint"],
        "rows": None,
    }
    former: dict[str, Any] = _NEURAL_2 if config.get("model") == "neural" else {}
    defaults = stored["defaults"]
    if stored["kind"] != "vae":
        former = _CLASSIFIER_2
        defaults = defaults | _RECIPE_DEFAULTS_2.get(config["recipe"], _RECIPE_DEFAULTS_2["standard"])
    settings = {"config": config | former, "defaults": defaults | former}
    return stored | settings | {"version": 3, "data": schema, "codec": None}


def _feature_range(weights: dict[str, Any], view: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """A classifier's built-in encoder kept each feature's mean and deviation."""
    mean, deviation = (weights.get(f"encoders.{view}.{name}") for name in ("mean", "deviation"))
    if mean is None or deviation is None or len(shape) > 1:
        return {}
    return {"low": mean - USUAL_DEVIATIONS * deviation, "high": mean + USUAL_DEVIATIONS * deviation}


_STEPS: dict[int, Callable[[Stored], Stored]] = {1: _from_version_1, 2: _from_version_2}


def migrated(stored: Stored) -> Stored:
    """`stored` as the present version would have written it."""
    while stored["version"] < VERSION:
        stored = _STEPS[stored["version"]](stored)
    return stored
