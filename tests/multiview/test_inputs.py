"""What programs and command lines give a classifier: arrays of any type, bad values and absurd sizes."""

import numpy as np
import pytest
import torch

import multiview
from mdl_tools import InputError
from multiview import Classifier, MultiviewConfig, draw_views

NAMES = ["L+light", "R+light"]


def untrained(shapes, classes="abc", **options):
    return Classifier(MultiviewConfig(data="", out="", latent_dim=4, **options), shapes, classes).eval()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 3e38])
@pytest.mark.parametrize("method", ["encode", "probabilities", "predict"])
def test_a_view_that_is_not_finite_is_named(classifier_path, method, value):
    views = [torch.rand(5, 1, 8, 8), torch.rand(5, 1, 8, 8)]
    views[1][3:] = value
    with pytest.raises(InputError, match=r"view 2 \(R\+light\) holds NaN or infinity in 2 of 5 .* index 3"):
        getattr(multiview.load(classifier_path), method)(views)


def test_arrays_of_any_type_give_what_tensors_give(classifier_path):
    model, pixels = multiview.load(classifier_path), np.random.default_rng(0).integers(256, size=(9, 1, 8, 8))
    floats = pixels / 255
    frozen = floats.astype(np.float32)
    frozen.setflags(write=False)
    tensor = torch.tensor(frozen)
    backwards = floats[::-1].copy()[::-1]
    for array in (pixels.astype(np.uint8), floats, frozen, floats.astype(">f8"), backwards, torch.tensor(floats)):
        for method in (model.encode, model.probabilities, model.predict):
            torch.testing.assert_close(method([array, array]), method([tensor, tensor]))
        for found, expected in zip(draw_views(array, NAMES), draw_views(tensor, NAMES), strict=True):
            found = found / 255 if found.dtype == torch.uint8 else found.float()
            torch.testing.assert_close(found, expected, atol=0.51 / 255, rtol=0)


@pytest.mark.parametrize("convert", [np.uint8, np.int64, lambda values: torch.tensor(values, dtype=torch.uint8)])
def test_whole_features_are_not_taken_for_pixels(convert):
    model, counts = untrained([(3,)]), [[0, 7, 200], [3, 1, 90]]
    torch.testing.assert_close(model.encode([convert(counts)]), model.encode([torch.tensor(counts).float()]))


@pytest.mark.parametrize(
    ("views", "words"),
    [
        ([np.zeros((2, 3))], "got 1 of them"),
        ([np.zeros((2, 3)), np.zeros((2, 4, 4))], r"got \[\(3,\), \(4, 4\)\]"),
        ([np.zeros((2, 3)), np.zeros((5, 1, 4, 4))], r"lengths are \[2, 5\]"),
        ([np.full((2, 3), "a"), np.zeros((2, 1, 4, 4))], "view 1 must hold real numbers"),
        ([np.zeros((2, 3)), np.full((2, 1, 4, 4), 255)], "view 2 holds images of torch.int64"),
        ([np.full((2, 3), 1e300), np.zeros((2, 1, 4, 4))], "view 1 holds NaN or infinity"),
    ],
)
def test_wrong_views_are_refused(views, words):
    with pytest.raises(InputError, match=words):
        untrained([(3,), (1, 4, 4)]).predict(views)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--latent-dim 100000000", "latent_dim must be at most 65,536"),
        ("--components 100000000", "components must be at most 1,024"),
        ("--components 100000000 --regularizer cdvib", "components must be at most"),
        ("--joint-rank 100000000", "joint_rank must be at most"),
        ("--latent-dim 65536 --components 1000", "the prior (C·K·M·d)"),
        ("--latent-dim 4096 --components 1000", "a step (B·K·M·d)"),
        ("--bound 1e200", "bound must be at most"),
        ("--beta 1e200", "beta must be at most"),
        ("--timeout 1e200", "timeout must be at most"),
    ],
)
def test_absurd_sizes_are_refused(cli, tmp_path, options, words):
    size = ["--batch-size", 1] if "the prior" in words else []
    cli("train-multiview", "--data", "digits", "--epochs", 1, "--out", tmp_path, *options.split(), *size).refuses(words)
    assert not (tmp_path / "ckpt.pt").exists()


def test_an_absurd_prior_for_measuring_is_refused(cli, classifier_path):
    cli("measure", classifier_path, "--components", 100_000_000).refuses("at most 1,024")


def test_the_limits_count_the_classes():
    with pytest.raises(InputError, match="the head"):
        Classifier(MultiviewConfig(data="", out="", latent_dim=2**16), [(3,)], [str(c) for c in range(5000)])
    with pytest.raises(InputError, match="the prior"):
        multiview.GPMPrior(10, 1, 100_000_000)
