"""The benchmarks on real views, on a small made-up file."""

import json

import numpy as np
import pytest
import torch
from scipy import io, stats

import multiview
from multiview import MultiviewConfig, trial
from multiview.training import train_in_memory
from spectrum_core.data import load_data
from spectrum_studies import workers
from spectrum_studies.real_views import benchmark
from spectrum_studies.real_views.protocol import METHODS, Part, trial_options


@pytest.fixture
def mat(tmp_path):
    """The first feature of the first view is the row's number."""
    rng, labels, cell = np.random.default_rng(0), np.arange(100) % 2, np.empty((1, 3), object)
    for k in range(3):
        cell[0, k] = rng.normal(size=(100, 3 + k)) + 2 * labels[:, None]
    cell[0, 0][:, 0] = np.arange(100)
    io.savemat(tmp_path / "made.mat", {"X": cell, "Y": labels[:, None]})
    return tmp_path / "made.mat"


def rows_of(split):
    return set(split.views[0][:, 0].tolist())


def train_here(runs, result, *_):
    for config, train in runs.items():
        train(config)
    return result


def test_a_benchmark_chooses_on_validation_and_tests_on_unseen_rows(cli, mat, tmp_path, monkeypatch, forkserver):
    seen = []
    monkeypatch.setattr(trial, "train_in_memory", lambda c, data: seen.append((c, data)) or train_in_memory(c, data))
    monkeypatch.setattr(workers, "train_all", train_here)
    command = ["reproduce", "pie", "--data", mat, "--out", tmp_path / "out", "--splits", 2, "--trials", 2]
    command += ["--methods", "none", "gpm", "--set", "epochs", 3, "--set", "latent-dim", 4, "--device", "cpu"]
    result = cli(*command, "--json").json
    assert result == json.loads((tmp_path / "out" / "pie.json").read_text())
    assert (result["published"], "This is not PIE" in result["notes"][-1]) == ({}, True)
    assert result["absent_shares"][0] == 0
    assert result["absent_shares"][-1] == pytest.approx(0.5 - 0.5**3 / 3, abs=0.05)

    tuning, first, second = seen[:4], seen[4:9], seen[9:]
    tested = rows_of(first[0][1].test)
    assert (len(second), len(tested), len(first[0][1].train)) == (5, 20, 80)
    assert tested != rows_of(second[0][1].test)
    (validation,) = {frozenset(rows_of(data.test)) for _, data in tuning}
    dataset = load_data(first[0][0])
    assert len(validation) == 20
    assert not any(validation & rows_of(Part(split).of(dataset).test) for split in range(30))
    assert not any(rows_of(data.train) & rows_of(data.test) for _, data in seen if not data.train.absent)
    assert [data.train.absent > 80 for _, data in first] == [False] * 4 + [True]

    gpm, none, *_ = result["lines"]
    for line, (config, _) in zip((gpm, none), first, strict=False):
        best = max(line["trials"], key=lambda trial: np.mean(trial["validation"]["accuracies"]))
        assert (line["options"], config.learning_rate) == (best["options"], best["options"]["learning_rate"])
    assert [gain["mean"] for gain in none["gpm_gains"]] == pytest.approx(np.subtract(gpm["means"], none["means"]))

    monkeypatch.undo()
    first[-1][0].out.unlink()  # a worker trains this one again, to the same outcome
    assert cli(*command, "--json").json == result
    stamps = [config.out.stat().st_mtime_ns for config, _ in seen]
    printed = cli(*command).out
    assert [config.out.stat().st_mtime_ns for config, _ in seen] == stamps  # nothing is trained again
    assert f"{gpm['means'][-1]:.4f} ±" in printed


def test_a_run_in_memory_is_the_run_that_train_gives(mat, tmp_path):
    options = {"epochs": 2, "latent_dim": 4, "view_dropout": 0.5, "input_dropout": 0.2, "device": "cpu"}
    config = MultiviewConfig(data=str(mat), out=tmp_path / "run", **options)
    found, saved = train_in_memory(config, load_data(config).with_test_split()), multiview.load(multiview.train(config))
    torch.testing.assert_close(found.state_dict(), saved.state_dict(), atol=0, rtol=0)


def test_every_method_has_as_many_trials_and_they_pair_up():
    config = MultiviewConfig(data="", out="")
    trials = {name: trial_options(method, 6, config, 4) for name, method in METHODS.items()}
    (rates,) = {tuple(trial["learning_rate"] for trial in options) for options in trials.values()}
    assert len(set(rates)) == 6
    assert [trial | {"components": 1} for trial in trials["gpm"]] == trials["single"]
    assert [trials["gpm"][0][name] for name in ("scale", "beta", "rates")] == [16, config.effective_beta, config.rates]


def test_the_interval_is_the_paired_one_widened_for_overlap():
    first, second = np.random.default_rng(0).normal(size=(2, 10))
    found, plain = benchmark.paired_difference(first, second), stats.ttest_rel(first, second).confidence_interval()
    assert (found.low + found.high) / 2 == pytest.approx((plain.low + plain.high) / 2)
    assert found.high - found.low == pytest.approx((plain.high - plain.low) * (1 + 10 * 20 / 60) ** 0.5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("pie", "--data pie.mat"),
        ("pie --data digits", "has one view"),
        ("pie --data MAT --seeds 4", "--seeds does not apply to pie"),
        ("table2:2 --data MAT --splits 4", "--splits does not apply"),
        ("pie --data MAT --set beta 1", "sets beta itself"),
        ("pie --data MAT --set until-loss 0.1 --trials 1 --methods none", "fixed number of epochs"),
        ("pie --data MAT --trials 0", "trials must be"),
        ("pie --data MAT --splits 100000000", "pass the limit"),
    ],
)
def test_mistakes_are_refused(cli, mat, tmp_path, forkserver, arguments, words):
    given = [mat if word == "MAT" else word for word in arguments.split()]
    cli("reproduce", *given, "--out", tmp_path / "out").refuses(words)
