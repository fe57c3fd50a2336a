import sys

import pytest
import torch
from torch import nn
from torch.nn import utils
from torch.nn.utils import prune

import multiview
from mdl_tools.errors import InputError
from spectrum_core.factories import own_module

NETWORKS = """
from torch import nn
instance, number = nn.Linear(2, 2), 3
def sized(shape, width=7, **others): return nn.Linear(shape[0], width + len(others))
def needs(depth): ...
def nothing(): ...
def fails(): return 1 / 0
"""


@pytest.fixture(autouse=True)
def networks(tmp_path, monkeypatch):
    (tmp_path / "some_networks.py").write_text(NETWORKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    sys.modules.pop("some_networks", None)


def test_a_factory_in_the_current_folder_gets_what_it_names_and_a_seed():
    path, state = list(sys.path), torch.get_rng_state()
    first, again, other = (own_module("some_networks:sized", "encoder", seed=s, shape=(5,), view=0) for s in (1, 1, 2))
    assert first.weight.shape == (7, 5)
    assert torch.equal(first.weight, again.weight) and not torch.equal(first.weight, other.weight)
    assert sys.path == path and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (None, "give --encoder MODULE:FACTORY"),
        ("nets/some.py:make", "is not MODULE:FACTORY"),
        ("absent_networks:make", "No module named 'absent_networks'.*current folder"),
        ("some_networks:absent", "no attribute 'absent'"),
        ("some_networks:number", "wanted is a function or a class"),
        ("some_networks:instance", "is a Linear; wanted is a function or a class"),
        ("some_networks:needs", "'depth'.*any of: shape, view"),
        ("some_networks:nothing", "must be a torch.nn.Module; some_networks:nothing returned a NoneType"),
        ("some_networks:fails", "failed with ZeroDivisionError"),
        (len, "must be a torch.nn.Module"),
    ],
)
def test_a_refusal_says_what_was_wanted(given, words):
    with pytest.raises(InputError, match=words):
        own_module(given, "encoder", shape=(5,), view=0)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "wrap", [utils.weight_norm, utils.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)]
)
def test_a_module_that_keeps_a_computed_weight_trains_and_is_measured(tmp_path, rough_fits, wrap):
    x = torch.randn(60, 5)
    data, given = (x, (x[:, 0] > 0).long()), nn.Sequential(wrap(nn.Linear(5, 8)), nn.ReLU())
    given(x)
    before = {name: value.clone() for name, value in given.state_dict().items()}
    config = multiview.MultiviewConfig(data="mine", out=tmp_path, epochs=2, latent_dim=2, device="cpu")
    path = multiview.train(config, data=data, encoders=given)
    trained = multiview.load(path, encoders=given).state_dict()
    for name, _ in given.named_parameters():
        [after] = (value for key, value in trained.items() if key.endswith(name) and value.shape == before[name].shape)
        assert not after.equal(before[name])
    torch.testing.assert_close(given.state_dict(), before, rtol=0, atol=0)
    assert multiview.measure(path, data, encoders=given, components=1).accuracy.train > 0
