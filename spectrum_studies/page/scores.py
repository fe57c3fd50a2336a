"""The tables and plots of a comparison's paired effects and its scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mdl_tools.effects import Effect
from mdl_tools.scores import SignError
from spectrum_core.pages import Block, Plot, Table, Text, number
from spectrum_core.pages.drawing import BLUE, GREY, INK, ORANGE, literal, panels
from spectrum_studies.interventions import IN_BITS, Contrast
from spectrum_studies.measures import PATTERN_CODE, PATTERN_COUNT
from spectrum_studies.results import ComparisonResult
from spectrum_studies.verdicts import POINTS, in_own_units, in_points, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW_INCHES = 0.3
MOST_DRAWN_CONTRASTS = 30  # more would not fit on a page. The table has them all
LARGEST_DRAWN_RATIO = 1e100  # an axis that reached much further would overflow
COIN = 0.5  # the sign error of a measure that tells nothing


def effect_blocks(result: ComparisonResult) -> list[Block]:
    """The intervention's rows come first."""
    if not result.effects:
        return []
    first = result.intervention.contrast.option if result.intervention else None
    contrasts = sorted(result.effects, key=lambda contrast: contrast.option != first)
    wanted = dict.fromkeys([result.measure, PATTERN_COUNT, PATTERN_CODE])
    keys = [key for key in wanted if key and any(key in contrast.measures for contrast in contrasts)]
    names = [result.labels[key].name + (", bits" if key.endswith(IN_BITS) else "") for key in keys]

    rows = [
        [
            contrast.name,
            str(contrast.gap.pairs),
            *(in_own_units(contrast.measures[key]) if key in contrast.measures else "none" for key in keys),
            in_points(contrast.gap),
            in_points(contrast.test_error) if contrast.test_error else "none",
            contrast.gap.independent,
        ]
        for contrast in contrasts
    ]
    header = ["change", "pairs", *names, "gap, points", "test error, points", "taken as independent"]
    title = "Effects of one option, over pairs of runs that share a seed (estimates, with 95% intervals)"
    drawn = contrasts[:MOST_DRAWN_CONTRASTS]
    caption = "What changing one option does: the mean over pairs of runs that share a seed, and its 95% interval. "
    caption += "The grey line is no effect."
    if len(drawn) < len(contrasts):
        caption += f" These are the first {len(drawn)} of the table's rows."
    plot = Plot("effects", caption, lambda: _effects(drawn, dict(zip(keys, names, strict=True))))
    return [plot, Table(title, header, rows)]


def _effects(contrasts: Sequence[Contrast], names: dict[str, str]) -> "Figure":
    names = {key: name for key, name in names.items() if any(key in contrast.measures for contrast in contrasts)}
    fig, axes = panels(len(names) + 1)
    fig.set_size_inches(2.6 + 2.3 * len(axes), 0.9 + ROW_INCHES * len(contrasts))
    fig.set_layout_engine("constrained", wspace=0.06)
    for axis, (key, name) in zip(axes, names.items(), strict=False):
        effects = {row: contrast.measures[key] for row, contrast in enumerate(contrasts) if key in contrast.measures}
        _forest(axis, effects, literal(name), BLUE)
    _forest(axes[-1], {row: contrast.gap for row, contrast in enumerate(contrasts)}, "gap, points", ORANGE, POINTS)
    for axis in axes:
        axis.set_yticks(range(len(contrasts)), [literal(contrast.name) for contrast in contrasts])
        axis.tick_params(axis="y", length=0, labelleft=axis is axes[0])
        axis.set_ylim(len(contrasts) - 0.5, -0.5)
    return fig


def _forest(axis: Any, effects: dict[int, Effect], name: str, colour: str, unit: float = 1) -> None:
    """Each effect on its row."""
    rows, is_ratio = list(effects), next(iter(effects.values())).scale == "ratio"
    estimates, lows, highs = ([unit * getattr(e, end) for e in effects.values()] for end in ("estimate", "low", "high"))
    if is_ratio:
        estimates, lows, highs = np.clip([estimates, lows, highs], 1 / LARGEST_DRAWN_RATIO, LARGEST_DRAWN_RATIO)
    axis.axvline(int(is_ratio), color=GREY, linewidth=0.8)
    axis.hlines(rows, lows, highs, color=colour)
    axis.plot(estimates, rows, "o", color=colour, markersize=4)
    axis.spines["left"].set_visible(False)
    axis.grid(axis="y", linewidth=0.3, alpha=0.5)
    axis.set_xlabel(f"{name}, ratio" if is_ratio else f"change in {name}")
    if is_ratio:
        axis.set_xscale("log")
        plain_log_ticks(axis, "×{x:g}")


def plain_log_ticks(axis: Any, form: str) -> None:
    """A few round numbers along a logarithmic x axis, however short or long it is."""
    from matplotlib import ticker

    low, high = axis.get_xlim()
    locator: ticker.Locator
    if high / low < 2:
        locator = ticker.MaxNLocator(4, steps=[1, 2, 5, 10])
    else:
        in_a_decade = (1, 1.5, 2, 3, 5, 7) if high / low < 6 else (1, 2, 5) if high / low < 50 else (1,)
        locator = ticker.LogLocator(subs=in_a_decade, numticks=6)
    axis.xaxis.set_major_locator(locator)
    axis.xaxis.set_major_formatter(form)
    axis.xaxis.set_minor_locator(ticker.NullLocator())


def score_blocks(result: ComparisonResult) -> list[Block]:
    scored = {key: found for key, found in result.correlations.items() if found.granulated_tau.tau is not None}
    if not scored:
        return []
    names = [result.labels[key].name for key in scored]
    errors = [relation.sign_error for relation in scored.values()]
    columns = {
        "measure": names,
        "granulated τ, Ψ": [shown(relation.granulated_tau) for relation in scored.values()],
        "conditional information": [number(relation.conditional_information, ".3f") for relation in scored.values()],
    }
    blocks: list[Block] = []
    if known := [(name, error) for name, error in zip(names, errors, strict=True) if error.environments]:
        for heading, statistic in (("sign error: mean", "mean"), ("90th percentile", "p90"), ("maximum", "max")):
            columns[heading] = [number(getattr(error, statistic)) for error in errors]
        columns["environments"] = [str(error.environments) for error in errors]
        caption = "How often each measure moves against the gap, over environments: pairs of settings that differ in "
        blocks.append(Plot("sign_errors", caption + "one option. Lower is better.", lambda: _sign_errors(known)))
    title = "Scores with the gap (estimates, with 95% intervals)"
    blocks.append(Table.of_columns(title, columns))
    if not known:
        blocks.append(Text(_why_no_sign_error(result)))

    by_option = [relation.granulated_tau_by_option for relation in scored.values()]
    options = [option for option in by_option[0] if any(taus[option].tau is not None for taus in by_option)]
    if len(options) > 1:
        rows = [[name, *(shown(taus[o]) for o in options)] for name, taus in zip(names, by_option, strict=True)]
        blocks.append(Table("ψ: the mean τ with the gap, where one option alone varies", ["measure", *options], rows))
    return blocks


def _why_no_sign_error(result: ComparisonResult) -> str:
    if all(run.test_samples is None for run in result.runs):
        return "There is no sign error: it needs each run's test_samples."
    return (
        "There is no sign error: it needs two settings that differ in one option, with about 4 seeds each, "
        "and with gaps that the test set tells apart."
    )


def _sign_errors(errors: Sequence[tuple[str, SignError]]) -> "Figure":
    best_first = sorted(errors, key=lambda named: named[1].mean or 0)
    fig, (axis,) = panels(size=(6.5, 1.3 + ROW_INCHES * len(errors)))
    rows = range(len(errors))
    means, percentiles, maxima = ([getattr(error, name) for _, error in best_first] for name in ("mean", "p90", "max"))
    axis.plot(means, rows, "o", color=BLUE, markersize=5, label="mean", zorder=4)
    axis.plot(percentiles, rows, "D", color=ORANGE, markersize=6, fillstyle="none", label="90th percentile")
    axis.plot(maxima, rows, "|", color=INK, markersize=11, label="maximum")
    axis.axvline(COIN, color=GREY, linewidth=0.8, linestyle="--", label="a coin")
    axis.set_yticks(rows, [literal(name) for name, _ in best_first])
    axis.set(xlim=(-0.03, 1.03), ylim=(len(errors) - 0.5, -0.5), xlabel="sign error")
    axis.grid(axis="y", linewidth=0.3, alpha=0.5)
    fig.legend(loc="outside upper right", ncols=4, frameon=False, fontsize=9)
    return fig
