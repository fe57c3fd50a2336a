"""The tuned certificate, against enumeration of the units' states and against a general optimizer."""

import itertools

import pytest
import torch
from scipy import optimize
from torch import nn

from mdl_tools import complexity
from mdl_tools.boxes import Box
from mdl_tools.certificates import multipliers, proofs
from mdl_tools.certificates.network import as_network
from mdl_tools.certificates.tracing import trace

BOX = {"threshold": 1.0, "bound": 3.0}


def relu_network(*widths):
    """Every unit of the first layer changes sign at the box's centre."""
    layers = [nn.Linear(*pair).double().requires_grad_(False) for pair in itertools.pairwise(widths)]
    layers[0].bias.data = -2 * layers[0].weight.sum(1)
    for layer in layers[1:]:
        layer.bias.zero_()
    return nn.Sequential(*[module for layer in layers for module in (layer, nn.ReLU())][:-1])


def box_of(decoder):
    return Box.of(decoder, range(decoder[0].in_features), decoder[0].in_features, **BOX)


def test_the_tuned_form_bounds_every_state_of_the_units():
    decoder = relu_network(3, 6, 4, 5)
    network = as_network(trace(box_of(decoder)), most_variables=100)
    gram = multipliers.tune(multipliers.Sectors.of(network))
    low, high = (torch.cat([interval[end][0] for interval in network.intervals()]) for end in (0, 1))
    states = torch.cartesian_prod(
        *[torch.tensor([float(lo > 0), float(hi > 0)]) for lo, hi in zip(low, high, strict=True)]
    )
    jacobians = (
        (decoder[4].weight * states[:, None, 6:]) @ (decoder[2].weight * states[:, None, :6]) @ decoder[0].weight
    )
    margins = torch.linalg.eigvalsh(gram - jacobians.mT @ jacobians)[:, 0]
    assert -1e-12 <= margins.min() < 0.2 * gram.trace()


def test_the_tuning_reaches_the_optimum():
    sectors = multipliers.Sectors.of(as_network(trace(box_of(relu_network(1, 3, 2))), most_variables=100))

    def bound(logarithms):
        gram = sectors.gram(torch.from_numpy(logarithms).exp())
        return 1e9 if gram is None else float(gram)

    best = optimize.minimize(bound, [0.0] * 3, method="Nelder-Mead").fun
    assert float(multipliers.tune(sectors)) == pytest.approx(best, rel=0.01)
    assert sectors.gram(torch.full((3,), 1e-6, dtype=torch.float64)) is None


def test_relaxed_intervals_hold_and_are_tighter():
    decoder = relu_network(3, 20, 20, 20, 2)
    network = as_network(trace(box_of(decoder)), most_variables=100)
    low, high = network.intervals()[-1]
    inputs = decoder[:5]((1 + 2 * (1.4 * torch.rand(5000, 3, dtype=torch.float64) - 0.2)).clamp(1, 3))
    assert ((low - 1e-12 <= inputs) & (inputs <= high + 1e-12)).all()
    assert (high - low).sum() < 0.9 * (network.layers[-1].high - network.layers[-1].low).sum()


def test_tuning_saves_bits_on_a_deep_decoder():
    decoder = relu_network(6, 32, 48, 40)
    found = complexity(decoder, range(6), latent_dim=6, tolerance=0.02, **BOX)
    assert found.certified.bits < proofs.prove(box_of(decoder), effort=0).grid(0.02).bits - 3
    assert 1 <= found.slack < 2


def test_no_tuning_where_it_cannot_help_or_fit(monkeypatch):
    monkeypatch.setattr(multipliers.Sectors, "of", lambda network: pytest.fail("it was tuned"))
    affine, wide = nn.Sequential(nn.Linear(3, 9)), relu_network(3, 5000, 2)
    normalized = nn.Sequential(nn.Linear(3, 9), nn.LayerNorm(9), nn.Tanh())
    assert [len(proofs.prove(box_of(decoder)).grams) for decoder in (affine, wide, normalized)] == [1, 1, 1]
