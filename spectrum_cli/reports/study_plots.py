"""The figures of a comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import networkx as nx

from mdl_tools.graphs import cooccurrence_graph
from mdl_tools.patterns import count_patterns
from multiview.measurement import ClassifierReport
from spectrum_cli.output import Plot
from spectrum_cli.reports.drawing import literal, panels
from spectrum_studies.comparison import Comparison, VAERun
from spectrum_studies.relations import measure_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def classifier_plots(result: Comparison) -> list[Plot]:
    plots = [
        Plot(
            "patterns_and_gap",
            "Each point is a run. Crosses are saturated or collapsed.",
            lambda: _scatter(result),
        )
    ]
    if any(relation.gap.tau is not None for relation in result.correlations.values()):
        plots.append(
            Plot("correlations", "Kendall's τ with the gap, and its 95% interval.", lambda: _intervals(result))
        )
    plots.append(Plot("bounds", "The held-out error that the tail bound allows.", lambda: _bounds(result)))
    if example := result.example:
        caption = f"The commonest patterns of {example.path}, coloured by class. Lines join those that occur together."
        plots.append(Plot("cooccurrence", caption, lambda: _cooccurrence(example)))
    return plots


def _scatter(result: Comparison) -> "Figure":
    from matplotlib import colormaps

    figure, axes = panels(2, size=(4.4, 3.4))
    betas = sorted({run.measures["beta"] for run in result.runs})
    colours = colormaps["viridis"].resampled(len(betas) + 1)
    for axis, outcome in zip(axes, ("gap", "test_error"), strict=True):
        for run in result.runs:
            marker = "x" if run.saturated or run.collapsed else "o"
            colour = colours(betas.index(run.measures["beta"]))
            axis.plot(
                run.measures["pattern_count"],
                getattr(run, outcome),
                marker,
                color=colour,
                markersize=5,
                alpha=0.85,
            )
        axis.set(
            xscale="log",
            xlabel=f"patterns among {result.samples_counted:,} samples",
            ylabel=outcome.replace("_", " "),
        )
    keys = [axes[1].plot([], [], "o", color=colours(k), label=f"β = {beta:g}")[0] for k, beta in enumerate(betas)]
    figure.legend(handles=keys, loc="outside right center", frameon=False, fontsize=8)
    return figure


def _intervals(result: Comparison) -> "Figure":
    relations = result.correlations
    figure, (axis,) = panels(size=(6.5, 1.2 + 0.28 * len(relations)))
    for shift, name, label, colour in (
        (-0.15, "gap", "all pairs", "C0"),
        (0.15, "gap_at_equal_beta", "at equal β", "C1"),
    ):
        found = {row + shift: c for row, r in enumerate(relations.values()) if (c := getattr(r, name)).tau is not None}
        axis.hlines(list(found), [c.low for c in found.values()], [c.high for c in found.values()], color=colour)
        axis.plot([c.tau for c in found.values()], list(found), "o", color=colour, markersize=4, label=label)
    axis.axvline(0, color="grey", linewidth=0.6)
    axis.set_yticks(range(len(relations)), list(map(measure_name, relations)))
    axis.set(xlim=(-1.05, 1.05), ylim=(len(relations) - 0.5, -0.5), xlabel="Kendall's τ with the gap")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _bounds(result: Comparison) -> "Figure":
    figure, (axis,) = panels(size=(6, 3.8))
    series: dict[str, list[tuple[float, float]]] = {
        "whole latents": [],
        "patterns alone": [],
        "predicted class (trivial)": [],
    }
    for run in result.runs:
        if run.bounds and run.bounds.tail is not None and (trivial := run.bounds.predicted_class).tail is not None:
            name = "patterns alone" if run.options["head"] == "patterns" else "whole latents"
            series[name].append((1 - run.test_error, run.bounds.train_error + run.bounds.tail))
            series["predicted class (trivial)"].append((1 - run.test_error, trivial.train_error + trivial.tail))
    for (name, points), marker in zip(series.items(), "os+", strict=True):
        axis.plot([x for x, _ in points], [y for _, y in points], marker, label=name, markersize=5)
    axis.set(xlabel="test accuracy", ylabel="held-out error allowed (upper bound)", ylim=(0, 1.03))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _cooccurrence(report: ClassifierReport) -> "Figure":
    views = [count_patterns(view) for view in report.evidence.spiking.unbind(1)]
    graph = cooccurrence_graph(views, report.evidence.labels)
    figure, (axis,) = panels(size=(3 + 1.5 * len(views), 5))
    by_class = sorted(graph.nodes, key=lambda node: graph.nodes[node]["label"])
    places = {node: (node[0], -[n for n in by_class if n[0] == node[0]].index(node)) for node in by_class}
    most = max(node["count"] for node in graph.nodes.values())
    nx.draw_networkx(
        graph,
        places,
        ax=axis,
        with_labels=False,
        node_size=[30 + 300 * node["count"] / most for node in graph.nodes.values()],
        node_color=[f"C{node['label'] % 10}" for node in graph.nodes.values()],
        width=[0.2 + 5 * edge["count"] / most for edge in graph.edges.values()],
        edge_color="grey",
        hide_ticks=False,
    )
    labels = sorted({node["label"] for node in graph.nodes.values()})
    keys = [axis.plot([], [], "o", color=f"C{label % 10}")[0] for label in labels]
    figure.legend(
        keys,
        [literal(f" {report.classes[label]}") for label in labels],
        loc="outside right center",
        frameon=False,
    )
    axis.set_xticks(range(len(views)), [literal(view.name) for view in report.views])
    axis.set_yticks([])
    return figure


def hypotheses_plot(runs: Sequence[VAERun]) -> Plot:
    def draw() -> "Figure":
        figure, axes = panels(2, size=(4.2, 3.3))
        hypotheses = (
            ("samples", "within_half_epsilon", "training samples N", "held out within ε/2"),
            ("dominant_ratio", "known_pattern", "dominant ratio δ", "held out on a known pattern"),
        )
        for index, (axis, (cause, share, x_label, y_label)) in enumerate(zip(axes, hypotheses, strict=True)):
            for gates, colour in (("codebook", "C0"), ("free", "C1")):
                some = [run for run in runs if run.gates == gates]
                xs, ends = (
                    [getattr(run, cause) for run in some],
                    [run.held_out.intervals[share] for run in some],
                )
                axis.vlines(xs, [low for low, _ in ends], [high for _, high in ends], color=colour)
                axis.plot(
                    xs,
                    [getattr(run.held_out, share) for run in some],
                    "o",
                    color=colour,
                    label=f"{gates} gates",
                )
            axis.set(xscale="log", xlabel=x_label, ylabel=y_label, title=f"Hypothesis {index + 1}")
            axis.xaxis.set_major_formatter("{x:,.0f}")
            axis.tick_params(which="minor", labelbottom=False)
        axes[0].legend(frameon=False)
        return figure

    return Plot("hypotheses", "Held-out shares, with 95% Clopper-Pearson intervals.", draw)
