"""What the benchmarks fix in advance: the data, the missing rates, the methods, and the settings that each may try."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from multiview import MultiviewConfig, thinned
from spectrum_core.data import Dataset, Split
from spectrum_core.data.dataset import blanked
from spectrum_core.seeding import stream

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2  # these rows choose the settings. Every split trains on them, and none tests on them
TESTABLE_SHARE = 1 - VALIDATION_SHARE
MISSING_RATES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)  # the chance that each view of a sample is dropped
MISSING_DRAWS = 5  # of the absent cells, at each rate. Every method gets the same ones


@dataclass(frozen=True)
class Part:
    """Which of a benchmark's samples a run trains on, and which it is tested on."""

    split: int  # the seed of the 80/20 split
    for_tuning: bool = False  # a trial, which is scored on the validation rows
    half_missing: bool = False  # in the training rows too

    def of(self, dataset: Dataset) -> Dataset:
        samples, rows = dataset.train, torch.arange(len(dataset.train))
        most, _ = samples.divide(TEST_SHARE, seed=0)
        of_trials, validation = _divided(samples, most, VALIDATION_SHARE / (1 - TEST_SHARE), seed=0)
        train, test = of_trials, validation
        if not self.for_tuning:
            testable = rows[~torch.isin(rows, validation)]
            _, test = _divided(samples, testable, TEST_SHARE / TESTABLE_SHARE, self.split)
            train = rows[~torch.isin(rows, test)]
        split = replace(dataset, train=samples[train], test=samples[test])
        return _with_missing_training(split, MISSING_RATES[-1], self.split) if self.half_missing else split


def _divided(samples: Split, rows: Tensor, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """Those of `rows` that are kept, and `share` of each class."""
    kept, aside = samples[rows].divide(share, seed)
    return rows[kept], rows[aside]


def _drawn_cells(samples: Split, rate: float, *key: object) -> Tensor:
    """[N, K]: the views that are left once each is dropped with the chance `rate`. Every sample keeps one."""
    return thinned(samples.take(torch.arange(len(samples))).present, rate, stream("missing", *key))


def _with_missing_training(dataset: Dataset, rate: float, seed: int) -> Dataset:
    present = _drawn_cells(dataset.train, rate, "train", seed)
    views = blanked(dataset.train.views, present)
    return replace(dataset, train=Split(views, dataset.train.labels, present=present))


def held_out_cells(samples: Split, seed: int) -> list[Tensor]:
    """The draws at each missing rate, one rate after another."""
    return [_drawn_cells(samples, rate, "held out", seed, n) for rate in MISSING_RATES for n in range(MISSING_DRAWS)]


@dataclass(frozen=True)
class Benchmark:
    title: str
    samples: int
    classes: int
    views: int
    published: dict[str, float]  # accuracy with every view, by method
    options: dict[str, Any]  # for every method. They were chosen on the same validation rows as the trials


SHARED_OPTIONS = {"latent": "gaussian", "view_dropout": 0.5}
BENCHMARKS = {
    "handwritten": Benchmark("Handwritten", 2000, 10, 6, {"ECML": 0.994}, {"epochs": 10, "input_dropout": 0.1}),
    "pie": Benchmark("PIE", 680, 68, 3, {"ECML": 0.947}, {"epochs": 60, "input_dropout": 0.2}),
    "scene15": Benchmark("Scene15", 4485, 15, 3, {"ECML": 0.762, "NLC": 0.801}, {"epochs": 10}),
}

# What is tuned, each on a log scale, as (the first trial's value, the least, the most).
#
# The lossy regularizer draws μ toward a centre with the strength β / s, and s alone decides whether the centres stay
# apart. So the trials vary s, and that `pull`, each as a multiple of its default, and β follows from the two.
_OPTIMIZER = {"learning_rate": (3e-3, 1.5e-3, 8e-3), "weight_decay": (0.05, 0.01, 1.0)}
_PRIOR = {"scale": (1, 0.003, 1), "pull": (1, 0.3, 10), "mean_rate": (0.9, 0.03, 0.9), "weight_rate": (0.9, 0.01, 0.9)}


@dataclass(frozen=True)
class Method:
    title: str
    options: dict[str, Any]
    ranges: Mapping[str, tuple[float, float, float]]


METHODS = {
    "gpm": Method("GPM-MDL", {"regularizer": "gpm"}, _OPTIMIZER | _PRIOR),
    "marginal": Method("marginal", {"regularizer": "marginal"}, _OPTIMIZER | _PRIOR),
    "single": Method("M = 1", {"regularizer": "gpm", "components": 1}, _OPTIMIZER | _PRIOR),
    "l2": Method("L2", {"regularizer": "l2"}, _OPTIMIZER | {"beta": (0.01, 3e-4, 0.1)}),
    "smoothing": Method("label smoothing", {"regularizer": "none"}, _OPTIMIZER | {"label_smoothing": (0.1, 0.02, 0.6)}),
    "none": Method("no regularizer", {"regularizer": "none"}, _OPTIMIZER),
}
# Options that the protocol sets itself.
RESERVED = ("regularizer", "seed", "validation", "beta", "scale", "rates", "label_smoothing", *_OPTIMIZER)


def trial_options(method: Method, trials: int, config: MultiviewConfig, views: int) -> list[dict[str, Any]]:
    """The defaults, then a seeded Latin hypercube. Methods share the values of what they share, so trials pair up."""
    columns = {name: _spread(name, *limits, trials) for name, limits in method.ranges.items()}
    points = [{name: values[trial] for name, values in columns.items()} for trial in range(trials)]
    return [method.options | _as_options(point, config, views) for point in points]


def _spread(name: str, first: float, least: float, most: float, count: int) -> list[float]:
    """`first`, then the middles of equal parts of the range, in an order of this name's own."""
    parts = torch.randperm(count - 1, generator=stream("trials", name)).tolist()
    return [first, *(least * (most / least) ** ((part + 0.5) / len(parts)) for part in parts)]


def _as_options(point: dict[str, float], config: MultiviewConfig, views: int) -> dict[str, Any]:
    options: dict[str, Any] = {name: _rounded(value) for name, value in point.items() if name not in _PRIOR}
    if "pull" in point:
        options["scale"] = _rounded(point["scale"] * config.scale_for(views))
        options["beta"] = _rounded(point["scale"] * point["pull"] * replace(config, regularizer="gpm").effective_beta)
        options["rates"] = _rounded(point["mean_rate"]), config.rates[1], _rounded(point["weight_rate"])
    return options


def _rounded(value: float) -> float:
    """To three digits, so that the printed setting is the one that ran."""
    return float(f"{value:.3g}")
