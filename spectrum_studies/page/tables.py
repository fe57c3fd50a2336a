"""The tables of a comparison."""

import math
import re
import statistics
from collections.abc import Sequence

from spectrum_core.pages import Block, Table, Text, number, upper
from spectrum_core.records import Run
from spectrum_studies.factors import varied_options
from spectrum_studies.measures import MDL, MEASURES, PATTERN_CODE, PATTERN_COUNT, VIEW_COUNT
from spectrum_studies.page import plots, scores
from spectrum_studies.relations import by_setting, distinct_outcomes
from spectrum_studies.results import ComparisonResult
from spectrum_studies.verdicts import shown
from spectrum_vae import VAERun

SYMBOLS = (
    "τ is Kendall's rank correlation: +1 where a measure ranks the settings as the gap does, −1 in reverse, and 0 for "
    "no relation. ψ is τ where only one option varies, and Ψ is the mean of all options' ψ. "
    "Brackets hold 95% intervals."
)
SIGNIFICANT_DIGITS = 4  # of a measure whose scale we do not know


def comparison_blocks(result: ComparisonResult) -> list[Block]:
    blocks: list[Block] = [Text(sentence, strong=not index) for index, sentence in enumerate(result.verdict)]
    with_symbols = [index for index, sentence in enumerate(result.verdict) if re.search(r"[τψΨ].* [+-]\d", sentence)]
    if with_symbols:
        blocks.insert(max(1, with_symbols[0]), Text(SYMBOLS))
    blocks += [Text(f"Left out {path}: {why}") for path, why in result.left_out.items()]
    if result.runs:
        blocks += [*scores.effect_blocks(result), *scores.score_blocks(result)]
        blocks += [*plots.classifier_plots(result), *_correlations(result), _settings(result)]
    if result.vae_runs:
        blocks += [plots.hypotheses_plot(result.vae_runs), _vaes(result.vae_runs)]
    return blocks


def _vaes(runs: Sequence[VAERun]) -> Table:
    header = ["run", "gates", "N", "δ", "compatible", "certified bits", "held out within ε/2", "on a known pattern"]
    rows = [
        [
            run.path,
            run.gates,
            f"{run.samples:,}",
            number(run.dominant_ratio),
            _yes_or_no(run.compatible),
            upper(run.certified_bits),
            f"{run.held_out.within_half_epsilon:.2%}",
            f"{run.held_out.known_pattern:.2%}",
        ]
        for run in runs
    ]
    return Table("VAEs", header, rows)


def _yes_or_no(answer: bool | None) -> str:
    return "unstated" if answer is None else "yes" if answer else "no"


def _correlations(result: ComparisonResult) -> list[Table]:
    known = {key: r for key, r in result.correlations.items() if (r.gap.tau, r.test_error.tau) != (None, None)}
    if not known:
        return []
    relations, labels = known.values(), [result.labels[key] for key in known]
    columns: dict[str, list[str]] = {
        "measure": [label.name for label in labels],
        "standing": [label.standing for label in labels],
        "gap": [shown(relation.gap) for relation in relations],
        "gap, at equal β": [shown(relation.gap_at_equal_beta) for relation in relations],
        "test error": [shown(relation.test_error) for relation in relations],
        "needs held-out data": [_yes_or_no(label.needs_held_out) for label in labels],
    }
    if not plots.shows_equal_beta(relations):
        del columns["gap, at equal β"]
    title = "Kendall's τ over all settings (estimates, with 95% bootstrap intervals)"
    overall = Table.of_columns(title, columns)
    return [overall, *(_test_error_within_options(result) if "test_error" in distinct_outcomes(result.runs) else [])]


def _test_error_within_options(result: ComparisonResult) -> list[Table]:
    by_measure = {key: relation.test_error_within_option for key, relation in result.correlations.items()}
    by_measure = {key: taus for key, taus in by_measure.items() if any(own.groups for own in taus.values())}
    options = [name for name in varied_options(result.runs) if any(taus[name].groups for taus in by_measure.values())]
    rows = [
        [result.labels[key].name, *(number(taus[name].tau, "+.2f") for name in options)]
        for key, taus in by_measure.items()
    ]
    title = "Mean τ with the test error, where one option alone varies"
    return [Table(title, ["measure", *options], rows)] if options else []


def spread(values: Sequence[float], decimals: int, standing: str = "estimate") -> str:
    """The mean ± the deviation. A mean of bounds is rounded away from the truth, so that it is still a bound."""
    if not all(map(math.isfinite, values)):
        return "none"
    mean, unit = statistics.fmean(values), 10**decimals
    if standing == "lower bound":
        mean = math.floor(mean * unit) / unit
    text = upper(mean, decimals) if standing == "upper bound" else f"{mean:,.{decimals}f}"
    return f"{text} ± {statistics.stdev(values):,.{decimals}f}" if len(values) > 1 else text


def _listed_measures(result: ComparisonResult) -> dict[str, tuple[str, int]]:
    """The heading and the decimals of each measure in the table of settings: three of ours, and all that are not."""
    ours = {
        PATTERN_COUNT: ("patterns", 0),
        PATTERN_CODE: ("pattern code, bits", 1),
        MDL: ("MDL, nats (upper bound)", 1),
    }
    listed = {}
    for key, label in result.labels.items():
        is_ours = (key in MEASURES and label.name == MEASURES[key].name) or key.startswith(VIEW_COUNT)
        if not is_ours or (key == result.measure and key not in ours):
            sizes = [abs(run.measures.get(key, 0)) for run in result.runs]
            largest = max((size for size in sizes if 0 < size < math.inf), default=1)
            listed[key] = label.name, max(0, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest)))
        elif key in ours:
            listed[key] = ours[key]
    return listed


def _flags(runs: Sequence[Run]) -> str:
    return ", ".join(name for name in ("saturated", "collapsed") if any(getattr(run, name) for run in runs))


def _varies_where_given(option: str, runs: Sequence[Run]) -> bool:
    return option in varied_options([run for run in runs if option in run.setting])


def _settings(result: ComparisonResult) -> Table:
    measures = _listed_measures(result)
    # Runs of several trainers have other options. Those that tell nothing within one are left out, for a run's name.
    varied = [name for name in varied_options(result.runs) if _varies_where_given(name, result.runs)]
    named = len({frozenset(run.setting) for run in result.runs}) > 1

    def row(seeds: Sequence[Run]) -> list[str]:
        measured = [
            spread([run.measures.get(key, math.nan) for run in seeds], decimals, result.labels[key].standing)
            for key, (_, decimals) in measures.items()
        ]
        return [
            *([seeds[0].path] if named else []),
            *(str(seeds[0].options.get(name, "")) for name in varied),
            str(len(seeds)),
            spread([1 - run.test_error for run in seeds], 4),
            spread([run.gap for run in seeds], 4),
            *measured,
            _flags(seeds),
        ]

    counted = f"; patterns among {result.samples_counted:,} training samples" if result.samples_counted else ""
    header = [
        *(["first run"] if named else []),
        *varied,
        "runs",
        "test accuracy",
        "gap",
        *(heading for heading, _ in measures.values()),
        "",
    ]
    rows = [row(seeds) for seeds in by_setting(result.runs)]
    return Table(f"Settings (mean ± deviation over seeds{counted})", header, rows)
