"""The measures that we compute ourselves, and the labels of any runs' measures."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from mdl_tools.errors import require
from mdl_tools.patterns import class_code_bits, count_patterns, entropy_given_class_bits, summarize_patterns
from multiview import ClassifierRun
from spectrum_core.records import Label, Run
from spectrum_core.seeding import stream

PATTERN_COUNT, VIEW_COUNT = "pattern_count", "pattern_count_view_"
MDL, TRAIN_ERROR, UNSEEN_SHARE = "mdl_nats_per_sample", "train_error", "unseen_share"
PATTERN_CODE = "class_code_bits"  # the count that does not saturate
OF_ACTIVITY = (
    PATTERN_COUNT,
    PATTERN_CODE,
    "pattern_entropy_bits",
    "entropy_given_class_bits",
    "unseen_mass",
    "dominant_ratio",
)

MEASURES = {
    PATTERN_COUNT: Label("pattern count", "exact", needs_held_out=False),
    PATTERN_CODE: Label("pattern code", "exact", needs_held_out=False),
    "pattern_entropy_bits": Label("pattern entropy", "exact", needs_held_out=False),
    "entropy_given_class_bits": Label("entropy given the class", "exact", needs_held_out=False),
    "unseen_mass": Label("Good-Turing unseen mass", "estimate", needs_held_out=False),
    "dominant_ratio": Label("dominant ratio", "exact", needs_held_out=False),
    **ClassifierRun.LABELS,
}


def measure_name(key: str) -> str:
    """The name in words of one of our own measures, or else the key itself."""
    if key.startswith(VIEW_COUNT):
        return f"pattern count, view {key.removeprefix(VIEW_COUNT)}"
    return MEASURES[key].name if key in MEASURES else key


def labels_of(runs: Sequence[Run]) -> dict[str, Label]:
    """Every measure's label, in the order of the run that has most. Runs that label one key differently are refused."""
    given: dict[str, Label] = {}
    for run in runs:
        for key, label in run.labels.items():
            require(
                given.setdefault(key, label) == label,
                f"the measure {key} has two labels, {given[key]} and, in {run.path}, {label}; give them two keys",
            )
    fullest_first = sorted(runs, key=lambda run: -len(run.measures))
    return {key: given.get(key) or _unlabelled(key) for run in fullest_first for key in run.measures}


def _unlabelled(key: str) -> Label:
    """One of our keys tells what was measured, but not whether the number is exact."""
    return replace(MEASURES[key], standing="unstated") if key in MEASURES else Label(measure_name(key))


def with_pattern_measures(run: Run, counted: int) -> Run:
    """The run with the measures of its activity, on `counted` seeded samples of it, if it has as many."""
    if run.activity is None or not 0 < counted <= len(run.activity):
        return run
    rows = torch.randperm(len(run.activity), generator=stream("counted"))[:counted]
    views = [view[rows] for view in run.activity.views]
    patterns = count_patterns(torch.cat(views, 1))
    joint, classes = summarize_patterns(patterns), run.activity.labels[rows].cpu().unique(return_inverse=True)[1]
    by_view = {f"{VIEW_COUNT}{k}": len(count_patterns(view)) for k, view in enumerate(views, 1)}
    found = {
        PATTERN_COUNT: joint.count,
        PATTERN_CODE: class_code_bits(patterns, classes),
        **by_view,
        "pattern_entropy_bits": joint.entropy_bits,
        "entropy_given_class_bits": entropy_given_class_bits(patterns.index, classes),
        "unseen_mass": joint.unseen_mass,
        "dominant_ratio": joint.dominant_ratio,
    }
    labels = {key: MEASURES.get(key, replace(MEASURES[PATTERN_COUNT], name=measure_name(key))) for key in found}
    others = {key: value for key, value in run.measures.items() if key not in found}
    return replace(
        run,
        measures=found | others,
        labels={**run.labels, **labels},
        saturated=joint.saturated,
        collapsed=joint.collapsed,
    )
