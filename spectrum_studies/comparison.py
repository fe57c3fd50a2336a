"""Comparing runs on equal terms, from their records alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mdl_tools.errors import InputError, require
from spectrum_core.checkpoint import FILE_NAME, load_checkpoint
from spectrum_core.factories import ModuleSource
from spectrum_core.observer import Observer
from spectrum_core.options import DataOptions
from spectrum_core.pages import HasPage
from spectrum_studies.kinds import Request, kind_of
from spectrum_studies.measures import VIEW_COUNT, labels_of, with_pattern_measures
from spectrum_studies.own_records import VAERun
from spectrum_studies.records import Label, Run, RunRecord
from spectrum_studies.relations import Relation, relate
from spectrum_studies.verdicts import verdict

VERSION = 1
ERROR_PER_BIT = 0.02  # in choosing the run to draw, a bit of pattern entropy counts as this much test error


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


def find_checkpoints(paths: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        files = sorted(path.rglob(FILE_NAME)) if path.is_dir() else [path] if path.exists() else []
        require(files, f"there is no {FILE_NAME} under {path}; give the folders that training or a sweep wrote")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def record_of(path: Path, request: Request | None = None) -> RunRecord | VAERun:
    """Measure one of our own finished runs."""
    checkpoint = load_checkpoint(path)
    require(checkpoint.finished, "its training is unfinished")
    kind = kind_of(checkpoint)
    return kind.record(kind.measure(path, checkpoint, request or Request(), Observer()), checkpoint)


def compare(
    paths: Sequence[Path],
    data: DataOptions | None = None,
    device: str | None = None,
    observer: Observer | None = None,
    *,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
) -> Comparison:
    """Measure every finished run under `paths`. One that cannot be measured is listed, and left out."""
    observer, files = observer or Observer(), find_checkpoints(paths)
    request, records, left_out = Request(data=data, device=device, encoder=encoder, decoder=decoder), [], {}
    for done, file in enumerate(files):
        observer.advance(done, len(files), {})
        try:
            records.append(record_of(file, request))
        except InputError as error:
            left_out[str(file)] = str(error)
    observer.advance(len(files), len(files), {})
    require(records, f"no run could be measured: {next(iter(left_out.values()), '')}")
    return replace(compare_records(records), left_out=left_out)
