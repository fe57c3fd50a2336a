"""A user's encoder and decoder in the neural trainer."""

import copy
import signal
import sys
import types

import pytest
import torch
from torch import nn

import spectrum_vae
from mdl_tools import InputError, count_patterns, worst_deviation
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import load_checkpoint
from spectrum_vae import VAEConfig
from spectrum_vae.box.training import VAETask
from spectrum_vae.neural import first_kinds
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.own.training import OwnTask
from spectrum_vae.reconstruction import describe

CPU, STEPS = torch.device("cpu"), 4


def make_encoder():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3))


def make_decoder(activation=nn.ReLU):
    return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), activation(), nn.Dropout(0.1), nn.Linear(16, 64))


def pair():
    torch.manual_seed(0)
    return {"encoder": make_encoder(), "decoder": make_decoder()}


def config(out="", **options):
    small = {"epochs": 1, "kinds": 2, "patterns": 1, "latent_dim": 64, "epsilon": 4.0, "device": "cpu"}
    return VAEConfig(**{"data": "digits", "out": out, "model": "neural", **small, **options})


@pytest.fixture(scope="module", autouse=True)
def short_epochs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NeuralTask, "steps_per_epoch", STEPS)
        patch.setattr(VAETask, "steps_per_epoch", STEPS)
        patch.setattr(first_kinds, "RESTARTS", 1)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory, short_epochs):
    given = pair()
    return spectrum_vae.train(config(tmp_path_factory.mktemp("own")), **given), given


def same(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def through(task, *phases):
    for epoch, (phase, _) in enumerate(task.schedule):
        if phase.name in phases:
            for index in range(STEPS):
                task.step(epoch, index)
            task.end_epoch(epoch)
    return task.model.networks


def test_copies_are_trained_and_the_callers_modules_are_left_alone(run):
    path, given = run
    trained = spectrum_vae.load(path, **given).networks
    for role, fresh in pair().items():
        assert same(given[role].state_dict(), fresh.state_dict())
        assert given[role].training and all(p.requires_grad and p.grad is None for p in given[role].parameters())
        # Weights and BatchNorm's statistics alike have moved.
        assert not any(w.equal(fresh.state_dict()[name]) for name, w in trained[role].state_dict().items())


def test_the_errors_that_route_samples_are_the_decoders_and_its_grid_holds(run, digits):
    model, x = spectrum_vae.load(run[0], **pair()), digits.test.samples
    kinds = model.rebuilt(None, model.epsilon)
    z = kinds.encode(x)
    errors = (kinds.decode(z) - x).flatten(1).norm(dim=1)
    torch.testing.assert_close(errors, kinds.route(x, kinds.limit).errors, atol=1e-4, rtol=0)
    assert (model(digits.train.samples) - digits.train.samples).flatten(1).norm(dim=1).max() <= model.epsilon / 2

    grid = describe(kinds, count_patterns(z[:1]), model.epsilon, search=False).grid(0)
    box = {"latent_dim": kinds.latent_dim, "threshold": 1.0, "bound": 3.0}
    assert worst_deviation(kinds.decoder, grid.dims, grid.half_widths, **box) <= model.epsilon / 2


def test_resuming_is_exact_with_dropout_and_batch_norm(run, tmp_path):
    class Interrupting(Observer):
        def advance(self, done, total, figures):
            if done in (STEPS + 1, 4 * STEPS + 1):  # with dropout at work, and while the slopes are averaged
                signal.raise_signal(signal.SIGINT)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            spectrum_vae.train(config(tmp_path, resume=True), Interrupting(), **pair())
    with pytest.raises(InputError, match="computes something else"):
        spectrum_vae.train(config(tmp_path, resume=True), encoder=make_encoder(), decoder=make_decoder(nn.Tanh))
    path = spectrum_vae.train(config(tmp_path, resume=True), encoder=make_encoder(), decoder=make_decoder())
    assert same(load_checkpoint(path).weights, load_checkpoint(run[0]).weights)


def test_a_pretrained_pair_reaches_the_boxes_unchanged(digits):
    x = digits.train.samples.flatten(1)
    axes = torch.linalg.svd(x - x.mean(0), full_matrices=False)[2][:4]
    encoder, decoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.BatchNorm1d(4)), nn.Linear(4, 64)
    encoder[1].load_state_dict({"weight": axes, "bias": -axes @ x.mean(0)})
    decoder.load_state_dict({"weight": axes.T, "bias": x.mean(0)})
    given = {"encoder": encoder, "decoder": decoder}
    task = OwnTask(config(encoder="own", decoder="own", remainder="none"), digits.train, CPU, Observer(), given)
    for role, network in through(task, "autoencoder", "neighbours", "values").items():
        assert same(network.state_dict(), given[role].state_dict())
    for role, network in through(task, "fit").items():
        moves = [
            (new - old).abs().max() for new, old in zip(network.parameters(), given[role].parameters(), strict=True)
        ]
        assert 0 < max(moves) < 0.01


@pytest.mark.parametrize("role", ["encoder", "decoder"])
def test_either_alone_from_a_factory_and_frozen(role, tmp_path, monkeypatch, cli, digits):
    frozen = pair()[role].requires_grad_(False)
    monkeypatch.setitem(sys.modules, "their_networks", types.SimpleNamespace(make=lambda: frozen))
    flag, small = [f"--{role}", "their_networks:make"], ["--epochs", 1, "--kinds", 2, "--kind-dim", 3]
    result = cli(
        "train-vae", "--data", "digits", "--model", "neural", "--remainder", "none", "--out", tmp_path, *small, *flag
    )
    assert result.code == 0, result.err
    assert b"their_networks" not in (tmp_path / "ckpt.pt").read_bytes()
    cli("measure", tmp_path).refuses(f"--{role} MODULE:FACTORY")

    model, x = spectrum_vae.load(tmp_path, **{role: flag[1]}), digits.train.samples
    assert same(model.networks[role].state_dict(), frozen.state_dict())
    assert (model(x) - x).flatten(1).norm(dim=1).max() <= model.epsilon / 2


def test_a_coded_file_is_tied_to_their_decoder(run, digits):
    model, x = spectrum_vae.load(run[0], **pair()), digits.test.samples[:20]
    coded = spectrum_vae.compress(model, x).data
    assert (spectrum_vae.decompress(model, coded).samples - x).flatten(1).norm(dim=1).max() <= model.epsilon
    other = copy.deepcopy(model)
    other.networks["decoder"][0].bias += 1
    assert other.fingerprint() != model.fingerprint()


def test_loading_says_what_to_pass(run, vae_path):
    for given, words in [
        ({}, "--encoder MODULE:FACTORY --decoder MODULE:FACTORY"),
        ({"encoder": make_encoder()}, "give --decoder"),
        (pair() | {"decoder": nn.Linear(3, 64)}, "do not fit this encoder and decoder"),
        (pair() | {"decoder": make_decoder(nn.GELU)}, "fit this decoder, but it computes something else"),
    ]:
        with pytest.raises(InputError, match=words):
            spectrum_vae.load(run[0], **given)
    with pytest.raises(InputError, match="no encoder of your own"):
        spectrum_vae.load(vae_path, encoder=make_encoder())


class Noisy(nn.Flatten):
    def forward(self, x):
        return super().forward(x) + torch.randn(())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"encoder": nn.Linear(64, 3)}, r"samples \[N, 1, 8, 8\] to codes \[N, r\], but .* fails"),
        ({"encoder": nn.Flatten(0)}, r"it gives \[192\]"),
        ({"encoder": nn.MaxPool2d(2, return_indices=True)}, "returns a tuple"),
        ({"encoder": Noisy()}, "random in eval mode"),
        ({"decoder": nn.Linear(3, 64)}, r"codes \[N, 12\] \(--kind-dim sets that size\)"),
        ({"encoder": nn.Flatten(), "decoder": nn.Linear(64, 10)}, r"samples \[N, 1, 8, 8\], but it gives \[N, 10\]"),
        ({"encoder": nn.Flatten(), "decoder": nn.Unflatten(1, (4, 16))}, r"it gives \[N, 4, 16\]"),
    ],
)
def test_a_module_of_the_wrong_shape(given, words, tmp_path):
    with pytest.raises(InputError, match=words):
        spectrum_vae.train(config(tmp_path), **given)


class Sparse(nn.ReLU):
    def forward(self, x):
        return super().forward(x).to_sparse()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_each_run_takes_its_own_networks_with_weight_norm_and_sparse_codes(run, tmp_path, monkeypatch, digits):
    def sparse():
        return nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(64, 3)), Sparse())

    def normed():
        return nn.utils.weight_norm(nn.Linear(3, 64))

    factories = types.SimpleNamespace(a=make_encoder, b=sparse, c=make_decoder, d=normed)
    monkeypatch.setitem(sys.modules, "theirs", factories)
    other = spectrum_vae.train(config(tmp_path), encoder=sparse(), decoder=normed())
    lists, x = {"encoder": "theirs:a,theirs:b", "decoder": "theirs:d, theirs:c"}, digits.train.samples
    for path, decoder_type in ((run[0], nn.Sequential), (other, nn.Linear)):
        model = spectrum_vae.load(path, **lists)
        assert isinstance(model.networks["decoder"], decoder_type)
        assert (model(x) - x).flatten(1).norm(dim=1).max() <= model.epsilon / 2
    with pytest.raises(InputError, match=r"none of the networks.*theirs:a with theirs:d: .*theirs:b with theirs:d: "):
        spectrum_vae.load(run[0], **lists | {"decoder": "theirs:d"})


def test_a_pair_that_shares_a_kept_scale_is_refused(tmp_path):
    class Keeping(nn.Flatten):
        def forward(self, x):
            self.scale = x.mean()
            return super().forward(x) / self.scale

    class Restoring(nn.Module):
        def __init__(self, encoder):
            super().__init__()
            self.encoder = encoder

        def forward(self, code):
            return code * self.encoder.scale

    with pytest.raises(InputError, match="must see z alone"):
        spectrum_vae.train(config(tmp_path), encoder=(encoder := Keeping()), decoder=Restoring(encoder))
