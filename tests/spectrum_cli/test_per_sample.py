import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import multiview
from spectrum_studies.trained import encode, predict

CLASSES = ["-1", "007", "=1+1", 'a,"b"']


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def small(once, digits):
    """A run on a file with no test split and awkward class names, which takes only a part of it."""

    def make(folder):
        images, labels = digits.train.samples[:300, 0].numpy(), np.array(CLASSES)[digits.train.labels[:300] % 4]
        np.savez(folder / "data.npz", x_train=images, y_train=labels)
        options = {"views": "L+light,R+heavy", "encoder": "mlp", "latent_dim": 3, "epochs": 2, "least_sigma": 1.0}
        multiview.train(multiview.MultiviewConfig(data=folder / "data.npz", out=folder, train_size=200, **options))

    return once("small classifier", make)


def test_predict_and_encode_agree_with_measure(small):
    data, report = small / "data.npz", multiview.measure(small, components=1)
    truth = np.load(data)["y_train"]

    def right(split):
        table = predict(small, data, split)
        return table["label"] == truth[table["sample"]]

    train, test = encode(small, data, "train"), encode(small, data, "test")
    fitted = train["trained_on"]
    assert right("test").mean() == report.accuracy.test
    assert right("train")[fitted].mean() == report.accuracy.train
    assert right("train")[~fitted].mean() == report.accuracy.validation

    assert np.array_equal(train["spectra"][fitted] > 0, report.spiking.flatten(1))
    assert np.bincount(train["pattern"][fitted]).tolist() == report.evidence.joint.counts.tolist()
    seen = dict(zip(map(bytes, train["spectra"][fitted] > 0), train["pattern"][fitted], strict=True))
    assert test["pattern"].tolist() == [seen.get(bytes(row), -1) for row in test["spectra"] > 0]
    assert len(seen) == report.patterns.count > 3
    assert len(predict(small, data)) == 300


def test_test_samples_alone_and_loose_images_are_named_and_stay_text(cli, small, tmp_path):
    images = (np.load(small / "data.npz")["x_train"][:40] * 255).round().astype(np.uint8)
    np.savez(tmp_path / "new.npz", x_test=images)
    (tmp_path / "loose").mkdir()
    names = [f"={index:02} é.png" for index in range(40)]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(tmp_path / "loose" / name)
    for source in ("new.npz", "loose"):
        result = cli(
            "predict", small, "--data", tmp_path / source, "--split", "test", "--out", tmp_path / f"{source}.csv"
        )
        assert result.code == 0, result.err
    by_index, by_file = rows_of(tmp_path / "new.npz.csv"), rows_of(tmp_path / "loose.csv")
    assert list(by_index[0]) == ["sample", "label", "pattern_count", *(f"p:{name}" for name in CLASSES)]
    assert [row.pop("sample") for row in by_index] == [str(index) for index in range(40)]
    assert [row.pop("sample") for row in by_file] == [f"'{name}" for name in names]
    assert by_index == by_file
    written = {"=1+1": "'=1+1"}
    likeliest = [max(CLASSES, key=lambda name: float(row[f"p:{name}"])) for row in by_file]
    assert Counter(row["label"] for row in by_file) == Counter(written.get(name, name) for name in likeliest)

    for out in ("z.npz", "z.csv"):
        assert cli("encode", small, "--data", tmp_path / "loose", "--out", tmp_path / out).code == 0
    arrays, rows = np.load(tmp_path / "z.npz"), rows_of(tmp_path / "z.csv")
    assert arrays["sample"].tolist() == names
    assert [int(row["pattern"]) for row in rows] == arrays["pattern"].tolist()
    assert np.array_equal(np.float32([[row[f"z:{dim}"] for dim in range(6)] for row in rows]), arrays["spectra"])


def test_patterns_are_numbered_only_on_the_training_data(cli, small, tmp_path):
    data, moved, new = tmp_path / "data.npz", small / "data.npz", tmp_path / "new.npz"
    data.write_bytes(moved.read_bytes())
    np.savez(new, x_test=np.load(data)["x_train"][:5])
    multiview.train(multiview.MultiviewConfig(data=data, out=tmp_path, encoder="mlp", latent_dim=3, epochs=1))
    before = encode(tmp_path, new)
    command = "encode", tmp_path, "--data", new, "--out"
    cli(*command, data, "--overwrite").refuses("also an input")
    cli(*command, tmp_path / "z.txt").refuses(".csv or .npz")
    data.unlink()
    assert "--training-data" in cli(*command, tmp_path / "z.npz").err
    assert set(np.load(tmp_path / "z.npz")) == {"sample", "spectra"}
    cli(*command, tmp_path / "z.npz").refuses("--overwrite")
    cli(*command, tmp_path / "z.npz", "--overwrite", "--training-data", new).refuses("are not in", "new.npz")
    assert cli(*command, tmp_path / "z.npz", "--overwrite", "--training-data", moved).code == 0
    assert np.array_equal(np.load(tmp_path / "z.npz")["pattern"], before["pattern"])


def test_a_vae_predicts_nothing(cli, tmp_path, request):
    vae = request.path.parents[1] / "fixtures" / "v1-vae.pt"
    cli("predict", vae, "--data", "digits", "--out", tmp_path / "a.csv").refuses("no classes", "encode")
