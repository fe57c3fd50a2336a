import math
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
import scipy
import torch

import multiview
import spectrum_vae
from mdl_tools import InputError, certify_predictions
from spectrum_core.data import Split
from spectrum_studies import certify, encode, predict
from spectrum_studies.trained import load
from spectrum_studies.unseen import unseen_samples

QUICK = {"encoder": "mlp", "latent_dim": 8, "epochs": 4, "regularizer": "none", "device": "cpu"}
POOL, SIZE = 900, 300


@pytest.fixture(scope="module")
def images(digits):
    """uint8 images and their labels: the first `POOL` are the run's file, and the others are new."""
    return (digits.train.samples[:, 0] * 255).round().byte().numpy(), digits.train.labels.numpy()


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


def trained(data, out, **options):
    return multiview.train(multiview.MultiviewConfig(data=str(data), out=out, **QUICK | options))


@pytest.fixture(scope="module")
def run(once, images):
    def make(folder):
        x, y = images
        splits = {"x_train": x[:POOL], "y_train": y[:POOL], "x_test": x[-200:], "y_test": y[-200:]}
        trained(saved(folder / "data.npz", **splits), folder, train_size=SIZE, head="patterns", batch_size=32)

    return once("certified", make)


@pytest.fixture(scope="module")
def used(run):
    """The rows that the run trained on, and those that it validated on, by another route than `certify` takes."""
    table = encode(run, run / "data.npz", "train")
    return table["sample"][table["trained_on"]], table["sample"][~table["trained_on"]]


def plain_nats(found):
    return (found["patterns"] * math.log(found["classes"]) + math.log(found["choices"] / 0.05)) / found["n"]


def kl(found):
    return scipy.stats.entropy([found["error"], 1 - found["error"]], [found["bound"], 1 - found["bound"]])


def test_the_rows_that_train_size_left_out(cli, run, used, images, tmp_path):
    rows = unseen_samples(load(run).data, None).rows.samples.names
    assert sorted([*rows, *used[0], *used[1]]) == list(range(POOL))
    found = cli("certify", run, "--json", "--report", tmp_path / "page.html").json
    assert (found["n"], found["classes"], found["stratified"]) == (POOL - SIZE, 10, True)
    assert (found["choices"], found["patterns"]) == (len(found["curve"]), len(found["cells"]))
    assert kl(found) > 1.2 * plain_nats(found)  # a split by class costs more than independent draws
    page = (tmp_path / "page.html").read_text("utf-8")
    for words in ("<img", "Clopper-Pearson", f"at most {math.ceil(found['bound'] * 1e4) / 100:.2f}%"):
        assert words in page

    x, y = images
    left = saved(tmp_path / "left.npz", x_train=x[rows], y_train=y[rows])
    assert cli("certify", run, "--data", left, "--json").json["bound"] == found["bound"]
    predictions = predict(run, left)["probabilities"].argmax(1)
    bound = certify_predictions(predictions, y[rows], 10, class_counts=np.bincount(y[:POOL]))
    assert found["head"] == pytest.approx({"error": (predictions != y[rows]).mean(), "bound": bound})
    relabelled = saved(tmp_path / "relabelled.npz", x_train=x[rows], y_train=9 - y[rows])
    cli("certify", run, "--data", relabelled).refuses("split by class", "other labels")


def test_new_samples_get_the_plain_bound(cli, run, images, tmp_path):
    x, y = (array[POOL:] for array in images)
    found = cli("certify", run, "--data", saved(tmp_path / "new.npz", x_train=x, y_train=y), "--json").json
    assert (found["n"], found["stratified"], kl(found)) == (len(x), False, pytest.approx(plain_nats(found)))
    alone = saved(tmp_path / "alone.npz", x_test=x, y_test=y)
    assert cli("certify", run, "--data", alone, "--json").json["bound"] == found["bound"]
    found = cli("certify", run, "--split", "test", "--json").json
    assert (found["n"], found["stratified"], kl(found)) == (200, False, pytest.approx(plain_nats(found)))


def test_the_certified_predictor_with_some_classes_missing(run, images, tmp_path):
    x, y = (array[POOL:][images[1][POOL:] > 4] for array in images)
    new = saved(tmp_path / "new.npz", x_train=x, y_train=y)
    found, strict = certify(run, new), certify(run, new, nearest=False)
    assert (found.predict(encode(run, new)["spectra"]).numpy() != y).mean() == pytest.approx(found.error)
    assert found.head.error == pytest.approx((predict(run, new)["label"] != y.astype(str)).mean())
    assert (found.classes, found.stratified, 0.5 < found.bound <= strict.bound) == (10, True, True)
    assert "<img" in found._repr_html_()


@pytest.mark.parametrize("which", [0, 1], ids=["trained on", "validated on"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_one_copy_in_another_file_counts_as_an_error(cli, run, used, images, tmp_path, which, dtype):
    x, y = (array[POOL:].copy() for array in images)
    x[17] = images[0][used[which][0]]  # under whatever label stood there
    x = x if dtype is np.uint8 else (x / 255).astype(dtype)
    other = saved(tmp_path / "other.npz", x_train=x, y_train=y)
    assert unseen_samples(load(run).data, other).repeats.nonzero().tolist() == [[17]]


def test_a_run_that_used_every_sample(cli, classifier_path, vae_path):
    for path in (classifier_path, vae_path):
        cli("certify", path).refuses("all 1,437", "--train-size 718", "--split test")
        cli("certify", path, "--data", "digits").refuses("all 1,437")
    found = cli("certify", classifier_path, "--split", "test", "--json").json
    assert (found["n"], "L+light,R+light" in found["notes"][0]) == (360, True)
    assert "vacuous" in cli("certify", vae_path, "--split", "test").out


def test_training_data_that_cannot_be_checked(cli, images, tmp_path):
    x, y = images
    data = saved(tmp_path / "data.npz", x_train=x[:POOL], y_train=y[:POOL])
    new = saved(tmp_path / "new.npz", x_train=x[POOL:], y_train=y[POOL:])
    path = trained(data, tmp_path / "run", train_size=SIZE, epochs=1)
    found, seeded_split = certify(path), certify(path, split="test")
    assert (found.n, seeded_split.n, seeded_split.stratified) == (720 - SIZE, 180, True)
    moved = shutil.move(data, tmp_path / "moved.npz")
    for arguments in ([], ["--data", new]):
        cli("certify", path, *arguments).refuses("is not at", "--training-data")
    cli("certify", path, "--data", new, "--training-data", new).refuses("300 of the 300", "unchanged")
    assert cli("certify", path, "--data", new, "--training-data", moved, "--json").json["n"] == len(x) - POOL
    assert certify(path, moved).bound == certify(path, training_data=moved).bound == found.bound
    saved(data, x_train=x[:POOL][::-1], y_train=y[:POOL][::-1])
    assert certify(path).bound == found.bound
    saved(data, x_train=x[100:POOL], y_train=y[100:POOL])
    cli("certify", path).refuses("were changed", "--training-data")


def test_repeats_count_as_errors_however_many(cli, images, tmp_path):
    x, y = (array.copy() for array in images)
    x[-1], x[-2] = x[0], x[-3]
    data = saved(tmp_path / "data.npz", x_train=x[:SIZE], y_train=y[:SIZE], x_test=x[SIZE:], y_test=y[SIZE:])
    path = trained(data, tmp_path / "run", epochs=1)
    found = certify(path, split="test")
    wrong = found.predict(encode(path, data)["spectra"]).numpy() != y[SIZE:]
    assert (found.repeats, found.error) == (2, pytest.approx((wrong[:-2].sum() + 2) / found.n))
    assert "count as errors" in found.notes[0]
    twice = saved(tmp_path / "twice.npz", x_train=np.tile(x[SIZE:POOL], (2, 1, 1)), y_train=np.tile(y[SIZE:POOL], 2))
    found = certify(path, twice)
    assert (found.n, found.repeats, found.head.bound > 0.5) == (1200, 600, True)


def test_a_vae_whose_data_had_no_labels(cli, images, tmp_path):
    x, y = images
    data = saved(tmp_path / "data.npz", x_train=x)
    path = spectrum_vae.train(
        spectrum_vae.VAEConfig(model="box", data=str(data), out=tmp_path, train_size=SIZE, epochs=1)
    )
    cli("certify", path).refuses("labels", "--data")
    found = cli("certify", path, "--data", saved(tmp_path / "labelled.npz", x_train=x, y_train=y), "--json").json
    assert (found["n"], found["stratified"], found["head"]) == (1150 - SIZE, False, None)
    assert kl(found) == pytest.approx(plain_nats(found))


def test_features_from_python_with_absent_views(tmp_path):
    labels, present = torch.randint(2, (600,)), torch.ones(600, 2, dtype=torch.bool)
    present[::3, 1] = False
    views = tuple((torch.randn(600, 4) + 3 * labels[:, None]) * present[:, k, None] for k in range(2))
    samples = Split(views, labels, present=present)
    config = multiview.MultiviewConfig(data="mine", out=tmp_path, train_size=200, batch_size=16, **QUICK)
    path = multiview.train(config, data=samples)
    with pytest.raises(InputError, match="training_data"):
        certify(path)
    found = certify(path, training_data=samples)
    assert (found.n, found.head.bound < found.bound < 0.25, "absent" in found.notes[-1]) == (280, True, True)
    with pytest.raises(InputError, match="under other labels"):
        certify(path, replace(samples, labels=1 - labels)[torch.randperm(600)], training_data=samples)


def test_copies_in_a_table_and_data_that_stays_on_disk(cli, tmp_path):
    labels = torch.randint(2, (500,)).numpy()
    x = torch.randn(500, 4).numpy() + 3 * labels[:, None].astype(np.float32)
    (folder := tmp_path / "mapped").mkdir()
    np.save(folder / "x_train.npy", x[:300])
    np.save(folder / "y_train.npy", labels[:300])
    path = trained(folder, tmp_path / "run", train_size=100, memory_limit=1e-9)
    assert not unseen_samples(load(path).data, None).rows.samples.in_memory
    assert certify(path).n == 140
    table = pandas.DataFrame(x, columns=list("abcd")).assign(kind=labels)
    table.to_csv(tmp_path / "all.csv", index=False)
    table[300:].to_csv(tmp_path / "new.csv", index=False)
    assert cli("certify", path, "--data", tmp_path / "all.csv", "--label", "kind", "--json").json["n"] == 340
    assert cli("certify", path, "--data", tmp_path / "new.csv", "--label", "kind", "--json").json["n"] == 200


def test_mistakes(cli, run, images, tmp_path):
    x, y = (array[POOL:] for array in images)
    cli("certify", run, "--delta", 1).refuses("delta")
    cli("certify", run, "--report", run / "page.txt").refuses(".html")
    cli("certify", run, "--data", saved(tmp_path / "a.npz", x_train=x, y_train=y + 1)).refuses("lacks: 10")
    cli("certify", run, "--data", saved(tmp_path / "b.npz", x_train=x[:, :7], y_train=y)).refuses("1×7×8")
