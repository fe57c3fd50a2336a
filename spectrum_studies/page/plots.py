"""The plots of a comparison."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import networkx as nx

from mdl_tools.graphs import cooccurrence_graph
from mdl_tools.patterns import count_patterns
from multiview import ClassifierRun
from spectrum_core.pages import Plot
from spectrum_core.pages.drawing import INK, literal, panels
from spectrum_core.records import Activity, Run
from spectrum_studies.factors import Layout, shown_value
from spectrum_studies.measures import PATTERN_COUNT
from spectrum_studies.page.scores import plain_log_ticks
from spectrum_studies.relations import BETA, Relation, distinct_outcomes
from spectrum_studies.results import ComparisonResult
from spectrum_studies.verdicts import in_words
from spectrum_vae import VAERun

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MOST_COLOURS = 8  # of one option's values, that a reader can tell apart
Points = list[tuple[float, float]]


def classifier_plots(result: ComparisonResult) -> list[Plot]:
    """Each plot for which the records hold what it needs."""
    plots = []
    if counted := [run for run in result.runs if PATTERN_COUNT in run.measures]:
        caption = "Each point is a run."
        if len(distinct_outcomes(counted)) == 1:
            caption += " The training error hardly varies, so the test error would look the same as the gap."
        plots.append(Plot("patterns_and_gap", caption, lambda: _scatter(counted, result)))
    if related := {key: relation for key, relation in result.correlations.items() if relation.gap.tau is not None}:
        caption = "Kendall's τ with the gap, and its 95% interval. The grey line is no relation."
        plots.append(Plot("correlations", caption, lambda: _intervals(related, result)))
    ours = [run for run in result.runs if isinstance(run, ClassifierRun)]
    if series := _allowed_errors(ours):
        caption = (
            "The held-out error that the tail bound allows. Each run's bound is about a part of its test set: "
            f"{min(run.bounds.test_share for run in ours if run.bounds):.1%} or more."
        )
        plots.append(Plot("bounds", caption, lambda: _bounds(series)))
    if (example := result.example) and (activity := example.activity):
        caption = f"The commonest patterns of {example.path}, coloured by class. A larger dot holds more samples."
        if len(activity.views) > 1:
            caption += " Lines join patterns that occur together, and are thicker the more often they do."
        plots.append(Plot("cooccurrence", caption, lambda: _cooccurrence(activity)))
    return plots


def _by_colour(runs: Sequence[Run], result: ComparisonResult) -> dict[str, list[Run]]:
    """The runs under their legend's entries: by the intervention's value, or else by β's. "" needs no entry."""
    layout = Layout.of(runs)
    intervention = result.intervention.contrast.option if result.intervention else None
    wanted = [k for k, factor in enumerate(layout.factors) if factor.name == intervention]
    wanted += [k for k, factor in enumerate(layout.factors) if BETA in factor.options]
    for k in wanted:
        factor, levels = layout.factors[k], layout.design.levels[layout.design.setting, k]
        if len(factor.values) <= MOST_COLOURS:
            name = "β" if factor.name == BETA else factor.name
            return {
                literal(f" {name} = {shown_value(value)}"): [runs[row] for row in (levels == level).nonzero()[0]]
                for level, value in enumerate(factor.values)
            }
    return {"": list(runs)}


def _scatter(runs: Sequence[Run], result: ComparisonResult) -> "Figure":
    from matplotlib import colormaps

    outcomes, groups = distinct_outcomes(runs), _by_colour(runs, result)
    fig, axes = panels(len(outcomes), size=(4.0, 3.6))
    palette = colormaps["viridis"].resampled(len(groups) + 1)
    x_label = f"patterns among {result.samples_counted:,} samples" if result.samples_counted else "patterns"
    for axis, outcome in zip(axes, outcomes, strict=True):
        for k, group in enumerate(groups.values()):
            for marker, is_degenerate in (("o", False), ("x", True)):
                if some := [run for run in group if (run.saturated or run.collapsed) == is_degenerate]:
                    counts, values = [run.measures[PATTERN_COUNT] for run in some], [getattr(r, outcome) for r in some]
                    axis.plot(counts, values, marker, color=palette(k), markersize=4, alpha=0.75)
        axis.set(xscale="log", xlabel=x_label, ylabel=in_words(outcome))
        plain_log_ticks(axis, "{x:,g}")
    keys = [axes[0].plot([], [], "s", color=palette(k), label=label)[0] for k, label in enumerate(groups) if label]
    if flags := [flag for flag in ("saturated", "collapsed") if any(getattr(run, flag) for run in runs)]:
        keys += axes[0].plot([], [], "x", color=INK, label=f" {' or '.join(flags)}")
    if keys:
        fig.set_figwidth(fig.get_figwidth() + 1.8)
        fig.legend(handles=keys, loc="outside right center", frameon=False, fontsize=8, handletextpad=0)
    return fig


def shows_equal_beta(relations: Iterable[Relation]) -> bool:
    """Whether any τ at equal β exists, and is not just the τ over all pairs again."""
    return any(r.gap_at_equal_beta.tau is not None and r.gap_at_equal_beta != r.gap for r in relations)


def _intervals(related: dict[str, Relation], result: ComparisonResult) -> "Figure":
    relations = related.values()
    series = {"all pairs": [relation.gap for relation in relations]}
    if shows_equal_beta(relations):
        series["at equal β"] = [relation.gap_at_equal_beta for relation in relations]
    if any(r.granulated_tau.tau is not None and len(r.granulated_tau_by_option) > 1 for r in relations):
        series["one option at a time (Ψ)"] = [relation.granulated_tau for relation in relations]
    fig, (axis,) = panels(size=(6.5, 1.2 + (0.16 + 0.07 * len(series)) * len(relations)))
    for k, (label, taus) in enumerate(series.items()):
        shift = 0.24 * (k - (len(series) - 1) / 2)  # the series share each measure's row
        heights = [row + shift for row, tau in enumerate(taus) if tau.tau is not None]
        found = [tau for tau in taus if tau.tau is not None]
        axis.hlines(heights, [tau.low for tau in found], [tau.high for tau in found], color=f"C{k}")
        axis.plot([tau.tau for tau in found], heights, "osD"[k], color=f"C{k}", markersize=3.5, label=label)
    axis.axvline(0, color="grey", linewidth=0.6)
    axis.set_yticks(range(len(relations)), [literal(result.labels[key].name) for key in related])
    axis.set(xlim=(-1.05, 1.05), ylim=(len(relations) - 0.5, -0.5), xlabel="Kendall's τ with the gap")
    if len(series) > 1:
        fig.legend(loc="outside upper right", ncols=len(series), frameon=False, fontsize=9)
    return fig


def _allowed_errors(runs: Sequence[ClassifierRun]) -> dict[str, Points]:
    """Each run's accuracy, and the error that its tail bound allows, in those series that have any."""
    whole, patterns, trivial = "whole latents", "patterns alone", "predicted class (trivial)"
    series: dict[str, Points] = {whole: [], patterns: [], trivial: []}
    for run in runs:
        accuracy, bounds = 1 - run.test_error, run.bounds
        if bounds and bounds.tail is not None and (by_class := bounds.predicted_class).tail is not None:
            name = patterns if run.options["head"] == "patterns" else whole
            series[name].append((accuracy, bounds.train_error + bounds.tail))
            series[trivial].append((accuracy, by_class.train_error + by_class.tail))
    return {name: points for name, points in series.items() if points}


def _bounds(series: dict[str, Points]) -> "Figure":
    fig, (axis,) = panels(size=(6, 3.8))
    for (name, points), marker in zip(series.items(), "os+", strict=False):
        axis.plot([x for x, _ in points], [y for _, y in points], marker, label=name, markersize=5)
    axis.set(xlabel="test accuracy", ylabel="held-out error allowed (upper bound)", ylim=(0, 1.03))
    fig.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return fig


def _cooccurrence(activity: Activity) -> "Figure":
    views = [count_patterns(view) for view in activity.views]
    graph = cooccurrence_graph(views, activity.labels)
    fig, (axis,) = panels(size=(3 + 1.5 * len(views), 5))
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
    fig.legend(
        keys,
        [literal(f" {activity.classes[label]}") for label in labels],
        loc="outside right center",
        frameon=False,
    )
    axis.set_xticks(range(len(views)), [literal(name) for name in activity.view_names])
    axis.set_yticks([])
    return fig


def hypotheses_plot(runs: Sequence[VAERun]) -> Plot:
    def draw() -> "Figure":
        fig, axes = panels(2, size=(4.2, 3.3))
        hypotheses = (
            ("samples", "within_half_epsilon", "training samples N", "held out within ε/2"),
            ("dominant_ratio", "known_pattern", "dominant ratio δ", "held out on a known pattern"),
        )
        for index, (axis, (cause, share, x_label, y_label)) in enumerate(zip(axes, hypotheses, strict=True)):
            for gates, colour in (("codebook", "C0"), ("free", "C1")):
                if not (some := [run for run in runs if run.gates == gates]):
                    continue
                causes, shares = [getattr(run, cause) for run in some], [getattr(run.held_out, share) for run in some]
                ends = [run.held_out.intervals[share] for run in some]
                axis.vlines(causes, [low for low, _ in ends], [high for _, high in ends], color=colour)
                axis.plot(causes, shares, "o", color=colour, label=f"{gates} gates")
            axis.set(xscale="log", xlabel=x_label, ylabel=y_label, title=f"Hypothesis {index + 1}")
            axis.xaxis.set_major_formatter("{x:,.0f}")
            axis.tick_params(which="minor", labelbottom=False)
        axes[0].legend(frameon=False)
        return fig

    return Plot("hypotheses", "Held-out shares, with 95% Clopper-Pearson intervals.", draw)
