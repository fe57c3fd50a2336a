"""A classifier's report as blocks of text, tables and plots."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from multiview.attention import Attended
from multiview.pattern_page import pattern_blocks
from multiview.results import STUCK_RATE, ClassifierResult
from multiview.schedule import START_SAMPLES
from spectrum_core.pages import Block, Plot, Table, Text, number, upper
from spectrum_core.pages.drawing import literal, panels, sample_rows
from spectrum_core.pages.pattern_rows import pattern_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ATTENTION_VIEWS, ATTENTION_CLASSES, ATTENTION_SAMPLES = 8, 10, 24  # the most that its plot shows; samples of a class
COLOURS = 10  # in matplotlib's cycle
ATTENTION_CAPTION = (
    "The attention γ. Each thin column is a training sample, and its colours are the shares that the components of "
    "its class take of it. Flat bands mean that all samples of a class are treated alike, so that the mixture does "
    "the work of one Gaussian. Blocks of different colours mean that the components have divided the class."
)
WITH_COPIES = "too high, unless equal samples recur by chance, as in a table of categories"
CAVEAT = (
    "That gap differs from the one above, which averages five draws on all samples. These bounds need held-out "
    "latents, so they explain a gap, and do not predict one. One run stands in for an expectation. "
    "A vacuous bound allows an error no better than guessing."
)


def ranking_blocks(reports: Sequence[ClassifierResult]) -> list[Block]:
    header = ["checkpoint", "nats a sample (upper bound)", "test accuracy", "gap", "pattern code, bits", "patterns"]

    def row(report: ClassifierResult) -> list[str]:
        outcomes = f"{report.accuracy.test:.4f}", f"{report.gap:.4f}"
        patterns = number(report.patterns.class_code_bits), f"{report.patterns.count:,}"
        return [report.path, upper(report.nats_a_sample), *outcomes, *patterns]

    return [Table("Ranking by MDL", header, [row(report) for report in reports]), Text("")]


def report_blocks(report: ClassifierResult) -> list[Block]:
    patterns = "one pattern" if report.patterns.count == 1 else f"{report.patterns.count:,} patterns"
    summary = f"{report.path} has {patterns} on its {report.samples:,} training samples."
    if report.test_samples:
        summary += f" It has a test accuracy of {report.accuracy.test:.4f}, and a gap of {report.gap:.4f}"
        summary += f", leaving out {report.copies:,} copies of training samples." if report.copies else "."
    summary += f" Given the class, it has a pattern code of {number(report.patterns.class_code_bits)} bits."
    names = [f"{k}: {view.name}" for k, view in enumerate(report.views, 1)]
    examples = dict(zip(names, report.evidence.examples, strict=True))
    why = report.bounds.withheld
    curves = f"Learning curves. Training accuracy is on at most {START_SAMPLES:,} samples."
    return [
        Text(summary, strong=True),
        *map(Text, report.notes),
        _numbers(report),
        *pattern_blocks(report),
        _views(report),
        *_attention(report),
        *([Text(f"There are no bounds on the gap, since {why}.")] if why else [_bounds(report), Text(CAVEAT)]),
        Plot("views", "The views of a few training samples.", lambda: sample_rows(examples)),
        Plot("learning", curves, lambda: _curves(report)),
        Text(""),
    ]


def _numbers(report: ClassifierResult) -> Table:
    accuracy, mdl = report.accuracy, report.mdl_nats
    trained_on = f"on {report.samples:,} samples, with five seeded draws"
    each = f"{upper(report.nats_a_sample)} for each of {2 * report.bounds.n:,} samples"
    credit, distinct = f"{mdl.redundancy_credit:,.0f} nats", number(report.distinct_components, ".1f")
    test, gap = (number(value if report.test_samples else None, ".4f") for value in (accuracy.test, report.gap))
    with_copies = number(report.accuracy_with_copies, ".4f")
    code = f"{number(report.patterns.class_code_bits)} bits"
    rows = [
        ["Training accuracy", f"{accuracy.train:.4f}", "exact", trained_on],
        ["Validation accuracy", number(accuracy.validation, ".4f"), "estimate", "for choosing settings"],
        ["Test accuracy", test, "estimate", f"on {report.test_samples:,} samples that are new to it"],
        *([["With the copies", with_copies, "estimate", WITH_COPIES]] if report.copies else []),
        ["Gap", gap, "estimate", "the training accuracy less the test accuracy"],
        ["Pattern code", code, "exact", "a pattern's mean length given its class, coding each dimension on its own"],
        *pattern_rows(report.patterns),
        ["Joint MDL", f"{upper(mdl.joint, 0)} nats", "upper bound", each],
        ["Marginal MDL", f"{upper(mdl.marginal, 0)} nats", "upper bound", "with each view's weights on their own"],
        ["Credit for redundancy", credit, "estimate", "what joint weights save, beyond chance"],
        ["Distinct components", distinct, "exact", "of the trained prior, for a class and view"],
    ]
    return Table("All views together", ["number", "value", "it is", "meaning"], rows)


def _views(report: ClassifierResult) -> Table:
    views = report.views
    columns = {
        "view": [view.name for view in views],
        "pattern code, bits": [number(view.patterns.class_code_bits) for view in views],
        "patterns": [f"{view.patterns.count:,}" for view in views],
        "dominant ratio": [number(view.patterns.dominant_ratio) for view in views],
        "entropy, bits": [number(view.patterns.entropy_bits) for view in views],
        "dimensions used": [str(view.used_dims) for view in views],
        f"active in {STUCK_RATE:.0%} of samples": [str(view.stuck_dims) for view in views],
    }
    if len(views) > 1:
        columns["test accuracy without it"] = [number(view.accuracy_without, ".4f") for view in views]
        columns["with it alone"] = [number(view.accuracy_alone, ".4f") for view in views]
    if any(view.train_absent or view.test_absent for view in views):
        columns["absent: train, test"] = [f"{view.train_absent:.1%}, {view.test_absent:.1%}" for view in views]
    return Table.of_columns("Each view", columns)


def _attention(report: ClassifierResult) -> list[Block]:
    attended = report.evidence.attended
    if attended is None or attended.gamma.shape[2] == 1:
        return []
    components = attended.gamma.shape[2]
    rows = [
        [view.name, f"{view.attention.components_used:.2f}", f"{view.attention.information_bits:.3f}"]
        for view in report.views
        if view.attention
    ]
    title = (
        f"The attention γ, on {len(attended.labels):,} training samples. "
        "At 0 bits, the components treat all samples of a class alike"
    )
    header = ["view", f"components used, of {components}", f"bits about the sample, of {math.log2(components):.2f}"]
    return [Table(title, header, rows), Plot("attention", ATTENTION_CAPTION, lambda: _shares(report, attended))]


def _shares(report: ClassifierResult, attended: Attended) -> "Figure":
    """For each view, γ as stacked bars: class after class, and within one by the component that attends most."""
    from matplotlib.patches import Patch

    views, classes = report.views[:ATTENTION_VIEWS], attended.labels.unique()[:ATTENTION_CLASSES].tolist()
    fig, axes = panels(1, len(views))
    fig.set_size_inches(8, 1.1 + 0.9 * len(views))
    colours = [f"C{j}" for j in range(attended.gamma.shape[2])]
    for k, (view, axis) in enumerate(zip(views, axes, strict=True)):
        gamma, labels = attended.of_view(k)
        for place, label in enumerate(classes):
            shares = gamma[labels == label][:ATTENTION_SAMPLES]
            if len(shares):
                largest, favourite = shares.max(1)
                shares = shares[(2 * favourite - largest).argsort()]
                edges = torch.linspace(place - 0.46, place + 0.46, len(shares) + 1)
                steps = torch.cat([shares, shares[-1:]]).T  # the last edge needs a value too
                axis.stackplot(edges.numpy(), steps.numpy(), colors=colours, step="post", linewidth=0)
        axis.set(xlim=(-0.5, len(classes) - 0.5), ylim=(0, 1), xticks=[], yticks=[0, 1])
        axis.set_ylabel(f"γ in view {k + 1}\n({literal(view.name)})", fontsize=8)
    axes[-1].set_xticks(range(len(classes)), [literal(report.classes[label]) for label in classes], fontsize=8)
    some = f" ({len(classes)} of {len(report.classes):,})" if len(classes) < len(report.classes) else ""
    axes[-1].set_xlabel(f"samples, by class{some}")
    keys = [Patch(color=colour, label=f"component {j}") for j, colour in enumerate(colours[:COLOURS], 1)]
    fig.legend(handles=keys, loc="outside upper center", ncols=5, frameon=False, fontsize=8)
    return fig


def _bounds(report: ClassifierResult) -> Table:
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
        f"Upper bounds on the gap of one draw, on n = {bounds.n:,} training and as many test samples, which are "
        f"{bounds.test_share:.1%} of the test set. It errs on {bounds.train_error:.4f} and "
        f"{bounds.held_out_error:.4f} of them, so that gap is {bounds.gap:.4f}"
    )
    return Table(title, ["bound", "gap", "", "holds"], rows)


def _curves(report: ClassifierResult) -> "Figure":
    fig, (losses, accuracies) = panels(2, size=(4, 3))
    history = report.evidence.history
    for axis, key in ((losses, "loss"), (accuracies, "train_accuracy"), (accuracies, "validation_accuracy")):
        rows = [row for row in history if key in row]
        axis.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=key.replace("_", " "))
        axis.set_xlabel("epoch")
        axis.legend(frameon=False)
    return fig
