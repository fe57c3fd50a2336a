"""Views that a program passes to a classifier: tensors or NumPy arrays, checked."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from mdl_tools.intervals import as_tensor
from multiview.absence import require_a_view_each

Array = Tensor | np.ndarray


def as_view(given: Array, name: str) -> Tensor:
    """Floats, or uint8 images. Other images [N, C, H, W] must be in [0, 1]."""
    values = as_tensor(given, name, shared=True)
    if values.is_floating_point() or (values.dtype == torch.uint8 and values.ndim == 4):
        return values
    require(not values.is_complex(), f"{name} must hold real numbers, got {values.dtype}")
    whole_numbers = values.double()  # features are taken at their values, as in training, and never as pixels
    require(
        values.ndim != 4 or not (whole_numbers > 1).any(),
        f"{name} holds images of {values.dtype} with values above 1; give uint8, or floats in [0, 1]",
    )
    return whole_numbers


def checked_samples(
    views: Sequence[Array | None],
    present: Array | None,
    shapes: Sequence[tuple[int, ...]],
    names: Sequence[str],
    dtype: torch.dtype,
) -> tuple[list[Tensor], Tensor | None]:
    """K views of equal length with the model's `shapes`, and which of them each sample has, or None if all.

    The views are uint8 images, or floats of the model's `dtype`, and are finite where they are present. One that is
    given as None is absent from every sample.
    """
    wanted = f"the model takes a list of views of shapes {list(shapes)}"
    require(len(views) == len(shapes), f"{wanted}, got {len(views)} of them")
    given = {k: as_view(view, view_title(k, names)) for k, view in enumerate(views) if view is not None}
    require(given, "every view is None; give at least one")
    found = [tuple(given[k].shape[1:]) if k in given else None for k in range(len(shapes))]
    require(all(found[k] == shapes[k] for k in given), f"{wanted}, got {found}")
    lengths = [len(view) for view in given.values()]
    require(len(set(lengths)) == 1, f"every view needs the same samples, but their lengths are {lengths}")

    cells = _checked_present(present, lengths[0], len(shapes)) & torch.tensor([view is not None for view in views])
    require_a_view_each(cells)
    tensors = []
    for k, shape in enumerate(shapes):
        view = given[k] if k in given else torch.zeros(shape).expand(len(cells), *shape)
        if view.is_floating_point():
            view = view.to(dtype)
            require_finite(view, view_title(k, names), cells[:, k])
        tensors.append(view)
    return tensors, None if cells.all() else cells


def _checked_present(present: Array | None, samples: int, views: int) -> Tensor:
    if present is None:
        return torch.ones(samples, views, dtype=torch.bool)
    cells = as_view(present, "`present`").cpu()
    require(cells.shape == (samples, views), f"`present` must be [N, K] = {[samples, views]}, got {list(cells.shape)}")
    require(((cells == 0) | (cells == 1)).all(), "`present` must hold only True and False, or 1 and 0")
    return cells.bool()


def view_title(k: int, names: Sequence[str]) -> str:
    """What a message calls view k. Reports count views from 1."""
    return f"view {k + 1} ({names[k]})" if k < len(names) else f"view {k + 1}"


def require_finite(samples: Tensor, name: str, among: Tensor | None = None) -> None:
    """`among` is bool [N]: the samples that matter."""
    is_bad = ~samples.isfinite().flatten(1).all(1).cpu()
    bad = (is_bad if among is None else is_bad & among).nonzero()
    if len(bad):
        raise InputError(
            f"{name} holds NaN or infinity in {len(bad):,} of {len(samples):,} samples, first at index {int(bad[0])}"
        )
