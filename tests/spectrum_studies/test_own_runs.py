"""Runs that are not ours: as activations, as files and as a table. And the studies from Python."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import spectrum_studies
from mdl_tools import InputError
from spectrum_core.pages import Plot
from spectrum_studies import Label, compare, load_record, read_table, run_record, save_record

pytestmark = pytest.mark.usefixtures("rough_plots")
FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = """gap,test_error,test_samples,seed,option:width,option:optimizer,measure:Sharpness,measure:=margin
0.01,0.125,2000,0,16,"sgd, plain",1234.5,
-0.02,0.25,2000,1,32,adam,2e-3,7
"""


def record(**changes):
    arguments = {
        "activations": {"conv": torch.tensor([0.0, 2, 0, 2, 3, 0, 0, 0]).view(4, 1, 2), "fc": np.eye(4, 9)},
        "train_labels": torch.tensor([0, 2, 2, 0]),
        "train_predictions": torch.eye(3)[[0, 2, 2, 1]].requires_grad_(),
        "test_labels": [0, 2],
        "test_predictions": np.array([0.0, 0.0]),
        "options": {"sizes": [3, 4], "rate": np.float64(0.5)},
        "seed": 3,
        "measures": {"margin": torch.tensor(1.5)},
        "measure_labels": {"margin": Label("least margin", "lower bound", needs_held_out=False)},
    }
    return run_record("net", **arguments | changes)


def test_activations_become_a_record():
    (run,) = compare(record()).runs
    assert (run.gap, run.test_error, run.test_samples) == (0.25, 0.5, 2)
    counts = [run.measures[f"pattern_count{view}"] for view in ("", "_view_1", "_view_2")]
    assert (counts, run.measures["train_error"], run.measures["margin"]) == ([4, 3, 4], 0.25, 1.5)
    in_words = record(train_labels=list("acca"), train_predictions=np.array(list("accb"), dtype=object))
    assert (in_words.gap, in_words.activity.classes) == (0.25, ["a", "c"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"activations": torch.ones(3, 5)}, r"layer 1 have the shape \[3, 5\].*\[4, ...\]"),
        ({"activations": torch.full((4, 2), torch.nan)}, "hold NaN"),
        ({"train_labels": [1, 3, 3, 1]}, "scores for 3 classes.*from 0 to 2"),
        ({"train_labels": torch.eye(4)}, "take argmax"),
        ({"test_predictions": [0.3, 0.9]}, "whole numbers or text"),
        ({"test_predictions": ["0", "2"]}, "both be numbers, or both text"),
        ({"test_predictions": [0]}, "1 test_predictions for 2 test_labels"),
        ({"options": {"activation": torch.relu}}, "the option activation is a"),
        ({"measures": {"pattern_count": 3}}, "another name"),
    ],
)
def test_arguments_that_would_give_a_wrong_record_are_refused(changes, words):
    with pytest.raises(InputError, match=words):
        record(**changes)


def test_a_record_is_saved_whole_and_version_1_opens(tmp_path):
    run = record()
    assert save_record(run, tmp_path / "net") == tmp_path / "net.run.npz"
    for loaded in map(load_record, (tmp_path / "net.run.npz", FIXTURES / "record-v1.run.npz")):
        assert loaded == run
        assert (loaded.activity.view_names, loaded.activity.classes) == (["conv", "fc"], ["0", "2"])
        found, given = ([*each.activity.views, each.activity.labels] for each in (loaded, run))
        torch.testing.assert_close(found, given)
    assert len(compare([FIXTURES / "record-v1.run.npz", run]).runs) == 2

    whole = (tmp_path / "net.run.npz").read_bytes()
    (tmp_path / "cut.run.npz").write_bytes(whole[:-30])
    np.savez(tmp_path / "data.run.npz", x_train=np.ones(3))
    np.savez(tmp_path / "later.run.npz", record=json.dumps({"format": "spectrum-mdl run", "version": 2}))
    result = compare(tmp_path)
    assert repr(result) == "Comparison(1 runs, 10 measures, 3 left out)"
    for why, words in zip(result.left_out.values(), ("damaged", "not a run record", "newer"), strict=True):
        assert words in why


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffMy runs\n\n" + TABLE.replace("\n", "\r\n\r\n").replace("test_error", '"Test error"') + ",,,,,,,\n",
        TABLE.replace(",", ";").replace(".", ",").replace("sgd;", "sgd,"),
        TABLE.replace(",", "\t").replace("sgd\t", "sgd,").replace("0.25", "25%").replace("\t\n", "\tNA\n"),
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(text, tmp_path):
    (tmp_path / "runs.csv").write_bytes(text.encode())
    runs = read_table(tmp_path / "runs.csv")
    assert [(run.gap, run.test_error, run.test_samples, run.seed, run.options, run.measures) for run in runs] == [
        (0.01, 0.125, 2000, 0, {"width": 16, "optimizer": "sgd, plain"}, {"Sharpness": 1234.5}),
        (-0.02, 0.25, 2000, 1, {"width": 32, "optimizer": "adam"}, {"Sharpness": 0.002, "=margin": 7}),
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0.25", "25", "line 3: test_error is '25'; wanted is a share"),
        ("0.01", "", "line 2: gap is ''"),
        ("1234.5", '"1,234"', "line 2: measure:Sharpness is '1,234'"),
        ("2000,1", "2.000,1", "line 3: test_samples is '2.000'"),
        ("adam", "Total", "line 3: .*remove the rows that sum up others"),
        ("gap,", "difference,", "names the columns gap and test_error"),
        ("measure:", "", "no measure among its columns"),
        ("=margin", "Sharpness", "measure:Sharpness twice"),
        (",7", ",7,8", "line 3"),
    ],
)
def test_a_mistake_in_a_table_names_its_place(old, new, words, tmp_path):
    (tmp_path / "runs.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(InputError, match=words):
        read_table(tmp_path / "runs.csv")


def test_the_command_takes_a_table_and_speaks_of_beta_only_where_there_is_one(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "render", lambda plot, kind: b"")  # other tests draw the figures
    gaps, norms = np.arange(8) / 100, [1, 3, 2, 4, 6, 5, 7, 8]
    rows = [f"{gap},0.1,{norm},x" for gap, norm in zip(gaps, norms, strict=True)]
    table, out = tmp_path / "runs.csv", tmp_path / "out"
    table.write_text("\n".join(["gap,test_error,measure:path norm,remark", *rows]))
    printed = cli("compare", table, "--out", out).out
    assert ("path norm follows the gap" in printed, "column remark" in printed) == (True, True)
    assert "β" not in printed + (out / "index.html").read_text("utf-8")
    found = json.loads((out / "comparison.json").read_text())["correlations"]
    assert found["path norm"]["gap"]["tau"] == pytest.approx(stats.kendalltau(gaps, norms).statistic)
    cli("compare", table, "--out", tmp_path).refuses("also an input")

    betas = [replace(run, options={**run.options, "beta": k % 2}) for k, run in enumerate(read_table(table))]
    assert "at equal β" in compare(betas)._repr_html_()


def test_a_sweep_s_workers_find_the_user_s_networks_and_compare_tells_them_apart(forkserver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("swept_networks.py").write_text("from torch.nn import ReLU, Tanh")
    np.savez("few.npz", x_train=np.random.default_rng(0).normal(size=(40, 3)), y_train=np.arange(40) % 2)
    names = ("swept_networks:ReLU", "swept_networks:Tanh")
    options = {"seeds": np.arange(1), "epochs": 1, "latent_dim": 2, "regularizer": "none", "head": "patterns"}
    first = spectrum_studies.sweep(Path("few.npz"), "study", {"encoder": names}, **options)
    again = spectrum_studies.sweep(Path("few.npz"), "study", {"encoder": names}, **options)
    assert (repr(first), again.skipped) == ("SweepResult(2 trained, 0 finished before, 0 failed)", first.runs)
    result = compare([*first.runs, record()], encoder=",".join(names))
    assert [run.options.get("encoder") for run in result.runs] == [None, *names]
