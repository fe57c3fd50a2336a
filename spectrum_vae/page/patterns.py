"""Pictures of what a VAE's patterns are. Each takes the `Evidence` of a measurement."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short
import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.graphs import containment_graph
from spectrum_core.pages.drawing import BLUE, GREY, INK, ORANGE, Sheet, literal, panels, sheet
from spectrum_vae.evidence import Evidence
from spectrum_vae.page.profiles import group_map, short
from spectrum_vae.portraits import SHOWN, WALKS
from spectrum_vae.results import VAEResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CELL = 0.36  # inches: the side of a sample
GAP = 0.25  # cells, between groups of samples
MAPPED = 40  # the most patterns on the map
MAP_COLUMNS, MAP_ROWS, MAP_PITCH = 14, 8, 1.6  # the places that a pattern may take there, and their spacing in cells
NAMED_TICKS = 128  # past this many classes, only some are named
DARK_SHARE = 35  # percent: a cell with more is dark, and takes white text
NUMBERED_CELLS = 480  # a table of classes with more cells has only colours


def display_order(evidence: Evidence, rows: Iterable[int]) -> list[int]:
    """Alike patterns together: nested ones by size, others by their commonest class, and the remainder's last."""
    masks, by_class = evidence.patterns.masks, evidence.by_class
    by_size = sorted(rows, key=lambda row: int(masks[row].sum()))
    own = [row for row in by_size if not evidence.remainder[row]]
    is_nested = all((masks[inner] <= masks[outer]).all() for inner, outer in itertools.pairwise(own))
    if not is_nested:
        own.sort(key=lambda row: (0 if by_class is None else int(by_class[row].argmax()), row))
    return own + [row for row in by_size if evidence.remainder[row]]


def pattern_name(evidence: Evidence, row: int) -> str:
    """With a letter, since classes are often numbers too."""
    return f"{'R' if evidence.remainder[row] else 'P'}{row}"


def _colour(evidence: Evidence, row: int) -> str:
    return ORANGE if evidence.remainder[row] else INK


def _outline(evidence: Evidence, row: int) -> str | None:
    return ORANGE if evidence.remainder[row] else None


def _share(evidence: Evidence, row: int) -> str:
    share = int(evidence.patterns.counts[row]) / len(evidence.patterns.index)
    return "<0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def patterns_picture(report: VAEResult) -> "Figure":
    """The patterns alone: a column for each, with its share of the samples, its mean, and its typical samples.

    For samples that are not images, it is the map of the kinds. The report must be made with `evidence=True`.
    `savefig` of the result writes the picture.
    """
    evidence = report.evidence
    require(evidence, "the picture needs a measurement with evidence=True")
    assert evidence
    if evidence.profiles:
        return group_map(evidence.profiles)
    rows, left, pitch = display_order(evidence, evidence.portraits), -1.9, 1.08
    plot, drawn = sheet(evidence.means, len(rows) * pitch - left, 1 + SHOWN, 1.6, CELL)
    axis, first = drawn.axis, drawn.height + GAP
    for column, row in enumerate(rows):
        x, colour = column * pitch, _colour(evidence, row)
        axis.text(x + 0.5, -0.55, pattern_name(evidence, row), ha="center", size=7, weight="bold", color=colour)
        axis.text(x + 0.5, -0.17, _share(evidence, row), ha="center", size=6, color=colour)
        drawn.strip(evidence.means[row : row + 1], x, 0, _outline(evidence, row))
        for place, sample in enumerate(evidence.portraits[row].typical):
            drawn.strip(sample[None], x, first + place * (drawn.height + 0.04))
    labels = {"pattern": -0.65, "share": -0.25, "mean": drawn.height / 2, "typical": first + drawn.height / 2}
    for label, y in labels.items():
        axis.text(-0.2, y, label, ha="right", va="center", size=7, color=GREY)
    drawn.frame(left, len(rows) * pitch, -1, first + SHOWN * (drawn.height + 0.04))
    return plot


def portraits(evidence: Evidence, rows: Sequence[int], bits: Sequence[str]) -> "Figure":
    """A line for each of these patterns: its mean, typical and hardest samples, two walks, and draws."""
    titles = ["typical", "hardest", "along its strongest dimension", "along its second", "drawn at random"]
    starts, left = [1 + GAP + group * (SHOWN + GAP) for group in range(len(titles))], -2.6
    right = starts[-1] + SHOWN
    plot, drawn = sheet(evidence.means, right - left, len(rows), 1 + 0.12 * len(rows), CELL)
    axis, pitch = drawn.axis, drawn.height + 0.12
    axis.text(0.5, -0.25, "mean", ha="center", size=8)
    for title, start in zip(titles, starts, strict=True):
        axis.text(start + SHOWN / 2, -0.25, title, ha="center", size=8)
    for line, (row, own_bits) in enumerate(zip(rows, bits, strict=True)):
        top, portrait = line * pitch, evidence.portraits[row]
        label = f"{pattern_name(evidence, row)}: {_share(evidence, row)}\n{own_bits}".strip()
        axis.text(-0.2, top + drawn.height / 2, label, ha="right", va="center", size=7, color=_colour(evidence, row))
        drawn.strip(evidence.means[row : row + 1], 0, top, _outline(evidence, row))
        walks = [*portrait.walks.values(), *[None] * WALKS][:WALKS]
        for samples, start in zip([portrait.typical, portrait.hardest, *walks, portrait.draws], starts, strict=True):
            if samples is not None:
                drawn.strip(samples, start, top)
    drawn.frame(left, right, -0.7, len(rows) * pitch)
    return plot


def reconstructions(evidence: Evidence) -> "Figure":
    """The worst samples and the first ones, over what their spectra decode to, before and after quantizing."""
    rows = {"sample": evidence.originals, "decoded": evidence.reconstructed, "quantized": evidence.quantized}
    shown = {label: samples for label, samples in rows.items() if samples is not None}
    half, left = len(evidence.originals) // 2, -1.3
    starts = {"the worst errors": 0, "the first samples": half + GAP}
    plot, drawn = sheet(evidence.originals, 2 * half + GAP - left, len(shown), 0.8, 2 * CELL)
    pitch = drawn.height + 0.06
    for title, start in starts.items():
        drawn.axis.text(start + half / 2, -0.12, title, ha="center", size=8)
    for line, (label, samples) in enumerate(shown.items()):
        drawn.axis.text(-0.1, line * pitch + drawn.height / 2, label, ha="right", va="center", size=8)
        for part, start in zip(samples.split(half), starts.values(), strict=True):
            drawn.strip(part, start, line * pitch)
    drawn.frame(left, 2 * half + GAP, -0.4, len(shown) * pitch)
    return plot


def class_table(evidence: Evidence) -> "Figure":
    """Classes down, patterns across: the share of each pattern's samples that each class has."""
    from matplotlib.colors import PowerNorm

    assert evidence.by_class is not None
    rows = display_order(evidence, range(len(evidence.by_class)))
    counts = evidence.by_class[rows].T
    shares = (100 * counts / counts.sum(0)).numpy()
    named = range(0, len(shares), math.ceil(len(shares) / NAMED_TICKS))
    names = [literal(short(evidence.classes[label])) for label in named]
    width, height = min(0.3 * len(rows), 9.0), min(0.24 * len(shares), 11.0)
    plot, (axis,) = panels(size=(width + 1.9 + 0.07 * max(map(len, names)), max(height + 0.9, 2.4)))
    # On a square-root scale, the small shares of a table of many classes stay visible.
    image = axis.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), aspect="auto", interpolation="nearest")
    plot.colorbar(
        image, ax=axis, label="% of the pattern's samples", fraction=0.04, pad=0.02, aspect=10 * max(height, 2)
    )

    def fitting(inches: float, labels: int) -> float:
        return min(8.0, 62 * inches / labels)  # in points, 72 to the inch, less some space between the lines

    crowded = width / len(rows) < 0.28
    ticks = [pattern_name(evidence, row) for row in rows]
    axis.set_xticks(range(len(rows)), ticks, size=fitting(width, len(rows)), rotation=90 * crowded)
    axis.set_yticks(named, names, size=fitting(height, len(names)))
    for row, label in zip(rows, axis.get_xticklabels(), strict=True):
        label.set_color(_colour(evidence, row))
    if shares.size <= NUMBERED_CELLS and not crowded:
        for label, column in np.argwhere(shares >= 0.5):
            colour = "white" if shares[label, column] > DARK_SHARE else INK
            axis.text(column, label, f"{shares[label, column]:.0f}", ha="center", va="center", size=7, color=colour)
    axis.set(xlabel="pattern", ylabel="class")
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)
    return plot


def pattern_map(evidence: Evidence) -> "Figure":
    """Each pattern at the first two principal coordinates of its mean sample, with arrows for containment."""
    count = min(len(evidence.means), MAPPED)
    plot, (axis,) = panels()
    drawn = Sheet(axis, evidence.means)
    pitch = np.array([MAP_PITCH, drawn.height + MAP_PITCH - 1])
    size = pitch * [MAP_COLUMNS - 1, MAP_ROWS - 1]
    coordinates, variances = _principal_coordinates(evidence.means[:count])
    points = _spread_over(coordinates * [1, -1], size)  # a sheet's y runs down
    places = _free_places(points, pitch)

    shares = evidence.patterns.counts[:count] / evidence.patterns.counts[0]
    for row, (point, (x, y)) in enumerate(zip(points, places, strict=True)):
        colour, top = ORANGE if evidence.remainder[row] else BLUE, y - drawn.height / 2
        axis.plot([point[0], x], [point[1], y], color=GREY, linewidth=0.5, zorder=1)
        axis.scatter(*point, s=6 + 50 * float(shares[row]), color=colour, edgecolors="white", linewidths=0.5, zorder=7)
        drawn.strip(evidence.means[row : row + 1], x - 0.5, top, _outline(evidence, row))
        name = pattern_name(evidence, row)
        axis.text(x, top - 0.08, name, ha="center", size=7, weight="bold", color=_colour(evidence, row), zorder=8)
    for inner, outer in containment_graph(evidence.patterns, count).edges:
        _arrow(axis, points[inner], points[outer])

    drawn.frame(-pitch[0], size[0] + pitch[0], -1.1 * pitch[1], size[1] + pitch[1])
    plot.set_size_inches(8, 0.4 + 7.6 * (size[1] + 2.1 * pitch[1]) / (size[0] + 2 * pitch[0]))
    labels = [f"{nth} principal coordinate ({share:.0%} of the means' variance)" for nth, share in variances.items()]
    axis.set(xlabel=labels[0], ylabel=labels[1], xticks=[], yticks=[])
    return plot


def _principal_coordinates(means: Tensor) -> tuple[np.ndarray, dict[str, float]]:
    """[M, 2], and the share of the variance along each. With two patterns, the second is 0."""
    centred = (means.flatten(1) - means.flatten(1).mean(0)).double()
    u, spreads, _ = torch.linalg.svd(torch.nn.functional.pad(centred, (0, 1, 0, 1)), full_matrices=False)
    spreads = spreads.where(spreads > 1e-9 * spreads[0], 0)  # or rounding would be stretched over the page
    first, second = (spreads.square() / spreads.square().sum()).nan_to_num()[:2].tolist()
    return (u[:-1, :2] * spreads[:2]).numpy(), {"first": first, "second": second}


def _spread_over(coordinates: np.ndarray, size: np.ndarray) -> np.ndarray:
    middle, extent = (coordinates.max(0) + coordinates.min(0)) / 2, np.ptp(coordinates, axis=0)
    return size * (0.5 + (coordinates - middle) / np.where(extent > 0, extent, 1))


def _free_places(points: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """A place on a grid for each point's picture: near it, apart from the others, and on no point if that can be."""
    grid = np.mgrid[-0.5:MAP_COLUMNS, -0.5:MAP_ROWS].reshape(2, -1).T * pitch
    offsets = (points[:, None] - grid) / pitch
    hides_a_point = (np.abs(offsets) < 0.4).all(-1).any(0)
    costs = np.square(offsets).sum(-1) + 4 * hides_a_point
    return grid[scipy.optimize.linear_sum_assignment(costs)[1]]


def _arrow(axis: Any, start: np.ndarray, end: np.ndarray) -> None:
    style = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.7, "shrinkA": 3, "shrinkB": 4, "mutation_scale": 8}
    axis.annotate("", end, start, arrowprops=style, zorder=2)


def shares_and_bits(report: VAEResult, evidence: Evidence) -> "Figure":
    """Each pattern's number of samples and, where there is a certificate, its bits."""
    plot, axes = panels(2 if report.grids else 1, size=(4.6, 2.8))
    series = {"training samples": evidence.patterns.counts.tolist(), "certified bits": [g.bits for g in report.grids]}
    for axis, (label, values) in zip(axes, series.items(), strict=False):
        if len(evidence.patterns) <= len(evidence.remainder):
            axis.bar(range(len(values)), values, color=[ORANGE if on else BLUE for on in evidence.remainder])
            axis.locator_params(axis="x", integer=True, min_n_ticks=1)
            axis.set(xlabel="pattern", ylabel=label)
        else:
            axis.plot(range(1, len(values) + 1), values, ".", markersize=3, color=BLUE, rasterized=True)
            axis.set(xlabel="pattern's rank", ylabel=label, xscale="log", yscale="log" if axis is axes[0] else "linear")
    return plot
