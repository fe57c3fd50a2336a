"""What a comparison of many runs takes of a classifier. Without the bounds, it costs far less than a report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from mdl_tools.errors import require
from multiview.baselines import measure_baselines, weight_norm
from multiview.bounds import Bounds
from multiview.encoded_run import EncodedRun
from multiview.task import TRAIN_CROSS_ENTROPY
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.options import settings_of
from spectrum_core.records import Activity, Label, Run

LISTED_ANYWAY = "batch_encoders"  # it changes no result, but `compare`'s JSON lists it among the options


@dataclass(frozen=True, repr=False)
class ClassifierRun(Run):
    # A baseline is a plain measure that a measure of patterns must beat to be of interest.
    LABELS: ClassVar[dict[str, Label]] = {
        "mdl_nats_per_sample": Label("MDL a sample", "upper bound", needs_held_out=True),
        "unseen_share": Label("unlabelled samples on unseen patterns", "estimate", needs_held_out=True),
        "mean_doubt": Label("1 − mean confidence on them (baseline)", "estimate", needs_held_out=True),
        "beta": Label("β (baseline)", "exact", needs_held_out=False),
        "train_error": Label("training error (baseline)", "exact", needs_held_out=False),
        "latent_norm": Label("latents' norm (baseline)", "exact", needs_held_out=False),
        "weight_norm": Label("weights' norm (baseline)", "exact", needs_held_out=False),
        "inverse_margin": Label("1 / margin (baseline)", "exact", needs_held_out=False),
        "noise_flatness": Label("flatness 1/σ² (baseline)", "estimate", needs_held_out=False),
        "noise_pac_bayes": Label("PAC-Bayes (baseline)", "estimate", needs_held_out=False),
        "path_norm_over_margin": Label("path norm / margin² (baseline)", "exact", needs_held_out=False),
    }

    validation_accuracy: float | None = None
    distinct_components: float | None = None
    bounds: Bounds | None = None
    train_cross_entropy: float | None = None  # at the end of a run that trained to a fixed loss
    source: str = field(default="", metadata={"json": False})  # where its data was

    @property
    def setting(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != LISTED_ANYWAY}


def record_of(run: EncodedRun, path: str, checkpoint: Checkpoint, components: int | None) -> ClassifierRun:
    """`components` is M, in the prior that is fitted for the MDL. With None, there is no MDL and no bound."""
    require(run.splits.has_new, "it has no gap, since every held-out sample copies a training sample")
    model, config, accuracy, source = run.model, run.model.config, run.accuracy, checkpoint.data["source"]
    options = settings_of(config) | {
        LISTED_ANYWAY: config.batch_encoders,
        "beta": config.effective_beta,
        "pattern_penalty": model.pattern_penalty,
        "data": Path(source).name,
    }
    if model.own_encoders:  # the checkpoint's marker would make one setting of all the user's architectures
        options["encoder"] = "; ".join(dict.fromkeys(model.own_encoders))
    mdl, bounds = (None, None) if components is None else run.mdl_and_bounds(components)
    found = {
        "mdl_nats_per_sample": mdl.joint / (2 * bounds.n) if mdl and bounds else None,
        "unseen_share": run.unseen_share,
        "mean_doubt": 1 - float(run.test_verdicts.confidence.double().mean()),
        "beta": config.effective_beta,
        "train_error": 1 - accuracy.train,
        "latent_norm": run.latent_norm,
        "weight_norm": weight_norm(model),
        **vars(measure_baselines(model, run.train, run.training_views[run.fitted])),
    }
    measures = {key: value for key, value in found.items() if value is not None}
    last_loss = reached_loss = None
    if config.until_loss is not None:
        last_loss = checkpoint.history[-1][TRAIN_CROSS_ENTROPY]
        reached_loss = last_loss < config.until_loss
    return ClassifierRun(
        path=path,
        gap=accuracy.train - accuracy.test,
        test_error=1 - accuracy.test,
        test_samples=len(run.test.labels),
        reached_loss=reached_loss,
        data_digest=run.splits.digest,
        source=source,
        measures=measures,
        labels={key: ClassifierRun.LABELS[key] for key in measures},
        activity=Activity(run.spiking.unbind(1), run.train.labels.cpu(), run.view_names, list(model.classes)),
        options={name: value for name, value in options.items() if name != "seed"},
        seed=config.seed,
        validation_accuracy=accuracy.validation,
        distinct_components=model.regularizer.distinct_components(),
        bounds=bounds,
        train_cross_entropy=last_loss,
    )
