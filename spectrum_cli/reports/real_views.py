"""A benchmark on real views."""

from collections.abc import Mapping
from typing import Any

from spectrum_cli.output import Block, Table, Text, number
from spectrum_studies.real_views.benchmark import BenchmarkResult, Difference, Line

TITLE = "A benchmark on real views"


def benchmark_blocks(result: BenchmarkResult) -> list[Block]:
    published = ", ".join(f"{method} {accuracy:.3f}" for method, accuracy in result.published.items())
    compared = [line for line in result.lines if line.gpm_gains]
    return [
        _accuracies(result),
        *([Text(f"Published, with every view: {published}.")] if published else []),
        *([_gains(compared)] if compared else []),
        _settings(result),
        Text(f"For every method: {_listed(result.options)}."),
        *map(Text, result.notes),
    ]


def _accuracies(result: BenchmarkResult) -> Table:
    def cells(line: Line) -> list[str]:
        spreads = [f" ± {deviation:.3f}" for deviation in line.deviations or ()] or [""] * len(line.means)
        return [f"{mean:.4f}{spread}" for mean, spread in zip(line.means, spreads, strict=True)]

    title = (
        f"{result.benchmark}: test accuracy on {result.data} at each missing rate, as the mean ± deviation over "
        f"{len(result.lines[0].splits)} splits"
    )
    rows = [[line.method, *cells(line)] for line in result.lines]
    absent = ["(test cells absent)", *(f"{share:.1%}" for share in result.absent_shares)]
    return Table(title, ["method", *(f"{rate:g}" for rate in result.missing_rates)], [*rows, absent])


def _gains(lines: list[Line]) -> Table:
    rows = [[line.method, _points(gains[0]), _points(gains[-1])] for line in lines if (gains := line.gpm_gains)]
    title = "What GPM-MDL gains over each, in points, with a 95% interval that allows for the splits' overlap"
    return Table(title, ["over", "complete", "half missing"], rows)


def _points(gain: Difference) -> str:
    interval = "" if gain.low is None or gain.high is None else f" [{100 * gain.low:+z.2f}, {100 * gain.high:+z.2f}]"
    return f"{100 * gain.mean:+z.2f}{interval}"


def _settings(result: BenchmarkResult) -> Table:
    rows = [
        [line.method, number(line.distinct_components), number(line.attention_bits, ".3f"), _listed(line.options)]
        for line in result.lines
    ]
    return Table("The chosen settings", ["method", "distinct centres", "attention, bits", "options"], rows)


def _listed(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in options.items())
