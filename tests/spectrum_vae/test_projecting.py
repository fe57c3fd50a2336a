"""The default model: values by projection, boxes for the tail of the errors, and a remainder only where it pays."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import spectrum_vae
from mdl_tools import worst_deviation
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.store import Store
from spectrum_vae import VAEConfig, families
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural import first_kinds, tail
from spectrum_vae.neural.hard_kinds import Components
from spectrum_vae.neural.training import NeuralTask


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    for task in (VAETask, NeuralTask):
        monkeypatch.setattr(task, "steps_per_epoch", 8)
    monkeypatch.setattr(first_kinds, "RESTARTS", 1)
    monkeypatch.setattr(first_kinds, "CELL_RESTARTS", 3)
    monkeypatch.setattr(first_kinds, "PAIRS", 64)
    monkeypatch.setattr(families._StoreWithCodec, "save", Store.save)


def lines(count=1500):
    """Samples along four long lines that lie far apart. One box must span them all, and a kind only its own."""
    generator = torch.Generator().manual_seed(0)
    which = torch.arange(count) % 4
    x = 0.03 * torch.randn(count, 8, generator=generator)
    x[torch.arange(count), which] += 20 * torch.rand(count, generator=generator) - 10
    x[torch.arange(count), 4 + which] += 30
    return x


def errors_of(model, x):
    return (model(x) - x).flatten(1).norm(dim=1)


def test_the_soft_worst_error_against_its_formula():
    errors = 0.5 + 0.6 * torch.rand(500, dtype=torch.float64)
    expected = tail.TEMPERATURE * math.log(np.mean(np.exp(errors.numpy() / tail.TEMPERATURE)))
    assert tail.soft_worst(tail.tail_terms(errors).mean()).item() == pytest.approx(expected)


def test_components_against_numpys_weighted_moments(monkeypatch):
    monkeypatch.setattr("spectrum_vae.neural.hard_kinds.PRIOR_SAMPLES", 1e-9)
    points, weights, kinds = torch.randn(60, 3).double(), torch.rand(60).double(), torch.arange(60) % 2
    found = Components.of(points, weights, kinds, 3)
    assert found.in_use.tolist() == [True, True, False]
    own = kinds == 1
    assert found.centres[1].numpy() == pytest.approx(np.average(points[own], 0, weights[own]))
    covariance = found.axes[1] * found.variances[1] @ found.axes[1].T
    assert covariance.numpy() == pytest.approx(np.cov(points[own].T, aweights=weights[own], ddof=0))
    pooled = sum(np.cov(points[kinds == k].T, ddof=0) for k in (0, 1)) / 2
    few = Components.of(points, torch.ones(60).double(), kinds, 2, own_axes=[3, 1])
    pooled[0, 0] = points[own, 0].var(correction=0)
    assert (few.axes[1] * few.variances[1] @ few.axes[1].T).numpy() == pytest.approx(pooled)


def test_beside_a_remainder_the_kinds_hold_their_share_of_new_samples(tmp_path):
    """With few wide samples, a kind's own are far easier for it than new ones. Steered on those, it holds 46%."""
    x = torch.randn(2400, 64) + 3 * torch.eye(64)[torch.arange(2400) % 4]
    train, test = x.split([400, 2000])
    options = {"kinds": 4, "kind_share": 0.8, "remainder": "box", "min_dominant_ratio": 1}
    config = VAEConfig(data="x", out=tmp_path, epochs=6, validation=0.3, **options)
    model = spectrum_vae.load(spectrum_vae.train(config, data=(train, test)))
    assert errors_of(model, train).max() <= model.epsilon / 2
    assert (model.route(test, model.limit).errors <= model.limit).float().mean() == pytest.approx(0.8, abs=0.05)


def test_the_remainder_is_dropped_where_the_kinds_need_fewer_bits(tmp_path):
    train, test = lines().split(1200)
    config = VAEConfig(data="lines", out=tmp_path, epsilon=1.0, epochs=10, kinds=4, kind_dim=2, validation=0.3)
    model = spectrum_vae.load(spectrum_vae.train(config, data=(train, test)))
    report, box = (spectrum_vae.measure_autoencoder(m, (train, test), controls=False) for m in (model, model.box))
    assert model.decoder.remainder is None
    assert report.compatible and box.compatible
    assert report.bits.certified < 0.5 * box.bits.certified
    assert report.held_out.within_half_epsilon > 0.97
    assert errors_of(model, train).max() <= 0.5
    grid, ends = report.grids[0], {"threshold": 1.0, "bound": 3.0}
    assert worst_deviation(model.decoder, grid.dims, grid.half_widths, latent_dim=model.latent_dim, **ends) <= 0.5


def test_the_remainder_stays_on_digits_and_the_control_is_the_whole_box(neural_path, vae_path):
    model, box = spectrum_vae.load(neural_path), spectrum_vae.load(vae_path)
    assert model.architecture.projects and model.decoder.remainder is not None
    torch.testing.assert_close(model.box.state_dict(), box.state_dict(), rtol=0, atol=0)


def test_the_decoder_network_lowers_the_error_of_the_code(neural_path, digits):
    model, x = spectrum_vae.load(neural_path), digits.test.samples
    kinds, values = model.code_of(x)
    with_network = (model.decoder.kinds.from_code(values, kinds) - x).flatten(1).norm(dim=1).mean()
    fingerprint = model.fingerprint()
    for weight in model.decoder.kinds.refiner.rest[-1].parameters():
        weight.zero_()
    assert with_network < (model.decoder.kinds.from_code(values, kinds) - x).flatten(1).norm(dim=1).mean()
    assert model.fingerprint() != fingerprint


@pytest.mark.parametrize(
    ("shape", "count", "options", "encoder"),
    [
        ((1,), 5, {}, "mlp"),
        ((3,), 200, {"validation": 0}, "mlp"),
        ((17, 19, 3), 40, {}, "conv"),
        ((9, 7), 60, {"remainder": "none"}, "mlp"),
    ],
)
def test_any_small_data_with_no_epsilon(tmp_path, shape, count, options, encoder):
    x = np.random.default_rng(0).random((count, *shape), dtype=np.float32)
    model = spectrum_vae.load(spectrum_vae.train(VAEConfig(data="x", out=tmp_path, epochs=2, **options), data=(x, x)))
    assert model.architecture.encoder == encoder
    expected = torch.from_numpy(x).movedim(-1, 1) if len(shape) == 3 else torch.from_numpy(x)
    assert (model(x).flatten(1) - expected.flatten(1)).norm(dim=1).max() <= model.epsilon / 2


def test_resuming_is_exact_in_every_phase(tmp_path, ctrl_c):
    data = lines(500).split(400)
    options = {"epsilon": 1.0, "epochs": 3, "kinds": 4, "kind_dim": 2, "validation": 0.3, "resume": True}
    broken = VAEConfig(data="lines", out=tmp_path / "broken", **options)
    for step in (11, 27, 43, 48, 59, 67):  # the box, the neighbours, the search and its end, the fit, and refining
        with pytest.raises(KeyboardInterrupt):
            spectrum_vae.train(broken, ctrl_c(step), data=data)
    paths = (spectrum_vae.train(c, data=data) for c in (broken, replace(broken, out=tmp_path / "whole")))
    resumed, whole = map(load_checkpoint, paths)
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
