"""Tables as people and spreadsheets save them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_core.data import load_data
from spectrum_core.options import DataOptions

PLAIN = "width,height,kind\n1.5,2,b\n-0.25,40,a\n3.0,7,b\n"
VALUES = [[1.5, 2], [-0.25, 40], [3, 7]]


def load(path, text=None, **options):
    if text is not None:
        path.write_text(text, "utf-8", newline="")
    return load_data(DataOptions(data=path, **options))


def with_column(name, *cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip((name, *cells), PLAIN.splitlines(), strict=True))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (PLAIN, ""),
        (PLAIN.replace(",", "\t"), ""),
        (PLAIN.replace(",", ";"), ""),
        (PLAIN.replace(",", ";").replace(".", ","), ""),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), ""),
        (PLAIN.replace("width,height,kind", '"width, cm", "height" ,"Kind"'), ""),
        ("\n" + PLAIN.replace("a\n", "a\n\n,,\n") + "\n", ""),
        (PLAIN.replace("\n", ",\n"), ""),
        (PLAIN.replace("width,height", "0,1"), "taken as its header"),
        (PLAIN.replace("-", "−"), ""),
        ("Sizes in 2024\n\n" + PLAIN, "line 3; the lines above it are left out"),
        ("Sizes,,\n" + PLAIN, "line 2; the lines above it are left out"),
        (with_column("", 4, 0, 9), "names or counts the rows: column 1"),
        (with_column("patient_id", 4, 0, 9), "column 'patient_id'"),
        (with_column("who", "x", "y", "z"), "column 'who'"),
        (with_column("", "x", "y", "z")[1:].replace(",", "\t"), "column 1"),
    ],
)
def test_the_same_table(tmp_path, text, note):
    dataset = load(tmp_path / "a.csv", text, label="kind")
    assert (dataset.train.samples.tolist(), dataset.train.labels.tolist()) == (VALUES, [1, 0, 1])
    assert dataset.classes == ("a", "b")
    assert note in dataset.notes[0] if note else dataset.notes == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("40", ""), "column 'height' .* an empty cell in line 3"),
        (PLAIN.replace("40", "4O"), "column 'height' .* '4O' in line 3"),
        (PLAIN.replace("40", "inf"), "infinity in line 3"),
        (with_column("colour", "red", "red", "blue"), "column 'colour' .* 'red' in line 2"),
        (PLAIN.replace("40,a", "40,"), "no label in line 3"),
        (PLAIN.replace("40,a", "40,a,5"), "column 4 .* no name, first in line 3"),
        (PLAIN.replace("kind", "sort"), "'sort' .* --label"),
        ("a,b\n1,2\n", "--label kind is neither .* its columns are a, b"),
        (PLAIN.replace("40", '"4,000"'), "'4,000' in line 3, whose comma"),
        ("width\n1,5\n2,5\n", "cannot tell the header"),
        ("width,height,kind\n", "no samples"),
        ("", "is empty"),
        (with_column("id", 1, 2, "Total"), "line 4 .* is a Total"),
        ("about 1,2\n3,4\n", "'about 1' in line 1"),
        ("1,,2\n3,,4\n", "empty cell in line 1"),
    ],
)
def test_nothing_silently_becomes_a_feature(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.csv", text, label="kind")


def test_no_header_a_counting_column_and_numbered_classes(tmp_path):
    dataset = load(tmp_path / "a.csv", "".join(f"{k + 1},{k / 4},{9 + k % 2}\n" for k in range(8)), label="3")
    assert (dataset.train.samples[:, 0].tolist(), dataset.classes) == ([k / 4 for k in range(8)], ("9", "10"))
    assert "no header" in dataset.notes[0] and "counts the rows: column '1'" in dataset.notes[1]
    assert load(tmp_path / "a.csv", PLAIN.replace(",a\n", ",NA\n"), label="kind").classes == ("NA", "b")
    (tmp_path / "a.csv").write_bytes(PLAIN.encode("utf-16"))
    with pytest.raises(InputError, match="UTF-8"):
        load(tmp_path / "a.csv")


def test_classes_that_were_typed_in_two_ways(tmp_path):
    dataset = load(tmp_path / "a.csv", "x,kind\n1,café\n2,cafe\u0301\n3,CAFÉ.\n", label="kind")
    assert dataset.classes == ("CAFÉ.", "café")
    assert "'CAFÉ.' and 'café' are two classes" in dataset.notes[0]


def test_new_samples_with_no_header_may_lack_the_labels(tmp_path, vae_path):
    record = load(tmp_path / "a.csv", "b,1.5,2\na,-0.25,40\nb,3,7\n", label="1").record()
    trained = replace(load_checkpoint(vae_path), data=record)
    (tmp_path / "new.csv").write_text("1.5,2\n-0.25,40\n3,7\n")
    for name in ("a.csv", "new.csv"):
        dataset = load_data(DataOptions(data=tmp_path / name), for_training=False, trained=trained)
        assert dataset.train.samples.tolist() == VALUES


def views(folder, **files):
    defaults = {"left": "a,b\n1,2\n3,4\n5,6\n", "right": "7.5\n8.5\n9.5\n", "labels": "label\nx\ny\nx\n"}
    folder.mkdir(exist_ok=True)
    for name, text in (defaults | files).items():
        (folder / f"{name}.csv").write_text(text)
    return load(folder, sources=("left", "right.csv"), label="labels")


@pytest.mark.parametrize(
    ("files", "right", "absent"),
    [
        ({}, [7.5, 8.5, 9.5], 0),
        ({"labels": "My classes\n\nlabel\nx\ny\nx\n"}, [7.5, 8.5, 9.5], 0),
        ({"labels": "target\nvase\ntarget\n"}, [7.5, 8.5, 9.5], 0),
        ({"right": "7.5\n\n8.5\n9.5\n\n", "labels": "0\n1\n0\n"}, [7.5, 8.5, 9.5], 0),
        ({"right": "\n8.5\nNaN\n"}, [0, 8.5, 0], 2),
        ({"right": "id,c\np,7.5\nq,\nr,9.5\n", "labels": "id,y\np,0\nq,1\nr,0\n"}, [7.5, 0, 9.5], 1),
    ],
)
def test_a_table_for_each_view(tmp_path, files, right, absent):
    dataset = views(tmp_path, **files)
    assert (dataset.view_names, dataset.train.labels.tolist()) == (("left", "right"), [0, 1, 0])
    assert (dataset.train.views[1][:, 0].tolist(), dataset.train.absent) == (right, absent)
    with pytest.raises(InputError, match=r"left\.csv.*--sources"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"right": "7.5\n8.5\n"}, r"do not pair up: left\.csv has 3, right\.csv has 2"),
        ({"labels": "0\n1\n"}, r"labels\.csv has 2"),
        ({"left": "a,b\n1,2\n3,\n5,6\n"}, "'b' .* empty cell in line 3"),
        ({"left": "a,b\n1,2\n,\n5,6\n", "right": "7.5\n\n9.5\n"}, "index 1 .* no view"),
        ({"left": "id,a\np,1\nq,2\nr,3\n", "right": "id,c\np,1\nr,3\nq,2\n"}, "sample 2 has the name q in one, and r"),
    ],
)
def test_rows_that_do_not_pair_up(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        views(tmp_path, **files)


def test_tables_of_splits(tmp_path):
    for split in ("train", "test"):
        views(tmp_path / split)
    assert load(tmp_path, sources=("left", "right"), label="labels").test.labels.tolist() == [0, 1, 0]
    (tmp_path / "train" / "train.csv").write_text(PLAIN)
    (tmp_path / "train" / "test.csv").write_text("height,width\n2,1.5\n")
    assert load(tmp_path / "train", label="kind").test.samples.tolist() == VALUES[:1]


@pytest.mark.parametrize("form", ["column", "file", "folder"])
def test_a_checkpoint_reads_as_training_did(cli, tmp_path, monkeypatch, form, rough_fits):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["u", "v", "w"])
    kind = pd.Series(np.where(table["u"] > 0, "high", "low"), name="kind")
    for folder, columns in (("data", ["u", "v", "w"]), ("new", ["w", "u", "v"])):
        (tmp_path / folder).mkdir()
        labelled = table.assign(kind=kind) if (form, folder) == ("column", "data") else table[columns]
        for name in ("a", "b"):
            labelled.to_csv(tmp_path / folder / f"{name}.csv", index=False)
    kind.to_csv(tmp_path / "data" / "kinds.csv", index=False)
    file, options = {
        "column": ("a.csv", ["--label", "kind"]),
        "file": ("a.csv", ["--label", "data/kinds.csv"]),
        "folder": ("", ["--label", "kinds.csv", "--sources", "a", "b"]),
    }[form]
    monkeypatch.chdir(tmp_path)
    command = "train-multiview", "--data", f"data/{file}", *options, "--epochs", 1, "--latent-dim", 4, "--out", "run"
    assert "2 classes: high, low." in cli(*command).err
    assert "already finished" in cli(*command, "--resume").err

    monkeypatch.chdir(tmp_path / "run")
    assert not any("differs" in note for note in cli("measure", ".", "--components", 1, "--json").json["notes"])
    for folder in ("data", "new"):
        assert cli("predict", ".", "--data", tmp_path / folder / file, "--out", f"{folder}.csv").code == 0
    assert pd.read_csv("new.csv").equals(pd.read_csv("data.csv"))
    (tmp_path / "data").rename(tmp_path / "moved")
    assert cli("encode", ".", "--data", tmp_path / "moved" / file, "--out", "z.npz").code == 0
    assert "pattern" in np.load("z.npz")
    if form != "column":
        labels = tmp_path / "moved" / "kinds.csv"
        cli("predict", ".", "--data", tmp_path / "moved" / file, "--out", labels, "--overwrite").refuses("kinds.csv")
