"""The record of any classifier's run, from its activations, labels and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdl_tools.compatibility import share_of
from mdl_tools.errors import require
from mdl_tools.patterns import count_patterns
from spectrum_core.data.readers.objects import as_array
from spectrum_core.records import Activity, Label, Run, plain_options
from spectrum_studies.measures import MEASURES, OF_ACTIVITY, TRAIN_ERROR, UNSEEN_SHARE, VIEW_COUNT

Array = Tensor | np.ndarray
Activations = Array | Sequence[Array] | Mapping[str, Array]
Column = Array | Sequence[Any]


def run_record(
    name: str,
    activations: Activations,
    *,
    train_labels: Column,
    train_predictions: Column,
    test_labels: Column,
    test_predictions: Column,
    test_activations: Activations | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    measures: Mapping[str, float] | None = None,
    measure_labels: Mapping[str, Label] | None = None,
    reached_loss: bool | None = None,
) -> Run:
    """A record that `compare` takes. A unit is active where its value is above 0, as after a ReLU.

    Arguments:
        name: What tables call the run.
        activations: [N, ...] on the training samples: of one layer, or of several in a list or under their names.
        train_labels: [N] whole numbers or text. So are `test_labels`.
        train_predictions: [N] labels, or scores [N, C] for labels from 0 to C - 1. So are `test_predictions`.
        test_activations: The same layers on the test samples. They give the measure `unseen_share`.
        options: What it was trained with. Runs with equal options are seeds of one setting, and are averaged.
            A run without options is a setting of its own.
        measures: Measures of your own, under your own names.
        measure_labels: For any of those, its name in words, and whether it is exact, a bound or an estimate.
        reached_loss: If it trained to a fixed loss, whether it got there. If not, a comparison leaves it out.
    """
    labels, held_out = _labels(train_labels, "train_labels"), _labels(test_labels, "test_labels")
    train_error, test_error = _error(labels, train_predictions, "train"), _error(held_out, test_predictions, "test")
    layers = _named_layers(activations)
    classes, numbers = np.unique(labels, return_inverse=True)
    active = [_active(values, layer, len(labels)) for layer, values in layers.items()]
    own = _own_measures(measures or {}, measure_labels or {})
    found = {TRAIN_ERROR: train_error}
    if test_activations is not None:
        found[UNSEEN_SHARE] = _unseen_share(dict(zip(layers, active, strict=True)), test_activations, len(held_out))
    return Run(
        path=str(name),
        gap=test_error - train_error,
        test_error=test_error,
        test_samples=len(held_out),
        reached_loss=None if reached_loss is None else bool(reached_loss),
        measures=found | own,
        labels={key: MEASURES[key] for key in found} | dict(measure_labels or {}),
        activity=Activity(active, torch.from_numpy(numbers), list(layers), list(map(str, classes))),
        options=plain_options(options or {"run": str(name)}),
        seed=int(seed),
    )


def _unseen_share(trained: dict[str, Tensor], test_activations: Activations, samples: int) -> float:
    tested = {name: _active(values, name, samples) for name, values in _named_layers(test_activations).items()}
    widths, test_widths = ({name: active.shape[1] for name, active in side.items()} for side in (trained, tested))
    require(widths == test_widths, f"the activations have the units {widths}, and test_activations {test_widths}")
    seen = count_patterns(torch.cat(list(trained.values()), 1))
    return share_of(seen.find(torch.cat([tested[name] for name in trained], 1)) < 0)


def _array(values: Column) -> np.ndarray:
    array = as_array(values)
    return np.asarray(array.tolist()) if array.dtype.hasobject else array  # pandas keeps text as objects


def _labels(values: Column, what: str) -> np.ndarray:
    """[N] text, or int64."""
    array = _array(values)
    require(
        array.ndim and array.size == len(array) > 0,
        f"{what} has the shape {list(array.shape)}; wanted is one label a sample (for one-hot rows, take argmax)",
    )
    column = array.ravel()
    if column.dtype.kind in "SU":
        return column.astype(str)
    require(
        column.dtype.kind in "buif" and np.isfinite(column).all() and (column == column.astype(np.int64)).all(),
        f"{what} must be whole numbers or text; for one score a sample, give its label, as in scores > 0",
    )
    return column.astype(np.int64)


def _error(labels: np.ndarray, predictions: Column, split: str) -> float:
    """The share of the predictions that are wrong."""
    what, predicted = f"{split}_predictions", _array(predictions)
    if predicted.ndim == 2 and (classes := predicted.shape[1]) > 1:
        require(
            labels.dtype.kind == "i" and labels.min() >= 0 and labels.max() < classes,
            f"{what} are scores for {classes} classes, so {split}_labels must be from 0 to {classes - 1}",
        )
        require(not np.isnan(predicted).any(), f"{what} hold NaN")
        predicted = predicted.argmax(1)
    predicted = _labels(predicted, what)
    require(len(predicted) == len(labels), f"there are {len(predicted)} {what} for {len(labels)} {split}_labels")
    require(predicted.dtype.kind == labels.dtype.kind, f"{what} and {split}_labels must both be numbers, or both text")
    return float((predicted != labels).mean())


def _named_layers(activations: Activations) -> dict[str, Array]:
    if isinstance(activations, Mapping):
        return {str(name): values for name, values in activations.items()}
    layers = activations if isinstance(activations, Sequence) else [activations]
    return {f"layer {number}": values for number, values in enumerate(layers, 1)}


def _active(values: Array, layer: str, samples: int) -> Tensor:
    """bool [N, d]. Each position of a feature map is a unit."""
    array = _array(values)
    require(
        array.ndim > 1 and len(array) == samples and array.size and array.dtype.kind in "buif",
        f"the activations of {layer} have the shape {list(array.shape)}; wanted are numbers [{samples}, ...], "
        "a row for each of the labels (join batches with torch.cat)",
    )
    require(not np.isnan(array).any(), f"the activations of {layer} hold NaN")
    return torch.from_numpy(np.ascontiguousarray(array > 0).reshape(samples, -1))


def _own_measures(measures: Mapping[str, float], labels: Mapping[str, Label]) -> dict[str, float]:
    for key in measures:
        is_ours = key in (TRAIN_ERROR, *OF_ACTIVITY) or key.startswith(VIEW_COUNT)
        require(not is_ours, f"the measure {key} is computed from the other arguments; give yours another name")
    for key, label in labels.items():
        require(key in measures and isinstance(label, Label), f"measure_labels[{key!r}] must be a measure's Label")
    return {key: float(value.detach() if isinstance(value, Tensor) else value) for key, value in measures.items()}
