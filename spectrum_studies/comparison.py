"""Comparing runs on equal terms, from their records alone."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mdl_tools.errors import InputError, require
from spectrum_core.checkpoint import FILE_NAME, load_checkpoint
from spectrum_core.factories import ModuleSource
from spectrum_core.observer import Observer
from spectrum_core.pages import HasPage
from spectrum_studies import record_files, tables
from spectrum_studies.kinds import Request, kind_of
from spectrum_studies.measures import VIEW_COUNT, labels_of, with_pattern_measures
from spectrum_studies.own_records import VAERun
from spectrum_studies.per_sample import Source, as_data
from spectrum_studies.records import Label, Run, RunRecord
from spectrum_studies.relations import Relation, relate
from spectrum_studies.verdicts import verdict

VERSION = 1
ERROR_PER_BIT = 0.02  # in choosing the run to draw, a bit of pattern entropy counts as this much test error

Compared = str | os.PathLike[str] | RunRecord | VAERun


@dataclass(frozen=True)
class Comparison(HasPage):
    verdict: list[str]
    samples_counted: int  # patterns are counted on this many training samples in every run that gives its activity
    runs: list[Run]
    correlations: dict[str, Relation]  # by each measure's key
    vae_runs: list[VAERun]
    left_out: dict[str, str]  # why, by each checkpoint's path
    example: Run | None = field(repr=False, metadata={"json": False})  # the run whose patterns are drawn as a graph
    version: int = VERSION
    labels: dict[str, Label] = field(default_factory=dict)  # by each measure's key

    def __repr__(self) -> str:
        left_out = f", {len(self.left_out)} left out" if self.left_out else ""
        return f"Comparison({len(self.runs) + len(self.vae_runs)} runs, {len(self.correlations)} measures{left_out})"


def compare_records(records: Sequence[RunRecord | VAERun]) -> Comparison:
    """Relate each measure of the records to their gap and their test error."""
    require(records, "there are no runs to compare")
    vae_runs = [record for record in records if isinstance(record, VAERun)]
    runs = [Run.of(record) for record in records if not isinstance(record, VAERun)]
    counted = min((len(run.activity) for run in runs if run.activity is not None), default=0)
    runs = [with_pattern_measures(run, counted) for run in runs]
    relations = relate(runs)
    sentences = verdict(runs, relations) if runs else []
    if len({repr(run.options["data"]) for run in runs if "data" in run.options}) > 1:
        sentences.append("These runs are on different data, which can make a relation by itself.")
    example = max((run for run in runs if run.activity is not None), key=_clarity, default=None)
    return Comparison(sentences, counted, runs, relations, vae_runs, {}, example, labels=labels_of(runs))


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


find_checkpoints = find_runs  # its released name


def record_of(
    path: str | os.PathLike[str],
    data: Source | None = None,
    *,
    device: str | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
    components: int = Request.components,
) -> RunRecord | VAERun:
    """Measure one of our finished runs. `components` is as in `multiview.measure`, and the rest in `compare`."""
    checkpoint = load_checkpoint(path)
    require(checkpoint.finished, "its training is unfinished")
    source = None if data is None else as_data(data)
    request = Request(data=source, device=device, encoder=encoder, decoder=decoder, components=components)
    kind = kind_of(checkpoint)
    return kind.record(kind.measure(Path(path), checkpoint, request, Observer()), checkpoint)


def compare(
    paths: Compared | Iterable[Compared],
    data: Source | None = None,
    device: str | None = None,
    observer: Observer | None = None,
    *,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
) -> Comparison:
    """Relate the measures of many runs to their gap and their test error, as `spectrum-mdl compare` does.

    A checkpoint or a record's file that cannot be used is listed, and left out. A mistake in a table is refused.

    Arguments:
        paths: One or several of: a record, a checkpoint, a record's file, a folder of such files, or a CSV table.
        data: Where the checkpoints' data is, if not where it was in training.
        encoder: Your own, for the checkpoints that were trained with it: a module, or MODULE:FACTORY. So is `decoder`.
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
    for done, file in enumerate(files):
        observer.advance(done, len(files), {})
        try:
            if file.suffix == ".npz":
                records.append(record_files.load_record(file))
            else:
                records.append(record_of(file, data, device=device, encoder=encoder, decoder=decoder))
        except InputError as error:
            left_out[str(file)] = str(error)
    observer.advance(1, 1, {})
    require(records or not left_out, f"no run could be measured: {next(iter(left_out.values()), '')}")
    return replace(compare_records(records), left_out=left_out)


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in tables.SUFFIXES
