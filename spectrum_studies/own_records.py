"""The records of our own runs, made from what `measure` reports on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiview.bounds import Bounds
from multiview.config import MultiviewConfig
from multiview.figures import Figures
from multiview.measurement import ClassifierReport
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.options import settings_of
from spectrum_studies.measures import MDL, MEASURES, TRAIN_ERROR
from spectrum_studies.records import Activity, Run
from spectrum_vae.measurement import HeldOut, VAEReport

LISTED_CIRCUMSTANCE = "batch_encoders"  # it is no setting, but the JSON has always listed it among the options


@dataclass(frozen=True, repr=False)
class ClassifierRun(Run):
    validation_accuracy: float | None = None
    distinct_components: float | None = None
    bounds: Bounds | None = None
    train_cross_entropy: float | None = None  # at the end of a run that trained to a fixed loss

    @property
    def setting(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != LISTED_CIRCUMSTANCE}


@dataclass(frozen=True)
class VAERun:
    """A VAE has no gap to relate a measure to. A comparison lists it apart, with its held-out shares."""

    path: str
    gates: str
    epsilon: float
    samples: int
    compatible: bool
    pattern_count: int
    dominant_ratio: float
    unseen_mass: float
    certified_bits: float | None  # an upper bound
    held_out: HeldOut


def classifier_record(report: ClassifierReport, checkpoint: Checkpoint) -> ClassifierRun:
    return classifier_run(report.path, Figures.of(report), checkpoint)


def classifier_run(path: str, figures: Figures, checkpoint: Checkpoint) -> ClassifierRun:
    config = MultiviewConfig.from_values(checkpoint.config)
    options = settings_of(config) | {
        LISTED_CIRCUMSTANCE: config.batch_encoders,
        "beta": config.effective_beta,
        "data": Path(checkpoint.data["source"]).name,
    }
    if figures.own_encoders:  # the checkpoint's marker would make one setting of all the user's architectures
        options["encoder"] = "; ".join(dict.fromkeys(figures.own_encoders))
    accuracy, bounds = figures.accuracy, figures.bounds
    found = {
        MDL: figures.mdl_nats / (2 * bounds.n) if bounds and figures.mdl_nats is not None else None,
        "beta": config.effective_beta,
        TRAIN_ERROR: 1 - accuracy.train,
        "latent_norm": figures.latent_norm,
        "weight_norm": figures.weight_norm,
        **(vars(figures.rivals) if figures.rivals else {}),
    }
    measures = {key: value for key, value in found.items() if value is not None}
    last_loss = reached_loss = None
    if config.until_loss is not None:
        last_loss = checkpoint.history[-1]["train_cross_entropy"]
        reached_loss = last_loss < config.until_loss
    return ClassifierRun(
        path=path,
        gap=accuracy.train - accuracy.test,
        test_error=1 - accuracy.test,
        test_samples=figures.test_samples,
        reached_loss=reached_loss,
        measures=measures,
        labels={key: MEASURES[key] for key in measures},
        activity=Activity(figures.spiking.unbind(1), figures.labels, figures.view_names, figures.classes),
        options={name: value for name, value in options.items() if name != "seed"},
        seed=config.seed,
        validation_accuracy=accuracy.validation,
        distinct_components=figures.distinct_components,
        bounds=bounds,
        train_cross_entropy=last_loss,
    )


def vae_record(report: VAEReport, checkpoint: Checkpoint) -> VAERun:
    return VAERun(
        path=report.path,
        gates=checkpoint.config["gates"],
        epsilon=report.epsilon,
        samples=report.samples,
        compatible=report.compatible,
        pattern_count=report.patterns.count,
        dominant_ratio=report.patterns.dominant_ratio,
        unseen_mass=report.patterns.unseen_mass,
        certified_bits=report.bits.certified,
        held_out=report.held_out,
    )
