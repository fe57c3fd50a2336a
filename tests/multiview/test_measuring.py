"""What a classifier's report claims, and what measuring costs."""

import re
from dataclasses import asdict
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import multiview
from mdl_tools import InputError
from multiview import MultiviewConfig
from spectrum_cli.output import print_blocks

pytestmark = pytest.mark.usefixtures("rough_plots")


def trained(folder, train_counts, test_counts, **options):
    rng, arrays = np.random.default_rng(0), {}
    for split, counts in (("train", train_counts), ("test", test_counts)):
        labels = np.repeat(np.arange(len(counts)), counts)
        arrays |= {f"x_{split}": rng.normal(size=(len(labels), 8)) + 2 * labels[:, None], f"y_{split}": labels}
    np.savez(folder / "data.npz", **arrays)
    options = {"latent_dim": 2, "epochs": 1, "validation": 0, "regularizer": "none", "device": "cpu"} | options
    return multiview.train(MultiviewConfig(data=str(folder / "data.npz"), out=folder, **options))


@pytest.mark.parametrize(
    ("train", "test", "n", "withheld"),
    [
        ([1000, 1000, 5], [100] * 3, 205, "the class 2 is 0.2% of the training samples, and 33.3% of the test"),
        ([50] * 19 + [1], [20] * 20, 381, "the class 19"),
        ([40] * 3, [100] * 3, 120, None),
    ],
)
def test_a_bound_stands_only_beside_the_gap_that_it_bounds(cli, tmp_path, train, test, n, withheld):
    path = trained(tmp_path, train, test, head="patterns")
    bounds, printed = cli("measure", path, "--json").json["bounds"], cli("measure", path).out
    (compared,) = cli("compare", tmp_path, "--out", tmp_path / "page", "--json").json["runs"]
    assert (bounds["n"], bounds["test_share"], compared["bounds"]) == (n, n / sum(test), bounds)
    gaps = [bounds["square_root"], bounds["fast_rate"], bounds["tail"], bounds["predicted_class"]["tail"]]
    if withheld:
        assert (gaps, withheld in printed, "Theorem" in printed) == ([None] * 4, True, False)
    else:
        assert bounds["square_root"] > bounds["gap"] == bounds["held_out_error"] - bounds["train_error"]
        assert f"{n / sum(test):.1%} of the test set" in printed


def test_a_saturated_count_is_led_by_the_pattern_code_and_names_its_remedy(cli, tmp_path):
    printed = cli("measure", trained(tmp_path, [30] * 2, [10] * 2, head="patterns", latent_dim=512, threshold=0.01)).out
    assert re.search(r"has a pattern code of [\d.]+ bits", printed.splitlines()[0])
    assert re.search("saturated.*--pattern-penalty", printed)


def test_printed_bounds_are_still_bounds(classifier_path, capsys):
    report = multiview.measure(classifier_path, components=1)
    print_blocks(report.blocks())
    printed, bounds, mdl = capsys.readouterr().out, asdict(report.bounds), asdict(report.mdl_nats)
    exact = {
        "Joint MDL": mdl["joint"],
        "nats +upper bound": mdl["joint"] / (2 * bounds["n"]),
        "Marginal MDL": mdl["marginal"],
        r"\(Theorem 2\)": bounds["square_root"],
        r"\(Theorem 3\)": bounds["fast_rate"],
        r"\(Theorem 5\)": bounds["tail"],
        "trivial case": bounds["predicted_class"]["tail"],
        "Lossy square root": bounds["lossy"]["square_root"],
        "Lossy fast rate": bounds["lossy"]["fast_rate"],
    }
    for name, value in exact.items():
        text = re.search(name + r" +(-?[\d,.]+)", printed)[1].replace(",", "")
        last_digit = Fraction(1, 10 ** len(text.partition(".")[2]))
        assert 0 <= Fraction(text) - Fraction(str(value)) < last_digit, name


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.numel())
        return result


def test_many_classes_never_need_every_probability_at_once(tmp_path):
    path = trained(tmp_path, [18] * 1000, [1] * 1000, head="patterns", batch_size=2000)
    with LargestTensor() as largest:
        multiview.measure(path)
    assert largest.values < 18_000 * 1000


def test_the_fitted_prior_has_a_limit(tmp_path):
    with pytest.raises(InputError, match="the fitted prior"):
        multiview.measure(trained(tmp_path, [1] * 100, [1] * 100, latent_dim=200), components=1000)
