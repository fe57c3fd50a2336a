"""The tables of a comparison, and of a reproduced row."""

import statistics
from collections.abc import Sequence
from typing import Any

from spectrum_cli.output import Block, Table, Text, number
from spectrum_cli.reports import study_plots
from spectrum_studies.comparison import Comparison
from spectrum_studies.relations import Run, by_setting, measure_name, shown, varied_options
from spectrum_studies.reproduction import Reproduction


def comparison_blocks(result: Comparison) -> list[Block]:
    blocks: list[Block] = [Text(sentence, strong=not index) for index, sentence in enumerate(result.verdict)]
    blocks += [Text(f"Left out {path}: {why}") for path, why in result.left_out.items()]
    if result.runs:
        blocks += [*study_plots.classifier_plots(result), *_correlations(result), _settings(result)]
    if result.vae_runs:
        header = [
            "run",
            "gates",
            "N",
            "δ",
            "compatible",
            "certified bits",
            "held out within ε/2",
            "on a known pattern",
        ]
        rows = [
            [
                *(
                    r.path,
                    r.gates,
                    f"{r.samples:,}",
                    number(r.dominant_ratio),
                    "yes" if r.compatible else "no",
                ),
                *(
                    number(r.certified_bits),
                    f"{r.held_out.within_half_epsilon:.2%}",
                    f"{r.held_out.known_pattern:.2%}",
                ),
            ]
            for r in result.vae_runs
        ]
        blocks += [study_plots.hypotheses_plot(result.vae_runs), Table("VAEs", header, rows)]
    return blocks


def _correlations(result: Comparison) -> list[Block]:
    relations = result.correlations
    if all(relation.gap.tau is None for relation in relations.values()):
        return []
    rows = [
        [
            measure_name(key),
            shown(r.gap),
            shown(r.gap_at_equal_beta),
            shown(r.test_error),
            "yes" if r.needs_held_out else "no",
        ]
        for key, r in relations.items()
    ]
    header = ["measure", "gap", "gap, at equal β", "test error", "needs held-out data"]
    blocks: list[Block] = [Table("Kendall's τ over settings (estimates, with 95% bootstrap intervals)", header, rows)]
    for outcome in ("gap", "test_error"):
        within = {key: getattr(relation, f"{outcome}_within_option") for key, relation in relations.items()}
        names = [name for name in varied_options(result.runs) if any(w[name].groups for w in within.values())]
        rows = [[measure_name(key), *(number(w[name].tau, "+.2f") for name in names)] for key, w in within.items()]
        if names:
            blocks.append(
                Table(
                    f"Mean τ with the {outcome.replace('_', ' ')}, where one option alone varies",
                    ["measure", *names],
                    rows,
                )
            )
    return blocks


def _spread(values: Sequence[float], spec: str) -> str:
    mean = format(statistics.fmean(values), spec)
    return f"{mean} ± {statistics.stdev(values):{spec}}" if len(values) > 1 else mean


def _flags(runs: Sequence[Run]) -> str:
    return ", ".join(name for name in ("saturated", "collapsed") if any(getattr(run, name) for run in runs))


def _settings(result: Comparison) -> Table:
    varied = varied_options(result.runs)
    rows = [
        [
            *(str(seeds[0].options[name]) for name in varied),
            str(len(seeds)),
            _spread([1 - run.test_error for run in seeds], ".4f"),
            _spread([run.gap for run in seeds], ".4f"),
            _spread([run.measures["pattern_count"] for run in seeds], ",.0f"),
            _spread([run.measures["mdl_nats_per_sample"] for run in seeds], ",.1f"),
            _flags(seeds),
        ]
        for seeds in by_setting(result.runs)
    ]
    title = f"Settings (mean ± deviation over seeds; patterns among {result.samples_counted:,} training samples)"
    return Table(title, [*varied, "runs", "test accuracy", "gap", "patterns", "MDL, nats", ""], rows)


def csv_rows(result: Comparison) -> list[dict[str, Any]]:
    varied = varied_options(result.runs)
    plain = ("path", "seed", "gap", "test_error", "validation_accuracy", "saturated", "collapsed")
    rows = [
        {name: getattr(r, name) for name in plain} | {n: r.options[n] for n in varied} | r.measures for r in result.runs
    ]
    for run in result.vae_runs:
        shares = {f"held_out_{name}": value for name, value in vars(run.held_out).items() if name != "intervals"}
        rows.append({name: value for name, value in vars(run).items() if name != "held_out"} | shares)
    return rows


def reproduction_blocks(result: Reproduction) -> list[Block]:
    rows = [
        [
            a.latent,
            a.regularizer,
            f"{a.beta:g}",
            str(len(a.accuracies)),
            _spread(a.accuracies, ".4f"),
            f"{a.gap:.4f}",
            number(a.gain, "+.4f"),
            number(a.published, ".3f"),
        ]
        for a in result.arms
    ]
    header = ["latent", "regularizer", "β", "seeds", "test accuracy", "gap", "gain over none", "published"]
    return [
        Table(f"{result.row}: {result.data}, with the views {result.views}", header, rows),
        *map(Text, result.notes),
    ]
