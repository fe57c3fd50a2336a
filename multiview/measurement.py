"""Everything that `measure` reports on a classifier."""

import os
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mdl_tools.errors import require, require_positive, require_probability
from mdl_tools.patterns import Patterns, PatternSummary, count_patterns, summarize_patterns
from multiview import limits
from multiview.bounds import Bounds, Encoded, coverage_warnings, latent_mdl, matched_pool, measure_bounds
from multiview.classifier import Classifier
from multiview.config import MultiviewConfig
from multiview.given import Encoders
from multiview.label_noise import label_noise_notes, with_label_noise
from multiview.mdl import MDL
from multiview.progress import parts
from multiview.views import views_of
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data, Split, as_float, reload_data
from spectrum_core.devices import full_precision, pick_device
from spectrum_core.observer import Observer
from spectrum_core.pages import HasPage
from spectrum_vae.spiking import spike

EXAMPLES = 8  # samples whose views the page shows
SATURATED_REMEDY = (
    "Compare runs by the pattern code, which does not saturate, or train with --recipe patterns, "
    "under which the count itself tells runs apart."
)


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
    """What the pages draw on. It is no part of the JSON."""

    spiking: Tensor  # bool [N, K, d], of μ on the training set
    labels: Tensor
    examples: list[Tensor]  # for each view
    history: list[dict[str, float]]

    @property
    def joint(self) -> Patterns:
        return count_patterns(self.spiking.flatten(1))


@dataclass(frozen=True)
class ClassifierReport(HasPage):
    path: str
    samples: int
    classes: tuple[str, ...]  # their names
    accuracy: Accuracy
    gap: float  # the training accuracy less the test accuracy
    patterns: PatternSummary
    views: list[ViewReport]
    mdl_nats: MDL  # over the 2n samples of `bounds`
    bounds: Bounds
    distinct_components: float | None  # of the prior in training, for each class and view
    latent_norm: float  # the mean of ‖μ‖ over the training samples
    weight_norm: float  # of the encoders and the head
    notes: tuple[str, ...]
    evidence: Evidence = field(repr=False, metadata={"json": False})
    kind: str = "classifier"
    version: int = 1
    test_samples: int | None = None
    own_encoders: tuple[str, ...] = ()  # what the user's were given as, one for each view that has one

    def __repr__(self) -> str:
        figures = f"test accuracy {self.accuracy.test:.4f}, gap {self.gap:.4f}, {self.patterns.count:,} patterns"
        return f"ClassifierReport({self.path}: {figures})"

    @property
    def spiking(self) -> Tensor:
        """bool [N, K, d]: which dimensions of μ spike, for each sample that was trained on."""
        return self.evidence.spiking

    @property
    def labels(self) -> Tensor:
        """[N]: those samples' indices into `classes`."""
        return self.evidence.labels


class EncodedRun:
    """A checkpoint's latents on the same views and splits that it was trained with."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        data: Data | None = None,
        device: str | None = None,
        observer: Observer | None = None,
        encoders: Encoders | None = None,
    ) -> None:
        self.checkpoint, place = load_checkpoint(path, "classifier"), pick_device(device)
        self.model = model = Classifier.from_checkpoint(self.checkpoint, encoders).to(place)
        self.dataset = dataset = reload_data(self.checkpoint, data)
        config, (on_train, on_test) = model.config, parts(observer, 2)
        values = (len(dataset.train) + len(dataset.held_out)) * len(model.shapes) * config.latent_dim
        limits.require_values(values, "the latents (N·K·d)", "measure a part of the data", limits.MAX_LATENT_VALUES)
        model_labels = _labels_of(dataset.classes, model).to(place)

        def encode(views: Split, progress: Observer) -> Encoded:
            return Encoded(*model.encode_unchecked(views.views, progress), model_labels[views.required_labels])

        def accuracy(latents: Encoded) -> float:
            return model.accuracy(latents.mu, latents.sigma, latents.labels)

        train_views = views_of(dataset.train, config, "train", place)
        self.examples = [as_float(view[:EXAMPLES]).cpu() for view in train_views.views]
        fit, aside = dataset.train.divide(config.validation, config.seed)
        as_trained = with_label_noise(train_views.required_labels, fit, len(dataset.classes), config)
        whole = encode(replace(train_views, labels=as_trained), on_train)
        self.train, self.test = whole[fit], encode(views_of(dataset.held_out, config, "test", place), on_test)
        validation = accuracy(whole[aside]) if len(aside) else None
        self.accuracy = Accuracy(accuracy(self.train), accuracy(self.test), validation)


def _labels_of(names: tuple[str, ...], model: Classifier) -> Tensor:
    """The model's label for each of the data's classes. Other data may lack some, and so number them otherwise."""
    labels = {name: label for label, name in enumerate(model.classes)}
    unknown = [name for name in names if name not in labels]
    require(not unknown, f"the data has classes that the model lacks: {', '.join(unknown[:5])}")
    return torch.tensor([labels[name] for name in names])


def measure_accuracy(
    path: str | os.PathLike[str], data: Data | None = None, device: str | None = None, encoders: Encoders | None = None
) -> Accuracy:
    """The accuracies of `measure`, without the rest of its work."""
    return EncodedRun(path, data, device, encoders=encoders).accuracy


@full_precision()
def measure(
    path: str | os.PathLike[str],
    data: Data | None = None,
    *,
    p0: float = 0.99,
    components: int = 5,
    device: str | None = None,
    observer: Observer | None = None,
    encoders: Encoders | None = None,
) -> ClassifierReport:
    """Measure a classifier's accuracy, patterns, MDL and generalization bounds.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: `DataOptions`, `Samples`, or a pair (train, test) of them. By default, what it was trained on.
        p0: P₀, for the dominant ratio.
        components: M, in the prior that is fitted for the MDL.
        device: By default, a GPU where there is one.
        observer: Hears of the progress.
        encoders: Your own, if it was trained with them. See `load`.
    """
    require_probability(p0)
    _require_prior_fits(load_checkpoint(path, "classifier"), components)
    encoding, counting, fitting, bounding = parts(observer, 4)
    run = EncodedRun(path, data, device, encoding, encoders)
    model, config, labels = run.model, run.model.config, run.train.labels.cpu()

    spiking = (spike(run.train.mu, config.threshold, config.bound) > 0).cpu()
    evidence = Evidence(spiking, labels, run.examples, run.checkpoint.history)
    joint = summarize_patterns(evidence.joint, labels, p0)
    names = config.view_names or [name or "data" for name in run.dataset.view_names]
    views = []
    for k, name in enumerate(names):
        counting.advance(k + 1, len(names) + 1, {})
        own = joint if len(names) == 1 else summarize_patterns(count_patterns(spiking[:, k]), labels, p0)
        views.append(ViewReport(name, own))

    pool, test_samples = matched_pool(run.train, run.test), len(run.test.labels)
    mdl = latent_mdl(model, pool, components, fitting)
    bounds = measure_bounds(model, pool, mdl, components, test_samples, bounding)
    bounding.advance(1, 1, {})

    coverage = coverage_warnings(pool, run.test.labels, model.classes)
    weights = [*model.encoders.parameters(), *model.head.parameters()]  # a learned prior predicts nothing
    return ClassifierReport(
        path=os.fspath(path),
        samples=len(labels),
        test_samples=test_samples,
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
        notes=(*run.dataset.notes, *_pattern_warnings(joint, views, config), *coverage, *label_noise_notes(config)),
        evidence=evidence,
        own_encoders=model.own_encoders,
    )


def _require_prior_fits(checkpoint: Checkpoint, components: int) -> None:
    require_positive(components=components)
    limits.require_at_most(limits.MAX_COMPONENTS, components=components)
    if checkpoint.config["head"] == "latents":
        class_count, views = len(checkpoint.architecture["classes"]), len(checkpoint.architecture["shapes"])
        values = class_count * views * components * checkpoint.config["latent_dim"]
        limits.require_values(values, "the fitted prior (C·K·M·d)", "lower --components", limits.MAX_FITTED_VALUES)


def _pattern_warnings(joint: PatternSummary, views: list[ViewReport], config: MultiviewConfig) -> list[str]:
    notes = [f"{warning} {SATURATED_REMEDY}" if joint.saturated else warning for warning in joint.warnings]
    if not joint.collapsed:
        notes += [f"View {k} has collapsed: it never spikes." for k, v in enumerate(views, 1) if v.patterns.collapsed]
    if config.latent == "gaussian":
        notes.append(f"The latents are Gaussian, so the patterns are only those of μ ≥ {config.threshold:g}.")
    return notes
