"""Samples that lack views: in the priors, the head, training, prediction and measuring."""

import copy
import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, kl_divergence

import multiview
from mdl_tools import InputError
from multiview import Classifier, GPMPrior, MultiviewConfig
from multiview.absence import thinned
from multiview.attention import Attended
from multiview.bounds import Encoded, latent_mdl
from multiview.classifier import make_regularizer
from multiview.mdl import fit_mdl, shuffled_within_class
from multiview.task import ClassifierTask
from spectrum_core.data import Dataset, Split
from spectrum_studies import encode, predict

pytestmark = pytest.mark.usefixtures("rough_plots")
REGULARIZERS = ["none", "l2", "vib", "cdvib", "marginal", "gpm", "spiked"]


def config(**options):
    return MultiviewConfig(**{"data": "made up", "out": "", "latent_dim": 2, "device": "cpu"} | options)


def half_missing(samples, views):
    return thinned(torch.ones(samples, views, dtype=torch.bool), 0.5, torch.default_generator)


def latents(present, dim=2):
    """μ and σ, with NaN where a view is absent."""
    shape, cells = (*present.shape, dim), present[..., None]
    return [t.double().where(cells, math.nan).requires_grad_() for t in (torch.randn(shape), torch.rand(shape) + 0.3)]


def by_enumeration(prior, mu, sigma, label, has, lossy):
    """One sample's D_var and D_prod, under the prior of its present views alone, and both posteriors over α[label]."""
    _, views, components, dim = prior.means.shape
    s, f, kept = math.sqrt(views * dim), 0.5, has.nonzero()[:, 0]
    alpha, own = prior.weights[label], Normal(mu[kept], sigma[kept])
    lacking = [k for k in range(views) if not has[k]]
    marginal = alpha.sum(lacking, keepdim=True) if lacking else alpha
    kls, log_ts = [], []
    for joint in itertools.product(range(components), repeat=len(kept)):
        m, v = prior.means[label, kept, list(joint)], prior.variances[label, kept, list(joint)]
        r = (own.variance + f) / (v + f)
        kl = (own.mean - m) ** 2 / s + (r - 1 - r.log()) / 2 if lossy else kl_divergence(own, Normal(m, v.sqrt()))
        kls.append(kl.sum())
        log_ts.append(Normal(m, s**0.5 if lossy else v.sqrt()).log_prob(own.mean).sum())
    entropy = len(kept) * dim / 2 * math.log(math.pi * math.e * s) if lossy else own.entropy().sum()
    factors = [terms.exp().view_as(marginal) for terms in (-torch.stack(kls), torch.stack(log_ts))]
    sums = [(marginal * factor).sum() for factor in factors]
    gamma, beta = ((alpha * factor / total).detach() for factor, total in zip(factors, sums, strict=True))
    return -sums[0].log(), -entropy - sums[1].log(), gamma, beta


@given(st.integers(2, 4), st.integers(1, 3), st.booleans(), st.sampled_from([None, 1, 3]), st.integers(0, 999))
def test_an_absent_view_sums_out_of_the_prior(views, components, lossy, rank, seed):
    torch.manual_seed(seed)
    prior = GPMPrior(2, views, 2, components, lossy, rates=(1, 1, 1), joint_rank=rank).double()
    for buffer in prior.buffers():
        buffer.uniform_(0.2, 2)
    for weights in prior.coupling.buffers():
        weights /= weights.sum(-1 if rank else (1, 2), keepdim=True)
    present, labels = half_missing(4, views), torch.tensor([0, 0, 0, 1])
    mu, sigma = latents(present)
    samples = [by_enumeration(prior, *sample, lossy) for sample in zip(mu, sigma, labels, present, strict=True)]
    d_var, d_prod, gamma, beta = map(torch.stack, zip(*samples, strict=True))
    found = prior.divergences(mu, sigma, labels, present)
    torch.testing.assert_close((found.d_var, found.d_prod), (d_var, d_prod))
    torch.testing.assert_close(
        *(torch.autograd.grad(total.sum(), (mu, sigma)) for total in (found.d_est, (d_var + d_prod) / 2))
    )

    means, variances = prior.means.clone(), prior.variances.clone()
    for c, k, j in itertools.product(range(2), range(views), range(components)):
        rows = (labels == c) & present[:, k]
        if rows.any():
            g, b = (t[rows].select(k + 1, j).flatten(1).sum(1, keepdim=True) for t in (gamma, beta))
            x, variance, w = mu[rows, k].detach(), sigma[rows, k].detach() ** 2, 2 * g + b if lossy else g + b
            spread = g * variance + (g + b) * (x - means[c, k, j]) ** 2
            variances[c, k, j] = (g * variance).sum(0) / g.sum() if lossy else spread.sum(0) / (g + b).sum()
            means[c, k, j] = (w * x).sum(0) / w.sum()
    prior.update(mu, sigma, labels, present)
    torch.testing.assert_close((prior.means, prior.variances), (means, variances))
    if not rank:
        torch.testing.assert_close(
            prior.weights, torch.stack([(gamma + beta)[labels == c].mean(0) / 2 for c in (0, 1)])
        )


@pytest.mark.parametrize("name", REGULARIZERS[1:])
def test_a_view_that_is_never_there_is_as_if_the_regularizer_lacked_it(name):
    options, labels = config(regularizer=name, scale=2.0, components=2), torch.arange(12) % 2
    present = torch.tensor([True, True, False]).expand(12, 3)
    three, two = (make_regularizer(options, 2, views).double() for views in (3, 2))
    mu, sigma = latents(present)
    before = copy.deepcopy(three)
    three.start(mu, labels, torch.Generator().manual_seed(0), present)
    two.start(mu[:, :2], labels, torch.Generator().manual_seed(0))
    three.update(mu, sigma, labels, present)
    two.update(mu[:, :2], sigma[:, :2], labels)
    found, expected = three(mu, sigma, labels, present), two(mu[:, :2], sigma[:, :2], labels)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(penalty.sum(), mu) for penalty in (found, expected)))
    if hasattr(three, "gaussians"):
        assert three.gaussians.means[:, 2].equal(before.gaussians.means[:, 2])


def test_the_prior_starts_on_different_present_cells_of_its_class():
    present, labels, prior = half_missing(90, 3), torch.arange(90) % 3, GPMPrior(3, 3, 2, 4).double()
    mu, _ = latents(present)
    prior.start(mu, labels, present=present)
    for c, k in itertools.product(range(3), range(3)):
        centres = set(map(tuple, prior.means[c, k].tolist()))
        assert len(centres) == 4
        assert centres <= set(map(tuple, mu[(labels == c) & present[:, k], k].tolist()))


def test_dropout_keeps_one_of_the_present_views():
    present = torch.tensor([True, False, True, True]).expand(40_000, 4)
    kept = thinned(present, 0.6, torch.default_generator)
    assert kept.any(1).all()
    share = 0.4 + 0.6**3 / 3
    assert kept.double().mean(0).tolist() == pytest.approx([share, 0, share, share], abs=0.01)


def test_the_head_scales_up_the_views_that_are_left():
    model = Classifier(config(latent="gaussian"), [(3,)] * 3, "ab")
    mu, blank = torch.randn(1, 3, 2), torch.zeros(1, 3, 2)
    found = model.head.logits(mu, blank, blank, torch.tensor([[True, False, True]]))
    torch.testing.assert_close(found, model.head((mu * torch.tensor([1.5, 0, 1.5])[:, None]).flatten(1)))


def test_prediction_ignores_what_an_absent_view_holds():
    model, views = (
        Classifier(config(latent="gaussian"), [(3,), (1, 4, 4)], "abc").eval(),
        [torch.randn(9, 3), torch.rand(9, 1, 4, 4)],
    )
    present = np.array([[1, 0]] * 4 + [[1, 1]] * 5)
    holed = [views[0], views[1].clone().index_fill_(0, torch.arange(4), math.nan)]
    found = model.probabilities(holed, present)
    torch.testing.assert_close(found[:4], model.probabilities([views[0], None])[:4])
    torch.testing.assert_close(found[4:], model.probabilities(views)[4:])
    assert not torch.allclose(found[:4], model.probabilities(views)[:4])
    assert model.predict(holed, present).equal(found.argmax(1))
    assert not any(part[:4, 1].any() for part in model.encode(holed, present))
    for arguments, words in [
        ((holed,), "view 2 holds NaN"),
        ((holed, present[::-1]), "view 2 holds NaN or infinity in 4 of 9"),
        (([None, None],), "every view is None"),
        (([None, views[1]], present), "4 of 9 have none"),
        ((views, present.T), r"must be \[N, K\] = \[9, 2\]"),
        ((views, present * 2), "only True and False"),
    ]:
        with pytest.raises(InputError, match=words):
            model.predict(*arguments)


def made_up(samples, present, blank=0.0):
    """Three views, of which the last tells nothing of the class."""
    generator, labels = torch.Generator().manual_seed(samples), torch.arange(samples) % 3
    views = [torch.randn(samples, 3, generator=generator) + 5 + gain * torch.eye(3)[labels] for gain in (6, 6, 0)]
    if present is not None:
        views = [view.where(present[:, k, None], blank) for k, view in enumerate(views)]
    return Split(tuple(views), labels, present=present)


def stepped(split, encoders=None, **options):
    dataset = Dataset("made up", split, None, tuple("abc"), tuple("xyz"), "NF")
    task = ClassifierTask(config(batch_size=16, **options), dataset, torch.device("cpu"), encoders=encoders)
    losses = [task.step(0, index).item() for index in range(2)]
    return task, losses


@pytest.mark.parametrize(
    "options",
    [
        *({"regularizer": name} for name in REGULARIZERS),
        {"head": "patterns", "pattern_penalty": 0.1, "view_dropout": 0.5},
        {"encoders": nn.BatchNorm1d(3)},
    ],
)
def test_training_never_reads_an_absent_cell(options):
    present = half_missing(60, 3)
    (zeros, _), (holes, _) = (stepped(made_up(60, present, blank), **options) for blank in (0.0, math.nan))
    torch.testing.assert_close(zeros.model.state_dict(), holes.model.state_dict(), atol=0, rtol=0)


def test_standardization_takes_the_present_cells():
    split = made_up(60, half_missing(60, 3))
    encoder, cells = stepped(split, validation=0)[0].model.encoders[1], split.views[1][split.present[:, 1]]
    torch.testing.assert_close((encoder.deviation, encoder.mean), torch.std_mean(cells, 0, correction=0))
    with pytest.raises(InputError, match="view 2 is absent from every sample"):
        stepped(made_up(60, torch.tensor([True, False, True]).expand(60, 3)))


def test_label_smoothing_and_view_dropout_reach_the_loss():
    split = made_up(60, None)
    task, plain = stepped(split, latent="gaussian", regularizer="none", label_smoothing=0.3)
    noise, shares = torch.randn(60, 3, 2), 0.7 * torch.eye(3)[split.labels] + 0.1
    expected = -(shares * task.model.head.logits(*task.model(split.views), noise).log_softmax(1)).sum() / 16
    torch.testing.assert_close(task.loss(split.views, split.labels, noise, torch.ones(()))[0], expected)
    assert (
        stepped(split, latent="gaussian", regularizer="none", label_smoothing=0.3, view_dropout=0.5)[1][0] != plain[0]
    )


def test_input_dropout_acts_in_training_alone():
    views = made_up(60, None).views
    plain, dropping = (Classifier(config(input_dropout=chance), [(3,)] * 3, "abc") for chance in (0, 0.5))
    assert not dropping(views, batched=True)[0].allclose(plain(views)[0], atol=0.01)
    assert dropping.eval()(views)[0].equal(plain(views)[0])


@pytest.mark.parametrize("interval", [None, (0.5, 3.0)])
def test_the_fitted_mdl_leaves_out_absent_views(interval):
    """With one component the views are fitted apart, so each can be fitted on its own present cells."""
    present, labels = half_missing(80, 2), torch.arange(80) % 2
    present[labels == 1] = torch.tensor([True, False])
    mu, sigma = (t.detach() for t in latents(present))
    apart = [
        fit_mdl(mu[has, k, None], sigma[has, k, None], labels[has], interval, 1) for k, has in enumerate(present.T)
    ]
    found = fit_mdl(mu, sigma, labels, interval, 1, present=present)
    assert found.joint == pytest.approx(sum(mdl.joint for mdl in apart), rel=1e-4)


@pytest.mark.parametrize("head", ["latents", "patterns"])
def test_the_mdl_pays_for_which_views_are_there(head):
    """All latents are the same, so the head can tell samples apart by their views alone."""
    present, labels = half_missing(60, 3), torch.arange(60) % 2
    pool = Encoded(torch.zeros(60, 3, 2), torch.ones(60, 3, 2), labels, present)
    mdl = latent_mdl(Classifier(config(head=head), [(3,)] * 3, "ab"), pool, 2)
    counts = Counter(zip(labels.tolist(), map(tuple, present.tolist()), strict=True))
    assert mdl.joint == pytest.approx(-sum(n * math.log(n / 30) for n in counts.values()), abs=0.01)
    assert mdl.marginal >= mdl.joint


def test_shuffling_keeps_absent_cells_in_place():
    present, labels = half_missing(40, 3), torch.arange(40) % 2
    table = (torch.arange(1, 41)[:, None] * present)[..., None]
    shuffled, by_class = (
        shuffled_within_class(table, labels, torch.default_generator, present),
        labels.argsort(stable=True),
    )
    assert (shuffled[..., 0] > 0).equal(present[by_class])
    assert not shuffled.equal(table[by_class])
    assert shuffled[:20].sort(0).values.equal(table[labels == 0].sort(0).values)


def test_attention_tells_a_divided_class_from_a_collapsed_one():
    divided, alike = torch.eye(4)[torch.arange(8) // 2 % 2], torch.full((8, 4), 0.25)
    attended = Attended(torch.stack([divided, alike], 1), torch.arange(8) % 2, torch.ones(8, 2, dtype=torch.bool))
    found = [figure for k in (0, 1) for figure in vars(attended.summary(k)).values()]
    assert found == pytest.approx([2, 1, 4, 0])


def test_a_file_with_absent_views_is_trained_measured_and_predicted(cli, tmp_path, rough_fits):
    splits = {"train": made_up(240, half_missing(240, 3), math.nan), "test": made_up(90, half_missing(90, 3), math.nan)}
    arrays = {f"y_{name}": split.labels for name, split in splits.items()}
    arrays |= {f"x_{name}_{k}": view for name, split in splits.items() for k, view in enumerate(split.views)}
    np.savez(tmp_path / "data.npz", **arrays)
    options = ["--data", tmp_path / "data.npz", "--latent-dim", 4, "--epochs", 5, "--batch-size", 32]
    assert cli("train-multiview", *options, "--view-dropout", 0.2, "--out", tmp_path / "run").code == 0
    report = cli("measure", tmp_path / "run", "--components", 2, "--json", "--report", tmp_path / "page.html").json
    assert "Flat bands" in (tmp_path / "page.html").read_text("utf-8")

    model, test = multiview.load(tmp_path / "run"), splits["test"]

    def accuracy(cells):
        has_any = cells.any(1)
        predicted = model.predict(test.views, cells.where(has_any[:, None], test.present))
        return pytest.approx((predicted == test.labels)[has_any].double().mean().item())

    assert report["accuracy"]["test"] == accuracy(test.present)
    for view, only, has in zip(report["views"], torch.eye(3, dtype=torch.bool), test.present.T, strict=True):
        assert view["accuracy_alone"] == accuracy(test.present & only)
        assert view["accuracy_without"] == accuracy(test.present & ~only)
        assert view["test_absent"] == pytest.approx(1 - has.double().mean().item())
    assert [view["accuracy_alone"] > 0.9 for view in report["views"]] == [True, True, False]
    assert any("views are absent" in note for note in report["notes"])

    torch.testing.assert_close(
        torch.from_numpy(predict(tmp_path / "run", tmp_path / "data.npz")["probabilities"]),
        model.probabilities(test.views, test.present),
    )
    spectra = encode(tmp_path / "run", tmp_path / "data.npz")["spectra"].reshape(90, 3, 4)
    assert spectra.any() and not spectra[~test.present.numpy()].any()

    train, nats = splits["train"], 0
    train = train[train.divide(model.config.validation, model.config.seed)[0]]
    gates = model.encode(train.views, train.present)[0] >= model.config.threshold
    for c, k in itertools.product(range(3), range(3)):
        own = gates[(train.labels == c) & train.present[:, k], k].double()
        nats -= own.mean(0).where(own == 1, 1 - own.mean(0)).log().sum().item()
    assert report["patterns"]["class_code_bits"] == pytest.approx(nats / len(train) / math.log(2))
