"""Everything that `measure` reports on a classifier."""

import os
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Self

import torch
from torch import Tensor

from mdl_tools.errors import require, require_positive, require_probability
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import PatternSummary, count_patterns, summarize_patterns
from multiview import limits
from multiview.attention import attend
from multiview.bounds import Encoded, coverage_warnings, latent_mdl, matched_pool, measure_bounds
from multiview.classifier import Classifier, spiking_of
from multiview.config import MultiviewConfig
from multiview.given import Encoders
from multiview.label_noise import label_noise_notes, with_label_noise
from multiview.page import ranking_blocks, report_blocks
from multiview.results import Accuracy, ClassifierResult, Evidence, ViewReport
from multiview.rivals import weight_norm
from multiview.views import views_of
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data, Split, as_float, reload_data
from spectrum_core.devices import full_precision, pick_device
from spectrum_core.pages import Block
from spectrum_core.pages.ranking import Report

EXAMPLES = 8  # samples whose views the page shows
SATURATED_REMEDY = (
    "Compare runs by the pattern code, which does not saturate, or train with --recipe patterns, "
    "under which the count itself tells runs apart."
)


class ClassifierReport(ClassifierResult, Report):
    @property
    def sort_key(self) -> tuple[float, ...]:
        return (self.nats_a_sample,)

    @classmethod
    def ranking_blocks(cls, reports: Sequence[Self]) -> list[Block]:
        return ranking_blocks(reports)

    def blocks(self) -> list[Block]:
        return report_blocks(self)

    def __repr__(self) -> str:
        figures = f"test accuracy {self.accuracy.test:.4f}, gap {self.gap:.4f}, {self.patterns.count:,} patterns"
        return f"ClassifierReport({self.path}: {figures})"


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
        config, (on_train, on_test) = model.config, (observer or SILENT).parts(1, 1)
        values = (len(dataset.train) + len(dataset.held_out)) * len(model.shapes) * config.latent_dim
        limits.require_values(values, "the latents (N·K·d)", "measure a part of the data", limits.MAX_LATENT_VALUES)
        model_labels = _labels_of(dataset.classes, model).to(place)

        def encode(views: Split, progress: Observer) -> Encoded:
            mu, sigma = model.encode_unchecked(views.views, progress, views.present)
            return Encoded(mu, sigma, model_labels[views.required_labels], views.present)

        def accuracy(latents: Encoded) -> float:
            return model.accuracy(latents.mu, latents.sigma, latents.labels, latents.present)

        train_views = views_of(dataset.train, config, "train", place)
        self.examples = [as_float(view[:EXAMPLES]).cpu() for view in train_views.views]
        fit, aside = dataset.train.divide(config.validation, config.seed)
        as_trained = with_label_noise(train_views.required_labels, fit, len(dataset.classes), config)
        whole = encode(replace(train_views, labels=as_trained), on_train)
        validation = accuracy(whole[aside]) if len(aside) else None
        self.train = whole.narrowed(fit)
        self.test = encode(views_of(dataset.held_out, config, "test", place), on_test)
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
    require_prior_fits(load_checkpoint(path, "classifier"), components)
    encoding, counting, fitting, bounding = (observer or SILENT).parts(1, 1, 1, 1)
    run = EncodedRun(path, data, device, encoding, encoders)
    model, config, labels = run.model, run.model.config, run.train.labels.cpu()

    spiking = spiking_of(run.train.mu, config)
    evidence = Evidence(spiking, labels, run.examples, run.checkpoint.history, attend(model, run.train))
    joint = summarize_patterns(evidence.joint, labels, p0)
    views = _view_reports(run, evidence, joint, p0, counting)
    if run.train.present is not None:  # an absent view has no gates to code
        code_bits = sum((1 - view.train_absent) * (view.patterns.class_code_bits or 0.0) for view in views)
        joint = replace(joint, class_code_bits=code_bits)

    pool, test_samples = matched_pool(run.train, run.test), len(run.test.labels)
    mdl = latent_mdl(model, pool, components, fitting)
    bounds = measure_bounds(model, pool, mdl, components, test_samples, bounding)
    bounding.advance(1, 1, {})

    coverage = coverage_warnings(pool, run.test.labels, model.classes)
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
        weight_norm=weight_norm(model),
        notes=(
            *run.dataset.notes,
            *_pattern_warnings(joint, views, config),
            *_absence_notes(views, config),
            *coverage,
            *label_noise_notes(config),
        ),
        evidence=evidence,
        own_encoders=model.own_encoders,
    )


def _view_reports(
    run: EncodedRun, evidence: Evidence, joint: PatternSummary, p0: float, observer: Observer
) -> list[ViewReport]:
    names = run.model.config.view_names or [name or "data" for name in run.dataset.view_names]
    in_train, in_test, reports = run.train.cells.cpu(), run.test.cells.cpu(), []
    without, alone = _accuracies_by_view(run.model, run.test)
    for k, name in enumerate(names):
        observer.advance(k + 1, len(names) + 1, {})
        rows = in_train[:, k] if in_train[:, k].any() else slice(None)  # a view that none has counts as dormant
        patterns = joint
        if len(names) > 1:
            patterns = summarize_patterns(count_patterns(evidence.spiking[rows, k]), evidence.labels[rows], p0)
        train_absent, test_absent = (int((~cells[:, k]).sum()) / len(cells) for cells in (in_train, in_test))
        attention = evidence.attended.summary(k) if evidence.attended else None
        reports.append(ViewReport(name, patterns, without[k], alone[k], train_absent, test_absent, attention))
    return reports


def _accuracies_by_view(model: Classifier, test: Encoded) -> tuple[list[float | None], list[float | None]]:
    """Without each view, and with each alone. Only the head runs again."""
    cells, views = test.cells, test.mu.shape[1]
    each_view = torch.eye(views, dtype=torch.bool, device=cells.device)
    choices = [cells & kept for kept in (*~each_view, *each_view)]
    accuracies = []
    for present, predicted in zip(choices, model.likeliest_labels(test.mu, test.sigma, choices), strict=True):
        is_right = (predicted == test.labels)[present.any(1)]
        accuracies.append(int(is_right.sum()) / len(is_right) if len(is_right) else None)
    return accuracies[:views], accuracies[views:]


def _absence_notes(views: list[ViewReport], config: MultiviewConfig) -> list[str]:
    in_train, in_test = (fmean(view.train_absent for view in views), fmean(view.test_absent for view in views))
    if not in_train and not in_test:
        return []
    notes = [
        f"{in_train:.1%} of the training samples' views are absent, and {in_test:.1%} of the test samples'. "
        "An absent view is silent in the joint pattern, and the MDL includes the cost of saying which are absent. "
        "The bounds assume that views go missing in the same way in both sets."
    ]
    if not in_train and not config.view_dropout:
        notes.append("No view is absent from the training samples; --view-dropout 0.5 would train the head for it.")
    return notes


def require_prior_fits(checkpoint: Checkpoint, components: int) -> None:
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
