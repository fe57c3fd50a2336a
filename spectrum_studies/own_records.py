"""The records of our own runs, made from what `measure` reports on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiview.bounds import Bounds
from multiview.config import MultiviewConfig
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
    config = MultiviewConfig.from_values(checkpoint.config)
    options = settings_of(config) | {
        LISTED_CIRCUMSTANCE: config.batch_encoders,
        "beta": config.effective_beta,
        "data": Path(checkpoint.data["source"]).name,
    }
    if report.own_encoders:  # the checkpoint's marker would make one setting of all the user's architectures
        options["encoder"] = "; ".join(dict.fromkeys(report.own_encoders))
    measures = {
        MDL: report.mdl_nats.joint / (2 * report.bounds.n),
        "beta": config.effective_beta,
        TRAIN_ERROR: 1 - report.accuracy.train,
        "latent_norm": report.latent_norm,
        "weight_norm": report.weight_norm,
    }
    return ClassifierRun(
        path=report.path,
        gap=report.gap,
        test_error=1 - report.accuracy.test,
        test_samples=report.test_samples,
        measures=measures,
        labels={key: MEASURES[key] for key in measures},
        activity=Activity(report.spiking.unbind(1), report.labels, [v.name for v in report.views], report.classes),
        options={name: value for name, value in options.items() if name != "seed"},
        seed=config.seed,
        validation_accuracy=report.accuracy.validation,
        distinct_components=report.distinct_components,
        bounds=report.bounds,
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
