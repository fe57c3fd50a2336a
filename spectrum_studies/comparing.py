"""`compare`: finding runs and getting their records, from which `comparison` does the rest."""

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
from spectrum_core.records import RunRecord
from spectrum_core.trained import MeasureOptions
from spectrum_studies import record_files, tables
from spectrum_studies.comparison import Comparison, compare_records
from spectrum_studies.record_cache import RecordCache
from spectrum_studies.trained import load
from spectrum_vae import VAERun

Compared = str | os.PathLike[str] | RunRecord | VAERun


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
        cache: Whether to keep each classifier's measures beside its checkpoint, and to use those that are there.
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
