"""Everything that `measure` reports on a classifier."""

import os
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mdl_tools.errors import require, require_positive
from mdl_tools.patterns import Patterns, PatternSummary, count_patterns, summarize_patterns
from multiview.bounds import Bounds, Encoded, latent_mdl, matched_pool, measure_bounds
from multiview.classifier import Classifier
from multiview.mdl import MDL
from multiview.progress import parts
from multiview.views import views_of
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Split, as_float, reload_data
from spectrum_core.devices import pick_device
from spectrum_core.options import DataOptions
from spectrum_core.run_loop import Observer
from spectrum_vae.spiking import spike

EXAMPLES = 8


@dataclass(frozen=True)
class Accuracy:
    train: float
    test: float
    validation: float | None


@dataclass(frozen=True)
class ViewReport:
    name: str
    patterns: PatternSummary


@dataclass(frozen=True)
class Evidence:
    """What the pages and `compare` draw on. It is no part of the JSON."""

    spiking: Tensor  # bool [N, K, d], of μ on the training set
    labels: Tensor
    examples: list[Tensor]
    history: list[dict[str, float]]

    @property
    def joint(self) -> Patterns:
        return count_patterns(self.spiking.flatten(1))


@dataclass(frozen=True)
class ClassifierReport:
    path: str
    samples: int
    classes: tuple[str, ...]
    accuracy: Accuracy
    gap: float
    patterns: PatternSummary
    views: list[ViewReport]
    mdl_nats: MDL  # over the 2n samples of `bounds`
    bounds: Bounds
    distinct_components: float | None  # of the prior in training, for each class and view
    latent_norm: float
    weight_norm: float
    notes: tuple[str, ...]
    evidence: Evidence = field(repr=False, metadata={"json": False})
    kind: str = "classifier"
    version: int = 1


class EncodedRun:
    """A checkpoint's latents on the same views and splits that it was trained with."""

    def __init__(
        self, path: str | os.PathLike[str], data: DataOptions | None = None, device: str | None = None
    ) -> None:
        self.checkpoint, place = load_checkpoint(path, "classifier"), pick_device(device)
        self.model = model = Classifier.from_checkpoint(self.checkpoint).to(place)
        self.dataset = dataset = reload_data(self.checkpoint, data)
        unknown = [name for name in dataset.classes if name not in model.classes]
        require(not unknown, f"the data has classes that the model lacks: {', '.join(unknown[:5])}")
        numbers = torch.tensor([model.classes.index(name) for name in dataset.classes], device=place)

        def encode(split: Split) -> Encoded:
            return Encoded(*model.encode(split.views), numbers[split.classes])

        views = views_of(dataset.train, model.config, "train", place)
        fit, aside = dataset.train.divide(model.config.validation, model.config.seed)
        whole, self.examples = encode(views), [as_float(view[:EXAMPLES]).cpu() for view in views.views]
        self.train, self.test = whole[fit], encode(views_of(dataset.held_out, model.config, "test", place))
        train, test, validation = (
            model.accuracy(s.mu, s.sigma, s.labels) if len(s.labels) else 0.0
            for s in (self.train, self.test, whole[aside])
        )
        self.accuracy = Accuracy(train, test, validation if len(aside) else None)


def measure(
    path: str | os.PathLike[str],
    data: DataOptions | None = None,
    *,
    p0: float = 0.99,
    components: int = 5,
    device: str | None = None,
    observer: Observer | None = None,
) -> ClassifierReport:
    """Measure a checkpoint. `components` is M in the prior that is fitted for the MDL."""
    require_positive(components=components)
    encoding, fitting, bounding = parts(observer, 3)
    run = EncodedRun(path, data, device)
    encoding.advance(1, 1, {})
    model, config, labels = run.model, run.model.config, run.train.labels.cpu()
    spiking = (spike(run.train.mu, config.threshold, config.bound) > 0).cpu()
    evidence = Evidence(spiking, labels, run.examples, run.checkpoint.history)
    joint = summarize_patterns(evidence.joint, labels, p0)
    names = config.view_names or [name or "data" for name in run.dataset.view_names]
    pool = matched_pool(run.train, run.test)
    mdl = latent_mdl(model, pool, components)
    fitting.advance(1, 1, {})
    bounds = measure_bounds(model, pool, mdl, components)
    bounding.advance(1, 1, {})
    views = [ViewReport(n, summarize_patterns(count_patterns(spiking[:, k]), labels, p0)) for k, n in enumerate(names)]
    notes = [*run.dataset.notes, *joint.warnings]
    if not joint.collapsed:
        notes += [f"View {k} has collapsed: it never spikes." for k, v in enumerate(views, 1) if v.patterns.collapsed]
    if config.latent == "gaussian":
        notes.append(f"The latents are Gaussian, so the patterns are only those of μ ≥ {config.threshold:g}.")
    weights = [*model.encoders.parameters(), *model.head.parameters()]  # a learned prior predicts nothing
    return ClassifierReport(
        path=os.fspath(path),
        samples=len(labels),
        classes=model.classes,
        accuracy=run.accuracy,
        gap=run.accuracy.train - run.accuracy.test,
        patterns=joint,
        views=views,
        mdl_nats=mdl,
        bounds=bounds,
        distinct_components=model.regularizer.distinct_components(),
        latent_norm=float(run.train.mu.flatten(1).norm(dim=1).mean()),
        weight_norm=float(torch.stack([p.detach().norm() for p in weights]).norm()),
        notes=tuple(notes),
        evidence=evidence,
    )
