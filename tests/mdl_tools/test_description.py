"""The whole model's figures: their inputs, their sums, and what is done with many patterns."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from mdl_tools import (
    Grid,
    InputError,
    check_compatibility,
    complexity,
    count_patterns,
    description_length,
    share_interval,
    summarize_patterns,
    worst_deviation,
)
from mdl_tools.description import certified_curve
from mdl_tools.errors import require_interval
from mdl_tools.patterns import Patterns

BOX = {"threshold": 1.0, "bound": 3.0}


class Scaling(nn.Module):
    def __init__(self, gains, then=torch.clone):
        super().__init__()
        self.gains, self.then = nn.Parameter(torch.as_tensor(gains, dtype=torch.float64)), then

    def forward(self, z):
        return self.then(z * self.gains)


def test_spectra_outside_the_box_are_refused_with_their_range():
    spectra = torch.tensor([[0.2, 0.0], [2.0, 6.3]])
    with pytest.raises(InputError, match=r"from 0\.2 to 6\.3, outside the box \[1, 3\]"):
        description_length(nn.Identity(), count_patterns(spectra), tolerance=0.1, **BOX)
    with pytest.raises(InputError, match=r"in dimension 1 run from 6\.3 to 6\.3"):
        description_length(nn.Identity(), count_patterns(spectra), threshold=[0.1, 1], bound=[3, 6], tolerance=0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounded_ends_are_inside_the_box(dtype):
    ends = torch.tensor([[0.7], [1.1]]).to(dtype)
    assert float(ends[0]) < 0.7 and float(ends[1]) > 1.1
    patterns = count_patterns(ends)
    released_form = Patterns(patterns.masks, patterns.counts, patterns.index)
    for given in (patterns, released_form):
        assert description_length(
            nn.Identity(), given, threshold=0.7, bound=1.1, tolerance=0.03
        ).bits.certified == pytest.approx(math.log2(7))


@pytest.mark.parametrize("value", [-1.0, math.nan, math.inf])
def test_no_spectrum_is_negative_or_not_finite(value):
    spectra = torch.tensor([[0.0, 0.0], [value, 0.0]])
    for refusing in (count_patterns, count_patterns(torch.eye(2)).find):
        with pytest.raises(InputError, match=f"spectrum 1 has {value:g} in dimension 0"):
            refusing(spectra)


def test_numpy_arrays_work():
    spectra = np.array([[2.0, 0.0], [0.0, 1.5], [3.0, 0.0]])[::-1]
    patterns = count_patterns(spectra)
    assert patterns.counts.tolist() == [2, 1]
    assert patterns.find(spectra).tolist() == [0, 1, 0]
    assert summarize_patterns(patterns, np.array(["b", "a", "b"])).entropy_given_class_bits == 0
    assert check_compatibility(np.array([1.0, 3.0]), 10, 5).failed_conditions[-1].startswith("error: 1 of 2")
    assert share_interval(np.ones(100, bool)) == pytest.approx((0.025**0.01, 1))
    found = description_length(nn.Identity(), patterns, tolerance=0.6, **BOX)
    assert found.quantize(spectra, np.array([0, 1, -1])).tolist() == [[2.5, 0], [0, 1.5], [2, 0]]
    assert worst_deviation(nn.Identity(), np.arange(2), np.array([0.3, 0.4]), latent_dim=2, **BOX) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("spectrum", "cause"), [([3.5, 0.0], "outside the box"), ([2.0, 2.0], "another pattern"), ([0.0, 0.0], "another")]
)
def test_only_spectra_of_its_box_are_rounded_to_a_grid(spectrum, cause):
    with pytest.raises(InputError, match=cause):
        Grid((0,), (4,), 1.0, 3.0).quantize(torch.tensor([spectrum]))


def test_code_lengths():
    patterns = count_patterns(torch.tensor([[2.0, 0.0]] * 3 + [[0.0, 0.0]]))
    found = description_length(Scaling([3.0, 1.0]), patterns, tolerance=0.5, **BOX)
    assert found.code_lengths.tolist() == pytest.approx([math.log2(7 * 4 / 3), 2])
    assert found.bits.mean_code == pytest.approx(float(found.code_lengths[patterns.index].mean()))


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_an_interval_for_each_dimension_is_a_rescaling(kind):
    low, width = torch.tensor([0.5, 9.0, 2.0]), torch.tensor([0.25, 1.0, 8.0])
    own = {"threshold": kind(low.tolist()), "bound": kind((low + width).tolist())}
    found = complexity(Scaling(2 / width), [2, 0], latent_dim=3, tolerance=0.11, **own)
    plain = complexity(nn.Identity(), [2, 0], latent_dim=3, tolerance=0.11, **BOX)
    grid = found.certified
    assert (grid.levels, found.lower_bits) == (plain.certified.levels, pytest.approx(plain.lower_bits))
    assert worst_deviation(Scaling(2 / width), grid.dims, grid.half_widths, latent_dim=3, **own) == pytest.approx(
        0.11 / found.slack
    )
    z = (low + width * torch.rand(200, 3)) * torch.tensor([1, 0, 1])
    assert 0.09 < ((grid.quantize(z) - z) * 2 / width).norm(dim=1).max() <= 0.11
    assert (
        description_length(Scaling(2 / width), count_patterns(z), tolerance=0.11, **own).grid(0).points == grid.points
    )


@pytest.mark.parametrize(
    ("threshold", "bound", "cause"),
    [
        ([1, 3], 3, "in dimension 1"),
        ([1, 1], [2, 2, 2], "2 thresholds and 3 bounds"),
        (np.ones((2, 2)), 3, "flat list"),
    ],
)
def test_wrong_intervals(threshold, bound, cause):
    with pytest.raises(InputError, match=cause):
        require_interval(threshold, bound)


def test_intervals_must_cover_the_latent():
    with pytest.raises(InputError, match="each of 3 dimensions"):
        complexity(nn.Identity(), [0, 1], latent_dim=3, threshold=[1, 1], bound=3, tolerance=1)


def test_progress_moves_inside_one_certificate():
    decoder, calls = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 4)), []
    for run in (
        lambda **options: complexity(decoder, range(3), latent_dim=3, **options),
        lambda **options: description_length(decoder, count_patterns(torch.ones(1, 3)), search=False, **options),
    ):
        calls.clear()
        run(tolerance=0.1, progress=lambda done, total: calls.append(done / total), **BOX)
        assert calls == sorted(set(calls))
        assert (calls[0], calls[-1]) == (0, 1) and len(calls) > 8


@pytest.mark.parametrize("dims", [2, 7])
def test_the_curve_is_the_description_length_at_each_tolerance(dims):
    decoder = nn.Sequential(nn.Linear(dims, 6), nn.Tanh(), nn.Linear(6, 4))
    patterns, tolerances = count_patterns(torch.rand(300, dims) < 0.5), [1e-30, 0.03, 0.2]
    each = [description_length(decoder, patterns, tolerance=t, search=False, **BOX).bits.certified for t in tolerances]
    assert certified_curve(decoder, patterns, tolerances=tolerances, **BOX) == each
    assert each[0] is None and each[1] > each[2]
    assert certified_curve(nn.Softmax(1), patterns, tolerances=[0.1], **BOX) == [None]


def test_an_estimate_from_a_sample_of_many_patterns():
    """With equal gains, a pattern of n dimensions has about ⌊√n / t⌋ + 1 levels in each."""
    patterns, tolerance = count_patterns(torch.rand(3000, 14) < 0.25), 0.9
    truth = math.log2(sum((int(n**0.5 / tolerance) + 1) ** n for n in patterns.masks.sum(1).tolist()))
    found = description_length(
        Scaling([1.0] * 14, then=lambda x: x.sort(1).values), patterns, tolerance=tolerance, **BOX
    )
    assert len(patterns) > 1000 and "sort" in found.refusal
    assert found.bits.lower <= found.bits.estimated == pytest.approx(truth, abs=0.3)


def test_many_patterns_of_a_deep_decoder_share_a_tuned_certificate(monkeypatch):
    decoder = nn.Sequential(nn.Linear(7, 24), nn.ReLU(), nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 9))
    patterns = count_patterns(torch.rand(200, 7) < 0.5)
    found = description_length(decoder, patterns, tolerance=0.02, **BOX)
    assert len(patterns) > 64
    assert 0 < found.bits.lower < found.bits.estimated < found.bits.certified
    assert found.slack >= 1
    monkeypatch.setattr("mdl_tools.sharing.BOX_EFFORT", 0)
    assert found.bits.certified < certified_curve(decoder, patterns, tolerances=[0.02], **BOX)[0] - 2
