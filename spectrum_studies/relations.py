"""Whether a measure goes with generalization across runs, and whether β alone accounts for that."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from mdl_tools.correlation import LEAST_SETTINGS, Correlation, kendall, mean_group_tau

# Each measure's name in words, and whether it needs held-out data.
MEASURES = {
    "pattern_count": ("pattern count", False),
    "pattern_entropy_bits": ("pattern entropy", False),
    "entropy_given_class_bits": ("entropy given the class", False),
    "unseen_mass": ("Good-Turing unseen mass", False),
    "dominant_ratio": ("dominant ratio", False),
    "mdl_nats_per_sample": ("MDL a sample", True),
    "beta": ("β (rival)", False),
    "train_error": ("training error (rival)", False),
    "latent_norm": ("latents' norm (rival)", False),
    "weight_norm": ("weights' norm (rival)", False),
}
REGULARIZATION = ("regularizer", "beta")
FITTED_ERROR = 0.1  # a run with a smaller training error has fitted its training set


def measure_name(key: str) -> str:
    return MEASURES[key][0] if key in MEASURES else f"pattern count, view {key.rpartition('_')[2]}"


@dataclass(frozen=True)
class Run:
    path: str
    gap: float
    test_error: float
    measures: dict[str, float]
    options: dict[str, Any]  # all that it was trained with, but the seed
    seed: int = 0
    saturated: bool = False
    collapsed: bool = False


@dataclass(frozen=True)
class WithinOption:
    tau: float | None  # the mean, over groups of settings that differ in this option only
    groups: int


@dataclass(frozen=True)
class Relation:
    gap: Correlation
    test_error: Correlation
    gap_at_equal_beta: Correlation
    test_error_at_equal_beta: Correlation
    gap_within_option: dict[str, WithinOption]
    test_error_within_option: dict[str, WithinOption]
    needs_held_out: bool

    def finding(self, outcome: str) -> str:
        """One of: too few, none, beta, unchecked, rises, falls."""
        overall, controlled = getattr(self, outcome), getattr(self, f"{outcome}_at_equal_beta")
        if overall.tau is None or not overall.sign:
            return "too few" if overall.tau is None else "none"
        if controlled.sign != overall.sign:
            return "unchecked" if controlled.tau is None else "beta"
        return "rises" if overall.sign > 0 else "falls"


def by_setting(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs that differ only in their seed belong together."""
    groups = defaultdict(list)
    for run in runs:
        groups[repr(sorted(run.options.items()))].append(run)
    return list(groups.values())


def varied_options(runs: Sequence[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.options)
    return [name for name in names if len({repr(run.options.get(name)) for run in runs}) > 1]


def relate(runs: Sequence[Run]) -> dict[str, Relation]:
    settings, varied = by_setting(runs), varied_options(runs)

    def sharing(names: Sequence[str]) -> list[Hashable]:
        return [repr([seeds[0].options.get(name) for name in names]) for seeds in settings]

    def within(values: list[float], outcome: list[float]) -> dict[str, WithinOption]:
        if len(settings) < LEAST_SETTINGS:
            return {}
        return {
            name: WithinOption(*mean_group_tau(values, outcome, sharing([n for n in varied if n != name])))
            for name in varied
        }

    outcomes = [
        [statistics.fmean(getattr(r, name) for r in seeds) for seeds in settings] for name in ("gap", "test_error")
    ]
    relations = {}
    fullest_first = sorted(runs, key=lambda run: -len(run.measures))
    for key in dict.fromkeys(key for run in fullest_first for key in run.measures):
        values = [statistics.fmean(r.measures.get(key, math.nan) for r in seeds) for seeds in settings]
        gap, error = (
            (kendall(values, o), kendall(values, o, sharing(REGULARIZATION)), within(values, o)) for o in outcomes
        )
        relations[key] = Relation(
            gap[0], error[0], gap[1], error[1], gap[2], error[2], MEASURES.get(key, ("", False))[1]
        )
    return relations


def shown(correlation: Correlation) -> str:
    if correlation.tau is None:
        return "none"
    return f"{correlation.tau:+.2f} [{correlation.low:+.2f}, {correlation.high:+.2f}]"


def verdict(runs: Sequence[Run], relations: dict[str, Relation]) -> list[str]:
    """Plain sentences on the question: do fewer patterns mean better generalization?"""
    settings = len(by_setting(runs))
    if settings < LEAST_SETTINGS:
        return [
            f"Too few runs for a τ: it takes {LEAST_SETTINGS} settings, not counting seeds, and these have {settings}."
        ]
    count = relations["pattern_count"]
    sentences = [_sentence(count, "gap", "gap"), _sentence(count, "test_error", "test error")]
    within = {name: w.tau for name, w in count.gap_within_option.items() if w.tau is not None}
    if against := [name for name, tau in within.items() if count.gap.sign and tau * count.gap.sign <= 0]:
        sentences.append(
            f"The relation with the gap vanishes or reverses where only this varies: {', '.join(against)}."
        )
    strengths = {key: abs(r.gap.tau) for key, r in relations.items() if r.gap.tau is not None}
    if strengths:
        best = max(strengths, key=strengths.__getitem__)
        sentences.append(
            f"Of all measures, {measure_name(best)} follows the gap most closely: τ = {shown(relations[best].gap)}."
        )
    fitted = [run for run in runs if run.measures.get("train_error", 0) < FITTED_ERROR]
    if LEAST_SETTINGS <= len(by_setting(fitted)) < settings:
        sentences.append(
            f"A run that underfits has a small gap whatever its patterns. Among the {len(fitted)} with a training "
            f"error under {FITTED_ERROR:.0%}, {_count_among(fitted)}."
        )
    saturated, collapsed = sum(r.saturated for r in runs), sum(r.collapsed for r in runs)
    if saturated or collapsed:
        rest = _count_among([run for run in runs if not (run.saturated or run.collapsed)])
        sentences.append(
            f"Of {len(runs)} runs, {saturated} are saturated and {collapsed} collapsed. Without them, {rest}."
        )
    return sentences


def _count_among(runs: Sequence[Run]) -> str:
    count = relate(runs).get("pattern_count")
    gap, error = (shown(getattr(count, outcome, Correlation())) for outcome in ("gap", "test_error"))
    return f"τ of the count is {gap} with the gap, and {error} with the test error"


def _sentence(relation: Relation, outcome: str, words: str) -> str:
    overall, controlled = getattr(relation, outcome), getattr(relation, f"{outcome}_at_equal_beta")
    tau, equal = f"τ = {shown(overall)}", f"τ = {shown(controlled)} at equal β"
    return {
        "too few": f"No τ with the {words}: it or the pattern count is the same in every run.",
        "none": f"No relation is shown between the pattern count and the {words}: {tau}.",
        "beta": f"The pattern count moves with the {words} ({tau}), but β may account for that: {equal}.",
        "unchecked": f"The pattern count moves with the {words} ({tau}), but these runs cannot tell that from "
        "the effect of β. Add settings that share a β.",
        "rises": f"Fewer patterns go with a smaller {words}: {tau}, and {equal}.",
        "falls": f"Fewer patterns go with a larger {words}: {tau}, and {equal}.",
    }[relation.finding(outcome)]
