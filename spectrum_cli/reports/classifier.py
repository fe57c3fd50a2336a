"""A classifier's measurement."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from multiview.measurement import ClassifierReport
from spectrum_cli.output import Block, Plot, Table, Text, number
from spectrum_cli.reports.drawing import literal, panels, sample_rows
from spectrum_cli.reports.vae import pattern_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_PATTERNS = 40
CAVEAT = (
    "These bounds need held-out latents, so they explain a gap, and do not predict one. One run stands in "
    "for an expectation. A vacuous bound allows an error no better than guessing."
)


def ranked(reports: Sequence[ClassifierReport]) -> list[ClassifierReport]:
    return sorted(reports, key=lambda report: report.mdl_nats.joint / report.bounds.n)


def blocks(reports: Sequence[ClassifierReport]) -> list[Block]:
    rows = [
        [
            r.path,
            number(r.mdl_nats.joint / (2 * r.bounds.n)),
            f"{r.accuracy.test:.4f}",
            f"{r.gap:.4f}",
            f"{r.patterns.count:,}",
        ]
        for r in reports
    ]
    header = ["checkpoint", "nats a sample", "test accuracy", "gap", "patterns"]
    ranking: list[Block] = [Table("Ranking by MDL", header, rows), Text("")] if len(reports) > 1 else []
    return [
        *ranking,
        *(block for report in reports for block in _one(report)),
    ]


def _one(report: ClassifierReport) -> list[Block]:
    accuracy, mdl, pooled = report.accuracy, report.mdl_nats, 2 * report.bounds.n
    figures = [
        [
            "Training accuracy",
            f"{accuracy.train:.4f}",
            "exact",
            f"on {report.samples:,} samples, with five seeded draws",
        ],
        ["Validation accuracy", number(accuracy.validation, ".4f"), "estimate", "for choosing settings"],
        ["Test accuracy", f"{accuracy.test:.4f}", "estimate", ""],
        *pattern_rows(report.patterns),
        [
            "Joint MDL",
            f"{mdl.joint:,.0f} nats",
            "upper bound",
            f"{mdl.joint / pooled:.2f} for each of {pooled:,} samples",
        ],
        ["Marginal MDL", f"{mdl.marginal:,.0f} nats", "upper bound", "with each view's weights on their own"],
        [
            "Credit for redundancy",
            f"{mdl.redundancy_credit:,.0f} nats",
            "estimate",
            "what joint weights save, beyond chance",
        ],
        [
            "Distinct components",
            number(report.distinct_components, ".1f"),
            "exact",
            "of the trained prior, for a class and view",
        ],
    ]
    views = [
        [v.name, f"{v.patterns.count:,}", number(v.patterns.dominant_ratio), number(v.patterns.entropy_bits)]
        for v in report.views
    ]
    examples = {
        f"{k + 1}: {v.name}": x for k, (v, x) in enumerate(zip(report.views, report.evidence.examples, strict=True))
    }
    summary = (
        f"{report.path} has a test accuracy of {accuracy.test:.4f}, a gap of {report.gap:.4f}, "
        f"and {report.patterns.count:,} patterns."
    )
    return [
        Text(summary, strong=True),
        *map(Text, report.notes),
        Table("All views together", ["figure", "value", "kind", "meaning"], figures),
        Table("Each view", ["view", "patterns", "dominant ratio", "entropy, bits"], views),
        _bounds(report),
        Text(CAVEAT),
        Plot("views", "The views of a few training samples.", lambda: sample_rows(examples)),
        Plot(
            "learning",
            "Learning curves. Training accuracy is on at most 2,048 samples.",
            lambda: _curves(report),
        ),
        Plot(
            "classes",
            "The share of each class on each of the commonest joint patterns.",
            lambda: _by_class(report),
        ),
        Text(""),
    ]


def _bounds(report: ClassifierReport) -> Table:
    bounds, lossy = report.bounds, report.bounds.lossy
    listed = {
        "square_root": ("Square root (Theorem 2)", bounds.square_root, "in expectation"),
        "fast_rate": ("Fast rate (Theorem 3)", bounds.fast_rate, "in expectation"),
        "tail": ("Tail (Theorem 5)", bounds.tail, "with probability 0.95"),
        "predicted_class": (
            "Tail, trivial case",
            bounds.predicted_class.tail,
            "with the predicted class as the pattern",
        ),
    }
    if lossy:
        decomposition = f"a decomposition, of which {lossy.distortion:+.4f} is measured distortion"
        listed["lossy_square_root"] = "Lossy square root", lossy.square_root, decomposition
        listed["lossy_fast_rate"] = "Lossy fast rate", lossy.fast_rate, decomposition
    rows = [
        [name, number(gap, ".4f"), "VACUOUS" if bounds.vacuous[key] else "", how]
        for key, (name, gap, how) in listed.items()
    ]
    title = (
        f"Upper bounds on the gap (n = {bounds.n:,}; one draw errs on {bounds.train_error:.4f} of training "
        f"and {bounds.held_out_error:.4f} of held-out samples)"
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
    patterns, labels, classes = report.evidence.joint, report.evidence.labels, len(report.classes)
    shown = min(SHOWN_PATTERNS, len(patterns))
    counts = torch.zeros(classes, shown + 1).index_put_((labels, patterns.index.clamp(max=shown)), torch.ones(()), True)
    figure, (axis,) = panels(size=(8, 1.5 + 0.2 * min(classes, 100)))
    figure.colorbar(
        axis.imshow((counts / counts.sum(1, keepdim=True))[:, :shown].numpy(), aspect="auto", cmap="Blues", vmin=0)
    )
    axis.set_yticks(range(classes), [literal(name) for name in report.classes], fontsize=8)
    axis.set_xlabel("pattern, commonest first")
    return figure
