import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from mdl_tools import gap_bounds, spiked_kl
from mdl_tools.correlation import kendall, mean_group_tau
from mdl_tools.divergence import gaussian_kl
from mdl_tools.generalization import h_c, h_d, largest_error

means, deviations = st.floats(-2, 5), st.floats(0.2, 3)


def test_known_values(values):
    for c in values["spiked_kl"]:
        assert float(spiked_kl(c["mu"], c["sigma"], c["nu"], c["s"], c["a"], c["b"])) == pytest.approx(c["nats"])
    for name, function in (("h_d", h_d), ("h_c", h_c), ("h_d_inverse", largest_error)):
        for *arguments, expected in values[name]:
            assert function(*arguments) == pytest.approx(expected)
    for c in values["bounds"]:
        found = gap_bounds(c["mdl_nats"], c["n"], c["classes"], c["train_error"], c["delta"])
        assert vars(found) == pytest.approx({name: c[name] for name in vars(found)})
    assert gap_bounds(1.0, 9, 2, 0.0).tail is None


@given(st.floats(0, 300), st.floats(0, 0.6), st.floats(0, 0.3))
def test_an_imbalance_against_a_scan_of_the_theorem(mdl, train_error, imbalance):
    bits = (mdl / math.log(2) + math.log2(1000 / 0.05)) / 1000
    errors = np.linspace(train_error, 1, 201)
    allowed = [e for e in errors if h_d(e, train_error) <= bits + h_c(e, train_error, imbalance)]
    found = gap_bounds(mdl, 1000, 10, train_error, imbalance=imbalance).tail
    assert -1e-9 <= train_error + found - max(allowed) <= 1 / 200


@given(means, deviations, means, deviations)
def test_spiked_kl_against_quadrature(mu, sigma, nu, tau):
    p, q = stats.norm(mu, sigma), stats.norm(nu, tau)
    between = integrate.fixed_quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), 1, 3, n=80)[0]
    atoms = p.cdf(1) * (p.logcdf(1) - q.logcdf(1)) + p.sf(3) * (p.logsf(3) - q.logsf(3))
    found = spiked_kl(mu, sigma, nu, tau, 1, 3)
    assert float(found) == pytest.approx(between + atoms, abs=1e-9)
    assert found <= gaussian_kl(*torch.tensor([mu, sigma**2, nu, tau**2], dtype=torch.float64)) + 1e-9


def test_spiked_kl_at_extremes():
    places, widths = torch.tensor([-1e3, 1.0, 2.0, 1e3]), torch.tensor([1e-6, 1.0, 1e3])
    arguments = torch.cartesian_prod(places, widths, places, widths).requires_grad_()
    nats = spiked_kl(*arguments.T, 1, 3)
    assert nats.isfinite().all()
    assert torch.autograd.grad(nats.sum(), arguments)[0].isfinite().all()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=6, max_size=30))
def test_tau_matches_scipy(points):
    x, y = np.array(points).T
    expected = stats.kendalltau(x, y).statistic
    assert kendall(x, y).tau == (None if math.isnan(expected) else pytest.approx(expected))


def test_interval_matches_scipy():
    x = np.random.default_rng(0).normal(size=(2, 40))
    x[1] += x[0]
    expected = stats.bootstrap(
        x,
        lambda a, b: stats.kendalltau(a, b).statistic,
        paired=True,
        n_resamples=1000,
        method="percentile",
        random_state=0,
    )
    found = kendall(*x)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval), abs=0.03)


def test_groups_undo_simpsons_paradox():
    x, groups = np.arange(12), [k // 4 for k in range(12)]
    y = 10 * np.array(groups) - x
    assert kendall(x, y).tau > 0.4
    assert kendall(x, y, groups).tau == -1
    assert mean_group_tau(x, y, groups) == (-1, 3)
