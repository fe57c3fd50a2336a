"""A small run of benchmarks/soundness.py, which composes decoders at random and has its own oracle."""

import runpy
from pathlib import Path

import pytest

from mdl_tools.certificates import enclosure

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def soundness():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soundness.py"))


def test_no_random_decoder_is_certified_wrongly(soundness):
    trials = [soundness["run_trial"](seed) for seed in range(120)]
    assert [trial for trial in trials if trial.verdict == "wrong"] == []
    supported = [trial for trial in trials if set(trial.operations) <= set(soundness["SUPPORTED"])]
    assert [trial for trial in supported if trial.refusal] == []
    assert 60 < len(supported) < 110


def test_the_oracle_notices_a_bound_that_is_a_tenth_too_small(soundness, monkeypatch):
    true_gram = enclosure.gram_of
    monkeypatch.setattr(enclosure, "gram_of", lambda linear: 0.81 * true_gram(linear))
    assert any(soundness["run_trial"](seed).verdict == "wrong" for seed in range(20))
