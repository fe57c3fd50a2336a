import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from mdl_tools import InputError, complexity, count_patterns, description_length, levels, robustness
from mdl_tools.boxes import Box


def affine(weight):
    layer = nn.Linear(weight.shape[1], len(weight)).double()
    layer.weight.data = weight.double()
    return layer


def measure(decoder, pattern, dim, tolerance, bound=3.0):
    return complexity(decoder, pattern, latent_dim=dim, threshold=1.0, bound=bound, tolerance=tolerance)


def corner_deviation(weight, half_widths):
    corners = torch.tensor(list(itertools.product((-1.0, 1.0), repeat=weight.shape[1])), dtype=torch.float64)
    return ((corners * half_widths[..., None, :]) @ weight.double().T).norm(dim=-1).amax(-1)


def test_known_values(values):
    for case in values["affine_complexity"]:
        weight = torch.tensor(case["weight"])
        dim = weight.shape[1]
        found = measure(affine(weight), range(dim), dim, case["tolerance"], 1 + case["b_minus_a"])
        assert math.prod(found.certified.levels) == case["points"]
        assert found.lower_bits <= found.estimated_bits <= found.certified.bits


@given(st.integers(0, 9999), st.integers(1, 3), st.floats(0.4, 3))
def test_affine_brute_force_lies_between_the_bounds(seed, dim, tolerance):
    weight = torch.randn(3, dim, generator=torch.Generator().manual_seed(seed))
    grids = torch.cartesian_prod(*[torch.arange(1.0, 41).double()] * dim).view(-1, dim)
    truth = grids[corner_deviation(weight, 1 / grids) < tolerance].log2().sum(1).min()
    found = measure(affine(weight), range(dim), dim, tolerance)
    assert found.lower_bits - 1e-9 <= truth <= found.certified.bits + 1e-9
    assert found.certified.bits <= truth + 0.1
    assert found.slack >= 1


@settings(max_examples=10)
@given(st.integers(0, 9999), st.sampled_from([nn.ReLU, nn.Tanh, nn.GELU]))
def test_deep_brute_force_lies_between_the_bounds(seed, activation):
    torch.manual_seed(seed)
    decoder = nn.Sequential(nn.Linear(2, 8), activation(), nn.Linear(8, 3)).double().requires_grad_(False)
    outputs = decoder(torch.cartesian_prod(*[torch.linspace(1, 3, 13).double()] * 2)).view(13, 13, 3)
    tolerance = float((outputs[0, 0] - outputs[-1]).norm(dim=1).max()) / 2
    starts = torch.cartesian_prod(*[torch.linspace(1, 3, 17).double()] * 2)[:, None]
    moves = torch.cartesian_prod(*[torch.linspace(-1, 1, 5).double()] * 2)
    truth = next(
        math.log2(math.prod(q))
        for q in sorted(itertools.product(range(1, 30), repeat=2), key=math.prod)
        if (decoder((starts + moves / torch.tensor(q)).clamp(1, 3)) - decoder(starts)).norm(dim=-1).max() < tolerance
    )
    found = measure(decoder, [0, 1], 2, tolerance)
    assert found.lower_bits <= truth + 1e-9 <= found.certified.bits + 2e-9


@pytest.mark.parametrize("dim", [7, 14])
def test_larger_patterns_hold_at_every_corner(dim):
    weight = torch.randn(20, dim) + 0.5
    found = measure(affine(weight), range(dim), dim, 2.0)
    assert 1.7 < corner_deviation(weight, torch.tensor(found.certified.half_widths, dtype=torch.float64)) <= 2.0


@given(st.lists(st.floats(1e-4, 30), min_size=1, max_size=3))
def test_integer_search_against_enumeration(weights):
    w = torch.tensor(weights, dtype=torch.float64)
    grids = torch.cartesian_prod(*[torch.arange(1.0, 25).double()] * len(w)).view(-1, len(w))
    truth = grids[(w / grids**2).sum(1) < 1].log2().sum(1).min()
    found = levels.separable_levels(w)
    assert (w / found**2).sum() < 1
    assert levels.lower_bits(w) <= truth <= found.log2().sum() + 1e-9 <= truth + 0.5


def test_edges():
    decoder = affine(torch.tensor([[1.0, 0.0, 1e6]]))
    assert measure(decoder, [], 3, 0.1).certified.bits == 0
    assert measure(decoder, [1], 3, 0.1).certified.levels == (1,)
    assert measure(decoder, [2, 1], 3, 1e-3).certified.bits == pytest.approx(math.log2(1e9))
    assert measure(affine(torch.tensor([[torch.nan]])), [0], 1, 0.1).certified is None
    for pattern, tolerance in (([3], 1), ([0, 0], 1), ([0], 0)):
        with pytest.raises(InputError):
            measure(decoder, pattern, 3, tolerance)


def test_description_length_adds_up():
    spectra = torch.tensor([[2.0, 0.0]] * 2 + [[2.0, 2.0], [0.0, 0.0]])
    decoder = affine(torch.tensor([[3.0, 0.0], [0.0, 1.0]]))
    found = description_length(decoder, count_patterns(spectra), threshold=1, bound=3, tolerance=0.5)
    assert found.bits.certified == pytest.approx(math.log2(7 + 27 + 1))
    assert found.bits.mean_code == pytest.approx(math.log2(7) / 2 + math.log2(27) / 4 + 1.5)


def test_many_patterns_share_a_sound_certificate():
    weight, patterns = torch.randn(9, 8), count_patterns(torch.rand(500, 8) < 0.5)
    found = description_length(affine(weight), patterns, threshold=1, bound=3, tolerance=1.0)
    assert len(patterns) > 64
    assert found.bits.lower <= found.bits.certified
    for grid in filter(lambda g: g.dims, map(found.grid, range(len(patterns)))):
        assert corner_deviation(weight[:, grid.dims], torch.tensor(grid.half_widths, dtype=torch.float64)) <= 1


def test_a_certified_grid_shortens_the_search_for_least_levels_and_changes_none():
    first = affine(torch.randn(12, 8) * 0.4 ** torch.arange(8))
    decoder, decoded = nn.Sequential(first, nn.Tanh(), affine(torch.randn(5, 12))), []
    grid = measure(decoder, range(8), 8, 1.0).certified
    box = Box.of(decoder, range(8), 8, 1.0, 3.0)
    box.decoder.register_forward_hook(lambda _, __, output: decoded.append(len(output)))

    def least(certified):
        decoded.clear()
        return robustness.least_levels(box, 1.0, certified=certified), sum(decoded)

    (plain, plain_work), (short, short_work) = least(()), least(grid.levels)
    assert short.equal(plain) and plain.max() > 1 and short_work < 0.8 * plain_work
    assert least((1,) * 8)[0].max() > 1  # a false grid is still refuted
