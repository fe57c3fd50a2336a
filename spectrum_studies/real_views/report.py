"""The result of a benchmark on real views, and its page."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from spectrum_core.pages import Block, HasPage, Table, Text, number

VERSION = 1


@dataclass(frozen=True)
class Outcome:
    accuracies: list[float]  # on the held-out samples, at each of the missing rates
    distinct_components: float | None  # for each class and view
    attention_bits: float | None  # what the component tells of a sample beyond its class, as a mean over the views


@dataclass(frozen=True)
class Trial:
    options: dict[str, Any]
    validation: Outcome

    @property
    def score(self) -> float:
        """What settings are chosen by: the mean accuracy over the missing rates."""
        return fmean(self.validation.accuracies)


@dataclass(frozen=True)
class Difference:
    """A mean over paired splits, and its 95% interval, which needs two of them."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Line:
    """One method, over all splits. Its numbers are estimates, and each list of them follows the missing rates."""

    method: str
    options: dict[str, Any]  # the chosen ones
    trials: list[Trial]
    splits: list[Outcome]
    means: list[float]
    deviations: list[float] | None  # between the splits
    distinct_components: float | None
    attention_bits: float | None
    gpm_gains: list[Difference] | None  # GPM-MDL's accuracy less this method's


@dataclass(frozen=True)
class BenchmarkResult(HasPage):
    benchmark: str
    data: str
    options: dict[str, Any]  # of every run
    missing_rates: tuple[float, ...]
    absent_shares: list[float]  # of the test cells, at each rate. Every sample keeps a view, so they are lower
    lines: list[Line]
    published: dict[str, float]  # with every view
    notes: list[str]
    version: int = VERSION

    page_title = "A benchmark on real views"

    def __repr__(self) -> str:
        return f"BenchmarkResult({self.benchmark}: {len(self.lines)} methods on {self.data})"

    def blocks(self) -> list[Block]:
        published = ", ".join(f"{method} {accuracy:.3f}" for method, accuracy in self.published.items())
        compared = [line for line in self.lines if line.gpm_gains]
        return [
            _accuracies(self),
            *([Text(f"Published, with every view: {published}.")] if published else []),
            *([_gains(compared)] if compared else []),
            _settings(self),
            Text(f"For every method: {_listed(self.options)}."),
            *map(Text, self.notes),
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
