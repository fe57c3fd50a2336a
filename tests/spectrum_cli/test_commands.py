import csv
import json
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from spectrum_cli.options import COMMANDS
from spectrum_cli.output import to_csv

ROOT = Path(__file__).parents[2]


def test_help_has_examples_and_needs_no_torch(cli):
    for name in COMMANDS:
        result = cli(name, "--help")
        assert (result.code, "Example" in result.out) == (0, True)
    assert cli("--version").out.startswith("spectrum-mdl 0.")
    run = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "scripts" / "measure_mdl.py", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--epsilon" in run.stdout
    assert "torch" not in run.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train-vae --threshold 0", "threshold"),
        ("train-vae --threshold 3", "bound"),
        ("train-vae --epsilon -1", "epsilon"),
        ("train-vae --epsilon nan", "epsilon"),
        ("train-vae --p0 0", "p0"),
        ("train-vae --latent-dim 65", "at most 64"),
        ("train-vae --device tpu", "--device cpu"),
        ("train-multiview --views light,blurry", "ultimate"),
        ("train-multiview --parallel data", "torchrun"),
        ("train-multiview --regularizer spiked --latent gaussian", "--latent spectrum"),
        ("train-multiview --least-sigma -1", "least"),
        ("train-multiview --weight-decay -1", "weight"),
        ("reproduce table3:21", "table3:20"),
        ("reproduce table2:2 --set validation 0", "--beta-factors"),
        ("sweep --grid beta", "--grid"),
        ("trane", "train-vae"),
    ],
)
def test_mistakes(cli, tmp_path, arguments, words):
    cli(*arguments.split(), "--data", "digits", "--out", tmp_path / "run").refuses(words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("arguments", "words"), [("--gates open", "codebook"), ("--epoch 3", "--epoch")])
def test_flags_that_cannot_be_read(cli, tmp_path, arguments, words):
    result = cli("train-vae", *arguments.split(), "--data", "digits", "--out", tmp_path / "run")
    assert (result.code, result.out, words in result.err, "--help" in result.err) == (2, "", True, True)


def test_missing_files(cli, tmp_path, vae_path):
    cli("measure", tmp_path / "none.pt").refuses("none.pt")
    cli("train-vae", "--data", tmp_path / "none.npz", "--out", tmp_path).refuses("none.npz")
    cli("decompress", vae_path, tmp_path / "none.smdl", "--out", tmp_path / "x.npy").refuses("none.smdl")
    cli("compare", tmp_path, "--out", tmp_path).refuses("ckpt.pt")


def test_a_run_is_not_replaced_unasked(cli, tmp_path, vae_path):
    shutil.copy(vae_path, tmp_path)
    train = "train-vae", "--model", "box", "--data", "digits", "--out", tmp_path
    cli(*train).refuses("--overwrite")
    cli(*train, "--resume").refuses("--epochs was 8")
    assert cli(*train, "--resume", "--epochs", 8).code == 0
    assert (tmp_path / "ckpt.pt").read_bytes() == vae_path.read_bytes()
    assert cli(*train, "--overwrite", "--epochs", 1).code == 0
    assert (tmp_path / "ckpt.pt").read_bytes() != vae_path.read_bytes()


def test_measuring_a_vae(cli, example, vae_path):
    report = example("measure a VAE").json
    assert (report["compatible"], report["failed_conditions"], report["samples"]) == (True, [], 1437)
    assert set(report["bits"]) == {"certified", "estimated", "lower", "mean_code"}
    assert sum(grid["count"] for grid in report["grids"]) == 1437
    assert (example("measure a VAE").folder / "r.html").read_text().count("data:image/png") == 7
    failed = cli("measure", vae_path, "--epsilon", 1)
    assert (failed.code, "NOT compatible" in failed.out.splitlines()[0]) == (0, True)
    assert "smallest ε that would pass is 1.6" in failed.out
    ranking = cli("measure", ROOT / "tests" / "fixtures" / "v1-vae.pt", vae_path, "--epsilon", 4, "--json").json
    assert ranking[0]["bits"]["certified"] <= ranking[1]["bits"]["certified"]


def test_measuring_a_classifier(example):
    report = example("measure a classifier").json
    assert report["gap"] == report["accuracy"]["train"] - report["accuracy"]["test"]
    assert set(report["bounds"]["lossy"]) == {"square_root", "fast_rate", "distortion"}
    assert [view["patterns"]["count"] <= report["patterns"]["count"] for view in report["views"]] == [True] * 2


@pytest.mark.parametrize("shape", [(28, 28), (33, 31, 3), (1, 9, 7), (5,)])
def test_any_shape_trains_and_comes_back(cli, tmp_path, monkeypatch, shape):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).integers(256, size=(20, *shape), dtype=np.uint8)
    x = x if shape != (33, 31, 3) else x // 2
    np.savez("my data.npz", x_train=x, y_train=np.arange(20) % 2)
    options = "--data", "my data.npz", "--epochs", 1
    assert cli("train-multiview", *options, "--out", "k").code == 0
    if shape == (33, 31, 3):
        monkeypatch.setattr("spectrum_vae.subspace.DENSE_SIZE", 1000)
    assert cli("train-vae", "--model", "box", *options, "--latent-dim", 4, "--out", "v").code == 0
    assert cli("compress", "v", "--data", "my data.npz", "--epsilon", 0.5, "--out", "a.smdl").code == 0
    assert cli("decompress", "v", "a.smdl", "--out", "a.npy").code == 0
    decoded, scale = np.load("a.npy"), 1 if shape == (5,) else 255
    assert (decoded.shape, decoded.dtype) == (x.shape, np.float32)
    assert np.linalg.norm((decoded - x / scale).reshape(20, -1), axis=1).max() <= 0.5
    cli("decompress", "v", "a.smdl", "--out", "a.npy").refuses("--overwrite")
    folder = cli("decompress", "v", "a.smdl", "--out", "images")
    if scale == 1:
        folder.refuses(".npy")
    else:
        assert np.linalg.norm(np.asarray(Image.open("images/07.png")) / 255 - x[7].squeeze() / 255) <= 0.5


def test_data_that_moved_or_changed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savez("a.npz", x_train=x)
    assert cli("train-vae", "--model", "box", "--data", "a.npz", "--epochs", 1, "--out", "run").code == 0
    monkeypatch.chdir("run")
    assert "seeded 20%" in cli("measure", "ckpt.pt").out
    (tmp_path / "a.npz").rename("b.npz")
    cli("measure", "ckpt.pt").refuses("--data")
    assert cli("measure", "ckpt.pt", "--data", "b.npz", "--json").json["held_out"]["samples"] == 8
    np.savez("c.npz", x_train=x + 1)
    cli("measure", "ckpt.pt", "--data", "c.npz").refuses("--training-data")
    found = cli("measure", "ckpt.pt", "--data", "c.npz", "--training-data", "b.npz", "--json").json
    assert (found["samples"], found["held_out"]["samples"]) == (32, 40)
    cli("measure", "ckpt.pt", "--data", "digits").refuses("1×8×8")


@pytest.mark.parametrize("offset", [1e3, 1e7, 1.7e9])
def test_compress_keeps_its_promise_against_the_users_own_values_or_refuses(cli, tmp_path, monkeypatch, offset):
    """float32 moves a value near 1e7 by up to 0.5, and one near 1.7e9 by up to 64."""
    monkeypatch.chdir(tmp_path)
    table = np.random.default_rng(0).normal(scale=30, size=(200, 3)) + np.array([offset, 0, 0])
    np.savez("exact.npz", x_train=table)
    np.savez("rounded.npz", x_train=table.astype(np.float32))
    assert (
        cli(
            "train-vae", "--model", "box", "--data", "rounded.npz", "--epochs", 1, "--epsilon", 300, "--out", "run"
        ).code
        == 0
    )
    result = cli("compress", "run", "--data", "exact.npz", "--epsilon", 3.6, "--out", "a.smdl")
    if offset > 1e9:
        result.refuses("float32")
        assert not Path("a.smdl").exists()
    else:
        assert "within ε = 3.6" in cli("decompress", "run", "a.smdl", "--out", "a.npy").out, result.err
        assert np.linalg.norm(np.load("a.npy") - table, axis=1).max() <= 3.6


def test_slow_work_shows_its_progress_and_quick_work_does_not(cli, tmp_path, monkeypatch, rough_fits):
    fixtures = ROOT / "tests" / "fixtures"
    vae = fixtures / "v1-vae.pt"
    decompress = "decompress", vae, fixtures / "v1-entropy.smdl", "--out", tmp_path / "a.npy", "--overwrite"
    monkeypatch.setattr("spectrum_cli.progress.time", SimpleNamespace(monotonic=lambda: 0))
    assert cli(*decompress).err.strip() == ""
    monkeypatch.setattr("spectrum_cli.progress.time", SimpleNamespace(monotonic=count(step=60).__next__))
    for label, command in [
        ("Decompressing", decompress),
        ("Compressing", ("compress", vae, "--data", "digits", "--out", tmp_path / "a.smdl")),
        ("Measuring", ("measure", vae)),
        ("Measuring", ("measure", fixtures / "v1-classifier-low-rank.pt", "--components", 1)),
    ]:
        shares = [int(done) / int(total) for done, total in re.findall(rf"{label} (\d+)/(\d+)", cli(*command).err)]
        assert shares == sorted(shares)
        assert shares[-1] == 1
        assert label != "Measuring" or len(set(shares)) > 2


def test_users_text_stays_text_and_collapse_is_named(cli, tmp_path, rough_fits):
    names = np.array(["<b>x</b>", "=1+1", "$a_$"])
    np.savez(
        tmp_path / "a.npz",
        y_train=names[np.arange(60) % 3],
        **{"x_train_$a_$ <b>": np.random.default_rng(0).normal(size=(60, 3))},
    )
    run = tmp_path / "<b>[red] é"
    options = "--epochs", 1, "--threshold", 90, "--bound", 99, "--recipe", "standard"
    assert cli("train-multiview", "--data", tmp_path / "a.npz", *options, "--out", run).code == 0
    result = cli("measure", run, "--report", tmp_path / "r.html")
    assert "collapsed" in result.out
    assert "<b>[red] é" in result.out
    assert cli("compare", run, "--out", tmp_path).code == 0
    for page in ((tmp_path / name).read_text() for name in ("r.html", "index.html")):
        assert ("<b>" in page, "&lt;b&gt;" in page) == (False, True)
    assert to_csv([{"name": "=1+1", "gap": -0.5}]).decode("utf-8-sig").splitlines()[1] == "'=1+1,-0.5"


def test_a_sweep_goes_on_past_failures_and_skips_finished_runs(cli, example):
    first = example("sweep")
    second = cli(*first.arguments)
    assert (len(first.json["trained"]), len(first.json["failed"])) == (6, 3)
    assert (len(second.json["trained"]), len(second.json["skipped"])) == (0, 6)
    assert "--train-size" in next(iter(first.json["failed"].values()))


def test_compare(example):
    result, out = example("compare").json, example("compare").folder
    assert (len(result["runs"]), len(result["vae_runs"]), result["samples_counted"]) == (6, 1, 180)
    tau = result["correlations"]["pattern_count"]["gap"]
    assert tau["low"] <= tau["tau"] <= tau["high"]
    assert json.loads((out / "comparison.json").read_text()) == result
    rows = list(csv.DictReader((out / "runs.csv").read_text("utf-8-sig").splitlines()))
    assert float(rows[0]["gap"]) == result["runs"][0]["gap"]
    plots = {"effects", "patterns_and_gap", "correlations", "bounds", "cooccurrence", "hypotheses"}
    assert {path.stem for path in out.glob("*.pdf")} == plots


def test_reproduce_chooses_beta_on_validation(example):
    result = example("reproduce")
    plain, gpm = result.json["arms"]
    assert "5 runs" in result.err
    assert (gpm["beta"], gpm["published"], len(gpm["accuracies"])) == (0.03, 0.963, 2)
    assert gpm["gain"] == gpm["mean"] - plain["mean"]
    assert "β chosen on validation" in result.json["notes"][0]
    assert result.json["notes"][1] == "Set for every run: epochs = 3, encoder = mlp."


def test_the_demo_tells_the_whole_story(cli, forkserver, tmp_path, rough_fits, rough_plots):
    result = cli("demo", "--quick", "--out", tmp_path)
    assert result.code == 0, result.err
    assert "certified" in result.out.lower()
    assert str(tmp_path / "neural" / "ckpt.pt") in result.out
    assert "3 trained, 0 finished before, 0 failed" in result.out
    assert len(json.loads((tmp_path / "comparison" / "comparison.json").read_text())["runs"]) == 3
    for page in ("vae/report.html", "comparison/index.html"):
        assert "data:image/png" in (tmp_path / page).read_text()
