import itertools
import math

import numpy as np
import pytest
import scipy
import torch
from hypothesis import given
from hypothesis import strategies as st

from mdl_tools import InputError, certify_predictions, certify_table
from mdl_tools.cells import cell_counts, commonest_patterns
from mdl_tools.error_bounds import Draws, clopper_pearson, largest_within_kl
from spectrum_core.data import Split

DELTA, DRAWS = 0.05, 1000


def kl(q, p):
    return scipy.stats.entropy([q, 1 - q], [p, 1 - p])


def all_patterns(dims):
    return torch.tensor(list(itertools.product([False, True], repeat=dims)))


@given(st.floats(0, 0.9), st.floats(1e-6, 1))
def test_the_inverse_of_kl_errs_upwards_and_barely(observed, nats):
    bound = largest_within_kl(observed, nats)
    assert kl(observed, bound - 1e-9) < nats <= kl(observed, bound) + 1e-15


def test_known_bounds():
    assert largest_within_kl(0, 0.1) == pytest.approx(1 - math.exp(-0.1))
    assert largest_within_kl(1, 0.1) == largest_within_kl(0.5, 100) == clopper_pearson(7, 7, DELTA) == 1
    # 16 cells, ten classes, six counts and 40,000 samples.
    assert largest_within_kl(0.037, (16 * math.log(10) + math.log(6 / DELTA)) / 40_000) == pytest.approx(
        0.046, abs=5e-4
    )
    labels = np.zeros(200, int)
    bound = certify_predictions(np.arange(200) < 9, labels, 2)
    assert sum(math.comb(200, k) * bound**k * (1 - bound) ** (200 - k) for k in range(10)) == pytest.approx(DELTA)


@pytest.mark.parametrize("nearest", [True, False])
def test_the_certificate_is_that_of_the_best_of_all_tables(nearest):
    training, spectra, labels = torch.rand(40, 3) < 0.3, torch.rand(300, 3) < 0.4, torch.randint(2, (300,))
    labels = labels.where(torch.rand(300) < 0.3, spectra[:, 0].long())
    found = certify_table(training, spectra.numpy() * 1.5, labels.numpy(), 2, nearest=nearest)
    masks = commonest_patterns(training)
    counts = [int((training == mask).all(1).sum()) for mask in masks]
    assert (counts, sum(counts)) == (sorted(counts, reverse=True), 40)
    assert [choice.patterns for choice in found.curve] == list(range(1, len(masks) + 1))
    for choice in found.curve:
        distances = (spectra[:, None] != masks[: choice.patterns]).sum(2).numpy()
        cells, placed = distances.argmin(1), (distances.min(1) == 0) | nearest
        tables = np.array(list(itertools.product([0, 1], repeat=choice.patterns)))
        error = 1 - ((tables[:, cells] == labels.numpy()) & placed).mean(1).max()
        assert (choice.error, choice.other_patterns) == pytest.approx((error, (distances.min(1) > 0).mean()))
        assert kl(error, choice.bound) == pytest.approx(math.log(len(tables) * found.choices / DELTA) / 300)
    assert found.bound == min(choice.bound for choice in found.curve)
    assert float((found.predict(spectra) != labels).double().mean()) == pytest.approx(found.error)


def test_a_thousand_draws_with_a_known_true_error():
    """32 patterns whose labels are nearly a coin's, so that the table overfits about as far as it can."""
    patterns, n = all_patterns(5), 100
    chance_of_one = torch.linspace(0.35, 0.65, 32, dtype=torch.float64)
    chance_of_one[:12], chance_of_one[-12:] = 0.2, 0.8
    failures = failures_without_the_count = 0
    for _ in range(DRAWS):
        rows = torch.randint(32, (n,))
        found = certify_table(patterns, patterns[rows], torch.bernoulli(chance_of_one[rows]).long(), 2)
        true_error = float((found.predict(patterns) - chance_of_one).abs().mean())
        failures += true_error > found.bound
        failures_without_the_count += true_error > clopper_pearson(round(found.error * n), n, DELTA)
    assert failures <= DELTA * DRAWS
    assert failures_without_the_count > 3 * DELTA * DRAWS  # so these draws do catch a bound that is unsound


def test_one_cell_and_one_count_leave_the_bound_nearly_tight():
    """The exact chance of failing, over all outcomes of 200 samples, where the loose union bound hides nothing."""
    spectra, chance = torch.ones(200, 1), 0.2
    bounds = [certify_table(spectra, spectra, torch.arange(200) < ones, 2).bound for ones in range(100)]
    failing = scipy.stats.binom.pmf(np.arange(100), 200, chance)[np.array(bounds) < chance].sum()
    assert DELTA / 50 < failing <= DELTA


def test_a_stratified_split_breaks_the_plain_bound_and_not_ours():
    """The predictor sees only its training labels, and is wrong on the classes that are scarce among them."""
    classes, size, failures = 10, 400, np.zeros(2)
    for seed in range(DRAWS):
        labels = torch.randint(classes, (size,))
        trained, left = Split((labels,), labels).divide(0.5, seed)
        is_wrong = labels[trained].bincount(minlength=classes) < len(trained) / classes
        predictions, pool = labels[left].masked_fill(is_wrong[labels[left]], -1), labels.bincount(minlength=classes)
        bounds = [certify_predictions(predictions, labels[left], classes, class_counts=c) for c in (None, pool)]
        failures += float(is_wrong.double().mean()) > np.array(bounds)
    plain, ours = failures / DRAWS
    assert plain > 3 * DELTA
    assert ours <= DELTA


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 400)), min_size=2, max_size=6), st.floats(0, 1))
def test_the_allowance_for_strata_is_the_worst_case(sizes, share):
    taken, others = np.array(sizes).T
    taken[0] += 1
    pool, n, classes = taken + others, taken.sum(), len(sizes)
    draws = Draws(np.repeat(np.arange(classes), taken), classes, DELTA, pool)
    level = 1 - DELTA / 2 / classes
    largest = [scipy.stats.binomtest(k, pool.sum(), alternative="less").proportion_ci(level).high for k in pool]
    mistakes = round(share * n)
    within_strata = largest_within_kl(mistakes / n, (3 + math.log(2 / DELTA)) / n)
    worst = scipy.optimize.linprog(-np.array(largest), [taken / n], [within_strata], bounds=(0, 1))
    assert draws.bound_for_any(mistakes, 3) == pytest.approx(min(1, -worst.fun), abs=1e-6)


@pytest.mark.parametrize("delta", [0.05, 0.5, 0.95])
def test_clopper_pearson_holds_for_draws_of_unequal_chances(delta):
    """Exactly, for two classes whose shares are as good as known."""
    draws = Draws(np.repeat([0, 1], [1, 4]), 2, delta, np.array([1, 4]) * 10**12)
    bounds = np.array([draws.bound_for_one(mistakes) for mistakes in range(6)])
    for first, second in itertools.product(np.linspace(0, 1, 21), repeat=2):
        chances = np.convolve([1 - first, first], scipy.stats.binom.pmf(range(5), 4, second))
        assert chances[bounds < (first + 4 * second) / 5 - 1e-12].sum() <= delta / 2


def test_forfeited_samples_are_errors():
    spectra, labels = torch.eye(2).repeat(50, 1), torch.tensor([0, 1]).repeat(50)
    assert certify_table(spectra, spectra, labels, 2).error == 0
    assert certify_table(spectra, spectra, labels, 2, forfeited=torch.arange(100) < 7).error == 0.07


@given(st.integers(1, 10**5), st.integers(1, 10**6), st.integers(1, 1000))
def test_the_counts(patterns, n, classes):
    counts = cell_counts(patterns, n, classes)
    assert counts == sorted(set(counts))
    assert 1 == counts[0] <= counts[-1] <= patterns
    assert len(counts) <= 50


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"delta": 0}, "delta"),
        ({"classes": 1}, "from 0 to 0"),
        ({"labels": torch.tensor([0.0, 1.0])}, "class number"),
        ({"labels": torch.tensor([0, 1, 1])}, "2 spectra"),
        ({"spectra": torch.ones(2, 3)}, "dimensions"),
        ({"spectra": -torch.ones(2, 2)}, "negative"),
        ({"class_counts": np.array([3])}, "class_counts"),
        ({"forfeited": np.array([True])}, "forfeited"),
    ],
)
def test_mistakes(change, words):
    arguments = {"spectra": torch.eye(2), "labels": torch.tensor([0, 1]), "classes": 2}
    with pytest.raises(InputError, match=words):
        certify_table(torch.eye(2), **arguments | change)
