"""runs.csv: every number of every run of a comparison, in a table that `compare` reads back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from spectrum_studies.factors import varied_options
from spectrum_studies.own_records import ClassifierRun
from spectrum_studies.results import ComparisonResult
from spectrum_studies.tables import MEASURE, OPTION, is_reserved

RUN_COLUMNS = ("path", "seed", "gap", "test_error", "validation_accuracy", "saturated", "collapsed")
FURTHER_COLUMNS = ("test_samples", "reached_loss", "train_cross_entropy", "distinct_components")


def csv_rows(result: ComparisonResult) -> list[dict[str, Any]]:
    """A row for each run, those that did not reach their loss too.

    Every option and measure has a column option:NAME or measure:NAME, which is what `compare` reads. The measures, and
    the options that vary, also stand under their bare names, where no other column has that name.
    """
    runs = [*result.runs, *result.unfitted_runs]

    def is_another_measure(name: str) -> bool:
        return any(name in run.measures and run.measures[name] != run.options.get(name) for run in runs)

    bare_options = [name for name in varied_options(runs) if not (is_reserved(name) or is_another_measure(name))]
    rows = []
    for run in runs:
        row = {name: getattr(run, name, None) for name in RUN_COLUMNS}
        row |= {name: run.options.get(name) for name in bare_options}
        row |= {key: value for key, value in run.measures.items() if not is_reserved(key)}
        row |= {name: getattr(run, name, None) for name in FURTHER_COLUMNS}
        if isinstance(run, ClassifierRun) and run.bounds:
            row |= _flat("bounds", asdict(run.bounds))
        # An empty cell would say that the run has no such option.
        row |= {OPTION + name: "None" if value is None else value for name, value in run.setting.items()}
        row |= {MEASURE + key: value for key, value in run.measures.items()}
        rows.append(row)
    for vae in result.vae_runs:
        numbers = asdict(vae)
        held_out = numbers.pop("held_out")
        ends = {name: {"low": low, "high": high} for name, (low, high) in held_out.pop("intervals").items()}
        rows.append(numbers | _flat("held_out", held_out) | _flat("held_out", ends))
    return rows


def _flat(prefix: str, numbers: Mapping[str, Any]) -> dict[str, Any]:
    """{"lossy": {"distortion": 1}} becomes {"PREFIX_lossy_distortion": 1}. A part that is None has no columns."""
    flat: dict[str, Any] = {}
    for name, value in numbers.items():
        if isinstance(value, Mapping):
            flat |= _flat(f"{prefix}_{name}", value)
        elif value is not None:
            flat[f"{prefix}_{name}"] = value
    return flat
