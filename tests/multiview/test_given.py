"""A user's own networks as encoders."""

import copy
import sys

import pytest
import torch
from torch import nn
from torch.distributions import Normal

import multiview
from mdl_tools import InputError
from multiview import Classifier, MultiviewConfig, Observer
from multiview.task import ClassifierTask
from spectrum_core.checkpoint import load_checkpoint

NETWORKS = """
from torch import nn
def relu(shape): return nn.Sequential(nn.Flatten(), nn.Linear(shape[1] * shape[2], 9), nn.ReLU())
def tanh(shape): return nn.Sequential(*relu(shape)[:2], nn.Tanh())
"""


def config(out="", **options):
    usual = {"data": "digits", "views": "L,R", "latent_dim": 4, "device": "cpu", "epochs": 2, "batch_size": 16}
    return MultiviewConfig(out=out, **usual | options)


@pytest.fixture(scope="module")
def few(digits):
    return digits.subset(60, 0).train, digits.test[torch.arange(40)]


def network(activation=nn.ReLU):
    torch.manual_seed(1)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 13), nn.BatchNorm1d(13), activation(), nn.Dropout())


def assert_equal(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Stop(Observer):
    def advance(self, done, total, figures):
        if figures:
            raise KeyboardInterrupt


def test_encoders_start_from_their_weights_and_run_their_own_code(digits):
    given = [network(), network(nn.Tanh)]
    task = ClassifierTask(config(batch_encoders=True), digits.subset(40, 0), torch.device("cpu"), encoders=given)
    images = torch.rand(5, 1, 8, 8)
    mu, _ = task.model.eval()([images, images], batched=True)
    for k, (module, encoder) in enumerate(zip(given, task.model.encoders, strict=True)):
        assert_equal(encoder.network.state_dict(), module.state_dict())
        assert_equal(mu[:, k], encoder.last_layer(module.eval()(images))[:, :4])

    masks = []
    task.model.train().encoders[1].network[4].register_forward_hook(lambda _, x, y: masks.append(y == 0))
    for index in (0, 1):
        task.step(0, index)
    assert (masks[0].any(), masks[0].equal(masks[1])) == (True, False)


def test_dropout_and_batchnorm_resume_exactly_and_the_module_is_unharmed(few, tmp_path):
    module = network()
    module.register_buffer("mask", torch.tensor([0, -torch.inf]))
    before = copy.deepcopy(module.state_dict())

    def train(name, observer=None, encoders=module):
        return multiview.train(config(tmp_path / name, resume=True), observer, data=few, encoders=encoders)

    whole = load_checkpoint(train("whole"))
    with pytest.raises(KeyboardInterrupt):
        train("broken", Stop())
    with pytest.raises(InputError, match="not the one that the checkpoint was trained with"):
        train("broken", encoders=network())
    assert_equal(load_checkpoint(train("broken")).weights, whole.weights)
    assert_equal(module.state_dict(), before)
    assert module.training and module[1].weight.grad is None
    first, second = (whole.weights[f"encoders.{k}.network.2.running_mean"] for k in (0, 1))
    assert first.any() and not first.equal(second)


def test_a_frozen_encoder_of_one_view_stays_as_it_is(few, tmp_path):
    frozen = network().requires_grad_(False)
    path = multiview.train(config(tmp_path, epochs=1), data=few, encoders=[None, frozen])
    ours, theirs = multiview.load(path, encoders=network()).encoders
    assert ours.architecture == "cnn4"
    assert_equal(theirs.network.state_dict(), frozen.state_dict())
    with pytest.raises(InputError, match=r"view 2 .* --encoder MODULE:FACTORY"):
        multiview.load(path)
    with pytest.raises(InputError, match="in view 2, the same weights give other outputs"):
        multiview.load(path, encoders=network(nn.Tanh))


def test_a_factory_comes_from_a_flag_each_time_and_never_from_the_checkpoint(cli, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given_networks.py").write_text(NETWORKS)
    request.addfinalizer(lambda: sys.modules.pop("given_networks"))
    train = "train-multiview --data digits --train-size 60 --epochs 1 --latent-dim 4 --out run --resume --encoder"
    cli(*train.split(), "given_networks.py").refuses("cnn4, resnet18, mlp", "MODULE:FACTORY")
    cli(*train.split(), "own").refuses("MODULE:FACTORY")
    assert cli(*train.split(), "given_networks:relu").code == 0
    assert "already finished" in cli(*train.split(), "given_networks:relu").err
    assert b"given_networks" not in (tmp_path / "run/ckpt.pt").read_bytes()

    predict = ["predict", "run", "--data", "digits", "--out", "labels.csv"]
    cli(*predict).refuses("--encoder MODULE:FACTORY")
    cli(*predict, "--encoder", "given_networks:tanh").refuses("other outputs")
    assert cli(*predict, "--encoder", "given_networks:relu").code == 0
    both = "given_networks:tanh,given_networks:relu"
    report = cli("measure", "run", "--encoder", both, "--components", 1, "--json").json
    assert report["own_encoders"] == ["given_networks:relu"]

    stored = torch.load("run/ckpt.pt")
    stored["config"]["encoder"] = "given_networks:relu"
    torch.save(stored, "run/ckpt.pt")
    cli("measure", "run").refuses("--encoder MODULE:FACTORY")


def test_a_normal_gives_mu_and_sigma_and_the_samples_are_left_alone():
    samples, sigma = torch.rand(5, 4), torch.tensor([1e-3, 0.5, 3, 200])
    before = samples.clone()
    encoder = Computes(lambda x: Normal(x.mul_(2), sigma))
    found = Classifier(config(views=None), [(4,)], "ab", encoder).encode([samples])
    torch.testing.assert_close(found, (2 * before[:, None], sigma.expand(5, 1, 4)))
    assert_equal(samples, before)


@pytest.mark.parametrize(
    ("encoders", "words"),
    [
        (nn.Linear(4, 5), r"must take float32 samples \[B, 7\].*cannot be multiplied"),
        (Computes(lambda x: (x, x)), "one float tensor of features.*returned a tuple"),
        (Computes(lambda x: x.sum(1)), r"features \[B, ...\].*returned \[3\]"),
        (Computes(lambda x: x.T), r"returned \[7, 3\]"),
        (Computes(lambda x: Normal(x, 1)), r"Normal \[B, 4\].*returned a Normal \[3, 7\]"),
        ([], "1 encoders, got 0"),
        ([torch.relu], "must be a torch.nn.Module"),
    ],
)
def test_encoders_that_do_not_fit_are_refused(encoders, words):
    with pytest.raises(InputError, match=words):
        Classifier(config(), [(7,)], "ab", encoders)
