import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mdl_tools import near_copies as search
from mdl_tools.near_copies import NO_COPY, Points, near_copies


def points(values, present=None):
    values = values if values.ndim == 3 else values[:, None]
    return Points(values, torch.ones(values.shape[:2], dtype=torch.bool) if present is None else present)


@given(st.integers(0, 99), st.booleans())
def test_the_nearest_are_those_of_a_brute_force_search(seed, within):
    torch.manual_seed(seed)
    samples, references = (points(torch.randn(n, 2, 3), torch.rand(n, 2) < 0.8) for n in (23, 31))
    among = samples if within else references
    shared = samples.present[:, None] & among.present
    squares = (samples.values[:, None] - among.values).square().sum(3)
    wanted = ((squares * shared).sum(2) / shared.sum(2)).nan_to_num(nan=torch.inf).sqrt()
    wanted = wanted.fill_diagonal_(torch.inf) if within else wanted
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "QUERIES", 5)
        patch.setattr(search, "REFERENCES", 7)
        distances, _ = search._nearest(samples, None if within else references, 4, torch.arange(23))
        within_reach = search._may_be_within(samples, None if within else references, 1.0)
    assert within_reach[wanted.amin(1) <= 1].all() and not within_reach[wanted.amin(1) > 1.01].any()
    torch.testing.assert_close(distances, wanted.topk(4, largest=False).values)


@pytest.mark.parametrize("dimension", [1, 2, 5, 30])
def test_independent_draws_are_hardly_ever_copies(dimension):
    samples, references = (points(torch.randn(2000, dimension)) for _ in range(2))
    assert (near_copies(samples, references, 100).first != NO_COPY).double().mean() < 0.005


@pytest.mark.parametrize("times", [1, 6, 40])
def test_jittered_samples_are_copies_of_their_first_original(times):
    originals = torch.randn(100, 10)
    references = (originals[:, None] + 0.01 * torch.randn(100, times, 10)).flatten(0, 1)
    found = near_copies(points(originals + 0.01 * torch.randn(100, 10)), points(references), 25 * times)
    assert found.first.equal(torch.arange(100) * times)


def test_a_class_that_lies_far_from_the_others_is_no_group_of_copies():
    samples, references = (torch.randn(100, 10) + 100 * torch.eye(2, 10).repeat(50, 1) for _ in range(2))
    assert (near_copies(points(samples), points(references), 25).first == NO_COPY).all()
