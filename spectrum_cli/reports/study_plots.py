"""The figures of a comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import networkx as nx

from mdl_tools.graphs import cooccurrence_graph
from mdl_tools.patterns import count_patterns
from spectrum_cli.output import Plot
from spectrum_cli.reports.drawing import literal, panels
from spectrum_studies.comparison import Comparison
from spectrum_studies.measures import PATTERN_COUNT
from spectrum_studies.own_records import ClassifierRun, VAERun
from spectrum_studies.records import Activity, Run
from spectrum_studies.relations import BETA, OUTCOMES
from spectrum_studies.verdicts import in_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def classifier_plots(result: Comparison) -> list[Plot]:
    """Each figure for which the records hold what it needs."""
    plots = []
    if counted := [run for run in result.runs if PATTERN_COUNT in run.measures]:
        caption = "Each point is a run. Crosses are saturated or collapsed."
        plots.append(Plot("patterns_and_gap", caption, lambda: _scatter(counted, result.samples_counted)))
    if any(relation.gap.tau is not None for relation in result.correlations.values()):
        caption = "Kendall's τ with the gap, and its 95% interval."
        plots.append(Plot("correlations", caption, lambda: _intervals(result)))
    if ours := [run for run in result.runs if isinstance(run, ClassifierRun)]:
        shares = [run.bounds.test_share for run in ours if run.bounds]
        caption = (
            "The held-out error that the tail bound allows. Each run's bound is about a part of its test set: "
            f"{min(shares, default=1):.1%} or more."
        )
        plots.append(Plot("bounds", caption, lambda: _bounds(ours)))
    if (example := result.example) and (activity := example.activity):
        caption = f"The commonest patterns of {example.path}, coloured by class. Lines join those that occur together."
        plots.append(Plot("cooccurrence", caption, lambda: _cooccurrence(activity)))
    return plots


def _scatter(runs: Sequence[Run], samples_counted: int) -> "Figure":
    from matplotlib import colormaps

    figure, axes = panels(2, size=(4.4, 3.4))
    betas = sorted({run.options[BETA] for run in runs if run.options.get(BETA) is not None})
    palette = colormaps["viridis"].resampled(len(betas) + 1)
    colours = {beta: palette(k) for k, beta in enumerate(betas)}
    x_label = f"patterns among {samples_counted:,} samples" if samples_counted else "patterns"
    for axis, outcome in zip(axes, OUTCOMES, strict=True):
        for run in runs:
            marker, colour = "x" if run.saturated or run.collapsed else "o", colours.get(run.options.get(BETA), "grey")
            axis.plot(
                run.measures[PATTERN_COUNT], getattr(run, outcome), marker, color=colour, markersize=5, alpha=0.85
            )
        axis.set(xscale="log", xlabel=x_label, ylabel=in_words(outcome))
    if keys := [axes[1].plot([], [], "o", color=colour, label=f"β = {beta:g}")[0] for beta, colour in colours.items()]:
        figure.legend(handles=keys, loc="outside right center", frameon=False, fontsize=8)
    return figure


def _intervals(result: Comparison) -> "Figure":
    relations = result.correlations.values()
    series = {"all pairs": [relation.gap for relation in relations]}
    if any(relation.has_beta for relation in relations):
        series["at equal β"] = [relation.gap_at_equal_beta for relation in relations]
    figure, (axis,) = panels(size=(6.5, 1.2 + 0.28 * len(relations)))
    for k, (label, taus) in enumerate(series.items()):
        shift = 0.3 * (k - (len(series) - 1) / 2)  # the series share each measure's row
        heights = [row + shift for row, tau in enumerate(taus) if tau.tau is not None]
        found = [tau for tau in taus if tau.tau is not None]
        axis.hlines(heights, [tau.low for tau in found], [tau.high for tau in found], color=f"C{k}")
        axis.plot([tau.tau for tau in found], heights, "o", color=f"C{k}", markersize=4, label=label)
    axis.axvline(0, color="grey", linewidth=0.6)
    axis.set_yticks(range(len(relations)), [literal(result.labels[key].name) for key in result.correlations])
    axis.set(xlim=(-1.05, 1.05), ylim=(len(relations) - 0.5, -0.5), xlabel="Kendall's τ with the gap")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _bounds(runs: Sequence[ClassifierRun]) -> "Figure":
    whole, patterns, trivial = "whole latents", "patterns alone", "predicted class (trivial)"
    series: dict[str, list[tuple[float, float]]] = {whole: [], patterns: [], trivial: []}
    for run in runs:
        accuracy, bounds = 1 - run.test_error, run.bounds
        if bounds and bounds.tail is not None and (by_class := bounds.predicted_class).tail is not None:
            name = patterns if run.options["head"] == "patterns" else whole
            series[name].append((accuracy, bounds.train_error + bounds.tail))
            series[trivial].append((accuracy, by_class.train_error + by_class.tail))
    figure, (axis,) = panels(size=(6, 3.8))
    for (name, points), marker in zip(series.items(), "os+", strict=True):
        axis.plot([x for x, _ in points], [y for _, y in points], marker, label=name, markersize=5)
    axis.set(xlabel="test accuracy", ylabel="held-out error allowed (upper bound)", ylim=(0, 1.03))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _cooccurrence(activity: Activity) -> "Figure":
    views = [count_patterns(view) for view in activity.views]
    graph = cooccurrence_graph(views, activity.labels)
    figure, (axis,) = panels(size=(3 + 1.5 * len(views), 5))
    by_class = sorted(graph.nodes, key=lambda node: graph.nodes[node]["label"])
    columns = [[node for node in by_class if node[0] == view] for view in range(len(views))]
    places = {node: (view, -row) for view, column in enumerate(columns) for row, node in enumerate(column)}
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
        [literal(f" {activity.classes[label]}") for label in labels],
        loc="outside right center",
        frameon=False,
    )
    axis.set_xticks(range(len(views)), [literal(name) for name in activity.view_names])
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
                causes, shares = [getattr(run, cause) for run in some], [getattr(run.held_out, share) for run in some]
                ends = [run.held_out.intervals[share] for run in some]
                axis.vlines(causes, [low for low, _ in ends], [high for _, high in ends], color=colour)
                axis.plot(causes, shares, "o", color=colour, label=f"{gates} gates")
            axis.set(xscale="log", xlabel=x_label, ylabel=y_label, title=f"Hypothesis {index + 1}")
            axis.xaxis.set_major_formatter("{x:,.0f}")
            axis.tick_params(which="minor", labelbottom=False)
        axes[0].legend(frameon=False)
        return figure

    return Plot("hypotheses", "Held-out shares, with 95% Clopper-Pearson intervals.", draw)
