"""The one table from a checkpoint's kind to its config, trainer, loader, measurement and outputs for each sample.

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
from mdl_tools.observer import Observer
from spectrum_core.options import NETWORKS, OWN, RunConfig

if TYPE_CHECKING:
    from torch import Tensor

    from spectrum_core.checkpoint import Checkpoint
    from spectrum_core.data import Data
    from spectrum_core.data.selection import Selection
    from spectrum_core.factories import ModuleSource


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a measurement is asked for. Each kind reads what concerns it, and None means "as in training"."""

    data: "Data | None" = None
    device: str | None = None
    criteria: Mapping[str, Any] = field(default_factory=dict)  # values for fields of `Criteria`
    epsilon: float | None = None  # a VAE's ε
    components: int = 5  # M, in the prior that is fitted for a classifier's MDL
    bounds: bool = True  # whether a comparison fits that prior, for the MDL and the bounds
    for_page: bool = False  # whether to gather what only a page's figures need
    encoder: "ModuleSource | None" = None  # the user's own: a module, or MODULE:FACTORY
    decoder: "ModuleSource | None" = None

    def modules_for(self, checkpoint: "Checkpoint") -> dict[str, Any]:
        """`encoder` and `decoder`, where this checkpoint has the user's own. So one request serves theirs and ours."""
        return {name: getattr(self, name) for name in NETWORKS if checkpoint.config.get(name) == OWN}

    def criteria_for(self, checkpoint: "Checkpoint") -> Criteria:
        given = {name: value for name, value in self.criteria.items() if value is not None}
        return Criteria.from_values(checkpoint.config | given)


@dataclass(frozen=True, kw_only=True)
class Kind:
    trainer: str  # its name in a study's file, and for `sweep --trainer`
    config: type[RunConfig]
    train: Callable[[Any], Path]  # takes an instance of `config`
    load: Callable[..., Any]  # takes a path and, as keywords, `Request.modules_for` its checkpoint
    measure: Callable[[Path, "Checkpoint", Request, Observer], Any]  # gives a report, whose `kind` is this one's
    record: Callable[[Any, "Checkpoint"], Any]  # what a comparison takes, from such a report
    # Named columns, each with a row a sample: `spectra`, `pattern` if there is `Selection.training`, and any others.
    encode: Callable[[Path, "Checkpoint", "Selection", Request, Observer], Mapping[str, "Tensor"]] | None = None
    predict: Callable[[Path, "Checkpoint", "Selection", Request, Observer], "Tensor"] | None = None  # [N, C]


def _measure_vae(path: Path, checkpoint: "Checkpoint", request: Request, observer: Observer) -> Any:
    return spectrum_vae.measure(
        path,
        request.data,
        epsilon=request.epsilon,
        criteria=request.criteria_for(checkpoint),
        device=request.device,
        evidence=request.for_page,
        observer=observer,
        **request.modules_for(checkpoint),
    )


def _measure_classifier(path: Path, checkpoint: "Checkpoint", request: Request, observer: Observer) -> Any:
    return multiview.measure(
        path,
        request.data,
        p0=request.criteria_for(checkpoint).p0,
        components=request.components,
        device=request.device,
        observer=observer,
        encoders=request.modules_for(checkpoint).get("encoder"),
    )


def _encode_vae(
    path: Path, checkpoint: "Checkpoint", selection: "Selection", request: Request, observer: Observer
) -> Mapping[str, "Tensor"]:
    from spectrum_vae.per_sample import encode_samples

    return encode_samples(loaded(path, checkpoint, request), selection, observer)


def _encode_classifier(
    path: Path, checkpoint: "Checkpoint", selection: "Selection", request: Request, observer: Observer
) -> Mapping[str, "Tensor"]:
    from multiview.per_sample import encode_samples

    return encode_samples(loaded(path, checkpoint, request), selection, observer)


def _predict_classifier(
    path: Path, checkpoint: "Checkpoint", selection: "Selection", request: Request, observer: Observer
) -> "Tensor":
    from multiview.per_sample import predict_samples

    return predict_samples(loaded(path, checkpoint, request), selection, observer)


def _own_records() -> ModuleType:
    from spectrum_studies import own_records  # it loads torch

    return own_records


KINDS = {
    "vae": Kind(
        trainer="vae",
        config=spectrum_vae.VAEConfig,
        train=lambda config: spectrum_vae.train(config),
        load=lambda path, **modules: spectrum_vae.load(path, **modules),
        measure=_measure_vae,
        record=lambda report, checkpoint: _own_records().vae_record(report, checkpoint),
        encode=_encode_vae,
    ),
    "classifier": Kind(
        trainer="multiview",
        config=multiview.MultiviewConfig,
        train=lambda config: multiview.train(config),
        load=lambda path, encoder=None: multiview.load(path, encoders=encoder),
        measure=_measure_classifier,
        record=lambda report, checkpoint: _own_records().classifier_record(report, checkpoint),
        encode=_encode_classifier,
        predict=_predict_classifier,
    ),
}


def kind_of(checkpoint: "Checkpoint") -> Kind:
    require_choice("kind of checkpoint", checkpoint.kind, KINDS)
    return KINDS[checkpoint.kind]


def loaded(path: Path, checkpoint: "Checkpoint", request: Request) -> Any:
    """The checkpoint's model, with the request's modules and on its device."""
    from spectrum_core.devices import pick_device

    return kind_of(checkpoint).load(path, **request.modules_for(checkpoint)).to(pick_device(request.device))


def kind_trained_by(config: RunConfig) -> Kind:
    return next(kind for kind in KINDS.values() if isinstance(config, kind.config))
