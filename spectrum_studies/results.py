"""The fields of a comparison, which are also its JSON."""

from dataclasses import dataclass, field

from spectrum_studies.interventions import Contrast, Intervention
from spectrum_studies.own_records import VAERun
from spectrum_studies.records import Label, Run
from spectrum_studies.relations import Relation

VERSION = 1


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
