import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import spectrum_vae
from mdl_tools import Criteria, InputError, count_patterns, dominant_ratio, worst_deviation
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import Split
from spectrum_vae import VAEConfig, spike
from spectrum_vae.neural import finishing, fitting, routing
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.neural.decoder import Kinds
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.paths import BalancedSum

CPU = torch.device("cpu")


def config(out="", **options):
    return VAEConfig(**{"data": "digits", "out": out, "values": "network", "device": "cpu", **options})


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(NeuralTask, "steps_per_epoch", 10)


def train_through(task, epochs):
    for epoch in epochs:
        for index in range(task.steps_per_epoch):
            task.step(epoch, index)
        task.end_epoch(epoch)
    return task


def errors_of(model, x):
    return (model(x) - x).flatten(1).norm(dim=1)


def check_claims(model, report, x):
    """What the report says, from `encode`, `decode` and a search alone."""
    z = model.encode(x)
    assert ((z == 0) | ((z >= model.threshold) & (z <= model.bound))).all()
    assert errors_of(model, x).max() == pytest.approx(report.error.max, rel=1e-4)
    assert len((z > 0).unique(dim=0)) == report.patterns.count
    box = {"latent_dim": model.latent_dim, "threshold": model.threshold, "bound": model.bound}
    for grid in report.grids[:2]:
        assert worst_deviation(model.decoder, grid.dims, grid.half_widths, **box) <= report.epsilon / 2


def test_reflections_against_their_product():
    kinds = Kinds(Architecture((9,), 3, 2, (5,), "codebook", "mlp", "affine", 1, 3, 1)).double()
    kinds.mirrors.data.normal_()
    rows = torch.randn(3, 7, dtype=torch.float64)
    for kind, normals in enumerate(kinds.mirrors):
        first, second = (torch.eye(7) - 2 * v.outer(v) / v.dot(v) for v in normals)
        which = torch.full((3,), kind)
        torch.testing.assert_close(kinds.turned(rows, which), rows @ (first @ second).T)
        torch.testing.assert_close(kinds.turned(rows, which, inverse=True), rows @ (first @ second))


@pytest.mark.parametrize("log_balance", [-3.0, 0.0, 2.0])
def test_the_balanced_sum_adds_and_has_the_norm_that_it_claims(log_balance):
    layer, (x, y) = BalancedSum(), torch.randn(2, 4, 5)
    layer.log_balance.data.fill_(log_balance)
    torch.testing.assert_close(layer(layer.weighted(x, y)), x + y)
    assert torch.linalg.svdvals(layer(torch.eye(10)))[0].item() == pytest.approx(1)


def test_the_expected_code_is_that_of_the_first_prefix_that_passes():
    errors = torch.tensor([[0.5, 0.4, 0.3], [1.5, 0.5, 0.4], [2.0, 1.5, 0.5], [3.0, 2.0, 1.5]])
    code = fitting.expected_code(torch.tensor([2.0, 5.0, 11.0]).expand(4, 3), errors, torch.tensor(30.0)).mean()
    assert code.item() == pytest.approx((2 + 5 + 11 + 41) / 4, abs=1e-4)


def test_patterns_are_kinds_and_the_code_is_shorter_than_the_boxs(neural_path, vae_path, digits):
    model, report, box = spectrum_vae.load(neural_path), *map(spectrum_vae.measure, (neural_path, vae_path))
    check_claims(model, report, digits.train.samples)
    assert report.compatible
    assert report.patterns.adjusted_mutual_information > 0.55 > 0.2 > box.patterns.adjusted_mutual_information
    assert report.held_out.mean_code < box.held_out.mean_code
    assert report.bits.certified < 1.02 * box.bits.certified
    assert 0 < report.remainder.train < report.remainder.held_out < 0.6
    sizes = [len(grid.dims) for grid in report.grids]
    assert len(set(sizes)) < len(sizes)  # so only their masks tell the patterns apart
    assert count_patterns(model.encode(digits.train.samples)).find(model.masks).sort().values.tolist() == list(
        range(report.patterns.count)
    )


def test_the_remainder_is_the_box(neural_path, vae_path):
    remainder, box = spectrum_vae.load(neural_path).decoder.remainder, spectrum_vae.load(vae_path)
    assert remainder.decoder.basis.equal(box.decoder.basis)
    assert remainder.decoder.half_ranges[-1].equal(box.decoder.half_ranges[-1])


def test_routing_against_trying_every_pattern(neural_path, digits, monkeypatch):
    monkeypatch.setattr(routing, "COMPARED_KINDS", 99)
    model, x = spectrum_vae.load(neural_path), digits.test.samples[:150]
    surprise = -model.encoder(x).scores.masked_fill(~model.in_use.any(1), -math.inf).log_softmax(1) / math.log(2)
    prices, patterns = model.prices, model.in_use.nonzero().tolist()
    alone, errors = model.rebuilt(None, model.epsilon), []
    for kind, prefix in patterns:
        alone.in_use.fill_(False)[kind, prefix] = True
        errors.append(errors_of(alone, x))
    errors = torch.stack(errors, 1)
    costs = torch.stack([prices[kind, prefix] + surprise[:, kind] for kind, prefix in patterns], 1)
    passes = errors <= model.limit
    expected = torch.where(passes.any(1), costs.where(passes, math.inf).argmin(1), errors.argmin(1))
    found = model.route(x, model.limit)
    assert 0 < passes.any(1).sum() < len(x)
    assert torch.stack([found.kinds, found.prefixes], 1).tolist() == [patterns[row] for row in expected]
    torch.testing.assert_close(found.errors, errors[torch.arange(len(x)), expected], atol=1e-4, rtol=0)


@pytest.mark.parametrize("code", ["entropy", "fixed"])
def test_both_codes(neural_path, digits, code):
    model, x = spectrum_vae.load(neural_path), torch.cat([digits.test.samples[:80], torch.rand(5, 1, 8, 8)])
    coded = spectrum_vae.compress(model, x, code=code)
    assert (spectrum_vae.decompress(model, coded.data).samples - x).flatten(1).norm(dim=1).max() <= model.epsilon
    assert code == "entropy" or coded.fixed_length.covered > 70
    model.decoder.kinds.centres[0, 0] += 1e-3
    with pytest.raises(InputError, match="another checkpoint"):
        spectrum_vae.decompress(model, coded.data)


def started_task(digits, vae_path, **options):
    """With its first kinds found, and before any step on them."""
    task = NeuralTask(config(epochs=6, **options), digits.train, CPU, Observer(), remainder=spectrum_vae.load(vae_path))
    return train_through(task, range(3))


@pytest.mark.parametrize("gates", ["codebook", "free"])
def test_the_encoders_gradient_comes_through_spike(digits, vae_path, monkeypatch, short_epochs, gates):
    task = started_task(digits, vae_path, gates=gates)
    encoder = task.model.encoder
    train_through(task, [3])  # the values start at 0, which would hide the trunk behind them
    weights = [encoder.direct.weight, encoder.values.weight, encoder.trunk[1].weight]

    def gradients():
        terms, _ = task.fit.loss(torch.arange(256), 1.0)
        found = torch.autograd.grad(terms.code + terms.error, weights, allow_unused=True, materialize_grads=True)
        return [float(gradient.abs().max()) for gradient in found]

    assert min(gradients()) > 0
    monkeypatch.setattr(routing, "spike", lambda *arguments: spike(*arguments).detach())
    assert max(gradients()) == 0


def test_errors_are_worse_with_the_encoder_frozen_at_its_start(digits, vae_path, short_epochs):
    errors = {}
    for frozen in (False, True):
        task = started_task(digits, vae_path)
        if frozen:
            task.fit.rates[:3] = 0, 0, 0  # the encoder's
        before = task.model.encoder.direct.weight.clone()
        model = train_through(task, range(3, task.epochs - 1)).model
        assert model.encoder.direct.weight.equal(before) == frozen
        errors[frozen] = errors_of(model, digits.test.samples).mean()
    assert errors[True] > 1.2 * errors[False]


def test_no_label_is_used(digits, short_epochs):
    x, labels = digits.train.samples[:300], digits.train.labels[:300]
    first, second = (
        train_through(NeuralTask(config(epochs=2), Split((x,), y), CPU, Observer()), range(6)).export()[1]
        for y in (labels, None)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{"decoder": "mlp", "remainder": "none"}, {"decoder": "conv", "encoder": "conv"}], ids=["mlp", "conv"]
)
def test_network_decoders_are_certified(tmp_path, digits, short_epochs, options):
    path = spectrum_vae.train(config(tmp_path, epochs=4, kinds=2, kind_dim=4, epsilon=3.2, patterns=1, **options))
    model, report, x = spectrum_vae.load(path), spectrum_vae.measure(path), digits.train.samples
    check_claims(model, report, x)
    assert report.compatible
    assert report.slack >= 1
    kinds = model.decoder.kinds
    own = kinds.half_ranges[0, 0, :4] * torch.tensor([[-1.0], [0.0], [1.0]])
    low, middle, high = kinds.bend(own, torch.zeros(3, dtype=torch.long))
    assert (low + high - 2 * middle).norm() > 0  # the decoder is not affine on its boxes
    assert kinds.sum.log_balance != pytest.approx(math.log(0.1), abs=0.01)  # and its certificate was in the loss


def test_free_gates_fall_silent_on_their_own(tmp_path, digits, short_epochs):
    entropies = []
    for penalty in (0.0, 10.0):
        options = {"gates": "free", "kind_dim": 8, "remainder": "none", "entropy_penalty": penalty}
        model = spectrum_vae.load(spectrum_vae.train(config(tmp_path / str(penalty), epochs=4, **options)))
        rates = (model.encode(digits.train.samples) > 0).float().mean(0)
        entropies.append(torch.special.entr(torch.stack([rates, 1 - rates])).sum())
        assert (model.latent_dim, model.masks) == (8, None)
    assert entropies[1] < 0.7 * entropies[0]


def test_an_open_epsilon_is_the_least_that_is_compatible(tmp_path, digits, short_epochs):
    path = spectrum_vae.train(config(tmp_path, epochs=3, kinds=3, remainder="none"))
    model = spectrum_vae.load(path)
    assert spectrum_vae.measure(path).compatible
    assert errors_of(model.rebuilt(None, 0.98 * model.epsilon), digits.train.samples).max() > 0.98 * model.epsilon / 2


def test_rare_patterns_are_merged_until_the_ratio_holds(neural_path, digits):
    x, model = digits.train.samples, spectrum_vae.load(neural_path)
    for ratio in (25, 1e6):
        patterns = len(model.masks)
        model = finishing.merge_rare(model, x, Criteria(min_dominant_ratio=ratio))
        counts = count_patterns(model.encode(x)).counts
        assert len(counts) == len(model.masks) < patterns
        assert dominant_ratio(counts).ratio >= min(ratio, len(x))
        assert errors_of(model, x).max() <= model.epsilon / 2
        assert model.in_use.any() == (
            ratio == 25
        )  # a rare remainder fills up, and costs the kinds no more than it must


@pytest.mark.parametrize("shape", [(2,), (9, 7)])
def test_few_samples_of_any_shape(tmp_path, short_epochs, shape):
    np.savez(tmp_path / "a.npz", x_train=np.random.default_rng(0).random((12, *shape)))
    options = {"data": tmp_path / "a.npz", "epochs": 1, "encoder": "conv" if len(shape) > 1 else "mlp"}
    report = spectrum_vae.measure(spectrum_vae.train(config(tmp_path, **options)))
    assert report.error.max <= report.epsilon / 2


@pytest.mark.parametrize("options", [{}, {"remainder": "none", "decoder": "mlp"}], ids=["remainder", "pure"])
def test_resuming_is_exact_in_every_phase(tmp_path, ctrl_c, short_epochs, options):
    broken = config(tmp_path / "broken", epochs=2, epsilon=3.2, kinds=3, train_size=400, resume=True, **options)
    last = 40 if options else 60
    for step in itertools.takewhile(lambda step: step < last - 1, (4, 9, 14, 25, 36, 45, 55)):
        with pytest.raises(KeyboardInterrupt):
            spectrum_vae.train(broken, ctrl_c(step))
        assert spectrum_vae.load(broken.out).encode(torch.rand(2, 1, 8, 8)).isfinite().all()
    resumed, whole = (load_checkpoint(spectrum_vae.train(c)) for c in (broken, replace(broken, out=tmp_path / "whole")))
    assert resumed.step == last
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--model box --kinds 5", "--model neural"),
        ("--model box --decoder mlp", "--model neural"),
        ("--model neural --kinds 100000000", "kinds"),
        ("--model neural --kind-dim 100000000", "65,536"),
        ("--model neural --kind-share 1", "kind_share"),
        ("--model neural --kind-dim 65", "at most 64"),
        ("--model neural --remainder none --latent-dim 65", "at most 64"),
    ],
)
def test_mistakes(cli, tmp_path, arguments, words):
    cli("train-vae", *arguments.split(), "--data", "digits", "--out", tmp_path / "run").refuses(words)


def test_an_encoder_that_gives_nan_is_named(neural_path, digits):
    model = spectrum_vae.load(neural_path)
    model.encoder.values.weight[0, 0] = math.nan
    with pytest.raises(InputError, match="the encoder gives NaN"):
        model.encode(digits.test.samples)
