"""A model knows its data: no order, container or copy of it gives a false figure."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import multiview
import spectrum_vae
from mdl_tools import InputError
from spectrum_core.checkpoint import load_checkpoint
from spectrum_studies import certify, compare, encode, predict, record_of, save_record

QUICK = {
    "latent_dim": 4,
    "regularizer": "none",
    "encoder": "mlp",
    "batch_size": 64,
    "learning_rate": 0.01,
    "device": "cpu",
}
COLUMNS, CLASSES = list("abcdef"), np.array(["ant", "bee", "cat"])
pytestmark = pytest.mark.usefixtures("rough_fits")


def trained(data, out, epochs=4, **options):
    is_path = isinstance(data, str | Path)
    config = multiview.MultiviewConfig(data=str(data) if is_path else "mine", out=out, epochs=epochs, **QUICK | options)
    return multiview.train(config, data=None if is_path else data)


def accuracy(path, data=None, **loading):
    return multiview.TrainedClassifier(path, **loading).accuracy(data)


def table(rows, seed=0, signal=1.5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    x = rng.normal(size=(rows, 6)) + signal * np.eye(3, 6)[labels]
    return pandas.DataFrame(x, columns=COLUMNS).assign(kind=CLASSES[labels])


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


@pytest.fixture(scope="module")
def run(once):
    """It has learned its table of 300 rows by heart, so a row that trained would show in any held-out figure."""

    def make(folder):
        trained(saved(table(300, signal=0.5), folder / "t.csv"), folder, label="kind", epochs=40)
        spectrum_vae.train(spectrum_vae.VAEConfig(data=str(folder / "t.csv"), label="kind", **box(folder / "vae")))

    return once("known table", make)


def box(out):
    return {"model": "box", "epochs": 1, "epsilon": 1.0, "device": "cpu", "out": out}


def test_a_file_that_was_sorted_or_cut_keeps_its_split(run, cli, tmp_path):
    data = shutil.copy(run / "t.csv", tmp_path)
    checkpoint = torch.load(run / "ckpt.pt")
    checkpoint["data"]["source"] = str(data)
    torch.save(checkpoint, tmp_path / "ckpt.pt")
    before, frame = accuracy(tmp_path), table(300, signal=0.5)
    assert before.train > 0.9 > 0.7 > before.test
    saved(frame.sort_values(["kind", "a"]), data)
    assert accuracy(tmp_path) == before
    assert compare(tmp_path, bounds=False).runs[0].test_error == 1 - before.test
    saved(frame.drop(encode(run, run / "t.csv", "train")["sample"][3]), data)
    report = cli("measure", tmp_path, "--json").json
    assert (report["accuracy"]["test"], report["test_samples"]) == (before.test, 60)
    assert "1 of the 240 training samples are missing" in " ".join(report["notes"])
    saved(frame, data, float_format="%.3f")
    cli("measure", tmp_path).refuses("were changed", "--training-data")


def test_new_data_is_wholly_held_out_and_wholly_coded(run, cli, tmp_path):
    frame = table(100, seed=1, signal=0.5)
    new = saved(frame, tmp_path / "new.csv")
    report, own = multiview.measure(run, new, components=1), accuracy(run)
    assert (report.test_samples, report.samples, report.accuracy.train) == (100, 216, own.train)
    assert report.accuracy.test == (predict(run, new)["label"] == frame["kind"]).mean()
    assert spectrum_vae.measure(run / "vae", new).held_out.samples == 100
    for number, split in enumerate([[], ["--split", "test"], ["--split", "train"]]):
        coded = cli("compress", run / "vae", "--data", new, *split, "--out", tmp_path / f"{number}.smdl", "--json")
        assert coded.json["samples"] == 100
    mixed = saved(pandas.concat([table(300, signal=0.5)[:50], frame]), tmp_path / "mixed.csv")
    used = int((encode(run, run / "t.csv", "train")["sample"] < 50).sum())
    report = multiview.measure(run, mixed, components=1)
    assert (report.copies, report.test_samples) == (used, 150 - used)


def test_a_table_comes_back_from_a_coded_file_as_it_was_given(run, cli, tmp_path):
    frame = table(20, seed=1)[COLUMNS[::-1]] * np.arange(1, 7)
    arguments = "--data", saved(frame, tmp_path / "new.csv"), "--out", tmp_path / "a.smdl"
    assert cli("compress", run / "vae", *arguments).code == 0
    assert cli("decompress", run / "vae", tmp_path / "a.smdl", "--out", tmp_path / "a.npy").code == 0
    assert np.linalg.norm(np.load(tmp_path / "a.npy") - frame.to_numpy(), axis=1).max() <= 1


def test_a_loaded_model_takes_a_dataframe_by_name(run):
    frame, vae, classifier = table(20, seed=1), spectrum_vae.load(run / "vae"), multiview.load(run)
    x, other_order = frame[COLUMNS].to_numpy(), frame[COLUMNS[::-1]]
    assert vae.encode(other_order).equal(vae.encode(x))
    assert classifier.probabilities([other_order]).equal(classifier.probabilities([x]))
    with pytest.raises(InputError, match="lacks columns that training has: a"):
        classifier.predict([frame[COLUMNS].rename(columns={"a": "z"})])
    again = spectrum_vae.measure_autoencoder(vae, table(300, signal=0.5).sort_values("a")[COLUMNS])
    assert again.held_out == spectrum_vae.measure(run / "vae").held_out


def contained(container, folder, frame, views, classes):
    """`frame`'s two views, in the given orders of their columns, of the views and of the classes."""
    labels = frame["kind"].to_numpy(str)
    if container == "DataFrame":
        return {f"x_train_{name}": frame[columns] for name, columns in views.items()} | {"y_train": labels}
    if container == "tables":
        for name, columns in views.items():
            saved(frame[columns], folder / f"{name}.csv")
        saved(frame[["kind"]], folder / "labels.csv")
        return spectrum_vae.DataOptions(data=str(folder), sources=tuple(views), label="labels")
    arrays = {f"x_train_{name}": frame[sorted(columns)].to_numpy() for name, columns in views.items()}
    arrays |= {"y_train": np.array([classes.index(label) for label in labels]), "classes": np.array(classes)}
    if container == "npz":
        np.savez(folder / "data.npz", **arrays)
        return folder / "data.npz"
    for key, array in arrays.items():
        np.save(folder / key, array)
    return folder


VIEWS, CONTAINERS = {"left": list("abc"), "right": list("def")}, ["DataFrame", "tables", "npz", "npy"]


@pytest.fixture(scope="module")
def two_views(tmp_path_factory):
    """For each container that training may have had: a run, and what it gives on its unchanged data."""
    runs = {}
    for container in CONTAINERS[:3]:
        folder = tmp_path_factory.mktemp("views")
        data = contained(container, folder, table(120), VIEWS, list(CLASSES))
        options = {"sources": data.sources, "label": data.label} if container == "tables" else {}
        out = tmp_path_factory.mktemp("run")
        path = trained(data.data if options else data, out, least_sigma=1.0, **options)
        runs[container] = path, accuracy(path, data), predict(path, data), data
    return runs


@settings(max_examples=12, phases=[Phase.generate])
@given(
    st.sampled_from(CONTAINERS[:3]),
    st.sampled_from(CONTAINERS),
    st.randoms(use_true_random=False),
    st.permutations(list(CLASSES)),
)
def test_no_order_and_no_container_changes_a_result(two_views, tmp_path_factory, first, container, random, classes):
    path, wanted, predicted, original = two_views[first]
    views = {name: random.sample(VIEWS[name], 3) for name in random.sample(sorted(VIEWS), 2)}
    if first == "npz":  # an array names no columns
        views = {name: sorted(columns) for name, columns in views.items()}
    rows = random.sample(range(120), 120)
    data = contained(container, tmp_path_factory.mktemp("again"), table(120).iloc[rows], views, classes)
    assert accuracy(path, data) == wanted
    found = predict(path, data)
    assert found.classes == predicted.classes
    np.testing.assert_allclose(found["probabilities"], predicted["probabilities"][rows], atol=1e-6)

    new, folders = table(40, seed=1), [tmp_path_factory.mktemp("new") for _ in range(2)]
    as_trained = contained(first, folders[0], new, VIEWS, list(CLASSES))
    changed = contained(container, folders[1], new[::-1], views, classes)
    assert accuracy(path, changed, training_data=original) == accuracy(path, as_trained, training_data=original)


def test_views_of_other_names_are_refused(two_views):
    x = table(20, seed=1)[COLUMNS].to_numpy()
    with pytest.raises(InputError, match=r"the views one, two, and the model left, right; .* --sources"):
        predict(two_views["npz"][0], {"x_test_one": x[:, :3], "x_test_two": x[:, 3:]})


def test_a_folder_of_tables_predicts_one_table_in_another_order(tmp_path):
    (folder := tmp_path / "data").mkdir()
    saved(table(90, signal=8), folder / "train.csv")
    saved(new := table(30, seed=1, signal=8), folder / "test.csv")
    path = trained(folder, tmp_path / "run", label="kind", epochs=20)
    for data in (saved(new[["kind", *COLUMNS[::-1]]], tmp_path / "new.csv"), new[COLUMNS[::-1]]):
        assert (predict(path, data)["label"] == new["kind"]).all()


def test_classes_go_by_name_in_a_file_that_lacks_one(tmp_path):
    labels, names = np.arange(120) % 4 + 1, np.array(list("wxyz"))
    x = np.random.default_rng(0).normal(size=(120, 4)) + 8 * np.eye(4)[labels - 1]
    np.savez(tmp_path / "a.npz", x_train=x[:80], y_train=labels[:80], classes=names)
    path = trained(tmp_path / "a.npz", tmp_path, epochs=20, latent_dim=16)
    for lacking in (1, 4):
        rows = 80 + np.flatnonzero(labels[80:] != lacking)
        np.savez(tmp_path / "b.npz", x_train=x[rows], y_train=labels[rows], classes=names)
        assert accuracy(path, tmp_path / "b.npz").test == 1


def test_new_data_is_scaled_as_in_training_or_refused(run, tmp_path):
    rng = np.random.default_rng(0)
    for folder, count in (("old", 12), ("new", 4)):
        for name, level in (("dark", 3000), ("light", 11000)):
            (tmp_path / folder / name).mkdir(parents=True)
            for k, pixels in enumerate(rng.integers(level, level + 3000, size=(count, 8, 8), dtype=np.uint16)):
                Image.fromarray(pixels).save(tmp_path / folder / name / f"{k}.png")
    path = trained(tmp_path / "old", tmp_path / "run", epochs=20, pixel_range=(0, 16383))
    assert accuracy(path, tmp_path / "new").test == 1

    x = table(50, seed=1)[COLUMNS]
    with pytest.raises(InputError, match="far outside"):
        predict(run, x + 9)
    assert len(predict(run, pandas.concat([x, x[:1] * 999]))) == 51  # one outlier is no other scale
    for other_scale, cause in (
        (x * 255, "far outside"),
        (x / 255, "another scale"),
        (x.assign(c=x.c + 99), "column c"),
    ):
        with pytest.raises(InputError, match=cause):
            predict(run, other_scale)
    with pytest.raises(InputError, match="--pixel-range 0 16"):
        trained((rng.integers(17, size=(20, 8, 8), dtype=np.uint8), np.arange(20) % 2), tmp_path / "dark")


def test_a_result_does_not_depend_on_the_neighbours(classifier_path, digits):
    for x in (digits.test.samples[:80], digits.test.samples[:80].flip(3)):  # its own test samples, and new ones
        whole, part = (predict(classifier_path, samples)["probabilities"] for samples in (x, x.flip(0)[:30]))
        np.testing.assert_allclose(part, whole[::-1][:30], atol=1e-5)
    model = multiview.load(classifier_path)
    torch.testing.assert_close(model.probabilities([x.flip(0)] * 2), model.probabilities([x] * 2).flip(0))


def test_runs_on_other_data_are_never_ranked_or_paired(cli, tmp_path):
    for name, seed, beta in (("a", 0, 0.1), ("b", 0, 0.2), ("c", 1, 0.3)):
        (folder := tmp_path / "runs" / name).mkdir(parents=True)
        frame = table(60, seed)
        data = saved(frame[::-1] if name == "b" else frame, folder / ("renamed.csv" if name == "b" else "data.csv"))
        trained(data, folder, label="kind", epochs=1, regularizer="l2", beta=beta)
        spectrum_vae.train(spectrum_vae.VAEConfig(data=str(data), label="kind", **box(tmp_path / name)))
    save_record(record_of(tmp_path / "runs" / "c", bounds=False), tmp_path / "runs" / "saved")
    result = compare(tmp_path / "runs", bounds=False)
    assert [run.options["data"] for run in result.runs] == ["data.csv"] * 2
    assert list(result.left_out) == [str(tmp_path / "runs" / "c"), str(tmp_path / "runs" / "c" / "ckpt.pt")][::-1]

    spectrum_vae.measure(tmp_path / "c").write_json(tmp_path / "c.json")
    for other in (tmp_path / "c", tmp_path / "c.json"):
        printed = cli("measure", tmp_path / "a", other).out
        assert ("not ranked together" in printed, "Ranking" in printed) == (True, False)
    assert "Ranking" in cli("measure", tmp_path / "a", tmp_path / "b").out


def test_a_certificate_counts_rounded_training_rows_as_errors(run, tmp_path):
    found = certify(run, saved(table(300, signal=0.5), tmp_path / "again.csv", float_format="%.6f"))
    assert found.repeats == 240
    assert min(found.bound, found.head.bound) > 0.8


@pytest.mark.parametrize("noise", [0, 0.01])
def test_copies_never_count_as_successes(noise, tmp_path):
    """The labels are random, so no model can be right on more than about half of new samples."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 10)), rng.integers(2, size=200)
    rows = rng.permutation(np.concatenate([np.repeat(np.arange(60), 6), np.arange(60, 200)]))
    data = x[rows] + noise * rng.normal(size=(500, 10)), y[rows]
    path = trained(data, tmp_path, epochs=40, train_size=300)
    used, held_out = (encode(path, data, split)["sample"] for split in ("train", "test"))
    copies = np.isin(rows[held_out], rows[used])
    is_right = predict(path, data, "test")["label"] == y[rows[held_out]].astype(str)
    report = multiview.measure(path, data, components=1)
    assert (report.copies, report.test_samples) == (copies.sum(), 100 - copies.sum())
    assert is_right.mean() > 0.75 > 0.65 > report.accuracy.test == is_right[~copies].mean()
    assert report.accuracy_with_copies == pytest.approx(is_right.mean())
    assert f"leaving out {copies.sum()} copies" in report.blocks()[0].text
    assert report.accuracy.validation == pytest.approx(load_checkpoint(path).history[-1]["validation_accuracy"])
    certificate = certify(path, training_data=data)
    assert min(certificate.bound, certificate.head.bound) > 0.5


def test_where_every_held_out_sample_is_a_copy_no_figure_is_given(cli, tmp_path):
    labels = np.arange(60) % 3
    np.savez(tmp_path / "a.npz", x_train=np.eye(3)[labels], y_train=labels)
    report = cli("measure", trained(tmp_path / "a.npz", tmp_path, epochs=1), "--json").json
    assert (report["accuracy"]["test"], report["gap"], report["bounds"]["tail"], report["copies"]) == (*[None] * 3, 12)
    vae = spectrum_vae.train(spectrum_vae.VAEConfig(data=str(tmp_path / "a.npz"), **box(tmp_path / "vae")))
    result = cli("measure", vae, "--json", "--report", tmp_path / "page.html")
    assert (result.json["held_out"]["samples"], result.json["held_out"]["known_pattern"]) == (0, None)
    (tmp_path / "saved.json").write_text(result.out)
    assert "nothing is known of new samples" in cli("measure", tmp_path / "saved.json").out


def test_blank_readings_are_certified_as_they_are(tmp_path):
    """30% of the draws are one blank reading with a random label, so the true error is at least 15%."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1200)
    x = (rng.normal(size=(1200, 4)) + 9 * y[:, None] + 3) * (rng.random((1200, 1)) > 0.3)
    path = trained((x[:600], y[:600]), tmp_path, 15, train_size=200)
    for data in (None, (x[600:], y[600:])):
        found = certify(path, data, training_data=(x[:600], y[:600]))
        assert 0.15 < found.head.bound < found.bound < 0.6
        assert "remove" not in " ".join(found.notes)


def test_a_part_of_a_sorted_file_is_certified_under_the_classes_of_training(tmp_path):
    """The features are noise, and the true error is 2/3 whatever the model does."""
    path = trained(saved(table(150, signal=0), tmp_path / "t.csv"), tmp_path, label="kind", epochs=1)
    quarter = table(1600, seed=1, signal=0).sort_values("kind")[:400]
    found = certify(path, saved(quarter, tmp_path / "quarter.csv"))
    assert (found.error, found.bound > 2 / 3, found.head.bound > 2 / 3) == (0, True, True)


def test_the_rows_take_at_most_16_bytes_each(tmp_path):
    def size(rows):
        frame = table(rows)
        return trained((frame[COLUMNS], frame["kind"]), tmp_path / str(rows), 1, train_size=100).stat().st_size

    assert 8 * 4500 < size(5000) - size(500) <= 16 * 4500


def test_the_head_keeps_full_precision_wherever_it_runs(run, monkeypatch):
    seen, forward = set(), torch.nn.Linear.forward
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda *a: seen.add(precision()) or forward(*a))
    precision = torch.get_float32_matmul_precision
    torch.set_float32_matmul_precision("high")
    try:
        predict(run, run / "t.csv")
        certify(run, split="test")
        multiview.load(run).predict([torch.zeros(2, 6)])
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {"highest"}


def test_other_files_of_the_training_folder_are_new_samples(tmp_path):
    for split, frame in (("tr", table(60)), ("te", table(25, seed=1))):
        for name, columns in {"1": list("abc"), "2": list("def"), "labels": ["kind"]}.items():
            saved(frame[columns], tmp_path / f"{name}_{split}.csv", header=False)
    path = trained(tmp_path, tmp_path.with_name("run on views"), 1, sources=("1_tr", "2_tr"), label="labels_tr")
    new = {"data": str(tmp_path), "sources": ("1_te", "2_te")}
    assert len(predict(path, spectrum_vae.DataOptions(**new))) == 25
    assert multiview.measure(path, spectrum_vae.DataOptions(**new, label="labels_te"), components=1).test_samples == 25


@pytest.mark.parametrize("change", [lambda x: 2 * x, lambda x: x + 0.7, lambda x: x.assign(a=3 * x.a)])
def test_the_training_data_altered_as_a_whole_is_not_new(run, change):
    frame = table(300, signal=0.5).sample(frac=1, random_state=0)
    altered = change(frame[COLUMNS]), frame["kind"]
    for use in (accuracy, certify):
        with pytest.raises(InputError, match="altered copy of the model's training data"):
            use(run, altered)


def test_training_data_under_other_labels_is_refused(run):
    frame = table(300, signal=0.5)
    with pytest.raises(InputError, match="other labels than the model was trained on"):
        accuracy(run, (frame[COLUMNS], frame["kind"].replace({"ant": "bee", "bee": "ant"})))


def test_rows_of_one_category_are_no_copies_of_each_other(tmp_path):
    rng = np.random.default_rng(0)
    x = np.hstack([np.eye(30)[rng.integers(30, size=1000)], rng.normal(size=(1000, 2))])
    data = x, x[:, -1] > 0
    trained_model = multiview.TrainedClassifier(trained(data, tmp_path, 1))
    assert trained_model.data.splits(data).copies <= 1
    as_a_spreadsheet_writes_them = x, np.where(data[1], "TRUE", "FALSE")
    assert trained_model.accuracy(as_a_spreadsheet_writes_them) == trained_model.accuracy(data)


def test_the_classes_of_a_torch_dataset_go_by_name(tmp_path):
    def named(frame):
        names = sorted(set(frame["kind"]))
        labels = torch.tensor([names.index(name) for name in frame["kind"]])
        dataset = torch.utils.data.TensorDataset(torch.tensor(frame[COLUMNS].to_numpy()), labels)
        dataset.classes = names
        return dataset

    own, new = named(table(90, signal=8)), table(40, seed=1, signal=8).query("kind != 'ant'")
    path = trained(own, tmp_path, 20, latent_dim=16)
    for data in (named(new), (new[COLUMNS].to_numpy(), new["kind"])):
        assert accuracy(path, data, training_data=own).test == 1
