"""A VAE's curves: its training, and its bits against ε and against the held-out share."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mdl_tools.compatibility import share_interval
from spectrum_core.pages.drawing import BLUE, GREY, literal, panels
from spectrum_vae.evidence import Evidence
from spectrum_vae.results import VAEResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_CURVES = ("epoch", "seconds")
COLUMNS = 4
NAMED_MODELS = 16  # more do not fit a legend, and the ranking's table names them
WIDE_RANGE = 30  # a curve whose values differ by more than this factor gets a logarithmic axis
SHARE_TICKS = 0, 0.5, 0.8, 0.9, 0.95, 0.97, 0.98, 0.985, 0.99, 0.993, 0.995, 0.998, 0.999, 0.9999
FILLED = {"marker": "o", "color": BLUE, "label": "compatible"}
HOLLOW = {"marker": "o", "color": GREY, "markerfacecolor": "white", "label": "not compatible"}


def training_curves(history: Sequence[dict[str, float]]) -> "Figure":
    """A panel for each number in the history. A phase records its own, so a curve may have gaps."""
    names = list(dict.fromkeys(name for row in history for name in row if name not in NOT_CURVES))
    epochs = np.array([row.get("epoch", number) for number, row in enumerate(history, 1)])
    changes = [epochs[k] - 0.5 for k in range(1, len(history)) if history[k].keys() != history[k - 1].keys()]
    rows = math.ceil(len(names) / COLUMNS)
    plot, axes = panels(math.ceil(len(names) / rows), rows, size=(2.5, 1.9))
    for axis, name in zip(axes, names, strict=False):
        values = np.array([row.get(name, math.nan) for row in history], dtype=float)
        recorded = epochs[[name in row for row in history]]
        axis.plot(epochs, values, ".-", color=BLUE, markersize=3, linewidth=1)
        for change in changes:
            if recorded[0] < change < recorded[-1]:
                axis.axvline(change, color=GREY, linewidth=0.6, linestyle=":")
        finite = values[np.isfinite(values)]
        if len(finite) and finite.max() > max(1, WIDE_RANGE * finite.min()) and finite.min() > 0:
            axis.set_yscale("log")
        axis.set_title(literal(name.replace("_", " ")), size=9)
        axis.set_xlabel("epoch", size=8)
        axis.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=5)
        axis.tick_params(which="both", labelsize=7)
    for axis in axes[len(names) :]:
        axis.set_axis_off()
    return plot


def across_epsilon(report: VAEResult, evidence: Evidence) -> "Figure":
    """One model at several ε: its certified bits, and those bits against the held-out share."""
    plot, (by_epsilon, by_share) = panels(2, size=(4.6, 3.3))
    curve = {epsilon: bits for epsilon, bits in evidence.bits_by_epsilon.items() if bits is not None}
    hits = {epsilon: evidence.held_out_errors <= epsilon / 2 for epsilon in curve}
    shares = {epsilon: float(hit.double().mean()) for epsilon, hit in hits.items()}
    by_epsilon.plot(list(curve), list(curve.values()), color=GREY, linewidth=0.8)
    by_share.plot(list(curve.values()), list(shares.values()), color=GREY, linewidth=0.8)
    all_within = [epsilon for epsilon, share in shares.items() if share == 1]
    for epsilon, bits in curve.items():
        style = FILLED if epsilon >= (report.smallest_epsilon or math.inf) else HOLLOW
        by_epsilon.plot(epsilon, bits, linestyle="", **style)
        label = "" if epsilon in all_within[1:] else f"ε = {epsilon:.4g}"  # the rest at 100% would overlap
        _share_point(by_share, bits, shares[epsilon], share_interval(hits[epsilon]), label, style)
    by_epsilon.set(xlabel="ε", ylabel="certified bits a sample")
    one_of_each = {line.get_label(): line for line in by_epsilon.get_legend_handles_labels()[0]}
    by_epsilon.legend(handles=list(one_of_each.values()), frameon=False, fontsize=8)
    _share_axes(by_share, len(evidence.held_out_errors))
    return plot


def across_models(reports: Sequence[VAEResult]) -> "Figure":
    """A panel for each ε, with a point for each model that has a certificate, numbered by its place in `reports`."""
    names = distinct_parts([report.path for report in reports])
    certified = {rank: report for rank, report in enumerate(reports, 1) if report.bits.certified is not None}
    epsilons = sorted({report.epsilon for report in certified.values()})
    plot, axes = panels(1, len(epsilons), size=(7, 3.6))
    for axis, epsilon in zip(axes, epsilons, strict=True):
        own = {rank: report for rank, report in certified.items() if report.epsilon == epsilon}
        for rank, report in own.items():
            held_out, name = report.held_out, f"{rank}  {literal(names[rank - 1])}"
            style = FILLED | {"label": name} if report.compatible else HOLLOW | {"label": f"{name} (not compatible)"}
            interval = held_out.intervals["within_half_epsilon"]
            _share_point(axis, report.bits.certified, held_out.within_half_epsilon, interval, str(rank), style)
        axis.set_title(f"ε = {epsilon:g}", size=10)
        _share_axes(axis, max(report.held_out.samples for report in own.values()))
        if len(own) <= NAMED_MODELS:
            axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return plot


def distinct_parts(paths: list[str]) -> list[str]:
    """Each path without the parts that all of them have, such as a folder and `ckpt.pt`."""
    parts = [Path(path).parts for path in paths]
    common = set(parts[0]).intersection(*parts)
    return ["/".join(part for part in own if part not in common) or "/".join(own[-2:]) for own in parts]


def _share_point(
    axis: Any, bits: float | None, share: float, interval: tuple[float, float], label: str, style: dict[str, str]
) -> None:
    axis.plot([bits, bits], interval, color=style["color"], linewidth=0.8)
    axis.plot(bits, share, linestyle="", **style)
    axis.annotate(
        label, (bits, share), xytext=(5, 2), textcoords="offset points", size=7, rotation=20 * (len(label) > 3)
    )


def _share_axes(axis: Any, samples: int) -> None:
    """The share that misses falls by a factor at each step up, so the last percent has room. 100% is at the top."""
    floor = 1 / samples

    def stretched(share: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(1 + floor - share, 1e-3 * floor))

    def share_at(height: np.ndarray) -> np.ndarray:
        return 1 + floor - np.exp(-height)

    low, high = stretched(np.array(axis.dataLim.intervaly))
    pad = max(0.07 * (high - low), 0.1)
    axis.set_yscale("function", functions=(stretched, share_at))
    ticks = [1.0]
    for tick in reversed(SHARE_TICKS):
        if stretched(np.array(ticks[-1])) - stretched(np.array(tick)) > pad:
            ticks.append(tick)
    axis.set_yticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
    axis.margins(x=0.15)
    axis.set(ylim=share_at(np.array([low - pad, high + pad])))
    axis.set(xlabel="certified bits a sample", ylabel="held out within ε/2")
