import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spectrum_vae
from mdl_tools import InputError, complexity, worst_deviation
from spectrum_core.data import as_float
from spectrum_core.run_loop import Observer
from spectrum_vae import VAEConfig, spike
from spectrum_vae.box.objective import certified_bits
from spectrum_vae.box.training import VAETask
from spectrum_vae.subspace import principal_frame


@given(st.floats(width=32, allow_nan=False))
def test_spike_forward_is_exact(value):
    u = torch.tensor([value, 0.1], requires_grad=True)
    assert spike(u, 0.1, 3).tolist() == [0 if u[0] < 0.1 else min(value, 3), u[1].item()]


def test_spike_backward_passes_in_a_window():
    u = torch.tensor([-0.1, 0.1, 1.0, 2.9, 3.1], requires_grad=True)
    spike(u, 1, 3).sum().backward()
    assert u.grad.tolist() == [0, 1, 1, 1, 0]
    for threshold, bound in ((0, 1), (2, 2)):
        with pytest.raises(InputError):
            spike(u, threshold, bound)


def test_the_objective_is_the_least_bits_and_has_their_gradient():
    weights = torch.tensor([9.0, 2.0, 0.01], dtype=torch.float64, requires_grad=True)
    assert certified_bits(weights, False).item() == pytest.approx(math.log2(9 * 2 / 0.495**2) / 2)
    assert torch.autograd.gradcheck(lambda w: certified_bits(w, False), weights)
    assert certified_bits(weights, True).item() == pytest.approx(math.log2(4 * 2))  # from 4.26 and 2.01 levels


@pytest.mark.parametrize("size", [12, 4200])
def test_principal_frame_against_an_svd(size):
    samples = torch.randn(30, size) * torch.linspace(2, 0.1, size)
    frame = principal_frame(samples)
    centred = samples - samples.mean(0)
    top = torch.linalg.svd(centred, full_matrices=False).Vh[:5]
    assert frame.worst_residuals(samples)[5] == pytest.approx(
        (centred - centred @ top.T @ top).norm(dim=1).max().item(), rel=1e-3
    )


def check_report(model, report, samples):
    """Everything that the report claims, from `encode` and `decode` alone."""
    x = as_float(samples)
    z = model.encode(x)
    assert ((z == 0) | ((z >= model.threshold) & (z <= model.bound))).all()
    assert (model.decode(z) - x).flatten(1).norm(dim=1).max() == pytest.approx(report.error.max, rel=1e-4)
    assert len((z > 0).unique(dim=0)) == report.patterns.count
    interval = {"latent_dim": z.shape[1], "threshold": model.threshold, "bound": model.bound}
    for grid in report.grids[:3]:
        assert (
            int(((z > 0) == torch.isin(torch.arange(z.shape[1]), torch.tensor(grid.dims))).all(1).sum()) == grid.count
        )
        assert worst_deviation(model.decoder, grid.dims, grid.half_widths, **interval) <= report.epsilon / 2
    assert report.bits.lower <= report.bits.certified
    assert report.slack >= 1


def test_the_default_is_compatible(vae_path, digits):
    report = spectrum_vae.measure(vae_path)
    check_report(spectrum_vae.load(vae_path), report, digits.train.samples)
    assert report.compatible
    assert report.patterns.count > 3
    assert report.bits.mean_code < report.bits.certified < 70
    assert report.bits.certified == pytest.approx(math.log2(sum(math.prod(g.levels) for g in report.grids)))
    assert report.held_out.within_half_epsilon > 0.95


def test_free_gates(tmp_path, digits):
    reports = []
    for penalty in (0.0, 10.0):
        path = spectrum_vae.train(
            VAEConfig(data="digits", out=tmp_path / str(penalty), epochs=5, gates="free", entropy_penalty=penalty)
        )
        reports.append(spectrum_vae.measure(path))
        check_report(spectrum_vae.load(path), reports[-1], digits.train.samples)
    assert reports[1].patterns.entropy_bits < reports[0].patterns.entropy_bits - 1


def test_conv_is_certified_and_never_worse(tmp_path, digits):
    options = {"data": "digits", "epochs": 3, "latent_dim": 16, "epsilon": 3.2}
    affine, conv = (
        spectrum_vae.measure(spectrum_vae.train(VAEConfig(out=tmp_path / d, decoder=d, **options)))
        for d in ("affine", "conv")
    )
    assert conv.compatible
    assert conv.bits.certified <= affine.bits.certified

    task = VAETask(VAEConfig(out=tmp_path, decoder="conv", **options), digits.train, torch.device("cpu"), Observer())
    task._add_path()
    task.box.path.last.weight.data *= 10
    model, x = task._one_box(), as_float(digits.train.samples[:50])
    errors = (model(x) - x).flatten(1).norm(dim=1)
    torch.testing.assert_close(errors, task._all_errors()[:50] * 1.6, atol=1e-3, rtol=0)
    torch.testing.assert_close(errors, model.error_on(model.project(x), 0), atol=1e-3, rtol=0)
    found = complexity(model.decoder, range(16), latent_dim=16, threshold=1, bound=3, tolerance=1.6)
    assert found.slack >= 1


def test_too_few_dimensions_is_a_result(tmp_path):
    report = spectrum_vae.measure(spectrum_vae.train(VAEConfig(data="digits", out=tmp_path, epochs=2, latent_dim=3)))
    assert not report.compatible
    assert spectrum_vae.measure(tmp_path, epsilon=report.smallest_epsilon).compatible


def test_features_keep_their_units(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 5)) * [1, 2, 3, 4, 5]
    reports = []
    for scale in (1, 1024):
        np.savez(tmp_path / f"{scale}.npz", x_train=x * scale)
        config = VAEConfig(data=tmp_path / f"{scale}.npz", out=tmp_path / str(scale), epochs=3, epsilon=4 * scale)
        reports.append(spectrum_vae.measure(spectrum_vae.train(config)))
    assert 1024 < reports[1].error.max <= 2048
    assert reports[1].bits.certified == pytest.approx(reports[0].bits.certified, abs=1)


@pytest.mark.parametrize("gates", ["codebook", "free"])
def test_the_step_is_one_graph(tmp_path, digits, gates):
    task = VAETask(VAEConfig(data="digits", out=tmp_path, gates=gates), digits.train, torch.device("cpu"), Observer())
    arguments = torch.arange(200), torch.arange(128), torch.tensor(0.9), torch.tensor(1.0), True
    compiled = torch.compile(task.loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), task.loss(*arguments))
