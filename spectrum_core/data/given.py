"""A program's own `Samples`, checked against their contract and read into a `Dataset`."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, Split, require_size
from spectrum_core.data.rounding import side_by_side
from spectrum_core.data.values import presence, read_view
from spectrum_core.options import ReadingOptions
from spectrum_core.samples import Batch, Samples

ROWS_AT_A_TIME = 1024


def from_samples(train: Samples, test: Samples | None, name: str) -> Dataset:
    """Classes and views are named by their numbers."""
    fit, held_out = _read(train, "the training samples"), None if test is None else _read(test, "the test samples")
    classes = 0 if fit.labels is None else int(fit.labels.max()) + 1
    if held_out is not None:
        require(
            held_out.shapes == fit.shapes,
            f"the training samples have the shapes {fit.shapes}, and the test samples {held_out.shapes}",
        )
        if fit.labels is None:
            held_out = replace(held_out, labels=None)
        elif held_out.labels is not None:
            largest = int(held_out.labels.max())
            require(largest < classes, f"the test samples have the label {largest}, which the training samples lack")
    view_names = ("",) if len(fit.views) == 1 else tuple(map(str, range(len(fit.views))))
    layout = "NF" if len(fit.shapes[0]) == 1 else "NCHW"
    return Dataset(name, fit, held_out, tuple(map(str, range(classes))), view_names, layout).with_absence_noted()


def _read(samples: Samples, what: str) -> Split:
    count, shapes = len(samples), tuple(map(tuple, samples.shapes))
    require(count, f"{what} are empty")
    require(
        shapes and all(len(shape) in (1, 3) for shape in shapes),
        f"{what} have the shapes {shapes}; wanted is (C, H, W) or (F,) for each view",
    )
    require_size(count * sum(torch.Size(shape).numel() for shape in shapes), what)
    batches = [_take(samples, rows, shapes, what) for rows in torch.arange(count).split(ROWS_AT_A_TIME)]
    present = torch.cat([batch.present for batch in batches])
    views = [
        read_view(f"view {k} of {what}", torch.cat(parts).numpy(), ReadingOptions(channels="first"))
        for k, parts in enumerate(zip(*(batch.views for batch in batches), strict=True))
    ]
    earlier_rounding = samples.rounding if isinstance(samples, Split) else None
    return Split(
        tuple(view.samples for view in views),
        _labels(samples, what),
        rounding=side_by_side([earlier_rounding, *(view.rounding for view in views)]),
        origin=samples.fingerprint(),
        source_names=_names(samples, what),
        present=presence(list(present.unbind(1)), what),
    )


def _names(samples: Samples, what: str) -> np.ndarray:
    given = getattr(samples, "names", None)
    names = np.arange(len(samples)) if given is None else np.asarray(given)
    require(names.shape == (len(samples),), f"the names of {what} must be {len(samples)}, one for each sample")
    return names.astype(str) if names.dtype.hasobject else names


def _take(samples: Samples, rows: Tensor, shapes: tuple[tuple[int, ...], ...], what: str) -> Batch:
    views, present = samples.take(rows)
    found, promised = [tuple(view.shape) for view in views], [(len(rows), *shape) for shape in shapes]
    require(found == promised, f"`take` of {what} gave the shapes {found}, where `shapes` promises {promised}")
    require(
        present.shape == (len(rows), len(shapes)) and present.dtype == torch.bool,
        f"`take` of {what} must say which views are present, as a bool tensor {[len(rows), len(shapes)]}",
    )
    # Copies, since a source may fill the same buffer for each batch.
    *copies, present = (tensor.detach().to("cpu", copy=True) for tensor in (*views, present))
    for view, has_it in zip(copies, present.unbind(1), strict=True):
        view[~has_it] = 0
    return Batch(tuple(copies), present)


def _labels(samples: Samples, what: str) -> Tensor | None:
    if samples.labels is None:
        return None
    labels = torch.as_tensor(samples.labels).cpu()
    require(
        labels.shape == (len(samples),) and not labels.is_floating_point() and labels.min() >= 0,
        f"the labels of {what} must be {len(samples)} class numbers, counted from 0",
    )
    return labels.long()
