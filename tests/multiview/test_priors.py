import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

from mdl_tools import InputError
from multiview import GPMPrior, MultiviewConfig
from multiview.classifier import make_regularizer
from multiview.priors import CDVIB, VIB, SpikedPrior, couplings


def batch(size, views, dim, classes):
    shape = (size, views, dim)
    return torch.randn(shape).double(), torch.rand(shape).double() + 0.3, torch.arange(size) % classes


def random_prior(classes, views, components, dim, **options):
    weights = torch.rand(classes, components**views).double()
    weights = (weights / weights.sum(1, keepdim=True)).view(classes, *[components] * views)
    shape = (classes, views, components, dim)
    return GPMPrior.from_parameters(weights, torch.randn(shape).double(), torch.rand(shape).double() + 0.5, **options)


def enumerated(prior, mu, sigma, labels, lossy):
    """D_est and the update's targets, by a loop over every joint component."""
    _, views, components, dim = prior.means.shape
    s, f, ks = math.sqrt(views * dim), 0.5, torch.arange(views)
    joints = torch.tensor(list(itertools.product(range(components), repeat=views)))
    m, v = (t[labels][:, ks, joints] for t in (prior.means, prior.variances))  # [B, J, K, d]
    own = Normal(mu[:, None], sigma[:, None])
    if lossy:
        r = (own.variance + f) / (v + f)
        kl, log_t = (own.mean - m) ** 2 / s + (r - 1 - r.log()) / 2, Normal(m, s**0.5).log_prob(own.mean)
        entropy = views * dim / 2 * math.log(math.pi * math.e * s)
    else:
        kl, log_t = kl_divergence(own, Normal(m, v.sqrt())), Normal(m, v.sqrt()).log_prob(own.mean)
        entropy = own.entropy().sum((1, 2, 3))
    log_alpha = prior.weights.flatten(1)[labels].log()
    by_kl, by_t = log_alpha - kl.sum((2, 3)), log_alpha + log_t.sum((2, 3))
    gamma, beta = by_kl.softmax(1).detach(), by_t.softmax(1).detach()
    weights, means, variances = prior.weights.flatten(1).clone(), prior.means.clone(), prior.variances.clone()
    for c in labels.unique():
        weights[c] = (gamma + beta)[labels == c].mean(0) / 2
        for k, j in itertools.product(range(views), range(components)):
            g, b = (t[labels == c][:, joints[:, k] == j].sum(1, keepdim=True) for t in (gamma, beta))
            x, var = mu[labels == c, k].detach(), sigma[labels == c, k].detach() ** 2
            w = 2 * g + b if lossy else g + b
            spread = g * var + (g + b) * (x - means[c, k, j]) ** 2
            variances[c, k, j] = (g * var).sum(0) / g.sum() if lossy else spread.sum(0) / (g + b).sum()
            means[c, k, j] = (w * x).sum(0) / w.sum()
    return -(by_kl.logsumexp(1) + entropy + by_t.logsumexp(1)) / 2, (weights, means, variances)


@pytest.mark.parametrize(("name", "lossy"), [("gpm_lossless", False), ("gpm_lossy_floor_0.5", True)])
def test_known_values(values, name, lossy):
    given_, expected = (
        {k: torch.tensor(v, dtype=torch.float64) for k, v in values[n].items()} for n in ("gpm_input", name)
    )
    parameters = given_["weights"], given_["means"], given_["variances"]
    prior = GPMPrior.from_parameters(*parameters, lossy=lossy, variance_floor=0.5, rates=(1, 1, 1))
    inputs = given_["mu"], given_["sigma"], given_["labels"].long()
    found = prior.divergences(*inputs)
    prior.update(*inputs)
    for key, value in expected.items():
        torch.testing.assert_close(getattr(prior, key[7:]) if key.startswith("target") else getattr(found, key), value)


@given(st.integers(1, 5), st.integers(1, 3), st.booleans(), st.booleans(), st.integers(0, 999))
def test_values_gradients_and_updates_match_enumeration(views, components, lossy, grouped, seed):
    torch.manual_seed(seed)
    prior = random_prior(4, views, components, 2, lossy=lossy, rates=(0.9, 0.2, 0.5))
    mu, sigma, labels = batch(5, views, 2, 3)  # class 2 has one sample, and class 3 none
    inputs, before = (
        (mu.requires_grad_(), sigma.requires_grad_()),
        [t.clone() for t in (prior.weights.flatten(1), prior.means, prior.variances)],
    )
    expected, targets = enumerated(prior, mu, sigma, labels, lossy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(couplings, "GROUPED_FROM", 0 if grouped else 10**9)
        found = prior(mu, sigma, labels)
        prior.update(mu, sigma, labels)
    torch.testing.assert_close(found, expected)
    scales = torch.randn(5).double()
    torch.testing.assert_close(
        torch.autograd.grad(found, inputs, scales), torch.autograd.grad(expected, inputs, scales)
    )
    for now, old, target, rate in zip(
        (prior.weights.flatten(1), prior.means, prior.variances),
        before,
        targets,
        (0.5, 0.9, 0.2),
        strict=True,
    ):
        torch.testing.assert_close(now, old.lerp(target, rate))
        assert now[3].equal(old[3])


def test_low_rank_is_the_dense_form_of_its_weights():
    low, inputs = GPMPrior(2, 3, 2, 3, joint_rank=4, rates=(1, 1, 1)).double(), batch(40, 3, 2, 2)
    low.start(inputs[0], inputs[2])
    dense = GPMPrior.from_parameters(low.weights, low.means, low.variances, rates=(1, 1, 1))
    torch.testing.assert_close(low(*inputs), dense(*inputs))
    for prior in (low, dense):
        prior.update(*inputs)
    torch.testing.assert_close(low.means, dense.means)
    torch.testing.assert_close(low.weights.sum((1, 2)), dense.weights.sum((1, 2)))


def test_marginal_is_each_view_alone():
    prior = make_regularizer(MultiviewConfig(data="", out="", regularizer="marginal", latent_dim=4), 2, 3).double()
    mu, sigma, labels = batch(20, 3, 4, 2)
    alone = [
        GPMPrior.from_parameters(torch.full((2, 5), 0.2), prior.means[:, [k]], prior.variances[:, [k]])
        for k in range(3)
    ]
    for _ in range(2):
        torch.testing.assert_close(
            prior(mu, sigma, labels), sum(p(mu[:, [k]], sigma[:, [k]], labels) for k, p in enumerate(alone))
        )
        prior.update(mu, sigma, labels)
        for k, p in enumerate(alone):
            p.update(mu[:, [k]], sigma[:, [k]], labels)


def test_the_true_kl_lies_under_d_var():
    prior, (mu, sigma, labels) = random_prior(1, 2, 3, 2, lossy=False), batch(6, 2, 2, 1)
    u = Normal(mu, sigma).sample((20_000,))
    logs = Normal(prior.means[0], prior.variances[0].sqrt()).log_prob(u[..., None, :]).sum(-1)
    mixture = (prior.weights[0].log() + logs[..., 0, :, None] + logs[..., 1, None, :]).logsumexp((-1, -2))
    estimate = (Normal(mu, sigma).log_prob(u).sum((-1, -2)) - mixture).mean(0)
    bound = prior.divergences(mu, sigma, labels).d_var
    assert ((estimate < bound) & (bound < estimate + 2)).all()


def test_identical_views_cost_no_more_together():
    one, (mu, sigma, labels) = random_prior(2, 1, 4, 3, lossy=False), batch(30, 1, 3, 2)
    two = GPMPrior.from_parameters(
        one.weights.diag_embed(), *(t.repeat(1, 2, 1, 1) for t in (one.means, one.variances)), lossy=False
    )
    assert (
        two.divergences(mu.repeat(1, 2, 1), sigma.repeat(1, 2, 1), labels).d_var
        <= 2 * one.divergences(mu, sigma, labels).d_var
    ).all()


@pytest.mark.parametrize(
    ("lossy", "rank", "width", "size"), list(itertools.product([True, False], [None, 2], [1e-6, 1e3], [1, 9]))
)
def test_extremes_stay_finite(lossy, rank, width, size):
    prior = GPMPrior(3, 4, 5, 2, lossy, joint_rank=rank, rates=(1, 1, 1), variance_floor=0.0)
    prior.means.normal_(std=1e3)
    if rank is None:
        prior.weights.zero_()[:, 0, 1, 0, 1] = 1
    for _ in range(4):
        mu, sigma = (
            (1e3 * torch.randn(size, 4, 5)).requires_grad_(),
            torch.full((size, 4, 5), width, requires_grad=True),
        )
        loss = prior(mu, sigma, torch.arange(size) % 2).sum()
        prior.update(mu, sigma, torch.arange(size) % 2)
        assert all(t.isfinite().all() for t in (loss, *torch.autograd.grad(loss, (mu, sigma)), *prior.buffers()))
        torch.testing.assert_close(prior.weights.flatten(1).sum(1), torch.ones(3))


def test_the_start_finds_each_cluster_from_one_sample():
    clusters = torch.arange(60) % 3
    prior = GPMPrior(2, 2, 4, 3)
    prior.start(100 * clusters.view(-1, 1, 1) + torch.randn(60, 2, 4), torch.zeros(60, dtype=torch.long))
    first, second = (prior.means[0].mean(-1) / 100).round().tolist()
    assert first == second
    assert sorted(first) == [0, 1, 2]
    assert prior.distinct_components() == 2  # three in the class that was present, and one in the other


def test_vib_and_cdvib():
    mu, sigma, labels = batch(8, 2, 3, 2)
    torch.testing.assert_close(VIB()(mu, sigma, labels), kl_divergence(Normal(mu, sigma), Normal(0.0, 1.0)).sum((1, 2)))
    prior = CDVIB(2, 2, 3, rate=1.0).double()
    parts = Normal(prior.gaussians.means[labels], prior.gaussians.variances[labels].sqrt())
    expected = kl_divergence(Normal(mu[:, :, None], sigma[:, :, None]), parts).sum(-1).amin(-1).sum(1)
    torch.testing.assert_close(prior(mu, sigma, labels), expected)
    for _ in range(2):
        prior.update(mu[:1], sigma[:1], labels[:1])
    assert prior(mu[:1], sigma[:1], labels[:1]).item() == pytest.approx(0, abs=1e-9)


def test_the_spiked_prior_against_quadrature():
    mu, sigma, labels = batch(6, 2, 3, 2)
    prior = SpikedPrior(2, 2, 3, 0.5, 2.0).double()
    for parameter in prior.parameters():
        torch.nn.init.normal_(parameter, std=0.03)
    own, other = Normal(mu, sigma), Normal(prior.means[labels], prior.deviations[labels])
    a, b = torch.tensor([0.5, 2.0]).double()
    p, q = (torch.erfc(torch.stack([n.loc - a, b - n.loc]) / n.scale / math.sqrt(2)) / 2 for n in (own, other))
    atoms = (p * (p / q).log()).sum(0)
    u = torch.linspace(a, b, 2001, dtype=torch.float64).view(-1, 1, 1, 1)
    between = torch.trapezoid(own.log_prob(u).exp() * (own.log_prob(u) - other.log_prob(u)), u, dim=0)
    torch.testing.assert_close(prior(mu, sigma, labels), (atoms + between).sum((1, 2)), atol=1e-4, rtol=0)


@given(st.floats(10, 1e4), st.floats(1e-6, 1))
def test_a_sure_spectrum_costs_its_code_length_however_far_out(distance, sigma):
    prior = SpikedPrior(1, 1, 2, 0.5, 1.5)
    mu = torch.tensor([[[-distance, distance]]], requires_grad=True)
    nats = prior(mu, torch.full_like(mu, sigma), torch.zeros(1, dtype=torch.long))
    assert nats.item() == pytest.approx(-2 * math.log(Normal(1.0, 1.0).cdf(torch.tensor(0.5))), rel=1e-5)
    assert all(g.isfinite().all() for g in torch.autograd.grad(nats, [mu, *prior.parameters()]))


def test_the_dense_form_has_a_limit():
    with pytest.raises(InputError, match="--joint-rank"):
        GPMPrior(10, 32, 64)


@pytest.mark.parametrize("rate", [0.0, 0.9, 1.0])
def test_a_prior_that_expects_whole_batches_moves_as_any_other(rate):
    torch.manual_seed(0)
    plain, lean = (GPMPrior(3, 6, 2, rates=(0.9, 0.1, rate)).double() for _ in range(2))
    lean.expect_whole_batches()
    labels = torch.arange(9) % 2  # the third class is absent
    for _ in range(4):
        mu, sigma = 3 * torch.randn(9, 6, 2, dtype=torch.float64), torch.rand(9, 6, 2, dtype=torch.float64)
        assert lean.assess(mu, sigma, labels)[1][0].numel() < plain.assess(mu, sigma, labels)[1][0].numel()
        for prior in (plain, lean):
            prior.update(mu, sigma, labels)
    torch.testing.assert_close(lean.state_dict(), plain.state_dict(), rtol=1e-9, atol=1e-190)
