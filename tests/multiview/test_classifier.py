import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import multiview
from mdl_tools import InputError, spiked_kl
from mdl_tools.generalization import h_d
from multiview import MultiviewConfig, draw_views
from multiview.mdl import Latents, fit_mdl
from multiview.task import ClassifierTask
from spectrum_core.checkpoint import load_checkpoint


def config(out="", **options):
    return MultiviewConfig(**{"data": "digits", "out": out, "latent_dim": 8, "epochs": 1, "device": "cpu", **options})


@pytest.fixture
def no_lossy_bounds(monkeypatch):
    """They fit the prior a second time, which is half of a measurement. For tests that do not read them."""
    monkeypatch.setattr("multiview.bounds.lossy_bounds", lambda *_: None)


def test_occlusions_keep_their_side():
    left, corner = draw_views(torch.ones(1, 1, 32, 32), ["L", "RB"])
    assert left[..., :18].all()
    assert corner[..., 14:, 14:].all()
    assert (left.sum(), corner.sum()) == (32 * 18, 18 * 18)


def test_each_image_has_its_own_distortion_within_the_maxima():
    image = torch.zeros(1, 1, 40, 40)
    image[..., 16:24, 16:24] = 1
    first, again = (draw_views(image.expand(500, 1, 40, 40), ["heavy"])[0] for _ in range(2))
    assert first.equal(again)
    assert len(first[:8].unique(dim=0)) == 8
    shifts = (first.sum((1, 2)) @ (torch.arange(40) - 19.5)) / first.sum((1, 2, 3))
    assert 7 < shifts.abs().max() < 9  # 20% of 40
    erased = (draw_views(torch.ones(500, 1, 40, 40), ["medium"])[0][..., 10:30, 10:30] == 0).float().mean()
    assert erased == pytest.approx(0.05, abs=0.005)


def test_a_trained_classifier_predicts_and_is_measured(classifier_path, digits):
    model, report = multiview.load(classifier_path), multiview.measure(classifier_path)
    predicted = model.predict(draw_views(digits.test.samples, ["L+light", "R+light"]))
    assert (predicted == digits.test.labels).float().mean() > 0.85
    assert report.accuracy.validation == load_checkpoint(classifier_path).history[-1]["validation_accuracy"]
    bounds, mdl = report.bounds, report.mdl_nats
    assert 0 < mdl.joint <= mdl.marginal
    assert h_d(bounds.held_out_error, bounds.train_error) <= mdl.joint / bounds.n / math.log(2)
    assert bounds.square_root == pytest.approx(math.sqrt((2 * mdl.joint + 12) / bounds.n))
    assert bounds.vacuous["square_root"]
    assert bounds.lossy.square_root < bounds.square_root
    assert not bounds.vacuous["predicted_class"]


@pytest.mark.parametrize(
    "options",
    [
        *({"regularizer": name} for name in ("none", "vib", "cdvib", "marginal", "l2")),
        {"latent": "gaussian", "lossy": False, "beta": 0.01},
        {"head": "patterns", "pattern_penalty": 0.03, "regularizer": "none"},
    ],
    ids=str,
)
def test_each_variant_learns(tmp_path, no_lossy_bounds, rough_fits, options):
    path = multiview.train(config(tmp_path, encoder="mlp", epochs=5, views="L,R", **options))
    report = multiview.measure(path, components=2)
    bounds = report.bounds
    assert report.accuracy.test > 0.8
    assert h_d(bounds.held_out_error, bounds.train_error) <= report.mdl_nats.joint / bounds.n / math.log(2)


def test_the_spiked_prior_bounds_whole_spectra(tmp_path, no_lossy_bounds):
    options = {"regularizer": "spiked", "beta": 0.3, "bound": 1.0, "least_sigma": 1.0}
    path = multiview.train(config(tmp_path, encoder="mlp", epochs=40, **options))
    report, model = multiview.measure(path), multiview.load(path)
    assert report.accuracy.test > 0.9
    assert report.bounds.held_out_error < report.bounds.train_error + report.bounds.tail < 0.75
    assert model.encode([torch.rand(5, 1, 8, 8)])[1].min() >= 1
    squares = sum(w.square().sum() for name, w in model.named_parameters() if "regularizer" not in name)
    assert report.weight_norm == pytest.approx(squares.sqrt().item())


def test_real_views_on_any_scale(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(129) % 2
    views = {
        f"x_train_{n}": (rng.normal(size=(129, n)) + 4 * labels[:, None]) * scale for n, scale in ((3, 1e-5), (7, 1e6))
    }
    np.savez(tmp_path / "a.npz", y_train=labels, **views)
    report = multiview.measure(multiview.train(config(tmp_path, data=tmp_path / "a.npz", epochs=20)), components=1)
    assert (report.accuracy.test, [view.name for view in report.views]) == (1, ["3", "7"])


def test_the_papers_recipe_and_thirty_two_views(digits):
    paper = ClassifierTask(config(recipe="paper", epochs=None), digits.subset(20, 0), torch.device("cpu"))
    assert paper.step(3, 0).isfinite()
    assert (paper.epochs, paper.optimizer.param_groups[0]["lr"]) == (200, 1e-4 * 0.97**3)
    assert paper.model.encoders[0].network[9].in_features == 1024
    many = ClassifierTask(config(views=",".join(["heavy"] * 32)), digits.subset(20, 0), torch.device("cpu"))
    assert many.step(0, 0).isfinite()


@pytest.mark.parametrize(
    ("recipe", "given", "decay"), [("modern", None, 0.05), ("paper", None, 0), ("modern", 2, 2), ("paper", 2, 2)]
)
def test_weight_decay_takes_its_share_of_each_weight(digits, recipe, given, decay):
    few, cpu = digits.subset(20, 0), torch.device("cpu")
    plain, decayed = (
        ClassifierTask(config(recipe=recipe, weight_decay=value, learning_rate=0.1), few, cpu) for value in (0, given)
    )
    before = plain.model.head.weight.detach().clone()
    for task in (plain, decayed):
        task.step(0, 0)
    rate = plain.optimizer.param_groups[0]["lr"]
    lost = plain.model.head.weight - decayed.model.head.weight
    torch.testing.assert_close(lost, rate * decay * before, atol=1e-7, rtol=1e-3)


def test_resnet_starts_from_a_file(tmp_path, digits):
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    weights, few = resnet18().state_dict(), digits.subset(20, 0)
    save_file(weights, tmp_path / "w.safetensors")
    task = ClassifierTask(config(encoder="resnet18", weights=str(tmp_path / "w.safetensors")), few, torch.device("cpu"))
    assert task.model.encoders[0].network.conv1.weight.equal(weights["conv1.weight"])
    assert task.step(0, 0).isfinite()
    torch.save({"other": torch.ones(1)}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="ResNet18"):
        ClassifierTask(replace(task.config, weights=str(tmp_path / "w.pth")), few, torch.device("cpu"))


def step_inputs(task):
    batch = task.data[torch.arange(16)]
    return batch.views, batch.labels, torch.randn(16, len(batch.views), 8), torch.tensor(1.0)


@pytest.mark.parametrize(
    "options",
    [
        {"views": "L,R,U", "batch_encoders": True},
        {"views": "L,R", "joint_rank": 3},
        {"views": "L,R", "regularizer": "spiked", "encoder": "mlp"},
    ],
    ids=str,
)
def test_the_step_is_one_graph_with_no_read_back(digits, options):
    task, plain = (
        ClassifierTask(config(**options | more), digits.subset(60, 0), torch.device("cpu"))
        for more in ({}, {"batch_encoders": False})
    )
    inputs, results = step_inputs(task), []
    for own, wrap in (
        (task, lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")),
        (plain, lambda f: f),
    ):
        loss, statistics = wrap(own.loss)(*inputs)
        loss.backward()
        wrap(own.model.regularizer.move)(statistics)
        results.append([loss, [p.grad for p in own.model.parameters()], own.model.state_dict()])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)

    with FakeTensorMode(allow_non_fake_inputs=True) as mode:  # reading a fake tensor's value raises
        views, *rest = inputs
        loss, statistics = task.loss([mode.from_tensor(v) for v in views], *map(mode.from_tensor, rest))
        torch.autograd.grad(loss, list(task.model.parameters()))
        task.model.regularizer.move(statistics)


def test_the_fits_tables_are_the_spiked_kl():
    mu, sigma = 2 * torch.randn(9, 2, 4).double(), torch.rand(9, 2, 4).double() + 1e-3
    means, variances = torch.randn(1, 2, 3, 4).double(), torch.rand(1, 2, 3, 4).double() + 0.01
    found = Latents.of(mu, sigma, torch.zeros(9, dtype=torch.long), (0.5, 3)).kl(means, variances)
    torch.testing.assert_close(
        found, spiked_kl(mu[:, :, None], sigma[:, :, None], means, variances.sqrt(), 0.5, 3).sum(-1)
    )


def test_mdl_of_one_gaussian_and_of_silence():
    mu, sigma, labels = (
        torch.randn(500, 1, 3).double(),
        torch.full((500, 1, 3), 0.5),
        torch.zeros(500, dtype=torch.long),
    )
    expected = 250 * (1 + mu.var(0, correction=0) / 0.25).log().sum()
    assert fit_mdl(mu, sigma, labels, None, components=1).joint == pytest.approx(float(expected))
    assert fit_mdl(mu - 20, sigma, labels, (0.5, 3)).joint < 1


@pytest.mark.parametrize("interval", [None, (0.5, 30.0)])
def test_views_that_are_fitted_one_at_a_time_give_the_same_mdl(interval, monkeypatch):
    labels, clusters = torch.arange(300) % 2, 10.0 * torch.randint(3, (300, 1, 1))
    mu, sigma = clusters + 0.01 * torch.randn(300, 4, 2), torch.full((300, 4, 2), 0.3)
    present = torch.rand(300, 4) < torch.tensor([1, 0.7, 0, 1])  # no sample has the third view
    together = fit_mdl(mu, sigma, labels, interval, 3, present=present)
    monkeypatch.setattr("multiview.mdl.FITTED_VALUES", 1)
    apart = fit_mdl(mu, sigma, labels, interval, 3, present=present)
    assert (apart.joint, apart.marginal) == pytest.approx((together.joint, together.marginal), rel=0.01)


@pytest.mark.parametrize("views", [3, 6, 14])
def test_only_redundant_views_earn_credit(views):
    labels, clusters = torch.arange(900) % 2, 10.0 * torch.randint(3, (900, views, 1))
    independent, copies = (
        fit_mdl(c + 0.01 * torch.randn(900, views, 2), torch.full((900, views, 2), 0.3), labels, None, 3)
        for c in (clusters, clusters[:, :1])
    )
    assert abs(independent.redundancy_credit) / 900 < 0.06
    assert copies.redundancy_credit / 900 > 0.75 * (views - 1) * math.log(3)
