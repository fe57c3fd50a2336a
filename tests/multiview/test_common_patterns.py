"""The pattern penalty, and what is reported of the patterns, against counts that are made here by hand."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score

import multiview
import spectrum_studies
from mdl_tools import InputError
from multiview import MultiviewConfig
from multiview.pattern_penalty import CODE_GAIN, spectrum_nats
from spectrum_core.checkpoint import load_checkpoint, save_checkpoint

pytestmark = pytest.mark.usefixtures("rough_plots")
CLASSES = np.array(["=cat", "<b>dog</b>", "$owl$"])


def clusters(count, seed):
    labels = np.arange(count) % 3
    return np.random.default_rng(seed).normal(size=(count, 6)) + 2.5 * np.eye(6)[labels], CLASSES[labels]


def train(folder, **options):
    (x, y), (x_test, y_test) = clusters(450, 0), clusters(240, 1)
    np.savez(folder / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    options = {"latent_dim": 12, "epochs": 12, "learning_rate": 0.01, "device": "cpu"} | options
    return multiview.train(MultiviewConfig(data=str(folder / "data.npz"), out=folder, **options))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), pattern_penalty=0.003)


@pytest.fixture(scope="module")
def by_hand(run):
    data = run.parent / "data.npz"
    training, test = (spectrum_studies.encode(run, data, split) for split in ("train", "test"))
    seen = Counter(map(bytes, training["spectra"][training["trained_on"]] > 0))
    return seen, list(map(bytes, test["spectra"] > 0)), spectrum_studies.predict(run, data)


def test_the_pattern_part_is_a_complete_code_and_each_value_adds_its_price():
    config = MultiviewConfig(data="", out="", latent_dim=3, value_nats=0.7)
    gates = torch.tensor(list(itertools.product([0.0, 1.0], repeat=3)))
    code, labels = torch.randn(2, 1, 3, generator=torch.Generator().manual_seed(0)) / CODE_GAIN, torch.ones(8).long()
    mu = 40 * gates[:, None] - 20
    free = spectrum_nats(code, mu, labels, replace(config, value_nats=0))
    assert float((-free).exp().sum()) == pytest.approx(1)
    torch.testing.assert_close(spectrum_nats(code, mu, labels, config), free + 0.7 * gates.sum(1))
    torch.testing.assert_close(spectrum_nats(code, mu, labels, replace(config, head="patterns")), free)


def test_the_default_patterns_carry_the_class_better_than_with_no_penalty(tmp_path_factory):
    def measured(**options):
        return multiview.measure(train(tmp_path_factory.mktemp("run"), latent_dim=64, **options), components=1)

    default, control = measured(), measured(recipe="standard")
    assert default.patterns.adjusted_mutual_information > control.patterns.adjusted_mutual_information + 0.2
    assert default.accuracy.test > control.accuracy.test - 0.03
    rates = control.spiking[:, 0].double().mean(0)
    assert (control.views[0].used_dims, control.views[0].stuck_dims) == ((rates > 0).sum(), (rates >= 0.95).sum())


def test_common_patterns_and_their_control(cli, run, by_hand):
    (seen, patterns, predicted), labels = by_hand, clusters(240, 1)[1]
    report = cli("measure", run, "--json", "--components", 1).json
    counts, is_wrong = np.array([seen[pattern] for pattern in patterns]), predicted["label"] != labels
    is_common = counts >= 405 / 100
    surest = np.argsort(-predicted["probabilities"].max(1), kind="stable")[: is_common.sum()]
    assert 0 < (counts == 0).sum() < (~is_common).sum() < 240
    assert report["common_patterns"] == pytest.approx(
        {
            "least_count": 4.05,
            "share": is_common.mean(),
            "error": is_wrong[is_common].mean(),
            "error_elsewhere": is_wrong[~is_common].mean(),
            "error_by_confidence": is_wrong[surest].mean(),
            "unseen_share": (counts == 0).mean(),
            "adjusted_mutual_information": adjusted_mutual_info_score(labels, [p.hex() for p in patterns]),
        }
    )
    first, (commonest, count) = report["commonest_patterns"][0], seen.most_common(1)[0]
    has_it = np.array([pattern == commonest for pattern in patterns])
    assert (first["count"], first["dims"]) == (count, [np.flatnonzero(list(commonest)).tolist()])
    assert (first["held_out"], first["error"]) == (has_it.sum(), pytest.approx(is_wrong[has_it].mean()))

    training = spectrum_studies.encode(run, run.parent / "data.npz", "train")
    members = training["trained_on"] & (training["pattern"] == 0)
    spectra, names = training["spectra"][members], training["sample"][members]
    assert first["typical"] == names[np.linalg.norm(spectra - spectra.mean(0), axis=1).argsort()[:3]].tolist()
    assert first["classes"] == {name: n / count for name, n in Counter(clusters(450, 0)[1][names]).items()}


def test_the_page_shows_the_patterns_with_their_classes_as_text(cli, run, tmp_path):
    assert cli("measure", run, "--components", 1, "--report", tmp_path / "report.html").code == 0
    page = (tmp_path / "report.html").read_text()
    assert ("Error by confidence" in page, "&lt;b&gt;dog" in page, "<b>dog" in page) == (True, True, False)


def test_predict_counts_patterns_without_the_training_data(run, by_hand, tmp_path):
    seen, patterns, predicted = by_hand
    counts, checkpoint = [seen[pattern] for pattern in patterns], load_checkpoint(run)
    assert predicted["pattern_count"].tolist() == counts

    def counted(**changes):
        save_checkpoint(replace(checkpoint, **changes), tmp_path / "ckpt.pt")
        return spectrum_studies.predict(tmp_path, clusters(240, 1)[0])

    moved = checkpoint.data | {"source": str(tmp_path / "gone.npz")}
    assert counted(data=moved)["pattern_count"].tolist() == counted(patterns=None)["pattern_count"].tolist() == counts
    neither = counted(data=moved, patterns=None)
    assert ("pattern_count" in neither.columns, "--training-data" in neither.notes[-1]) == (False, True)


def test_the_stored_patterns_are_of_the_views_that_measure_sees(tmp_path):
    options = {"views": "L+heavy,light", "fresh_views": True, "epochs": 2, "latent_dim": 4, "train_size": 200}
    path = multiview.train(MultiviewConfig(data="digits", out=tmp_path, encoder="mlp", device="cpu", **options))
    counted = multiview.TrainedClassifier(path).encoded_run().patterns
    assert len(counted) > 5
    assert load_checkpoint(path).patterns["counts"].equal(counted.counts)


def test_a_comparison_has_the_unseen_share_and_its_control(run, by_hand):
    seen, patterns, predicted = by_hand
    (found,) = spectrum_studies.compare([run], bounds=False, cache=False).runs
    assert found.measures["unseen_share"] == pytest.approx(np.mean([pattern not in seen for pattern in patterns]))
    assert found.measures["mean_doubt"] == pytest.approx(1 - predicted["probabilities"].max(1).mean(), abs=1e-6)


def test_the_unseen_share_of_your_own_activations():
    def record(test_activations):
        columns = dict.fromkeys(["train_labels", "train_predictions", "test_labels", "test_predictions"], (0, 1, 1))
        layers = {"a": np.array([[1, 0], [0, 1], [0, 1]]), "b": np.array([[1], [1], [0]])}
        return spectrum_studies.run_record("mine", layers, test_activations=test_activations, **columns)

    found = record({"b": np.array([[5], [0], [0]]), "a": np.array([[2, 0], [2, 0], [0, 3]])})
    assert math.isclose(found.measures["unseen_share"], 1 / 3)
    with pytest.raises(InputError, match="test_activations"):
        record({"a": np.ones((3, 2))})
