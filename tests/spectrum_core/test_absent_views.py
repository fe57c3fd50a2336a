"""Views that some samples lack, from a file and from a program."""

import numpy as np
import pytest
import torch

from mdl_tools import InputError
from spectrum_core.data import Split, as_dataset
from spectrum_core.options import ReadingOptions

PRESENT = torch.tensor([[1, 1], [0, 1], [1, 0], [1, 1], [0, 1]]).bool()


def with_gaps(**changes):
    features, images = np.arange(1.0, 16).reshape(5, 3), np.ones((5, 4, 4))
    features[~PRESENT[:, 0]], images[~PRESENT[:, 1]] = np.nan, np.nan
    arrays = {"a": features, "b": images}
    for name, cells in changes.items():
        arrays[name][cells] = np.nan
    return as_dataset(
        {f"x_train_{k}": v for k, v in arrays.items()}, "gaps", options=ReadingOptions(pixel_range=(-1, 1))
    )


def test_a_row_of_nan_is_an_absent_view():
    dataset, rows = with_gaps(), torch.tensor([4, 0])
    split = dataset.train
    assert dataset.notes == ("3 of the samples' 10 views (30.0%) are absent.",)
    assert split.views[0][:, 0].tolist() == [1, 0, 7, 10, 0]
    assert split.views[1][:, 0, 0, 0].tolist() == [255, 255, 0, 255, 255]
    for carried in (split[rows], split.take(rows), split.to(torch.device("cpu"))[rows]):
        assert carried.present.equal(PRESENT[rows])
    with pytest.raises(InputError, match="VAE needs every view"):
        _ = split.samples


def test_only_absence_changes_the_fingerprint():
    split, complete = with_gaps().train, torch.tensor([0, 3])
    assert split.fingerprint() != Split(split.views, None).fingerprint()
    assert split[complete].fingerprint() == Split(split.views, None)[complete].fingerprint()


@pytest.mark.parametrize(
    ("changes", "message"), [({"a": (3, 1)}, "x_train_a is partly .* index 3"), ({"b": 4}, "index 4 .* no view")]
)
def test_other_gaps_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        with_gaps(**changes)


def test_a_program_may_hold_anything_in_an_absent_view():
    views = tuple(torch.where(column[:, None], 2.0, torch.nan) for column in PRESENT.unbind(1))
    split = as_dataset(Split(views, None, present=PRESENT)).train
    assert split.present.equal(PRESENT)
    assert torch.cat(split.views, 1).equal(2.0 * PRESENT)
