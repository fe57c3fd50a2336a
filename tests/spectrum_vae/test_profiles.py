"""The report on rows that are not images, and the text that a user's table gives them."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import spectrum_vae
from mdl_tools import InputError
from spectrum_core.data import Dataset, Split, as_dataset
from spectrum_core.options import DataOptions, ReadingOptions
from spectrum_core.store import Store
from spectrum_vae import families
from spectrum_vae.measurement import remainder_notes
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.page.profiles import group_map
from spectrum_vae.profiles import profiles_of
from spectrum_vae.results import Remainder

HOSTILE = '=1+1 <b>x</b> [red]$a_$ \x1b[2J "quoted",\nand a second line'


def test_profiles_against_pandas():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)) * [1, 100, 0], columns=["a", "wide", "still"])
    index = np.array([0, 2, 7]).repeat(30)  # group 1 is empty, and group 7 has no name
    frame.loc[index == 2, "a"] -= 3
    split = Split((torch.tensor(frame.to_numpy()).float(),), None, texts=np.array([f"t{n}" for n in range(90)]))
    dataset = Dataset("", split, None, (), ("",), "NF", columns=(tuple(frame),))
    profiles = profiles_of(dataset, torch.tensor(index), ["A", "B", "C"], "kind")
    assert [(group.name, group.count) for group in profiles.groups] == [("A", 30), ("C", 30)]
    group, own, others = profiles.groups[1], frame[index == 2], frame[index != 2]
    ranked = ((own - own.mean()) ** 2).sum(axis=1).sort_values().index
    assert [row.text for row in group.typical + group.least_typical] == [f"t{n}" for n in [*ranked[:4], *ranked[-2:]]]
    assert [column.name for column in group.columns] == ["a", "wide"]
    inside, outside = own.a.mean(), others.a.mean()
    assert group.columns[0][1:] == pytest.approx((inside, outside, (inside - outside) / frame.a.std(ddof=0)), 1e-4)
    assert profiles.shown_variance == pytest.approx(1)
    torch.testing.assert_close(group.points.mean(0), group.centre, atol=1e-3, rtol=0)


def test_one_group_of_one_column():
    dataset = as_dataset(np.arange(3.0)[:, None], needs_labels=False)
    profiles = profiles_of(dataset, torch.zeros(3, dtype=torch.long), ["A"], "kind")
    (group,) = profiles.groups
    assert ([row.name for row in group.typical], group.least_typical, group.columns) == (["1", "0", "2"], [], [])
    assert [text.get_text() for text in group_map(profiles).axes[0].texts] == ["A"]


def test_a_tables_text_reaches_the_page_the_terminal_and_the_csv_as_text(tmp_path, cli, monkeypatch, rough_plots):
    monkeypatch.setattr(NeuralTask, "steps_per_epoch", 4)
    monkeypatch.setattr(families._StoreWithCodec, "save", Store.save)
    monkeypatch.setattr("spectrum_vae.measurement._file", lambda *_: (None, []))
    monkeypatch.setattr("spectrum_vae.page.plots.plots", lambda *_: [])
    side = np.arange(300) % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["<i>far</i>", "near"])
    frame["<i>far</i>"] += 50 * side
    frame = frame.assign(id=[f"r{n}" for n in range(300)], note=HOSTILE, side=side)
    table, run, page, out = (tmp_path / name for name in ("t.csv", "run", "r.html", "out.csv"))
    frame.to_csv(table, index=False)
    options = {"text": "note", "label": "side", "kinds": 2, "epochs": 2, "remainder": "none"}
    spectrum_vae.train(spectrum_vae.VAEConfig(data=str(table), out=run, **options))

    shown, html = cli("measure", run, "--report", page).out, page.read_text("utf-8")
    assert '=1+1 <b>x</b> [red]$a_$ \\x1b[2J "quoted", and a second line' in shown
    assert "Kind 1: 120 training rows (50.0%)" in shown
    assert "It is set apart by &lt;i&gt;far&lt;/i&gt; (+2.0 σ" in html
    assert "&lt;b&gt;x" in html and "<b>" not in html
    kinds = cli("measure", run, "--json").json["kinds"]
    assert kinds == {"counts": {"0": 120, "1": 120}, "agreement": 1.0, "held_out_agreement": 1.0}

    frame.iloc[:5, ::-1].to_csv(tmp_path / "new.csv", index=False)  # the model remembers --text
    assert cli("encode", run, "--data", tmp_path / "new.csv", "--out", out).code == 0
    with out.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["sample"], row["text"]) for row in rows] == [(f"r{n}", f"'{HOSTILE}") for n in range(5)]
    cli("measure", run, "--data", table, "--text", "nope").refuses("--text nope")


def test_text_in_arrays_and_beside_a_file_of_labels(tmp_path):
    arrays = {"x_train": np.eye(3), "title_train": ["a", "b" * 999, "c"], "x_val": np.eye(3)[:1], "title_val": ["d"]}
    dataset = as_dataset(arrays, options=ReadingOptions(text="title"), needs_labels=False)
    assert dataset.train.followed_by(dataset.test)[torch.tensor([3, 1])].texts.tolist() == ["d", "b" * 200]
    with pytest.raises(InputError, match="text_train has 1 rows"):
        as_dataset(arrays | {"title_train": ["a"]}, options=ReadingOptions(text="title"), needs_labels=False)

    (tmp_path / "t.csv").write_text("name,v\nant,0.5\nbee,1.5\ncat,2.5\n")
    (tmp_path / "y.csv").write_text("name,label\ncat,z\nant,x\nbee,y\n")
    options = DataOptions(data=str(tmp_path / "t.csv"), label=str(tmp_path / "y.csv"), text="name")
    assert as_dataset(options).train.labels.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"--text title is no column .* name, v"):
        as_dataset(replace(options, text="title"))


def test_a_column_of_vectors_is_spread(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    frame = pd.DataFrame({"embedding": list(vectors), "tokens": [[1], [2], [3], [4]], "title": list("abab")})
    frame.to_parquet(tmp_path / "t.parquet")
    dataset = as_dataset(DataOptions(data=str(tmp_path / "t.parquet"), text="title", drop="tokens"))
    assert dataset.columns == (("embedding[1]", "embedding[2]"),)
    assert (dataset.train.samples.tolist(), dataset.train.texts.tolist()) == (vectors.tolist(), list("abab"))


@pytest.mark.parametrize(("taken", "samples", "says_so"), [(53, 100, True), (140, 1000, False), (1, 4, False)])
def test_the_report_says_when_the_kinds_do_not_hold(taken, samples, says_so):
    notes = remainder_notes(Remainder(0.07, taken / samples), torch.arange(samples) < taken)
    assert ["53% of the held-out samples, and only 7%" in note for note in notes] == [True] * says_so
