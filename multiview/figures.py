"""The figures of a classifier that a comparison takes. Without the bounds, they cost far less than `measure`."""

import os
from dataclasses import dataclass, field, replace

from torch import Tensor

from multiview.bounds import Bounds, latent_mdl, matched_pool, measure_bounds
from multiview.classifier import spiking_of
from multiview.given import Encoders
from multiview.measurement import Accuracy, ClassifierReport, EncodedRun, require_prior_fits
from multiview.rivals import Rivals, measure_rivals, weight_norm
from multiview.views import views_of
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Data


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Each is the figure of that name in a `ClassifierReport`."""

    accuracy: Accuracy
    test_samples: int | None
    latent_norm: float
    weight_norm: float
    distinct_components: float | None
    view_names: list[str]
    classes: list[str]
    own_encoders: list[str]
    spiking: Tensor = field(repr=False)  # bool [N, K, d]
    labels: Tensor = field(repr=False)
    rivals: Rivals | None = None
    mdl_nats: float | None = None  # the joint one, over the 2n samples of `bounds`
    bounds: Bounds | None = None

    @classmethod
    def of(cls, report: ClassifierReport) -> "Figures":
        """Those that a report holds, which are all but the rivals."""
        return cls(
            accuracy=report.accuracy,
            test_samples=report.test_samples,
            latent_norm=report.latent_norm,
            weight_norm=report.weight_norm,
            distinct_components=report.distinct_components,
            view_names=[view.name for view in report.views],
            classes=list(report.classes),
            own_encoders=list(report.own_encoders),
            spiking=report.spiking,
            labels=report.labels,
            mdl_nats=report.mdl_nats.joint,
            bounds=report.bounds,
        )


def measure_figures(
    path: str | os.PathLike[str],
    data: Data | None = None,
    *,
    components: int = 5,
    bounds: bool = True,
    device: str | None = None,
    encoders: Encoders | None = None,
) -> Figures:
    """The arguments are those of `measure`. Without `bounds`, no prior is fitted, and there is no MDL either."""
    if bounds:
        require_prior_fits(load_checkpoint(path, "classifier"), components)
    run = EncodedRun(path, data, device, encoders=encoders)
    model, config, train = run.model, run.model.config, run.train
    fit, _ = run.dataset.train.divide(config.validation, config.seed)
    trained_on = replace(views_of(run.dataset.train, config, "train", train.mu.device)[fit], labels=train.labels)
    figures = Figures(
        accuracy=run.accuracy,
        test_samples=len(run.test.labels),
        latent_norm=float(train.mu.flatten(1).norm(dim=1).mean()),
        weight_norm=weight_norm(model),
        distinct_components=model.regularizer.distinct_components(),
        view_names=list(config.view_names or [name or "data" for name in run.dataset.view_names]),
        classes=list(model.classes),
        own_encoders=list(model.own_encoders),
        spiking=spiking_of(train.mu, config),
        labels=train.labels.cpu(),
        rivals=measure_rivals(model, train, trained_on),
    )
    if not bounds:
        return figures
    pool = matched_pool(train, run.test)
    mdl = latent_mdl(model, pool, components)
    found = measure_bounds(model, pool, mdl, components, figures.test_samples)
    return replace(figures, mdl_nats=mdl.joint, bounds=found)
