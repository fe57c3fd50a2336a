"""Training to a fixed loss, label noise, and high thresholds."""

from dataclasses import replace

import pytest
import torch

import multiview
from mdl_tools import InputError
from multiview import MultiviewConfig
from multiview.classifier import Classifier
from multiview.task import with_label_noise
from spectrum_core.checkpoint import load_checkpoint


def config(out="", **options):
    small = {"data": "digits", "encoder": "mlp", "train_size": 200, "latent_dim": 8, "regularizer": "none"}
    return MultiviewConfig(**{**small, "out": out, "device": "cpu", **options})


class Notes(multiview.Observer):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def test_a_run_ends_at_the_first_epoch_under_the_loss_and_resumes_exactly(tmp_path, ctrl_c):
    options = config(tmp_path / "whole", until_loss=0.1, label_noise=0.2, train_size=80, learning_rate=0.005)
    whole = load_checkpoint(multiview.train(options))
    *before, last = (row["train_cross_entropy"] for row in whole.history)
    assert whole.finished
    assert last < 0.1 <= min(before)

    run = multiview.TrainedClassifier(options.out).encoded_run()
    probabilities = run.model.head.mean_probabilities(run.train.mu, run.train.sigma)
    assert float(torch.nn.functional.nll_loss(probabilities.log(), run.train.labels)) == pytest.approx(last, rel=1e-3)
    assert run.accuracy.train > 0.97 > 0.9 > run.accuracy.test

    broken = replace(options, out=tmp_path / "broken")
    with pytest.raises(KeyboardInterrupt):
        multiview.train(broken, ctrl_c(7))
    resumed = load_checkpoint(multiview.train(replace(broken, resume=True)))
    assert resumed.step == whole.step
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)


def test_a_run_that_does_not_get_there_says_so(tmp_path):
    checkpoint = load_checkpoint(multiview.train(config(tmp_path, until_loss=1e-4, epochs=3), observer := Notes()))
    assert (checkpoint.finished, len(checkpoint.history)) == (True, 3)
    assert "not under 0.0001" in observer.notes[-1]


def test_label_noise_changes_its_share_of_the_fitted_rows_to_every_other_class():
    labels, fitted = torch.arange(2000) % 4, torch.arange(1000, 2000)
    some, more = (with_label_noise(labels, fitted, 4, share, 0) for share in (0.1, 0.6))
    assert [int((noisy != labels).sum()) for noisy in (some, more)] == [100, 600]
    assert more[:1000].equal(labels[:1000])
    assert more[some != labels].equal(some[some != labels])
    assert ((more - labels) % 4).bincount()[1:].tolist() == pytest.approx([200] * 3, abs=40)


@pytest.mark.parametrize(
    "options", [{"label_noise": 1}, {"until_loss": 0}, {"until_loss": 0.1, "parallel": "views", "regularizer": "gpm"}]
)
def test_what_cannot_be_done_is_refused(options):
    with pytest.raises(InputError, match=r"label_noise|until.loss"):
        config(**options)


@pytest.mark.parametrize(("recipe", "epochs"), [("standard", 20), ("patterns", 60)])
def test_a_high_threshold_learns(tmp_path, recipe, epochs):
    options = config(tmp_path, threshold=2.5, bound=5, regularizer="gpm", recipe=recipe, epochs=epochs)
    assert multiview.TrainedClassifier(multiview.train(options)).accuracy().train > 0.9


@pytest.mark.parametrize("options", [{"threshold": 1, "recipe": "standard"}, {"threshold": 2, "latent": "gaussian"}])
def test_other_runs_still_start_at_zero(options):
    assert not Classifier(config(**options), [(4,)], "ab").encoders[0].network[-1].bias.any()
