import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spectrum_vae
from mdl_tools import InputError, complexity, worst_deviation
from mdl_tools.observer import Observer
from spectrum_core.data import Split, as_float
from spectrum_vae import VAEConfig, spike
from spectrum_vae.box.model import Architecture, SpectrumVAE
from spectrum_vae.box.training import VAETask, plan
from spectrum_vae.penalties import certified_bits, loss_terms
from spectrum_vae.subspace import principal_frame
from spectrum_vae.tolerance import PASSING

FIXTURES = Path(__file__).parents[1] / "fixtures"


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


def test_spike_is_one_graph():
    compiled = torch.compile(lambda u: spike(u, 1.0, 3), fullgraph=True, backend="eager")
    assert compiled(torch.tensor([0.5, 2, 4])).tolist() == [0, 2, 3]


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
            VAEConfig(
                model="box", data="digits", out=tmp_path / str(penalty), epochs=5, gates="free", entropy_penalty=penalty
            )
        )
        reports.append(spectrum_vae.measure(path))
        check_report(spectrum_vae.load(path), reports[-1], digits.train.samples)
    assert reports[1].patterns.entropy_bits < reports[0].patterns.entropy_bits - 1


def trained(task):
    """Yields after each epoch."""
    for epoch in range(task.epochs):
        for index in range(task.steps_per_epoch):
            task.step(epoch, index)
        yield task.end_epoch(epoch)


def test_the_path_learns_and_is_certified(tmp_path):
    """Images on a parabola: one coefficient tells where, and only a nonlinear path can add the bend."""
    place = torch.linspace(-1, 1, 64)[:, None, None, None]
    x = 0.5 + 0.3 * place * torch.tensor([1, -1, 1, -1]) + 0.15 * place**2 * torch.ones(4, 4)
    config = VAEConfig(
        model="box", data="", out=tmp_path, decoder="conv", latent_dim=1, epsilon=0.5, epochs=2, validation=0
    )
    task = VAETask(config, Split((x,), None), torch.device("cpu"), Observer())
    models = [task.best for _ in trained(task)]
    affine, conv = models[config.epochs - 1], models[-1]
    assert (affine.architecture.conv, conv.architecture.conv) == (False, True)
    affine_errors, errors = ((model(x) - x).flatten(1).norm(dim=1) for model in (affine, conv))
    assert errors.max() <= 0.25 < 0.35 < affine_errors.max()

    # The loss, the encoder and the decoder each have their own form of the error.
    box = task._one_box()
    errors = (box(x) - x).flatten(1).norm(dim=1)
    torch.testing.assert_close(errors, task._all_errors() * 0.25, atol=1e-3, rtol=0)
    torch.testing.assert_close(errors, box.error_on(box.project(x), 0), atol=1e-3, rtol=0)
    assert complexity(conv.decoder, [0], latent_dim=1, threshold=1, bound=3, tolerance=0.25).slack >= 1

    # A path is kept only where it is better: here it costs bits, and both models pass.
    for model in (affine, conv):
        model.epsilon = task.epsilon = 1.0
    task.tolerance = 0.5
    assert task._better(affine, conv) is affine


def test_the_loss_has_its_terms():
    bits, squares = torch.tensor(10.0, requires_grad=True), torch.tensor([0.5, 1.0, 2.0])
    terms = loss_terms(bits, torch.tensor(1.0), squares, margin=torch.tensor(0.9), weight=torch.tensor(0.5))
    assert terms.hinge.item() == pytest.approx(0.5 * (10 + 1 + 5) * (0.19 + 1.19))
    assert terms.total.item() == pytest.approx(11 + terms.hinge.item())
    assert torch.autograd.grad(terms.total, bits) == (1,)


def test_each_phase_is_one_cycle():
    phases = plan(VAEConfig(model="box", data="", out="", epochs=10, decoder="conv"), validates=True)
    assert [(p.name, p.start, p.end) for p in phases] == [("search", 0, 6), ("fit", 6, 10), ("path", 10, 14)]
    assert [(p.name, p.end) for p in plan(VAEConfig(model="box", data="", out="", epochs=10), validates=False)] == [
        ("fit", 10)
    ]


def test_a_new_buffer_orphans_no_file():
    for name, coded in (("vae", "entropy"), ("vae-conv", "conv-fixed")):
        model = spectrum_vae.load(FIXTURES / f"v1-{name}.pt")
        released = list(model.state_dict().values())
        model.decoder.register_buffer("later", torch.ones(3))
        fingerprints = [model.fingerprint()]
        assert fingerprints[0] in (FIXTURES / f"v1-{coded}.smdl").read_bytes()
        for tensor in released:
            tensor += 1
            fingerprints.append(model.fingerprint())
        assert len(set(fingerprints)) == 1 + len(released)


def test_too_few_dimensions_is_a_result(tmp_path):
    report = spectrum_vae.measure(
        spectrum_vae.train(VAEConfig(model="box", data="digits", out=tmp_path, epochs=2, latent_dim=3))
    )
    assert not report.compatible
    assert spectrum_vae.measure(tmp_path, epsilon=report.smallest_epsilon).compatible


def test_features_keep_their_units(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 5)) * [1, 2, 3, 4, 5]
    reports = []
    for scale in (1, 1024):
        np.savez(tmp_path / f"{scale}.npz", x_train=x * scale)
        config = VAEConfig(
            model="box", data=tmp_path / f"{scale}.npz", out=tmp_path / str(scale), epochs=3, epsilon=4 * scale
        )
        reports.append(spectrum_vae.measure(spectrum_vae.train(config)))
    assert 1024 < reports[1].error.max <= 2048
    assert reports[1].bits.certified == pytest.approx(reports[0].bits.certified, abs=1)


@pytest.mark.parametrize("gates", ["codebook", "free"])
def test_the_step_is_one_graph(tmp_path, digits, gates):
    task = VAETask(
        VAEConfig(model="box", data="digits", out=tmp_path, gates=gates), digits.train, torch.device("cpu"), Observer()
    )
    arguments = torch.arange(200), torch.arange(128), torch.tensor(0.9), torch.tensor(1.0), True
    compiled = torch.compile(task.loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), task.loss(*arguments))


def test_routing_beside_a_path_skips_boxes_and_chooses_as_decoding_in_all_would():
    model = SpectrumVAE(Architecture((1, 4, 4), 8, (2, 4, 6, 8), "codebook", True, 1.0, 3.0, 4.0))
    model.decoder.basis.copy_(torch.linalg.qr(torch.randn(16, 8))[0])
    model.decoder.centres.normal_(0, 0.2)
    model.decoder.half_ranges.uniform_(0.1, 1.5)
    model.decoder.path.last.weight.mul_(10)
    x = torch.randn(400, 1, 4, 4) * torch.rand(400, 1, 1, 1)
    projection, runs = model.project(x), []
    errors = torch.stack([(model.decode(model.onto(projection, b)) - x).flatten(1).norm(dim=1) for b in range(4)], 1)
    passes = errors <= PASSING * model.epsilon / 2
    wanted = torch.where(passes.any(1), passes.int().argmax(1), errors.argmin(1))
    assert all(len(wanted[placed].unique()) > 2 for placed in (passes.any(1), ~passes.any(1)))

    model.decoder.path.register_forward_hook(lambda _, __, output: runs.append(len(output)))
    assert model.route(projection).equal(wanted)
    assert sum(runs) < torch.where(passes.any(1), wanted + 1, 4).sum()
