"""The three scores against their definitions, written out in loops. And the intervals, against simulation."""

import itertools
import math
from collections import Counter, defaultdict
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from mdl_tools.effects import paired_effect
from mdl_tools.factorial import Design
from mdl_tools.scores import conditional_information, granulated_tau, sign_error

TEST_SAMPLES = 2007


def made_up(seed, sizes=(2, 3, 2, 2)):
    """A grid with holes and with 3 to 6 seeds a setting. The measure has ties. Each setting has its (measure, gap)s."""
    rng, runs = np.random.default_rng(seed), {}
    slopes = rng.normal(size=(2, len(sizes)))
    for setting in itertools.product(*map(range, sizes)):
        if rng.random() < 0.85:
            measure, gap = slopes @ setting + rng.normal(size=2) / 2
            seeds = range(rng.integers(3, 7))
            runs[setting] = [(round(measure + rng.normal() / 3), (gap + rng.normal() / 5) / 15) for _ in seeds]
    return runs


def arrays(runs):
    rows = [(setting, seed, *run) for setting, seeds in runs.items() for seed, run in enumerate(seeds)]
    levels, seeds, measure, gap = map(np.array, zip(*rows, strict=True))
    return Design.of(levels, seeds), measure.astype(float), gap


def averaged(runs):
    return {setting: tuple(map(fmean, zip(*seeds, strict=True))) for setting, seeds in runs.items()}


@pytest.mark.parametrize("seed", range(4))
def test_granulated_tau(seed):
    runs, expected = made_up(seed), []
    for option in range(4):
        groups = defaultdict(list)
        for setting, means in averaged(runs).items():
            groups[setting[:option] + setting[option + 1 :]].append(means)
        taus = [stats.kendalltau(*zip(*group, strict=True)).statistic for group in groups.values() if len(group) > 1]
        expected.append(np.nanmean(taus))
    overall, by_option = granulated_tau(*arrays(runs))
    assert [psi.tau for psi in by_option] == pytest.approx(expected)
    assert overall.tau == pytest.approx(fmean(expected))
    assert all(-1 <= found.low <= found.tau <= found.high <= 1 for found in (overall, *by_option))


@pytest.mark.parametrize("seed", range(4))
def test_conditional_information(seed):
    def entropy(*columns):
        return stats.entropy(list(Counter(zip(*columns, strict=True)).values()))

    runs = made_up(seed)
    means, shares = averaged(runs), []
    pairs = list(itertools.permutations(means, 2))
    by_measure, by_gap = ([means[a][k] > means[b][k] for a, b in pairs] for k in (0, 1))
    for options in (options for size in (0, 1, 2) for options in itertools.combinations(range(4), size)):
        u = [tuple((a[i], b[i]) for i in options) for a, b in pairs]
        information = entropy(by_measure, u) + entropy(by_gap, u) - entropy(by_measure, by_gap, u) - entropy(u)
        if (left := entropy(by_gap, u) - entropy(u)) > 1e-12:
            shares.append(information / left)
    assert conditional_information(*arrays(runs)) == pytest.approx(min(shares))


@pytest.mark.parametrize("seed", range(4))
def test_sign_error(seed):
    runs, errors, dropped = made_up(seed), [], 0
    for a, b in itertools.combinations(runs, 2):
        if sum(i != j for i, j in zip(a, b, strict=True)) == 1:
            changes = [(m - n, g - h) for m, g in runs[a] for n, h in runs[b]]
            weights = [max(0, max(0, 1 - 2 * math.exp(-TEST_SAMPLES * g * g / 2)) ** 2 - 0.5) for _, g in changes]
            if any(weights) and sum(weights) ** 2 / sum(w * w for w in weights) >= 12 - 1e-9:
                errors.append(np.average([(1 - np.sign(m) * np.sign(g)) / 2 for m, g in changes], weights=weights))
            else:
                dropped += 1
    design, measure, gap = arrays(runs)
    found = sign_error(design, measure, gap, np.full(len(gap), TEST_SAMPLES))
    assert (found.environments, dropped > 0) == (len(errors), True)
    assert (found.mean, found.p90, found.max) == pytest.approx((fmean(errors), np.percentile(errors, 90), max(errors)))


@pytest.mark.parametrize(("test_samples", "too_close", "apart"), [(2007, 0.043, 0.044), (10_000, 0.019, 0.02)])
def test_gaps_count_only_where_the_test_set_tells_them_apart(test_samples, too_close, apart):
    def error(change):
        design, measure, gap = arrays({(0,): [(2, 0.1)] * 4, (1,): [(1, 0.1 + change)] * 4})
        return sign_error(design, measure, gap, np.full(8, test_samples)).mean

    assert (error(too_close), error(apart)) == (None, 1)


def test_a_constant_measure_ties_whatever_the_number_of_seeds():
    runs = {(k,): [(0.1, k / 10)] * (k + 1) for k in range(8)}
    assert granulated_tau(*arrays(runs))[0].tau is None


def test_a_run_that_lacks_the_measure_takes_its_setting_out():
    runs = made_up(0)
    design, measure, gap = arrays(runs)
    measure[0] = np.nan
    others = arrays(dict(list(runs.items())[1:]))
    assert granulated_tau(design, measure, gap)[0].tau == pytest.approx(granulated_tau(*others)[0].tau)
    assert conditional_information(design, measure, gap) == pytest.approx(conditional_information(*others))


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_granulated_interval_holds_zero_where_there_is_no_relation(seeds):
    """Each seed tilts the measure and the gap along the first option, so that its 16 groups agree by chance."""
    rng, settings = np.random.default_rng(0), np.array(list(itertools.product(range(2), repeat=5)))
    design = Design.of(settings.repeat(seeds, 0), np.tile(np.arange(seeds), 32))
    claims = []
    for _ in range(100):
        tilts = 3 * (seeds > 1) * rng.normal(size=(2, 1, seeds)) * settings[:, :1]
        overall, by_option = granulated_tau(design, *(rng.normal(size=(2, 32, seeds)) + tilts).reshape(2, -1))
        claims.append([abs(found.sign) for found in (overall, *by_option)])
    assert np.mean(claims, 0).max() <= 0.08


def test_an_effect_in_one_setting_is_the_paired_t_interval():
    before, after = np.random.default_rng(0).uniform(1, 2, size=(2, 6))
    expected = stats.ttest_rel(np.log(after), np.log(before)).confidence_interval()
    for seed, setting, independent in ((np.arange(6), np.zeros(6), "seeds"), (np.zeros(6), np.arange(6), "settings")):
        found = paired_effect(before, after, seed, setting, ratio=True)
        assert (found.estimate, found.low, found.high) == pytest.approx(
            [stats.gmean(after / before), *np.exp(expected)]
        )
        assert found.independent == independent
    assert paired_effect(before[:2], np.array([1, np.nan]), np.arange(2), np.zeros(2)) is None


@pytest.mark.parametrize(("by_seed", "by_setting"), [(0, 0), (1, 0), (0, 2), (1, 2)])
def test_an_effect_s_interval_covers_where_pairs_share_a_seed_or_a_setting(by_seed, by_setting):
    """Where they do, the interval that takes the pairs as independent fails."""
    rng, (setting, seed) = np.random.default_rng(0), np.indices((20, 4)).reshape(2, -1)
    ours = naive = 0
    for _ in range(400):
        changes = by_seed * rng.normal(size=4)[seed] + by_setting * rng.normal(size=20)[setting] + rng.normal(size=80)
        kept = rng.random(80) < 0.9
        ours += paired_effect(np.zeros(80), np.where(kept, changes, np.nan), seed, setting).sign != 0
        naive += abs(changes.mean()) > 1.99 * changes.std(ddof=1) / math.sqrt(80)
    assert ours <= 0.07 * 400
    assert (naive > 0.15 * 400) == bool(by_seed or by_setting)
