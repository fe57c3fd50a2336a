"""One array of samples, checked, and brought to float32 features or to images in [0, 1]."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.rounding import feature_rounding, pixel_rounding
from spectrum_core.options import ReadingOptions

CHANNEL_COUNTS = (1, 2, 3, 4)
OVERSHOOT = 1e-5  # the share of the range by which the user's own arithmetic may carry a pixel past black or white
SNAP = 1e-3  # pixels that are all this near to whole grey levels were 8-bit values
IMAGES_AT_A_TIME = 1024


def require_finite(key: str, array: np.ndarray) -> None:
    good = np.isfinite(array).reshape(len(array), -1).all(1)
    require(good.all(), f"{key} has NaN or infinity, first at index {good.argmin()}; remove or fill that sample")


class View(NamedTuple):
    samples: Tensor  # images [N, C, H, W], or features [N, F]
    layout: str  # of the user's array
    rounding: Tensor | None  # see `Split.rounding`
    present: Tensor | None = None  # bool [N]: which samples have this view, if any lacks it


def read_view_with_gaps(key: str, array: np.ndarray, options: ReadingOptions) -> View:
    """One of several views. A sample that is all NaN is absent from it, and is held as zeros."""
    if array.dtype.kind != "f" or array.ndim < 2 or not array.size:
        return read_view(key, array, options)
    empty = np.isnan(array).reshape(len(array), -1)
    absent = empty.all(1)
    partly = empty.any(1) & ~absent
    require(
        not partly.any(),
        f"{key} is partly NaN or empty at index {partly.argmax()}; fill it, or empty all of it to mark the view absent",
    )
    if not absent.any():
        return read_view(key, array, options)
    filled = array.copy()
    filled[absent] = options.pixel_range[0] if options.pixel_range and array.ndim > 2 else 0
    return read_view(key, filled, options)._replace(present=torch.from_numpy(~absent))


def presence(columns: list[Tensor | None], what: str) -> Tensor | None:
    """`Split.present`, from each view's `View.present`. Every sample must have a view."""
    known = [column for column in columns if column is not None]
    if not known:
        return None
    present = torch.stack([torch.ones_like(known[0]) if column is None else column for column in columns], dim=1)
    has_a_view = present.any(dim=1)
    require(has_a_view.all(), f"index {has_a_view.int().argmin()} of {what} has no view at all; leave that sample out")
    return None if present.all() else present


def read_view(key: str, array: np.ndarray, options: ReadingOptions) -> View:
    """One array of samples, checked. Messages call it `key`."""
    require(array.dtype.kind in "buif", f"{key} holds {array.dtype}, not real numbers")
    require(array.ndim in (2, 3, 4), f"{key} has the shape {array.shape}; wanted are N×F features or N images")
    require(array.size, f"{key} has no samples: its shape is {array.shape}")
    if array.ndim == 2:
        features = _as_float32(key, array)
        return View(features, "NF", feature_rounding(array, features))
    layout = "NHW" if array.ndim == 3 else _channel_layout(key, array.shape, options.channels)
    images = _channels_first(array, layout)
    if images.dtype == np.uint8 and options.pixel_range is None:
        return View(torch.from_numpy(np.ascontiguousarray(images)), layout, None)
    black, white = options.pixel_range or (0.0, 1.0)
    pixels = _pixels(key, _as_float32(key, images), black, white)
    return View(pixels, layout, pixel_rounding(images, pixels, black, white))


def _as_float32(key: str, array: np.ndarray) -> Tensor:
    with np.errstate(over="ignore"):
        rounded = np.ascontiguousarray(array, dtype=np.float32)
    require_finite(key, rounded)
    return torch.from_numpy(rounded)


def _channel_layout(key: str, shape: tuple[int, ...], channels: str | None) -> str:
    first, last = shape[1] in CHANNEL_COUNTS, shape[3] in CHANNEL_COUNTS
    require(
        channels or first != last,
        f"the channel axis of {key}, of shape {shape}, is ambiguous; give --channels first or --channels last",
    )
    return "NCHW" if (channels == "first" if channels else first) else "NHWC"


def _channels_first(images: np.ndarray, layout: str) -> np.ndarray:
    if layout == "NHW":
        return images[:, None]
    return images.transpose(0, 3, 1, 2) if layout == "NHWC" else images


def _pixels(key: str, images: Tensor, black: float, white: float) -> Tensor:
    """Pixels in [0, 1]. Those that are 8-bit values become uint8, however they were stored."""
    low, high = float(images.min()), float(images.max())
    leeway = OVERSHOOT * (white - black)
    require(
        black - leeway <= low and high <= white + leeway,
        f"{key} runs from {low:g} to {high:g}, outside [{black:g}, {white:g}]; "
        "state its black and white, as in --pixel-range 0 255 or --pixel-range -1 1",
    )
    images = images.sub(black).div_(white - black).clamp_(0, 1)
    grey_levels = (part * 255 for part in images.split(IMAGES_AT_A_TIME))
    if all((levels.round() - levels).abs().max() < SNAP for levels in grey_levels):
        return images.mul_(255).round_().byte()
    return images
