"""Views that a program passes to a classifier: tensors or NumPy arrays, checked."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require

Array = Tensor | np.ndarray


def as_tensor(values: Array, name: str) -> Tensor:
    """Real numbers, in their own dtype. Images [N, C, H, W] must be uint8, or in [0, 1]."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        require(array.dtype.kind in "buif", f"{name} must be a tensor or an array of real numbers, got {array.dtype}")
        # torch shares only memory that is writable, runs forward, and has this machine's byte order.
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if values.is_floating_point() or (values.dtype == torch.uint8 and values.ndim == 4):
        return values
    require(not values.is_complex(), f"{name} must hold real numbers, got {values.dtype}")
    whole_numbers = values.double()  # features are taken at their values, as in training, and never as pixels
    require(
        values.ndim != 4 or not (whole_numbers > 1).any(),
        f"{name} holds images of {values.dtype} with values above 1; give uint8, or floats in [0, 1]",
    )
    return whole_numbers


def checked_views(
    views: Sequence[Array], shapes: Sequence[tuple[int, ...]], names: Sequence[str], dtype: torch.dtype
) -> list[Tensor]:
    """K finite views of equal length with the model's `shapes`: uint8 images, or floats of the model's `dtype`."""
    wanted = f"the model takes a list of views of shapes {list(shapes)}"
    require(len(views) == len(shapes), f"{wanted}, got {len(views)} of them")
    titles = [view_title(k, names) for k in range(len(shapes))]
    tensors = [as_tensor(view, title) for view, title in zip(views, titles, strict=True)]
    found = [tuple(view.shape[1:]) for view in tensors]
    require(found == list(shapes), f"{wanted}, got {found}")
    lengths = [len(view) for view in tensors]
    require(len(set(lengths)) == 1, f"every view needs the same samples, but their lengths are {lengths}")
    tensors = [view.to(dtype) if view.is_floating_point() else view for view in tensors]
    for view, title in zip(tensors, titles, strict=True):
        if view.is_floating_point():
            require_finite(view, title)
    return tensors


def view_title(k: int, names: Sequence[str]) -> str:
    """What a message calls view k. Reports count views from 1."""
    return f"view {k + 1} ({names[k]})" if k < len(names) else f"view {k + 1}"


def require_finite(samples: Tensor, name: str) -> None:
    bad = (~samples.isfinite().flatten(1).all(1)).nonzero()
    if len(bad):
        raise InputError(
            f"{name} holds NaN or infinity in {len(bad):,} of {len(samples):,} samples, first at index {int(bad[0])}"
        )
