"""Comparing runs on equal terms, from their records alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from mdl_tools.errors import require
from multiview import ClassifierRun
from spectrum_core.options import ReadingOptions, defaults_of
from spectrum_core.pages import Block, HasPage
from spectrum_core.records import Run, RunRecord
from spectrum_studies.factors import Layout
from spectrum_studies.interventions import chosen_factor, chosen_measure, contrasts_of, intervene
from spectrum_studies.measures import VIEW_COUNT, labels_of, with_pattern_measures
from spectrum_studies.page.tables import comparison_blocks
from spectrum_studies.relations import relate
from spectrum_studies.results import ComparisonResult
from spectrum_studies.verdicts import comparison_verdict
from spectrum_vae import VAERun

ERROR_PER_BIT = 0.02  # in choosing the run to draw, a bit of pattern entropy counts as this much test error

AnyRun = TypeVar("AnyRun", Run, VAERun)


class Comparison(ComparisonResult, HasPage):
    page_title = "Patterns and generalization"

    def blocks(self) -> list[Block]:
        return comparison_blocks(self)

    def __repr__(self) -> str:
        left_out = f", {len(self.left_out)} left out" if self.left_out else ""
        return f"Comparison({len(self.runs) + len(self.vae_runs)} runs, {len(self.correlations)} measures{left_out})"


def compare_records(
    records: Sequence[RunRecord | VAERun], *, intervention: str | None = None, measure: str | None = None
) -> Comparison:
    """Relate each measure of the records to their gap and their test error. The keywords are those of `compare`."""
    require(records, "there are no runs to compare")
    vae_runs, other_vaes = on_the_same_data([record for record in records if isinstance(record, VAERun)])
    given, others = on_the_same_data([Run.of(record) for record in records if not isinstance(record, VAERun)])
    sizes = [len(run.activity) for run in given if run.activity is not None and run.reached_loss is not False]
    counted = min(sizes, default=0)
    given = [with_pattern_measures(run, counted) for run in given]
    runs = [run for run in given if run.reached_loss is not False]
    unfitted = [run for run in given if run.reached_loss is False]

    result = Comparison(
        verdict=[],
        samples_counted=counted,
        runs=runs,
        correlations=relate(runs),
        vae_runs=vae_runs,
        left_out=others | other_vaes | {run.path: _why_unfitted(run) for run in unfitted},
        example=max((run for run in runs if run.activity is not None), key=_clarity, default=None),
        labels=labels_of(runs),
        unfitted_runs=unfitted,
    )
    if runs:
        layout = Layout.of(runs)
        key, factor = chosen_measure(layout, measure), chosen_factor(layout, intervention)
        effects = contrasts_of(layout)
        found = intervene(effects, key, factor) if key else None
        result = replace(result, measure=key, effects=effects, intervention=found)
        result = replace(result, verdict=comparison_verdict(result, factor))
    if len({repr(run.options["data"]) for run in runs if "data" in run.options}) > 1:
        result.verdict.append("These runs are on different data, which can make a relation by itself.")
    if unfitted:
        warning = " What is said here holds for those that did." if runs else ""
        result.verdict.append(
            f"Of {len(given)} runs, {len(unfitted)} did not reach the fixed loss, and are left out.{warning}"
        )
    if apart := len(others) + len(other_vaes):
        result.verdict.append(f"{apart} of the runs are on other data than the rest, and are left out.")
    return result


def _why_unfitted(run: Run) -> str:
    if isinstance(run, ClassifierRun):
        loss, wanted = run.train_cross_entropy, run.options["until_loss"]
        return f"it did not reach the fixed loss: its training cross-entropy ended at {loss:.3g}, not under {wanted:g}"
    return "it did not reach the fixed loss"


def _clarity(run: Run) -> tuple[bool, float]:
    """A graph is clearest with patterns in several views, for an accurate run whose commonest hold many samples."""
    varied_views = sum(count > 1 for key, count in run.measures.items() if key.startswith(VIEW_COUNT))
    return varied_views > 1, -run.test_error - ERROR_PER_BIT * run.measures["pattern_entropy_bits"]


def on_the_same_data(runs: list[AnyRun]) -> tuple[list[AnyRun], dict[str, str]]:
    """The runs on the data that most of them have, and why each of the others is left out.

    Data goes by its content, and never by its name. A record of the user's own that does not tell its data stays.
    So does a run that read the same source in another way, as in a sweep over --sources.
    """
    counts = Counter(run.data_digest for run in runs if run.data_digest)
    if not counts:
        return runs, {}
    commonest = counts.most_common(1)[0][0]
    main = [run for run in runs if run.data_digest == commonest]
    sources, readings = {getattr(run, "source", "") for run in main} - {""}, list(map(_reading_of, main))
    kept, left_out = [], {}
    for run in runs:
        is_read_otherwise = getattr(run, "source", "") in sources and _reading_of(run) not in readings
        if run.data_digest is None:
            kept.append(run)
        elif run.data_digest == commonest or is_read_otherwise:
            kept.append(_named_as(main[0], run))
        else:
            left_out[run.path] = f"its data is not that of {main[0].path}; compare the runs on each data set apart"
    return kept, left_out


def _reading_of(run: Run | VAERun) -> list[object]:
    return [getattr(run, "options", {}).get(name) for name in defaults_of(ReadingOptions)]


def _named_as(first: AnyRun, run: AnyRun) -> AnyRun:
    """The same data under another name is no other setting."""
    if isinstance(first, Run) and isinstance(run, Run) and "data" in first.options and "data" in run.options:
        return replace(run, options=run.options | {"data": first.options["data"]})
    return run
