"""Comparing runs on equal terms, from their records alone."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError, require
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import FILE_NAME
from spectrum_core.data import Data
from spectrum_core.factories import ModuleSource
from spectrum_core.pages import Block, HasPage
from spectrum_core.trained import MeasureOptions
from spectrum_studies import record_files, tables
from spectrum_studies.causal_verdicts import causal_verdict, factors_that_cancel, no_intervention
from spectrum_studies.contrasts import contrasts_of
from spectrum_studies.factors import Layout
from spectrum_studies.interventions import chosen_factor, chosen_measure, intervene
from spectrum_studies.measures import VIEW_COUNT, labels_of, with_pattern_measures
from spectrum_studies.own_records import ClassifierRun, VAERun
from spectrum_studies.page.tables import comparison_blocks
from spectrum_studies.per_sample import load
from spectrum_studies.record_cache import RecordCache
from spectrum_studies.records import Run, RunRecord
from spectrum_studies.relations import relate
from spectrum_studies.results import ComparisonResult
from spectrum_studies.same_data import on_the_same_data
from spectrum_studies.verdicts import verdict

ERROR_PER_BIT = 0.02  # in choosing the run to draw, a bit of pattern entropy counts as this much test error

Compared = str | os.PathLike[str] | RunRecord | VAERun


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
    runs, unfitted = ([run for run in given if (run.reached_loss is False) == wanted] for wanted in (False, True))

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
        key, factor, effects = (
            chosen_measure(layout, measure),
            chosen_factor(layout, intervention),
            contrasts_of(layout),
        )
        found = intervene(effects, key, factor) if key else None
        result = replace(result, measure=key, effects=effects, intervention=found)
        result = replace(result, verdict=_verdict(result, factor))
    if unfitted:
        warning = " What is said here holds for those that did." if runs else ""
        result.verdict.append(
            f"Of {len(given)} runs, {len(unfitted)} did not reach the fixed loss, and are left out.{warning}"
        )
    if apart := len(others) + len(other_vaes):
        result.verdict.append(f"{apart} of the runs are on other data than the rest, and are left out.")
    return result


def _verdict(result: Comparison, factor: str | None) -> list[str]:
    """First what an intervention shows, then whether factors cancel, and then the correlations."""
    sentences = verdict(result.runs, result.correlations)
    if key := result.measure:
        name = result.labels[key].name
        cancelling = factors_that_cancel(result.correlations[key], result.effects, key, name)
        if result.intervention:
            sentences = [*causal_verdict(result.intervention, name), *cancelling, *sentences]
        else:
            sentences = [*cancelling, *sentences, no_intervention(factor, name)]
    if len({repr(run.options["data"]) for run in result.runs if "data" in run.options}) > 1:
        sentences.append("These runs are on different data, which can make a relation by itself.")
    return sentences


def _why_unfitted(run: Run) -> str:
    if isinstance(run, ClassifierRun):
        loss, wanted = run.train_cross_entropy, run.options["until_loss"]
        return f"it did not reach the fixed loss: its training cross-entropy ended at {loss:.3g}, not under {wanted:g}"
    return "it did not reach the fixed loss"


def _clarity(run: Run) -> tuple[bool, float]:
    """A graph is clearest with patterns in several views, for an accurate run whose commonest hold many samples."""
    varied_views = sum(count > 1 for key, count in run.measures.items() if key.startswith(VIEW_COUNT))
    return varied_views > 1, -run.test_error - ERROR_PER_BIT * run.measures["pattern_entropy_bits"]


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Each file that is named, and the checkpoints and records under each folder, once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            files = sorted([*path.rglob(FILE_NAME), *path.rglob(f"[!.]*{record_files.SUFFIX}")])
        else:
            files = [path] if path.exists() else []
        require(
            files,
            f"there is no {FILE_NAME} under {path}, and no record; give the folders that training or a sweep wrote, "
            "records (*.run.npz), or a CSV table by its own name",
        )
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def record_of(
    path: str | os.PathLike[str],
    data: Data | None = None,
    *,
    components: int = MeasureOptions.components,
    bounds: bool = True,
    **loading: Any,
) -> RunRecord | VAERun:
    """Measure one of our finished runs. `components` is as in `multiview.measure`, and the rest as in `compare`."""
    options = MeasureOptions(components=components, bounds=bounds)
    return RecordCache(data, options, on_disk=False).record(load(path, **loading))


def compare(
    paths: Compared | Iterable[Compared],
    data: Data | None = None,
    device: str | None = None,
    observer: Observer | None = None,
    *,
    training_data: Data | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
    intervention: str | None = None,
    measure: str | None = None,
    bounds: bool = True,
    cache: bool = True,
) -> Comparison:
    """Relate the measures of many runs to their gap and their test error, as `spectrum-mdl compare` does.

    A checkpoint or a record's file that cannot be used is listed, and left out. So is a run on other data than
    most of them. A mistake in a table is refused.

    Arguments:
        paths: One or several of: a record, a checkpoint, a record's file, a folder of such files, or a CSV table.
        data: Where the checkpoints' data is, if not where it was in training; or new samples to test them on.
        training_data: Where their training data is, if `data` does not hold it and it has moved.
        encoder: Your own, for the checkpoints that were trained with it: a module, or MODULE:FACTORY. So is `decoder`.
        intervention: The option that is meant to move `measure` and little else. By default `pattern_penalty` or
            `penalty`. Without either, the verdict looks at the option that moves it most, and never claims a cause.
        measure: The key of the measure that the verdict is about. By default the pattern count, or else the first.
        bounds: Whether to fit our classifiers' MDL and bounds, which is most of the work.
        cache: Whether to keep each classifier's figures beside its checkpoint, and to use those that are there.
    """
    observer = observer or Observer()
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    records: list[Any] = [item for item in given if not isinstance(item, str | os.PathLike)]
    files = find_runs([Path(item) for item in given if isinstance(item, str | os.PathLike)])
    left_out = {}
    for file in filter(_is_table, files):  # first, since a mistake in one stops the work
        table = tables.read_run_table(file)
        records += table.runs
        for column in table.unused_columns:
            left_out[f"the column {column} of {file}"] = "its name starts with neither option: nor measure:"
    files = [file for file in files if not _is_table(file)]
    measuring = RecordCache(data, MeasureOptions(bounds=bounds), on_disk=cache)
    for done, file in enumerate(files):
        observer.advance(done, len(files), {})
        try:
            if file.suffix == ".npz":
                records.append(record_files.load_record(file))
            else:
                trained = load(file, training_data=training_data, device=device, encoder=encoder, decoder=decoder)
                records.append(measuring.record(trained))
        except InputError as error:
            left_out[str(file)] = str(error)
    observer.advance(1, 1, {})
    require(records or not left_out, f"no run could be measured: {next(iter(left_out.values()), '')}")
    result = compare_records(records, intervention=intervention, measure=measure)
    return replace(result, left_out=left_out | result.left_out)


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in tables.SUFFIXES
