import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdl_tools import InputError, dominant_ratio


def exact_draws(counts, p0):
    """Expands ∏ ((1 + x)^N_m - 1) in Python's integers."""
    ways = np.array([1], dtype=object)
    for count in counts:
        ways = np.convolve(ways, np.array([0] + [math.comb(count, k) for k in range(1, count + 1)], dtype=object))
    return next(n for n, w in enumerate(ways) if Fraction(w, math.comb(sum(counts), n)) >= Fraction(str(p0)))


def test_known_values(values):
    for case in values["dominant_ratio"]:
        found = dominant_ratio(case["counts"], case["p0"])
        assert (found.draws, found.ratio) == (case["draws"], sum(case["counts"]) / case["draws"])


@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=12),
    st.sampled_from([1e-12, 0.01, 0.5, 0.9, 0.99, 0.999999, 0.999999999999, 1.0]),
)
def test_matches_integer_arithmetic(counts, p0):
    assert dominant_ratio(counts, p0).draws == exact_draws(counts, p0)


@pytest.mark.parametrize("singles", [1, 2, 40, 3000])
def test_singletons_at_full_size(singles):
    total, draws = 50_000, dominant_ratio([50_000 - singles] + [1] * singles).draws
    chance = [Fraction(math.perm(n, singles), math.perm(total, singles)) for n in (draws - 1, draws)]
    assert chance[0] < Fraction(99, 100) <= chance[1]


def test_every_pattern_unique():
    assert dominant_ratio([1] * 50_000).ratio == 1


@pytest.mark.parametrize(("counts", "p0"), [([], 0.9), ([0], 0.9), ([2, -1], 0.9), ([1.5], 0.9), ([3], 0), ([3], 1.1)])
def test_refuses(counts, p0):
    with pytest.raises(InputError):
        dominant_ratio(counts, p0)
