"""Everything that `measure` reports on a classifier."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Self

import torch
from torch import Tensor

from mdl_tools.compatibility import share_of
from mdl_tools.observer import Observer
from mdl_tools.patterns import PatternSummary, count_patterns, summarize_patterns
from multiview.attention import attend
from multiview.baselines import weight_norm
from multiview.common_patterns import common_patterns, commonest_patterns
from multiview.config import MultiviewConfig
from multiview.encoded_run import EncodedRun
from multiview.page import ranking_blocks, report_blocks
from multiview.results import STUCK_RATE, ClassifierResult, Evidence, ViewReport
from spectrum_core.data import as_float
from spectrum_core.pages import Block
from spectrum_core.pages.ranking import Report

EXAMPLES = 8  # samples whose views the page shows
WRONG_LABELS = "{:.0%} of the training labels are wrong on purpose. The training accuracy is against them."
SATURATED_REMEDY = (
    "Compare runs by the pattern code, which does not saturate, or train with a larger --pattern-penalty."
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


def report_on(
    run: EncodedRun, path: str, history: list[dict[str, float]], p0: float, components: int, observer: Observer
) -> ClassifierReport:
    """`p0` is P₀, for the dominant ratio, and `components` is M, in the prior that is fitted for the MDL."""
    model, config, labels = run.model, run.model.config, run.train.labels.cpu()
    counting, bounding = observer.parts(1, 2)
    commonest, typical_rows = commonest_patterns(run)
    examples, *typical = (
        _views_of(run, rows) for rows in (torch.arange(len(run.training_views))[:EXAMPLES], *typical_rows)
    )
    evidence = Evidence(run.spiking, labels, examples, history, attend(model, run.train), run.patterns, typical)
    joint = summarize_patterns(evidence.joint, labels, p0)
    views = _view_reports(run, evidence, joint, p0, counting)
    if run.train.present is not None:  # an absent view has no gates to code
        code_bits = sum((1 - view.train_absent) * (view.patterns.class_code_bits or 0.0) for view in views)
        joint = replace(joint, class_code_bits=code_bits)
    mdl, bounds = run.mdl_and_bounds(components, bounding)
    return ClassifierReport(
        path=path,
        samples=len(labels),
        test_samples=len(run.test.labels) if run.splits.has_new else 0,
        copies=run.splits.copies,
        accuracy_with_copies=run.accuracy_with_copies(),
        data_digest=run.splits.digest,
        classes=model.classes,
        accuracy=run.accuracy,
        gap=run.accuracy.train - run.accuracy.test,
        patterns=joint,
        views=views,
        mdl_nats=mdl,
        bounds=bounds,
        distinct_components=model.regularizer.distinct_components(),
        latent_norm=run.latent_norm,
        weight_norm=weight_norm(model),
        notes=(
            *run.splits.dataset.notes,
            *_pattern_warnings(joint, views, config),
            *_absence_notes(views, config),
            *([WRONG_LABELS.format(config.label_noise)] if config.label_noise else []),
        ),
        evidence=evidence,
        own_encoders=model.own_encoders,
        common_patterns=common_patterns(run),
        commonest_patterns=commonest,
    )


def _views_of(run: EncodedRun, rows: Tensor) -> list[Tensor]:
    return [as_float(view[rows]).cpu() for view in run.training_views.views]


def _view_reports(
    run: EncodedRun, evidence: Evidence, joint: PatternSummary, p0: float, observer: Observer
) -> list[ViewReport]:
    names = run.view_names
    in_train, in_test, reports = run.train.cells.cpu(), run.test.cells.cpu(), []
    without, alone = _accuracies_by_view(run)
    for k, name in enumerate(names):
        observer.advance(k + 1, len(names) + 1, {})
        rows = in_train[:, k] if in_train[:, k].any() else slice(None)  # a view that none has counts as dormant
        patterns = joint
        if len(names) > 1:
            patterns = summarize_patterns(count_patterns(evidence.spiking[rows, k]), evidence.labels[rows], p0)
        train_absent, test_absent = (int((~cells[:, k]).sum()) / len(cells) for cells in (in_train, in_test))
        attention = evidence.attended.summary(k) if evidence.attended else None
        rates = evidence.spiking[rows, k].float().mean(0)
        used, stuck = int((rates > 0).sum()), int((rates >= STUCK_RATE).sum())
        reports.append(
            ViewReport(name, patterns, without[k], alone[k], train_absent, test_absent, attention, used, stuck)
        )
    return reports


def _accuracies_by_view(run: EncodedRun) -> tuple[list[float | None], list[float | None]]:
    """Without each view, and with each alone. Only the head runs again."""
    test = run.test
    cells, views = test.cells, test.mu.shape[1]
    each_view = torch.eye(views, dtype=torch.bool, device=cells.device)
    choices = [cells & kept for kept in (*~each_view, *each_view)]
    accuracies, predictions = [], run.model.head.likeliest_labels(test.mu, test.sigma, choices, run.test_seeds)
    for present, predicted in zip(choices, predictions, strict=True):
        is_right = (predicted == test.labels)[present.any(1)]
        accuracies.append(share_of(is_right) if len(is_right) and run.splits.has_new else None)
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


def _pattern_warnings(joint: PatternSummary, views: list[ViewReport], config: MultiviewConfig) -> list[str]:
    notes = [f"{warning} {SATURATED_REMEDY}" if joint.saturated else warning for warning in joint.warnings]
    if not joint.collapsed:
        notes += [f"View {k} has collapsed: it never spikes." for k, v in enumerate(views, 1) if v.patterns.collapsed]
    if config.latent == "gaussian":
        notes.append(f"The latents are Gaussian, so the patterns are only those of μ ≥ {config.threshold:g}.")
    return notes
