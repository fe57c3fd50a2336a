"""Models that were trained elsewhere: the pieces for their loop, and their measurement. And a VAE's `encode`."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import scipy
import torch
from torch import nn
from torch.utils.data import TensorDataset

import spectrum_studies
import spectrum_vae
from mdl_tools import Criteria, InputError, count_patterns
from spectrum_vae import Gates, differentiable_bits, measure_model, spike, worst_sample_loss

BOX = {"threshold": 1.0, "bound": 3.0}


def test_gates_spike_one_block_and_pass_gradients():
    gates, scores = Gates(3, 2), torch.tensor([[0.0, 2, 1], [5, 0, 0]], requires_grad=True)
    values = torch.tensor([[0.5, -7], [7, 0]], requires_grad=True)
    z = gates(scores, values)
    assert z.tolist() == [[0, 0, 2.5, 1, 0, 0], [3, 2, 0, 0, 0, 0]]
    assert (z > 0).equal(gates.masks[[1, 0]])
    z.sum().backward()
    assert values.grad.tolist() == [[1, 0], [0, 1]]
    assert scores.grad[0, 1] > 0 > scores.grad[0, 2]
    assert gates.imbalance(99 * torch.eye(3)).item() == pytest.approx(0, abs=1e-6)
    assert gates.imbalance(99 * torch.eye(3)[[0, 0]]).item() == pytest.approx(math.log2(3))
    with pytest.raises(InputError, match=r"scores \[N, 3\]"):
        gates(values, scores)


def test_only_samples_past_the_margin_count():
    x = torch.tensor([[3.0, 4.0], [0.0, 0.9], [0.0, 2.0]])
    loss = worst_sample_loss(x, torch.zeros(3, 2), epsilon=4, margin=0.5)
    assert loss.item() == pytest.approx((25 / 4 - 0.25) + (1 - 0.25))


def test_differentiable_bits_against_an_optimizer():
    def least_bits(columns):  # min Σ ln Q under Σ (‖w_k‖ / Q_k)² ≤ t², with t = 0.5
        within = {"type": "ineq", "fun": lambda ln: 0.25 - (columns**2 * np.exp(-2 * ln)).sum()}
        start, floor = np.full(len(columns), 3.0), [(0, None)] * len(columns)
        return scipy.optimize.minimize(np.sum, start, bounds=floor, constraints=within, tol=1e-12).fun / math.log(2)

    def expected(scales):
        return math.log2(2 ** least_bits(scales[:3]) + 2 ** least_bits(scales[3:]) + 1)

    scales = np.array([4.0, 2.0, 0.05, 3.0, 1.0])
    decoder = nn.Sequential(nn.Linear(5, 5, bias=False), nn.Dropout())
    decoder[0].weight.data = torch.diag(torch.tensor(scales).float())
    masks = torch.tensor([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 0]]).bool()
    bits = differentiable_bits(decoder, masks, epsilon=1.0, **BOX)
    bits.backward()
    assert decoder.training
    assert bits.item() == pytest.approx(expected(scales), abs=1e-3)
    slopes = [(expected(scales + 1e-3 * step) - expected(scales - 1e-3 * step)) / 2e-3 for step in np.eye(5)]
    assert decoder[0].weight.grad.diagonal().tolist() == pytest.approx(slopes, abs=5e-3)


class Halves(nn.Module):
    """Of four pixels in [0, 1], it keeps the first two."""

    def __init__(self):
        super().__init__()
        self.dropout, self.weight = nn.Dropout(), nn.Parameter(torch.eye(2, 4))

    def encode(self, x):
        assert x.shape[1:] == (2, 2)
        return self.dropout(1 + 2 * x[:, 0])

    def decode(self, z):
        return (z - 1) / 2 @ self.weight


@pytest.fixture
def x():
    return torch.rand(1200, 2, 2)


def measured(train, test=None, **options):
    model = Halves()
    return measure_model(model.encode, model.decode, train, test, **(BOX | {"evidence": False} | options))


def test_measure_model_takes_the_least_epsilon_and_any_form_of_data(x):
    train, test = x.split(1000)
    report, errors = measured(train, test), x[:, 1].norm(dim=1)
    assert report.compatible
    assert 1 <= report.epsilon / (2 * errors[:1000].max()) < 1.01
    assert report.error.mean == pytest.approx(errors[:1000].mean().item())
    assert report.held_out.within_half_epsilon == (errors[1000:] <= report.epsilon / 2).sum().item() / 200
    assert measured(train.numpy(), TensorDataset(test, test)) == report
    labelled = measured(TensorDataset(train, torch.arange(1000) % 2), test)
    assert labelled.bits == report.bits
    assert labelled.patterns.adjusted_mutual_information is not None


def test_a_saved_report_is_ranked_beside_a_checkpoint(digits, tmp_path, cli, vae_path):
    options = {"epsilon": spectrum_vae.load(vae_path).epsilon, "name": "<b>theirs</b>", "evidence": False, **BOX}
    splits = digits.train.samples, digits.test.samples
    report = measure_model(lambda x: 1 + x[:, 0, 3, 3:5], nn.Linear(2, 64), *splits, **options)
    report.write_json(tmp_path / "theirs.json")
    assert spectrum_vae.load_report(tmp_path / "theirs.json") == report
    ranked = cli("measure", tmp_path / "theirs.json", vae_path, "--json").json
    assert [entry["path"] for entry in ranked] == [str(vae_path), report.path]
    assert ranked[1] == json.loads((tmp_path / "theirs.json").read_text())

    passing = replace(report, compatible=True, path="passing")
    assert spectrum_vae.rank([report, passing]).reports == [passing, report]
    cli("measure", tmp_path / "theirs.json", "--epsilon", 9).refuses("was measured at ε")
    (tmp_path / "other.json").write_text('{"path": "x"}')
    cli("measure", tmp_path / "other.json").refuses("is not one VAE's report", "epsilon")


def test_each_failed_condition_comes_with_its_remedy():
    x = 2 * torch.rand(300, 5) + 0.2
    report = measure_model(lambda x: spike(x, **BOX), nn.Identity(), x[:250], x[250:], epsilon=1, evidence=False, **BOX)
    conditions = [condition.split(":")[0] for condition in report.failed_conditions]
    assert conditions == ["samples", "dominant ratio", "error"]
    assert [remedy.split(":")[0] for remedy in report.remedies] == [f"To mend the {name}" for name in conditions]
    assert "750 more" in report.remedies[0]
    assert "each needs about 44" in report.remedies[1]
    assert "Gates" in report._repr_html_()


@pytest.mark.parametrize(("rarest", "passes"), [(43, False), (44, True)])
def test_the_count_in_the_remedy_is_where_a_pattern_passes(rarest, passes):
    x = 2.0 * (torch.arange(20_000) < rarest)[:, None]
    options = {"epsilon": 1, "criteria": Criteria(min_samples=0), "evidence": False}
    assert measure_model(nn.Identity(), nn.Identity(), x, x[:1], **BOX, **options).compatible == passes


def test_measure_model_refuses_with_what_would_mend_it(x):
    with pytest.raises(InputError, match=r"training samples.*outside the box \[1, 2\].*spike"):
        measured(x, bound=2.0)
    with pytest.raises(InputError, match=r"held-out samples.*outside the box"):
        measured(x, x + 1)
    with pytest.raises(InputError, match=r"spectrum_vae\.train"):
        measured(x - 1)
    with pytest.raises(InputError, match="threshold has 3 values"):
        measured(x, threshold=[1, 1, 1])
    with pytest.raises(InputError, match="a tensor, an array or a torch Dataset"):
        measured("digits")
    with pytest.raises(InputError, match=r"the decoder must be a torch\.nn\.Module"):
        measure_model(nn.Identity(), lambda z: z, x, **BOX)


def test_encode_agrees_with_measure_and_flags_novelty(vae_path, digits, tmp_path, cli):
    report, train = spectrum_vae.measure(vae_path), spectrum_studies.encode(vae_path, "digits", "train")
    assert np.bincount(train["pattern"]).tolist() == [grid.count for grid in report.grids]
    assert count_patterns(train["spectra"]).dims(0) == report.grids[0].dims
    assert (train["error"].mean(), train["error"].max()) == pytest.approx((report.error.mean, report.error.max))
    assert train["bits"].mean() == pytest.approx(report.bits.mean_code)

    noise = torch.rand(10, 1, 8, 8).round()
    np.savez(tmp_path / "new.npz", x_test=torch.cat([digits.test.samples, noise]))
    assert cli("encode", vae_path, "--data", tmp_path / "new.npz", "--out", tmp_path / "z.npz").code == 0
    table = np.load(tmp_path / "z.npz")
    past, bits = table["past_half_epsilon"], table["bits"]
    assert past[-10:].all()
    assert 1 - past[:-10].mean() == pytest.approx(report.held_out.within_half_epsilon)
    assert bits[~past].mean() == pytest.approx(report.held_out.mean_code)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_spectra_are_read(x, layout):
    model = Halves().eval()
    report = measure_model(lambda x: model.encode(x).to_sparse(layout=layout), model.decode, x, evidence=False, **BOX)
    assert report.bits == measured(x).bits
    assert count_patterns(torch.eye(2)[[0, 1, 1]].to_sparse(layout=layout)).counts.tolist() == [2, 1]


@pytest.mark.parametrize("scale_of", [lambda x: x.amax((1, 2))[:, None], torch.amax], ids=["each", "whole batch"])
def test_a_decoder_must_not_read_what_encode_kept(x, scale_of):
    class Scaled(Halves):
        def encode(self, x):
            self.scale = scale_of(x)
            return super().encode(x)

        def decode(self, z):
            return self.scale * super().decode(z)

    model = Scaled()
    with pytest.raises(InputError, match=r"what was last encoded.*must see z alone"):
        measure_model(model.encode, model.decode, x, **BOX)
