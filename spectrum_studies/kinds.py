"""The one table from a checkpoint's kind to its config, trainer, loader and measurement.

Importing it loads no torch: the packages export lazily, and the functions here ask for a name only when called.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import multiview
import spectrum_vae
from mdl_tools.criteria import Criteria
from mdl_tools.errors import require_choice
from spectrum_core.observer import Observer
from spectrum_core.options import DataOptions, RunConfig

if TYPE_CHECKING:
    from spectrum_core.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a measurement is asked for. Each kind reads what concerns it, and None means "as in training"."""

    data: DataOptions | None = None
    device: str | None = None
    criteria: Mapping[str, Any] = field(default_factory=dict)  # values for fields of `Criteria`
    epsilon: float | None = None  # a VAE's ε
    components: int = 5  # M, in the prior that is fitted for a classifier's MDL
    for_page: bool = False  # whether to gather what only a page's figures need

    def criteria_for(self, checkpoint: "Checkpoint") -> Criteria:
        given = {name: value for name, value in self.criteria.items() if value is not None}
        return Criteria.from_values(checkpoint.config | given)


@dataclass(frozen=True, kw_only=True)
class Kind:
    trainer: str  # its name in a study's file, and for `sweep --trainer`
    config: type[RunConfig]
    train: Callable[[Any], Path]  # takes an instance of `config`
    load: Callable[[Path], Any]
    measure: Callable[[Path, "Checkpoint", Request, Observer], Any]  # gives a report, whose `kind` is this one's
    record: Callable[[Any, "Checkpoint"], Any]  # what a comparison takes, from such a report


def _measure_vae(path: Path, checkpoint: "Checkpoint", request: Request, observer: Observer) -> Any:
    return spectrum_vae.measure(
        path,
        request.data,
        epsilon=request.epsilon,
        criteria=request.criteria_for(checkpoint),
        device=request.device,
        evidence=request.for_page,
        observer=observer,
    )


def _measure_classifier(path: Path, checkpoint: "Checkpoint", request: Request, observer: Observer) -> Any:
    return multiview.measure(
        path,
        request.data,
        p0=request.criteria_for(checkpoint).p0,
        components=request.components,
        device=request.device,
        observer=observer,
    )


def _own_records() -> ModuleType:
    from spectrum_studies import own_records  # it loads torch

    return own_records


KINDS = {
    "vae": Kind(
        trainer="vae",
        config=spectrum_vae.VAEConfig,
        train=lambda config: spectrum_vae.train(config),
        load=lambda path: spectrum_vae.load(path),
        measure=_measure_vae,
        record=lambda report, checkpoint: _own_records().vae_record(report, checkpoint),
    ),
    "classifier": Kind(
        trainer="multiview",
        config=multiview.MultiviewConfig,
        train=lambda config: multiview.train(config),
        load=lambda path: multiview.load(path),
        measure=_measure_classifier,
        record=lambda report, checkpoint: _own_records().classifier_record(report, checkpoint),
    ),
}


def kind_of(checkpoint: "Checkpoint") -> Kind:
    require_choice("kind of checkpoint", checkpoint.kind, KINDS)
    return KINDS[checkpoint.kind]


def kind_trained_by(config: RunConfig) -> Kind:
    return next(kind for kind in KINDS.values() if isinstance(config, kind.config))
