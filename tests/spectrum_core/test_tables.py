"""Tables as people and spreadsheets save them."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mdl_tools import InputError
from spectrum_core.data import as_dataset, load_data
from spectrum_core.data.readers import Expected, read_object, read_path
from spectrum_core.options import DataOptions, ReadingOptions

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
        (PLAIN.replace(",", "   "), ""),
        ('"width" "height" "kind"\n"1" 1.5 2 "b"\n"2" -0.25 40 "a"\n"3" 3 7 "b"\n', "column 1"),
        ('"width","height","kind"\n"1",1.5,2,"b"\n"2",-0.25,40,"a"\n"3",3,7,"b"\n', "column 1"),
        (PLAIN.replace("kind\n", "kind,\n"), ""),
        (PLAIN.replace(",", "\t").replace("40", "\t40"), ""),
        (with_column("", 4, 0, 9).replace("\n", ",\n"), "column 1"),
        ("Run 3 of 2024\n\n" + PLAIN.replace(",", " "), "the lines above it are left out"),
        ("# " + PLAIN.replace(",", " "), ""),
        ("# made on 3 May by hand\n# " + PLAIN, "the lines above it are left out"),
        ("Rows,3,\nBy,me,\n" + PLAIN, "the lines above it are left out"),
        ("sep=;\n" + PLAIN.replace(",", ";"), "the lines above it are left out"),
        (with_column("", "x", "y", "z").replace("width,height", "400,402"), "taken as its header"),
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
        (with_column("day", "2024-01-01", "2024-01-02", "2024-01-03"), "'day' .* --drop day"),
        (PLAIN.replace("kind\n", "kind\ncm,cm,\n"), "'cm' in line 2"),
        ("n;kind\n3.250;a\n640;b\n", "'3.250' in line 2, whose point"),
        ("n;kind\n640;a\n2.000;b\n", "'2.000' in line 3, whose point"),
        ("n;kind\n3,250;a\n640;b\n", "'3,250' in line 2, whose comma"),
        ("n\tkind\n3.250\ta\n640\tb\n", "whose point"),
        ("n;m;kind\n3.251;0,5;a\n640;1,5;b\n", "whose point"),
        ("n;kind\n" + "640;a\n" * 300 + "3.251;b\n", "'3.251' in line 302"),
        ('"n","kind"\n1.5,"a"\n2.5,NA\n3.5,"NA"\n', "no label in line 3"),
        ("n,kind\n1.5,cat\n2.5,dog\n3.5,NA\n", "no label in line 4 .*put it in quotes"),
        ("n,kind\n1.5,0\n2.5,1\n3.5,NA\n", "no label in line 4"),
        ("n,kind\n1.5,0\nnan,nan\n3.5,1\n", "empty cell in line 3"),
        ('n,kind\n1.5,"a\n2.5,b\n3.5,"b\n4.5,a\n', "runs over several rows"),
        ("n,m,kind\n" + "1.5,2,a\n" * 8 + "12,16,\n", "line 10 .* is the total"),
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


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        ("2_13 21_3", "21_3 2_13"),
        ("01 001 1", "001 01 1"),
        ("1E2 100", "100 1E2"),
        ("12345678901234567890 12345678901234567891", "12345678901234567890 12345678901234567891"),
        ("1 1.0 2.00", "1 2"),
        ("1.000000000000000000e+00 0.000000000000000000e+00", "0 1"),
        ("00501 00502", "00501 00502"),
        ("3.0 3.1 3.10", "3.0 3.1 3.10"),
        ("True False", "False True"),
        ('"NA" "cat"', "NA cat"),
        ("None mild", "None mild"),
    ],
)
def test_a_label_is_its_text(tmp_path, written, classes):
    labels = written.split() * 2
    table = "x,kind\n" + "".join(f"{k / 4},{label}\n" for k, label in enumerate(labels))
    (tmp_path / "y.txt").write_text("\n".join(labels))
    np.save(tmp_path / "x.npy", np.ones((len(labels), 2)))
    for dataset in (load(tmp_path / "a.csv", table, label="kind"), load(tmp_path / "x.npy", label="y.txt")):
        assert dataset.classes == tuple(classes.split())


def test_a_row_s_name_is_its_text(tmp_path):
    names = ["00003", "00001", "00010"]
    assert load(tmp_path / "a.csv", with_column("id", *names), label="kind").train.names.tolist() == names


@pytest.mark.parametrize("name", ["a.data", "a.txt", "a.csv.gz", "a.parquet"])
def test_other_files_of_tables(tmp_path, name):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
        pd.read_csv(io.StringIO(PLAIN)).to_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(PLAIN.encode()))
    dataset = load(tmp_path / name, label="kind")
    assert (dataset.train.samples.tolist(), dataset.classes) == (VALUES, ("a", "b"))
    assert dataset.columns == (("width", "height"),)


def test_the_table_of_an_earlier_release():
    path = Path(__file__).parents[1] / "fixtures" / "b664386-table.csv"
    assert np.array_equal(load(path, label="kind").train.samples, pd.read_csv(path).iloc[:, :4].to_numpy("float32"))


@pytest.mark.parametrize(
    ("header", "width", "names"),
    [
        (",400,402,404", 3, True),
        ("400,402,404", 3, False),
        ("400.5,402.5", 2, False),
        ("1,2,3", 3, False),
        (",0", 1, True),
    ],
)
def test_a_header_of_numbers(tmp_path, header, width, names):
    values = np.random.default_rng(0).random((5, width)).round(2)
    lines = [",".join([f"s{k}"] * names + list(map(str, row))) for k, row in enumerate(values)]
    dataset = load(tmp_path / "a.csv", "\n".join([header, *lines]))
    assert np.allclose(dataset.train.samples, values) and dataset.columns == (tuple(header.strip(",").split(",")),)


@pytest.mark.parametrize("header", ["", "a b c", "made by a script of mine"])
def test_what_numpy_savetxt_writes(tmp_path, header):
    values = np.random.default_rng(0).normal(size=(4, 3))
    np.savetxt(tmp_path / "a.txt", values, header=header)
    dataset = load(tmp_path / "a.txt")
    assert np.allclose(dataset.train.samples, values)
    assert dataset.columns == (tuple("abc") if header == "a b c" else (),)


RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(60, 2)).round(3), columns=["u", "v"]).assign(kind=["a"] * 30 + ["b"] * 30)
WITH_GAPS = np.delete(np.arange(1000, 1065), [3, 9, 20, 41, 50])
SPARSE = np.sort(RNG.choice(10**6, 60, replace=False))


@pytest.fixture(params=["file", "DataFrame"])
def read(request, tmp_path):
    def found(frame, trained=None, needs_labels=True, **options):
        model = trained and expected(trained)
        if request.param == "DataFrame":
            return read_object(frame, ReadingOptions(**options), model, needs_labels=needs_labels)
        frame.to_csv(tmp_path / "a.csv", index=False)
        return read_path(DataOptions(data=tmp_path / "a.csv", **options), model, needs_labels=needs_labels)

    return found


def expected(found):
    keys, classes = found.views("train"), tuple(sorted(set(map(str, found.arrays.get("y_train", ())))))
    shapes, columns = (found.arrays[key].shape[1:] for key in keys), (found.columns.get(key, ()) for key in keys)
    return Expected(found.source or "the data", found.reading, tuple(shapes), tuple(columns), classes)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("PatientID", WITH_GAPS, "index"),
        ("anything", SPARSE, "index"),
        ("anything", RNG.permutation(WITH_GAPS), "index"),
        ("PatientID", RNG.permutation(SPARSE), "index"),
        ("income", RNG.permutation(SPARSE), "feature"),
        ("row", RNG.integers(5, size=60), "feature"),
        ("index", RNG.normal(size=60), "feature"),
        ("row", RNG.permutation(SPARSE), "unclear"),
        ("patient_id", np.arange(60) // 3, "unclear"),
        ("anything", SPARSE[::-1], "unclear"),
        ("anything", np.roll(SPARSE, 1), "unclear"),
    ],
)
def test_values_decide_what_is_an_index(read, name, values, role):
    frame = FRAME.assign(**{name: values})
    if role == "unclear":
        with pytest.raises(InputError, match=f"--keep {name} or --drop {name}"):
            read(frame, label="kind")
    else:
        assert (name in read(frame, label="kind").columns["x_train"]) == (role == "feature")
    assert read(frame, label="kind", keep=name).columns["x_train"] == ("u", "v", name)
    assert read(frame, label="kind", drop=(name, "u")).columns["x_train"] == ("v",)


def test_options_name_columns_that_exist_and_labels_are_no_feature(read):
    with pytest.raises(InputError, match=r"--drop w is no column .* u, v, kind"):
        read(FRAME, label="kind", drop="w")
    with pytest.raises(InputError, match="--label class, --drop class or --keep class"):
        read(FRAME[["u"]].assign(**{"class": np.arange(60) % 2}))


def test_a_model_s_columns_go_by_name_whatever_their_values(read):
    frame = FRAME.assign(number=SPARSE, income=RNG.permutation(SPARSE), day="Monday")
    trained = read(frame, label="kind", drop="day")
    assert trained.columns["x_train"] == ("u", "v", "income")
    copies = frame.sample(frac=1, random_state=0), frame.sort_values("income"), frame[7:8], frame.assign(more="text")
    for copy in copies:
        for later in (copy, copy.drop(columns=["kind", "day"]), copy.rename(columns=str.upper)):
            found = read(later.iloc[:, ::-1], trained)
            assert found.columns["x_train"] == ("income", "v", "u")
            assert np.array_equal(found.arrays["x_train"], copy[["income", "v", "u"]])
            assert found.arrays["names_train"].tolist() == copy["number"].astype(str).tolist()
            assert list(found.arrays.get("y_train", [])) == (
                copy["kind"].tolist() if "kind" in later.columns.str.lower() else []
            )
    with pytest.raises(InputError, match=r"lacks columns .*: v"):
        read(frame.drop(columns="v"), trained)


def test_with_no_header_a_model_s_columns_go_by_their_place(tmp_path):
    def read(frame, trained=None, **options):
        frame.to_csv(tmp_path / "a.csv", index=False, header=False)
        return read_path(DataOptions(data=tmp_path / "a.csv", **options), trained and expected(trained))

    frame = FRAME.assign(number=SPARSE)[["kind", "number", "u", "v"]]
    trained, shuffled = read(frame, label="1"), frame.sample(frac=1, random_state=0)
    for later in (shuffled, shuffled[:1], shuffled.iloc[:, 1:], shuffled.iloc[:, 2:]):
        assert np.array_equal(read(later, trained).arrays["x_train"], later[["u", "v"]])
    with pytest.raises(InputError, match="unclear which it lacks"):
        read(shuffled.drop(columns="number"), trained)


def test_dataframes_of_other_dtypes():
    frame = pd.DataFrame({"size": [1.5, 2.5, 3.0], "count": [2, 1, 2], "colour": ["red", "blue", "red"]})
    for x in (pd.get_dummies(frame), pd.get_dummies(frame).convert_dtypes()):
        dataset = as_dataset((x, frame["colour"].astype("category")))
        assert dataset.train.samples.tolist() == [[1.5, 2, 0, 1], [2.5, 1, 1, 0], [3, 2, 0, 1]]
        assert (dataset.classes, dataset.columns) == (("blue", "red"), (tuple(x.columns),))
    for data, message in (
        (x.where(x["count"] == 2), "empty cell at index 1"),
        (x.assign(day=pd.Timestamp(0)), "--drop day"),
        ((x, frame["colour"].where(frame["count"] == 2).convert_dtypes()), "no label at index 1"),
        ((x[::-1], frame["colour"]), "same index in different orders"),
    ):
        with pytest.raises(InputError, match=message):
            as_dataset(data)


def labels_in(folder, text, table="x\n1.5\n2.5\n0.5\n3.5\n", column=""):
    (folder / "y.csv").write_text(text)
    dataset = load(folder / "a.csv", table, label=f"{folder / 'y.csv'}{column}")
    return " ".join(dataset.classes[k] for k in dataset.train.labels)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (pd.Series([0, 1, 1, 0]).to_csv(), "0 1 1 0"),
        (pd.Series([0, 1, 1, 0]).to_csv(index=False), "0 1 1 0"),
        (pd.Series(list("abba"), [7, 3, 7, 9], name="breed").to_csv(), "a b b a"),
        ("My dogs, 2024\n\nbreed\npug\npug\nlab\npom\n", "pug pug lab pom"),
        ("breed\npug\npug\nlab\npom\n", "pug pug lab pom"),
        ("pom\npug\npug\npug\n", "pom pug pug pug"),
        ("red fox\nred\u00a0fox \n\ngrey fox\nred fox\n\n", "red fox red fox grey fox red fox"),
        ('"x"\n"1" "a"\n"2" "b"\n"3" "NA"\n"4" "a"\n', "a b NA a"),
        ("a\nb\nclass\nb\n", "a b class b"),
        ("name,breed\nRex,a\nBo,b\nRex,a\nAl,b\n", "a b a b"),
        ("n\ny\nn\ny\n", "n y n y"),
        ("label,farm\na,north\nb,north\nb,south\na,south\n", "a b b a"),
    ],
)
def test_a_file_of_labels(tmp_path, text, labels):
    assert labels_in(tmp_path, text) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("breed,farm\na,north\nb,north\nb,south\na,south\n", "breed, farm.*--label FILE:COLUMN"),
        ("label\na\nb\na\n", "has 3, and .* 4"),
        ("id,breed\n1,\n2,\n3,\n4,a\n", "no column of labels"),
        ("grade\n1\n2\n1\n", "has 3, and .* 4"),
        ("a\nb\na\nb\na\n", "has 5, and .* 4"),
        ("n\ny\nn\ny\nn\n", "has 5, and .* 4"),
        ("1\n2\n2\n3\n3\n", "has 5, and .* 4"),
        ("breed\na\n\nb\na\n", "no label in line 3"),
        (pd.Series(["a", "b", "a", None]).to_csv(index=False), "no label in line 5"),
        ('"x"\n"a"\nNA\n"b"\n"a"\n', "no label in line 3"),
    ],
)
def test_a_doubtful_file_of_labels(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path, text)


def test_labels_by_their_column_and_by_the_rows_names(tmp_path):
    text, table = "id,breed,farm\n4,a,n\n2,b,n\n9,c,s\n1,c,s\n3,a,s\n", "id,x\n1,1.5\n2,2.5\n3,0.5\n4,3.5\n"
    assert labels_in(tmp_path, text, table, ":breed") == "c b a a"
    assert labels_in(tmp_path, text, table, ":farm") == "s n s n"
    assert labels_in(tmp_path, pd.Series(list("abba")).to_csv(), table) == "a b b a"
    with pytest.raises(InputError, match="do not pair up by their names, first at 3"):
        labels_in(tmp_path, text.replace("3,", "5,"), table, ":breed")
    (tmp_path / "y.csv").write_text("a,n\nb,n\na,s\nb,s\n")
    np.savetxt(tmp_path / "x.txt", np.ones((4, 2)))
    assert load(tmp_path / "x.txt", label="y.csv:2").train.shapes == ((2,),)
    own = load(tmp_path / "a.csv", PLAIN, label=f"{tmp_path / 'a.csv'}:kind")
    assert (own.train.samples.tolist(), own.classes) == (VALUES, ("a", "b"))


def test_remembered_labels_never_go_to_other_samples(tmp_path):
    def later(needs_labels=False, **options):
        found = read_path(DataOptions(**options), expected(trained), needs_labels=needs_labels)
        return list(found.arrays.get("y_train", []))

    for name, frame in (("tr", FRAME), ("te", FRAME[::-1])):
        frame[["u"]].to_csv(tmp_path / f"1_{name}.csv", index=False)
        frame[["v"]].to_csv(tmp_path / f"2_{name}.csv", index=False)
    FRAME["kind"].to_csv(tmp_path / "labels_tr.csv", index=False)
    trained = read_path(DataOptions(data=tmp_path, sources=("1_tr", "2_tr"), label="labels_tr"))
    assert later(data=tmp_path) == FRAME["kind"].tolist()
    assert later(data=tmp_path, sources=("1_te", "2_te")) == []

    trained = read_path(DataOptions(data=tmp_path / "1_tr.csv", label="labels_tr.csv"))
    assert later(data=tmp_path / "1_te.csv") == []
    FRAME[["u"]][::-1].to_csv(tmp_path / "1_tr.csv", index=False)
    assert later(data=tmp_path / "1_tr.csv") == []
    with pytest.raises(InputError, match=r"another order.*--label"):
        later(True, data=tmp_path / "1_tr.csv")
    FRAME["kind"][::-1].to_csv(tmp_path / "labels_tr.csv", index=False)
    assert later(True, data=tmp_path / "1_tr.csv") == FRAME["kind"][::-1].tolist()


def test_a_program_s_other_samples_do_not_get_training_s_file_of_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME["kind"].to_csv("y.csv")
    x, options = FRAME[["u", "v"]], ReadingOptions(label="y.csv:kind")
    model = expected(read_object(x, options))
    assert read_object(x[["v", "u"]], options, model).arrays["y_train"].tolist() == FRAME["kind"].tolist()
    assert "y_train" not in read_object(x + 1, options, model, needs_labels=False).arrays


def test_an_earlier_release_s_model_keeps_its_classes_and_features(tmp_path):
    frame = FRAME.assign(PatientID=WITH_GAPS, kind=["01", "02"] * 30)
    frame.to_csv(tmp_path / "a.csv", index=False)
    columns = (("u", "v", "PatientID"),)
    reading = {"format": "table", "label": "kind", "sources": None, "columns": columns}
    found = read_path(DataOptions(data=tmp_path / "a.csv"), Expected("/a.csv", reading, ((3,),), columns, ("1", "2")))
    assert (found.columns["x_train"], found.arrays["y_train"].tolist()) == (columns[0], ["1", "2"] * 30)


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
        ({"left": "a,b\n1,2\n,\n5,6\n", "right": "7.5\n\n9.5\n"}, r"labels\.csv has 3, and .* 2"),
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
