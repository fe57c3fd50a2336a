import sys

import pytest
import torch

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
