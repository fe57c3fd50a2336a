"""Samples and encoders that are not ours, each written against its contract alone."""

import copy

import pytest
import torch
from torch import nn

import multiview
from mdl_tools import InputError
from multiview import Classifier, MultiviewConfig
from multiview.task import ClassifierTask
from spectrum_cli.output import to_page
from spectrum_cli.reports.classifier import blocks
from spectrum_core.observer import Observer
from spectrum_core.samples import Batch

CPU = torch.device("cpu")


class Waves:
    """Computes each sample from its row: an image and a few features, both of which tell the class."""

    shapes = ((1, 4, 4), (3,))

    def __init__(self, start, count):
        self.start, self.labels = start, torch.arange(start, start + count) % 3

    def __len__(self):
        return len(self.labels)

    def fingerprint(self):
        return f"waves {self.start} {len(self)}"

    def take(self, rows):
        numbers, labels = (self.start + rows)[:, None], self.labels[rows, None]
        images = (labels + 1 + 0.2 * torch.sin(numbers * torch.arange(16))) / 4
        features = torch.cos(numbers * torch.arange(3)) + 5 * labels
        return Batch((images.view(-1, 1, 4, 4), features), torch.ones(len(rows), 2, dtype=torch.bool))


class Listener(Observer):
    def __init__(self):
        self.shares = []

    def advance(self, done, total, figures):
        self.shares.append(done / total)


def config(out="", **options):
    return MultiviewConfig(**{"data": "waves", "out": out, "latent_dim": 4, "device": "cpu", **options})


def test_a_toy_source_is_trained_on_measured_and_reported(tmp_path):
    data, listener = (Waves(0, 150), Waves(150, 60)), Listener()
    path = multiview.train(config(tmp_path, epochs=4, batch_size=16), data=data)
    report = multiview.measure(path, data, components=1, observer=listener)
    assert (report.accuracy.test, report.samples, report.test_samples, len(report.views)) == (1, 135, 60, 2)
    assert not any("differs" in note for note in report.notes)
    assert listener.shares == sorted(listener.shares)
    assert (len(set(listener.shares)) > 20, listener.shares[-1]) == (True, 1)
    page = to_page("waves", blocks([report])).decode()
    assert ("test accuracy of 1.0000" in page, page.count("data:image/png")) == (True, 3)
    with pytest.raises(InputError, match="differs"):
        multiview.train(config(tmp_path, epochs=4, batch_size=16, resume=True), data=Waves(1, 150))


def own_encoders():
    """Their weights have the same names and shapes, and their code differs."""
    torch.manual_seed(1)
    return [
        nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), activation, nn.Dropout(), nn.Linear(16, 8))
        for activation in (nn.ReLU(), nn.Tanh())
    ]


def test_given_encoders_keep_their_weights_and_their_code(digits):
    encoders, few = own_encoders(), digits.subset(40, 0)
    before = copy.deepcopy(nn.ModuleList(encoders)).eval()
    task = ClassifierTask(config(views="L,R", batch_encoders=True), few, CPU, encoders=encoders)
    torch.testing.assert_close(nn.ModuleList(encoders).state_dict(), before.state_dict(), atol=0, rtol=0)
    images = torch.rand(5, 1, 8, 8)
    mu, _ = task.model.eval()([images, images], batched=True)
    assert mu.equal(torch.stack([encoder(images)[:, :4] for encoder in before], 1))
    task.step(0, 0)
    assert not encoders[1][1].weight.equal(before[1][1].weight)


def test_dropout_resumes_exactly(digits):
    options, few = config(views="L,R", prior_noise=0.01, batch_size=8), digits.subset(40, 0)
    whole, resumed = (ClassifierTask(options, few, CPU, encoders=own_encoders()) for _ in range(2))
    whole.step(0, 0)
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    for task in (whole, resumed):  # the second finds the global generator in another state
        task.step(0, 1)
    torch.testing.assert_close(whole.model.state_dict(), resumed.model.state_dict(), atol=0, rtol=0)

    masks = []
    whole.model.encoders[0].network[4].register_forward_hook(lambda _, x, y: masks.append((x[0] != 0) & (y == 0)))
    for index in (2, 3):
        whole.step(0, index)
    assert (masks[0].any(), masks[0].equal(masks[1])) == (True, False)


@pytest.mark.parametrize(
    ("encoders", "words"),
    [([nn.Linear(3, 5)], r"\[2, 8\].*got \[2, 5\]"), ([], "1 encoders, got 0"), ([torch.relu], "not a torch module")],
)
def test_encoders_that_do_not_fit_are_refused(encoders, words):
    with pytest.raises(InputError, match=words):
        Classifier(config(), [(3,)], "ab", encoders).predict([torch.ones(2, 3)])
