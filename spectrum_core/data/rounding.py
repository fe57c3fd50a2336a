"""How far the samples that we hold, as float32 or as 8-bit pixels, lie from the user's own values.

Every promise about an error is made against the user's values. By the triangle inequality, an error of e against ours
is at most e + rounding against theirs.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

VALUES_AT_A_TIME = 2**20  # keeps the exact copies small
# A float that is this near to k/255 is that 8-bit value, written as well as float32 can write it.
PIXEL_RESOLUTION = 2.0**-23


def feature_rounding(given: np.ndarray, held: Tensor) -> Tensor | None:
    """‖given − held‖ for each of the N rows."""
    if np.can_cast(given.dtype, np.float32):
        return None
    # float64 does not hold every 64-bit integer.
    return _distances(given, held.numpy(), lambda theirs, ours: theirs.astype(np.longdouble) - ours)


def pixel_rounding(given: np.ndarray, held: Tensor, black: float, white: float) -> Tensor | None:
    """The same for images, on the scale from 0 to 1. It counts clamping, and snapping to 8 bits."""

    def difference(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
        exact = (theirs.astype(np.float64) - black) / (white - black)
        if ours.dtype != np.uint8:
            return exact - ours
        moved = exact - ours / 255
        return np.where(np.abs(moved) > PIXEL_RESOLUTION, moved, 0)

    return _distances(given, held.numpy(), difference)


def side_by_side(roundings: Iterable[Tensor | None]) -> Tensor | None:
    """The rounding of samples that are made of several views."""
    present = [rounding for rounding in roundings if rounding is not None]
    return torch.stack(present).norm(dim=0) if present else None


def _distances(
    given: np.ndarray, held: np.ndarray, difference: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Tensor | None:
    distances, rows = np.empty(len(given)), max(1, VALUES_AT_A_TIME // given[0].size)
    for start in range(0, len(given), rows):
        part = slice(start, start + rows)
        moved = difference(given[part], held[part])
        distances[part] = np.linalg.norm(moved.reshape(len(moved), -1), axis=1)
    return torch.from_numpy(distances) if distances.any() else None
