"""Whether a measure goes with generalization across runs, whether β alone accounts for that, and its scores.

The unit is the setting: its seeds are averaged first, since they are no independent evidence.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from mdl_tools.correlation import LEAST_SETTINGS, Correlation, kendall, mean_group_tau
from mdl_tools.factorial import without_rounding
from mdl_tools.scores import SignError, conditional_information, granulated_tau, sign_error
from spectrum_core.records import Run
from spectrum_studies.factors import Layout, as_key, varied_options
from spectrum_studies.measures import labels_of

BETA = "beta"
REGULARIZATION = ("regularizer", BETA)  # "at equal β" holds both fixed, since each regularizer has its own scale

Outcome = Literal["gap", "test_error"]
OUTCOMES: tuple[Outcome, ...] = ("gap", "test_error")
SAME_OUTCOME = 0.2  # of the gap's deviation. With so little in the training error, the outcomes correlate at 0.98
Finding = Literal["too few", "none", "beta", "unchecked", "rises", "falls"]


@dataclass(frozen=True)
class WithinOption:
    tau: float | None  # the mean, over groups of settings that differ in this option only
    groups: int


class Taus(NamedTuple):
    """Kendall's τ-b between one measure and one outcome, over three choices of the pairs of settings."""

    overall: Correlation
    at_equal_beta: Correlation
    within_option: dict[str, WithinOption]


@dataclass(frozen=True)
class Relation:
    """One measure's `Taus` with both outcomes, and its `mdl_tools.scores` with the gap."""

    gap: Correlation
    test_error: Correlation
    gap_at_equal_beta: Correlation
    test_error_at_equal_beta: Correlation
    gap_within_option: dict[str, WithinOption]
    test_error_within_option: dict[str, WithinOption]
    needs_held_out: bool | None  # None where the measure's label does not say
    has_beta: bool = True  # whether any run that has the measure has a β. If none does, there is no τ at equal β
    granulated_tau: Correlation = field(default_factory=Correlation)  # Ψ
    granulated_tau_by_option: dict[str, Correlation] = field(default_factory=dict)  # ψ, by each factor's name
    conditional_information: float | None = None
    sign_error: SignError = field(default_factory=SignError)

    def taus(self, outcome: Outcome) -> Taus:
        if outcome == "gap":
            return Taus(self.gap, self.gap_at_equal_beta, self.gap_within_option)
        return Taus(self.test_error, self.test_error_at_equal_beta, self.test_error_within_option)

    def finding(self, outcome: Outcome) -> Finding:
        """What the intervals show. The outcome "rises" or "falls" with the measure only if β cannot account for it."""
        overall, at_equal_beta, _ = self.taus(outcome)
        if overall.tau is None:
            return "too few"
        if not overall.sign:
            return "none"
        if self.has_beta and at_equal_beta.tau is None:
            return "unchecked"
        if self.has_beta and at_equal_beta.sign != overall.sign:
            return "beta"
        return "rises" if overall.sign > 0 else "falls"


def distinct_outcomes(runs: Sequence[Run]) -> tuple[Outcome, ...]:
    """The gap alone, where the training error varies so little that the test error would show the same again."""
    gaps, train_errors = [run.gap for run in runs], [run.test_error - run.gap for run in runs]
    is_repeat = np.std(train_errors) <= SAME_OUTCOME * np.std(gaps)
    return OUTCOMES[:1] if is_repeat else OUTCOMES


def by_setting(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs that differ only in their seed belong together."""
    groups = defaultdict(list)
    for run in runs:
        groups[as_key(sorted(run.setting.items()))].append(run)
    return list(groups.values())


def relate(runs: Sequence[Run], only: str | None = None) -> dict[str, Relation]:
    """Each measure's relation to the outcomes, by its key. With `only`, just that measure's."""
    if not runs:
        return {}
    layout = Layout.of(runs)
    design, run_gaps, test_samples = layout.design, layout.outcome("gap"), layout.outcome("test_samples")
    settings, varied = by_setting(runs), varied_options(runs)
    gaps = [_mean(run.gap for run in seeds) for seeds in settings]
    test_errors = [_mean(run.test_error for run in seeds) for seeds in settings]
    equal_beta = _groups(settings, sharing=REGULARIZATION)
    only_one_varies = {name: _groups(settings, sharing=[other for other in varied if other != name]) for name in varied}

    def taus(measure: list[float], outcome: list[float], has_beta: bool) -> Taus:
        at_equal_beta = kendall(measure, outcome, equal_beta) if has_beta else Correlation()
        within_option = {}
        if len(settings) >= LEAST_SETTINGS:
            for name, groups in only_one_varies.items():
                within_option[name] = WithinOption(*mean_group_tau(measure, outcome, groups))
        return Taus(kendall(measure, outcome), at_equal_beta, within_option)

    relations = {}
    for key, label in labels_of(runs).items():
        if only not in (None, key):
            continue
        # NaN marks a setting with a run that lacks the measure, which τ then leaves out.
        measure = [_mean(run.measures.get(key, math.nan) for run in seeds) for seeds in settings]
        has_beta = any(BETA in run.options for run in runs if key in run.measures)
        with_gap, with_error = taus(measure, gaps, has_beta), taus(measure, test_errors, has_beta)
        values = layout.measure(key)
        granulated, by_factor = granulated_tau(design, values, run_gaps)
        relations[key] = Relation(
            gap=with_gap.overall,
            test_error=with_error.overall,
            gap_at_equal_beta=with_gap.at_equal_beta,
            test_error_at_equal_beta=with_error.at_equal_beta,
            gap_within_option=with_gap.within_option,
            test_error_within_option=with_error.within_option,
            needs_held_out=label.needs_held_out,
            has_beta=has_beta,
            granulated_tau=granulated,
            granulated_tau_by_option={factor.name: tau for factor, tau in zip(layout.factors, by_factor, strict=True)},
            conditional_information=conditional_information(design, values, run_gaps),
            sign_error=sign_error(design, values, run_gaps, test_samples),
        )
    return relations


def _mean(values: Iterable[float]) -> float:
    finite = (value if math.isfinite(value) else math.nan for value in values)
    return float(without_rounding(np.array(statistics.fmean(finite))))


def _groups(settings: Sequence[Sequence[Run]], sharing: Sequence[str]) -> list[str]:
    """A key for each setting, which is the same for those that share the values of these options."""
    return [as_key([seeds[0].options.get(name) for name in sharing]) for seeds in settings]
