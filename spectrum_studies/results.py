"""The fields of a comparison, which are also its JSON, and the same as rows of the table runs.csv."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from multiview import ClassifierRun
from spectrum_core.records import Label, Run
from spectrum_studies.factors import varied_options
from spectrum_studies.interventions import Contrast, Intervention
from spectrum_studies.relations import Relation
from spectrum_studies.tables import MEASURE, OPTION, is_reserved
from spectrum_vae import VAERun

VERSION = 1
RUN_COLUMNS = ("path", "seed", "gap", "test_error", "validation_accuracy", "saturated", "collapsed")
FURTHER_COLUMNS = ("test_samples", "reached_loss", "train_cross_entropy", "distinct_components")


@dataclass(frozen=True)
class ComparisonResult:
    verdict: list[str]
    samples_counted: int  # patterns are counted on this many training samples in every run that gives its activity
    runs: list[Run]
    correlations: dict[str, Relation]  # by each measure's key
    vae_runs: list[VAERun]
    left_out: dict[str, str]  # why, by each checkpoint's path
    example: Run | None = field(repr=False, metadata={"json": False})  # the run whose patterns are drawn as a graph
    version: int = VERSION
    labels: dict[str, Label] = field(default_factory=dict)  # by each measure's key
    measure: str | None = None  # the key of the one that the verdict is about
    effects: list[Contrast] = field(default_factory=list)
    intervention: Intervention | None = None
    unfitted_runs: list[Run] = field(default_factory=list)  # they did not reach their fixed loss, and are in `left_out`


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
