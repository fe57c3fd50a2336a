"""Three scores of how well a measure tells the gap, which factors that cancel cannot fool.

The granulated τ and the conditional information are those of Jiang et al., Fantastic Generalization Measures and Where
to Find Them (2020). The sign error is that of Dziugaite et al., In Search of Robust Measures of Generalization (2020).

Each takes a value of the measure and of the gap for each run of a `Design`. NaN marks a run that lacks the measure.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short

from mdl_tools.correlation import Correlation, tau_b
from mdl_tools.effects import TAIL
from mdl_tools.factorial import Design, Neighbours, numbered

MOST_COMPARED = 2**18  # pairs × redraws that are held at once
MOST_CONDITIONS = 2  # options that the conditional information holds fixed at once
LEAST_EFFECTIVE_PAIRS = 12  # (Σw)² / Σw² of an environment that is kept
ROUNDING = 1e-9  # a sum that is this close to a limit has reached it


@dataclass(frozen=True)
class SignError:
    """Estimates, over the environments that were kept. 0 is always right, ½ a coin, and 1 always wrong."""

    mean: float | None = None
    p90: float | None = None
    max: float | None = None
    environments: int = 0


def granulated_tau(design: Design, measure: np.ndarray, gap: np.ndarray) -> tuple[Correlation, list[Correlation]]:
    """Ψ, and ψ_i for each option, with 95% intervals. The seeds of each setting are averaged first.

    ψ_i is the mean of Kendall's τ-b over the groups of settings that differ in option i alone. A group with no τ is
    skipped, and Ψ is the mean of the ψ_i.

    Each end of an interval is the further of two. One allows for the luck of the seeds, which all the runs of a seed
    share: it is a percentile over `Design.redrawn_means`. The other is Clopper and Pearson's for the share (1 + τ) / 2
    of concordant pairs, where m settings count as m - 1 independent comparisons. So a few groups that agree by chance
    prove nothing.
    """
    x, y = design.redrawn_means(measure), design.redrawn_means(gap)
    found = {i: psi for i in design.options if (psi := _mean_taus(x, y, design.neighbours[i]))}
    own = [_with_interval(*found[i]) if i in found else Correlation() for i in design.options]
    if not found:
        return Correlation(), own
    # A mean of independent ψ_i would rest on this many comparisons, but all of them are among the same settings.
    if_independent = len(found) ** 2 / sum(1 / comparisons for _, comparisons in found.values())
    settings = np.isfinite(x[:, 0]).sum()
    return _with_interval(np.mean([taus for taus, _ in found.values()], 0), min(if_independent, settings - 1)), own


def _mean_taus(x: np.ndarray, y: np.ndarray, pairs: Neighbours) -> tuple[np.ndarray, float] | None:
    """Each column's mean of τ-b over the groups that have one in the first column, and Σ (m - 1) over their sizes."""
    known = np.isfinite(x[:, 0] + y[:, 0])
    first, second, group = (part[known[pairs.first] & known[pairs.second]] for part in pairs)
    _, starts, pair_counts = np.unique(group, return_index=True, return_counts=True)

    def taus_of(columns: slice) -> np.ndarray:
        """[groups, columns]."""
        by_x, by_y = (np.sign(v[first, columns] - v[second, columns]).astype(np.int8) for v in (x, y))
        return tau_b(by_x, by_y, lambda signs: np.add.reduceat(signs, starts, dtype=int))

    step = MOST_COMPARED // (len(first) + 1) + 1
    taus = np.concatenate([taus_of(slice(k, k + step)) for k in range(0, x.shape[1], step)], 1)
    has_tau = np.isfinite(taus[:, 0])
    if not has_tau.any():
        return None
    sizes = (1 + np.sqrt(1 + 8 * pair_counts[has_tau])) / 2  # m settings make m (m - 1) / 2 pairs
    return np.nan_to_num(taus[has_tau]).mean(0), (sizes - 1).sum()


def _with_interval(taus: np.ndarray, comparisons: float) -> Correlation:
    """The first of `taus` is the observed one, and the others are redrawn."""
    tau = taus[0]
    concordant, discordant = comparisons * (1 + tau) / 2, comparisons * (1 - tau) / 2
    least_share = scipy.special.betaincinv(concordant, discordant + 1, TAIL) if concordant > 0 else 0.0
    most_share = scipy.special.betaincinv(concordant + 1, discordant, 1 - TAIL) if discordant > 0 else 1.0
    low, high = np.quantile(taus, [TAIL, 1 - TAIL])
    return Correlation(float(tau), float(min(low, 2 * least_share - 1)), float(max(high, 2 * most_share - 1)))


def conditional_information(design: Design, measure: np.ndarray, gap: np.ndarray) -> float | None:
    """The least I(V_measure; V_gap | U_S) / H(V_gap | U_S) over all sets S of at most two options, the empty one too.

    Over ordered pairs of different settings, V says whether the first is strictly larger, and U_S holds both settings'
    values of the options in S. An S that leaves no entropy is skipped, and if all do there is no result.
    """
    x, y = design.means(measure), design.means(gap)
    known = np.isfinite(x) & np.isfinite(y)
    x, y, levels = x[known], y[known], design.levels[known]
    first, second = (~np.eye(len(x), dtype=bool)).nonzero()
    v_measure, v_gap = x[first] > x[second], y[first] > y[second]

    shares = []
    for size in range(MOST_CONDITIONS + 1):
        for options in itertools.combinations(design.options, size):
            values = numbered(levels[:, list(options)])
            u = values[first] * (values.max(initial=0) + 1) + values[second]
            entropy = _entropy_given(v_gap, u)
            if entropy > ROUNDING:
                shares.append(1 - _entropy_given(v_gap, 2 * u + v_measure) / entropy)
    return max(0.0, min(shares)) if shares else None


def _entropy_given(bit: np.ndarray, condition: np.ndarray) -> float:
    """N · H(bit | condition) in nats, of the observed frequencies."""
    totals, ones = np.bincount(condition), np.bincount(condition, bit)
    mixed = (ones > 0) & (ones < totals)
    totals, shares = totals[mixed], ones[mixed] / totals[mixed]
    return float(totals @ (scipy.special.entr(shares) + scipy.special.entr(1 - shares)))


def sign_error(design: Design, measure: np.ndarray, gap: np.ndarray, test_samples: np.ndarray) -> SignError:
    """How often the measure moves against the gap, in each environment: two settings that differ in one option.

    Over all pairs of their seeds, the error is (1 - sign Δmeasure · sign Δgap) / 2, with the weight

        w = max(0, max(0, 1 - 2·exp(-n·Δgap² / 2))² - ½),

    which is 0 where n test samples cannot tell the two gaps apart. n is the smaller of the two runs' `test_samples`,
    and NaN there leaves a run out. An environment is kept if (Σw)² / Σw² ≥ 12.
    """
    usable = np.isfinite(measure) & np.isfinite(gap) & np.isfinite(test_samples)
    runs_of = [(usable & (design.setting == setting)).nonzero()[0] for setting in range(len(design.levels))]
    sizes = np.array([len(runs) for runs in runs_of])

    errors = []
    for first, second, _ in design.neighbours:
        could_be_kept = sizes[first] * sizes[second] >= LEAST_EFFECTIVE_PAIRS
        for one, other in zip(first[could_be_kept], second[could_be_kept], strict=True):
            rows, columns = runs_of[one][:, None], runs_of[other]
            gap_change, n = gap[rows] - gap[columns], np.minimum(test_samples[rows], test_samples[columns])
            confidence = np.maximum(0, 1 - 2 * np.exp(-n * gap_change**2 / 2)) ** 2
            weights = np.maximum(0, confidence - 0.5)
            if weights.any() and weights.sum() ** 2 / (weights**2).sum() >= LEAST_EFFECTIVE_PAIRS - ROUNDING:
                wrong = (1 - np.sign(measure[rows] - measure[columns]) * np.sign(gap_change)) / 2
                errors.append(float((weights * wrong).sum() / weights.sum()))
    if not errors:
        return SignError()
    return SignError(float(np.mean(errors)), float(np.percentile(errors, 90)), max(errors), len(errors))
