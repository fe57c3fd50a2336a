"""A classifier's measurement."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from multiview.measurement import ClassifierReport
from multiview.schedule import START_SAMPLES
from spectrum_cli.output import Block, Plot, Table, Text, number, upper
from spectrum_cli.reports.drawing import literal, panels, sample_rows
from spectrum_cli.reports.vae import pattern_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_PATTERNS = 40
SHOWN_CLASSES = 100  # past as many, their names could not be read
CAVEAT = (
    "These bounds need held-out latents, so they explain a gap, and do not predict one. One run stands in "
    "for an expectation. A vacuous bound allows an error no better than guessing."
)


def ranked(reports: Sequence[ClassifierReport]) -> list[ClassifierReport]:
    return sorted(reports, key=_nats_a_sample)


def _nats_a_sample(report: ClassifierReport) -> float:
    return report.mdl_nats.joint / (2 * report.bounds.n)


def blocks(reports: Sequence[ClassifierReport]) -> list[Block]:
    ranking: list[Block] = [_ranking(reports), Text("")] if len(reports) > 1 else []
    return [*ranking, *(block for report in reports for block in _one(report))]


def _ranking(reports: Sequence[ClassifierReport]) -> Table:
    header = ["checkpoint", "nats a sample (upper bound)", "test accuracy", "gap", "pattern code, bits", "patterns"]

    def row(report: ClassifierReport) -> list[str]:
        outcomes = f"{report.accuracy.test:.4f}", f"{report.gap:.4f}"
        patterns = number(report.patterns.class_code_bits), f"{report.patterns.count:,}"
        return [report.path, upper(_nats_a_sample(report)), *outcomes, *patterns]

    return Table("Ranking by MDL", header, [row(report) for report in reports])


def _one(report: ClassifierReport) -> list[Block]:
    summary = (
        f"{report.path} has a pattern code of {number(report.patterns.class_code_bits)} bits given the class, "
        f"with {report.patterns.count:,} patterns. Its test accuracy is {report.accuracy.test:.4f}, "
        f"and its gap {report.gap:.4f}."
    )
    names = [f"{k}: {view.name}" for k, view in enumerate(report.views, 1)]
    examples = dict(zip(names, report.evidence.examples, strict=True))
    curves = f"Learning curves. Training accuracy is on at most {START_SAMPLES:,} samples."
    return [
        Text(summary, strong=True),
        *map(Text, report.notes),
        _figures(report),
        _views(report),
        _bounds(report),
        Text(CAVEAT),
        Plot("views", "The views of a few training samples.", lambda: sample_rows(examples)),
        Plot("learning", curves, lambda: _curves(report)),
        Plot("classes", "The share of each class on each of the commonest joint patterns.", lambda: _by_class(report)),
        Text(""),
    ]


def _figures(report: ClassifierReport) -> Table:
    accuracy, mdl = report.accuracy, report.mdl_nats
    trained_on = f"on {report.samples:,} samples, with five seeded draws"
    each = f"{upper(_nats_a_sample(report))} for each of {2 * report.bounds.n:,} samples"
    credit, distinct = f"{mdl.redundancy_credit:,.0f} nats", number(report.distinct_components, ".1f")
    code = f"{number(report.patterns.class_code_bits)} bits"
    rows = [
        ["Pattern code", code, "exact", "a pattern's mean length given its class, with independent gates"],
        ["Training accuracy", f"{accuracy.train:.4f}", "exact", trained_on],
        ["Validation accuracy", number(accuracy.validation, ".4f"), "estimate", "for choosing settings"],
        ["Test accuracy", f"{accuracy.test:.4f}", "estimate", ""],
        *pattern_rows(report.patterns),
        ["Joint MDL", f"{upper(mdl.joint, 0)} nats", "upper bound", each],
        ["Marginal MDL", f"{upper(mdl.marginal, 0)} nats", "upper bound", "with each view's weights on their own"],
        ["Credit for redundancy", credit, "estimate", "what joint weights save, beyond chance"],
        ["Distinct components", distinct, "exact", "of the trained prior, for a class and view"],
    ]
    return Table("All views together", ["figure", "value", "kind", "meaning"], rows)


def _views(report: ClassifierReport) -> Table:
    rows = [
        [v.name, f"{v.patterns.count:,}", number(v.patterns.dominant_ratio), number(v.patterns.entropy_bits)]
        for v in report.views
    ]
    return Table("Each view", ["view", "patterns", "dominant ratio", "entropy, bits"], rows)


def _bounds(report: ClassifierReport) -> Table:
    bounds, lossy, trivial = report.bounds, report.bounds.lossy, report.bounds.predicted_class
    listed = {
        "square_root": ("Square root (Theorem 2)", bounds.square_root, "in expectation"),
        "fast_rate": ("Fast rate (Theorem 3)", bounds.fast_rate, "in expectation"),
        "tail": ("Tail (Theorem 5)", bounds.tail, "with probability 0.95"),
        "predicted_class": ("Tail, trivial case", trivial.tail, "with the predicted class as the pattern"),
    }
    if lossy:
        decomposition = f"a decomposition, of which {lossy.distortion:+.4f} is measured distortion"
        listed["lossy_square_root"] = "Lossy square root", lossy.square_root, decomposition
        listed["lossy_fast_rate"] = "Lossy fast rate", lossy.fast_rate, decomposition
    rows = [
        [name, upper(gap, 4), "VACUOUS" if bounds.vacuous[key] else "", how] for key, (name, gap, how) in listed.items()
    ]
    title = (
        f"Upper bounds on the gap, for n = {bounds.n:,} training and as many test samples, which are "
        f"{bounds.test_share:.1%} of the test set. One draw errs on {bounds.train_error:.4f} and "
        f"{bounds.held_out_error:.4f} of them"
    )
    return Table(title, ["bound", "gap", "", "holds"], rows)


def _curves(report: ClassifierReport) -> "Figure":
    figure, (losses, accuracies) = panels(2, size=(4, 3))
    history = report.evidence.history
    for axis, key in ((losses, "loss"), (accuracies, "train_accuracy"), (accuracies, "validation_accuracy")):
        rows = [row for row in history if key in row]
        axis.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=key.replace("_", " "))
        axis.set_xlabel("epoch")
        axis.legend(frameon=False)
    return figure


def _by_class(report: ClassifierReport) -> "Figure":
    patterns, classes = report.evidence.joint, report.classes
    shown = min(SHOWN_PATTERNS, len(patterns))
    columns = patterns.index.clamp(max=shown)  # the last column gathers all rarer patterns
    counts = torch.zeros(len(classes), shown + 1).index_put_((report.labels, columns), torch.ones(()), accumulate=True)
    shares = counts[:, :shown] / counts.sum(1, keepdim=True)
    figure, (axis,) = panels(size=(8, 1.5 + 0.2 * min(len(classes), SHOWN_CLASSES)))
    figure.colorbar(axis.imshow(shares.numpy(), aspect="auto", cmap="Blues", vmin=0))
    named = range(0, len(classes), math.ceil(len(classes) / SHOWN_CLASSES))
    axis.set_yticks(named, [literal(classes[label]) for label in named], fontsize=8)
    axis.set_xlabel("pattern, commonest first")
    return figure
