"""A source of samples that is written against the contract alone."""

import pytest
import torch

import spectrum_vae
from mdl_tools import InputError
from spectrum_core.data import as_dataset
from spectrum_core.samples import Batch


class Circle:
    """Points on a circle, made when they are asked for."""

    shapes = ((3,),)

    def __init__(self, count=60, start=0.0):
        self.count, self.start, self.labels = count, start, torch.arange(count) % 2

    def __len__(self):
        return self.count

    def fingerprint(self):
        return f"circle {self.count} {self.start}"

    def take(self, rows):
        angles = self.start + rows.float()
        points = torch.stack([angles.sin(), angles.cos(), 0 * angles], dim=1)
        return Batch((points,), torch.ones(len(rows), 1, dtype=torch.bool))


def test_samples_are_read_whole_and_keep_their_fingerprint():
    dataset = as_dataset((Circle(2500), Circle(7, 0.5)))
    assert dataset.train.samples.equal(Circle().take(torch.arange(2500)).views[0])
    assert (dataset.train.fingerprint(), dataset.test.fingerprint()) == ("circle 2500 0.0", "circle 7 0.5")
    assert (dataset.classes, dataset.layout, dataset.train.rounding) == (("0", "1"), "NF", None)
    assert as_dataset(dataset) is dataset
    parts = [dataset.subset(100, seed).train.fingerprint() for seed in (0, 0, 1)]
    assert parts[0] == parts[1] != parts[2]


def broken(**members):
    samples = Circle(4)
    vars(samples).update(members)
    return samples


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({1, 2}, "got set"),
        (Circle(0), "empty"),
        (broken(shapes=((4,),)), "promises"),
        (broken(shapes=((3, 1),)), "wanted is"),
        (broken(start=torch.nan), "NaN.*index 0"),
        (broken(labels=torch.tensor([0, 1, -1, 0])), "class numbers"),
        (broken(take=lambda rows: Batch((torch.ones(4, 3),), rows[:, None] != 2)), "index 2 .* no view"),
        ((Circle(), broken(labels=torch.arange(4))), "label 3"),
    ],
)
def test_a_broken_promise_is_named(data, message):
    with pytest.raises(InputError, match=message):
        as_dataset(data)


def test_samples_go_through_training_and_measuring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the data's name is no path, so the run's folder may share it
    config = spectrum_vae.VAEConfig(model="box", data="circle", out="circle", epochs=1, resume=True, device="cpu")
    path = spectrum_vae.train(config, data=Circle())
    report = spectrum_vae.measure(path, Circle())
    assert (report.samples, report.held_out.samples) == (48, 12)
    assert spectrum_vae.measure(path, Circle(start=0.5), training_data=Circle()).held_out.samples == 60
    with pytest.raises(InputError, match=r"\(circle\) was passed from Python.*`data`"):
        spectrum_vae.measure(path)
    with pytest.raises(InputError, match="the data differs"):
        spectrum_vae.train(config, data=Circle(start=1.0))
