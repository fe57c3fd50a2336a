"""A program's own `Samples`, checked against their contract, as a `Dataset`."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.dataset import Dataset, Split, blanked
from spectrum_core.data.lazy import StoredArray, fits_in_memory, row_chunks
from spectrum_core.data.readers.objects import SharedRead, as_array
from spectrum_core.data.values import joint_rounding, presence, read_views
from spectrum_core.options import MEMORY_LIMIT, ReadingOptions
from spectrum_core.samples import Batch, Samples


def from_samples(train: Samples, test: Samples | None, name: str, memory_limit: float = MEMORY_LIMIT) -> Dataset:
    """Classes and views are named by their numbers. Past `memory_limit` GB, samples are checked and not kept."""
    options = ReadingOptions(channels="first", memory_limit=memory_limit)
    sources = [_Source(train, "the training samples"), *([] if test is None else [_Source(test, "the test samples")])]
    whole = fits_in_memory([array for source in sources for array in source.arrays.values()], options)
    fit, held_out = sources[0].split(options, whole), None if test is None else sources[1].split(options, whole)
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
    dataset = Dataset(name, fit, held_out, tuple(map(str, range(classes))), view_names, layout, views_in_order=True)
    return dataset.with_absence_noted()


class _Source:
    """`Samples`, seen as one array for each view."""

    def __init__(self, samples: Samples, what: str) -> None:
        count, shapes = len(samples), tuple(map(tuple, samples.shapes))
        require(count, f"{what} are empty")
        require(
            shapes and all(len(shape) in (1, 3) for shape in shapes),
            f"{what} have the shapes {shapes}; wanted is (C, H, W) or (F,) for each view",
        )
        self.samples, self.what, self.shapes, self.chunks = samples, what, shapes, row_chunks(count, shapes)
        self.present, self.seen = torch.ones(count, len(shapes), dtype=torch.bool), np.zeros(count, bool)
        self.take = SharedRead(self._take)
        self.arrays = {
            f"view {k} of {what}": StoredArray(partial(self._view, k, view.dtype), (count, *shapes[k]), view.dtype)
            for k, view in enumerate(self.take(self.chunks[0]))
        }

    def _take(self, rows: np.ndarray) -> list[np.ndarray]:
        views, self.present[rows] = _take(self.samples, torch.tensor(rows), self.shapes, self.what)
        self.seen[rows] = True
        return [as_array(view) for view in views]

    def _view(self, k: int, dtype: np.dtype, rows: np.ndarray) -> np.ndarray:
        view = self.take(rows)[k]
        require(view.dtype == dtype, f"`take` of {self.what} gave view {k} as {dtype}, and then as {view.dtype}")
        return view.copy()

    def split(self, options: ReadingOptions, whole: bool) -> Split:
        views = read_views(self.arrays, options, whole=whole)
        for rows in self.chunks:  # uint8 images need no check, but may be absent
            if not self.seen[rows].all():
                self.take(rows)
        earlier_rounding = self.samples.rounding if isinstance(self.samples, Split) else None
        return Split(
            tuple(view.samples for view in views),
            _labels(self.samples, self.what),
            rounding=joint_rounding([earlier_rounding, *(view.rounding for view in views)]),
            origin=self.samples.fingerprint(),
            source_names=_names(self.samples, self.what),
            present=presence(list(self.present.unbind(1)), self.what),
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
    present = present.to("cpu", copy=True)
    return Batch(blanked((view.detach().cpu() for view in views), present), present)


def _labels(samples: Samples, what: str) -> Tensor | None:
    if samples.labels is None:
        return None
    labels = torch.as_tensor(samples.labels).cpu()
    require(
        labels.shape == (len(samples),) and not labels.is_floating_point() and labels.min() >= 0,
        f"the labels of {what} must be {len(samples)} class numbers, counted from 0",
    )
    return labels.long()
