"""The part of a classifier's report that shows what its patterns are."""

import math
from typing import TYPE_CHECKING

import torch

from multiview.common_patterns import CommonPatterns, ListedPattern
from multiview.results import ClassifierResult
from spectrum_core.pages import Block, Plot, Table, number
from spectrum_core.pages.drawing import literal, panels, pixels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_PATTERNS = 40  # in the plot of the classes
SHOWN_CLASSES = 100  # past as many, their names could not be read
PICTURED_PATTERNS, PICTURED_VIEWS = 10, 4
TYPICAL_CAPTION = (
    "The commonest patterns, each with its largest class. A row holds the views of the pattern's typical training "
    "samples, whose spectra lie nearest to their mean."
)


def pattern_blocks(report: ClassifierResult) -> list[Block]:
    return [
        *([_held_out(report.common_patterns)] if report.common_patterns else []),
        _commonest(report.commonest_patterns),
        Plot("typical", TYPICAL_CAPTION, lambda: _typical(report)),
        Plot("classes", "The share of each class on each of the commonest joint patterns.", lambda: _by_class(report)),
    ]


def _held_out(common: CommonPatterns) -> Table:
    rows = [
        [
            "On common patterns",
            f"{common.share:.1%}",
            f"those of {math.ceil(common.least_count)} training samples or more",
        ],
        ["Error there", number(common.error, ".2%"), ""],
        [
            "Error by confidence",
            number(common.error_by_confidence, ".2%"),
            "the control: on as many, the head's surest",
        ],
        ["Error elsewhere", number(common.error_elsewhere, ".2%"), "on rare and unseen patterns"],
        ["On unseen patterns", f"{common.unseen_share:.1%}", "no training sample has theirs"],
        ["Agreement with labels", number(common.adjusted_mutual_information, ".3f"), "adjusted mutual information"],
    ]
    return Table("The held-out samples, by their patterns (estimates)", ["number", "value", "meaning"], rows)


def _commonest(patterns: list[ListedPattern]) -> Table:
    columns = {
        "pattern": [str(place) for place in range(len(patterns))],
        "active dimensions": [str(sum(map(len, pattern.dims))) for pattern in patterns],
        "training samples": [f"{pattern.count:,}" for pattern in patterns],
        "their classes": [", ".join(f"{name} {share:.0%}" for name, share in p.classes.items()) for p in patterns],
        "typical samples": [", ".join(map(str, pattern.typical)) for pattern in patterns],
        "held-out samples": [f"{pattern.held_out:,}" for pattern in patterns],
        "their error (estimate)": [number(pattern.error, ".1%") for pattern in patterns],
    }
    return Table.of_columns("The commonest patterns", columns)


def _typical(report: ClassifierResult) -> "Figure":
    """A row for each pattern, and a column for each view. Images stand side by side, and features are curves."""
    patterns, views = report.commonest_patterns[:PICTURED_PATTERNS], report.views[:PICTURED_VIEWS]
    fig, axes = panels(len(views), len(patterns), size=(2.2, 0.7))
    for row, (pattern, typical) in enumerate(zip(patterns, report.evidence.typical, strict=False)):
        own_axes = axes[row * len(views) :]
        for axis, view, samples in zip(own_axes, views, typical, strict=False):
            if samples.ndim == 2:
                axis.plot(samples.T.numpy(), linewidth=0.5)
            else:
                axis.imshow(pixels(torch.cat(list(samples), dim=2)), cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
            axis.set_title("" if row else literal(view.name), fontsize=8)
        name, share = next(iter(pattern.classes.items()))
        own_axes[0].set_ylabel(
            f"pattern {row}\n{literal(name)} {share:.0%}", fontsize=7, rotation=0, ha="right", va="center"
        )
    fig.set_figwidth(fig.get_figwidth() + 1)  # for the labels
    return fig


def _by_class(report: ClassifierResult) -> "Figure":
    patterns, classes = report.evidence.joint, report.classes
    shown = min(SHOWN_PATTERNS, len(patterns))
    columns = patterns.index.clamp(max=shown)  # the last column gathers all rarer patterns
    counts = torch.zeros(len(classes), shown + 1).index_put_((report.labels, columns), torch.ones(()), accumulate=True)
    shares = counts[:, :shown] / counts.sum(1, keepdim=True)
    fig, (axis,) = panels(size=(8, 1.5 + 0.2 * min(len(classes), SHOWN_CLASSES)))
    fig.colorbar(axis.imshow(shares.numpy(), aspect="auto", cmap="Blues", vmin=0))
    named = range(0, len(classes), math.ceil(len(classes) / SHOWN_CLASSES))
    axis.set_yticks(named, [literal(classes[label]) for label in named], fontsize=8)
    axis.set_xlabel("pattern, commonest first")
    return fig
