"""Which runs are on the same data, and so may be compared. Data goes by its content, and never by its name."""

from collections import Counter
from dataclasses import replace
from typing import TypeVar

from spectrum_core.options import ReadingOptions, defaults_of
from spectrum_core.records import Run
from spectrum_vae.record import VAERun

AnyRun = TypeVar("AnyRun", Run, VAERun)


def on_the_same_data(runs: list[AnyRun]) -> tuple[list[AnyRun], dict[str, str]]:
    """The runs on the data that most of them have, and why each of the others is left out.

    A record of the user's own that does not tell its data stays. So does a run that read the same source in another
    way, as in a sweep over --sources.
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
