"""Samples that are not ours, written against their contract alone."""

import pytest
import torch

import multiview
from mdl_tools import InputError
from mdl_tools.observer import Observer
from multiview import MultiviewConfig
from spectrum_core.samples import Batch

pytestmark = pytest.mark.usefixtures("rough_plots")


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
    page = report._repr_html_()
    assert ("test accuracy of 1.0000" in page, page.count("data:image/png")) == (True, 5)
    with pytest.raises(InputError, match="differs"):
        multiview.train(config(tmp_path, epochs=4, batch_size=16, resume=True), data=Waves(1, 150))
