"""Arrays of samples, checked a chunk at a time, and brought to float32 features or to images in [0, 1].

That may round the user's values, and every promise about an error is made against theirs. So we keep how far each
sample moved: by the triangle inequality, an error of e against our values is at most e + rounding against theirs.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data.lazy import Array, LazyView, chunks_of, row_chunks
from spectrum_core.data.readers.images import require_range
from spectrum_core.options import ReadingOptions

CHANNEL_COUNTS = (1, 2, 3, 4)
NEARLY_BLACK = 32  # 8-bit images that never reach this were probably counted to another white, such as 1 or 16
SNAP = 1e-3  # pixels that are all this near to whole grey levels were 8-bit values
PIXEL_RESOLUTION = 2.0**-23  # a float this near to k/255 is that 8-bit value, as well as float32 can write it


def require_finite(key: str, array: np.ndarray, start: int = 0) -> None:
    """`start` is the index of the array's first row."""
    good = np.isfinite(array).reshape(len(array), -1).all(1)
    require(
        good.all(), f"{key} has NaN or infinity, first at index {start + good.argmin()}; remove or fill that sample"
    )


def require_visible(views: Iterable[Tensor], source: str) -> None:
    """Refuse to train on 8-bit images that are nearly black throughout: their white is probably not 255."""
    for view in (view for view in views if view.dtype == torch.uint8):
        brightest = 0
        for chunk in chunks_of(view):
            if (brightest := max(brightest, int(chunk.max()))) >= NEARLY_BLACK:
                break
        require(
            not 0 < brightest < NEARLY_BLACK,
            f"the images of {source} reach only {brightest} of 255, and so are nearly black; state their black and "
            f"white, as in --pixel-range 0 {brightest}, or --pixel-range 0 255 if they are that dark",
        )


class View(NamedTuple):
    samples: Tensor  # images [N, C, H, W], or features [N, F]
    layout: str  # of the user's array
    rounding: Tensor | None  # see `Split.rounding`
    present: Tensor | None = None  # bool [N]: which samples have this view, if any lacks it


def read_views(
    arrays: Mapping[str, Array],
    options: ReadingOptions,
    *,
    trained: ReadingOptions | None = None,
    whole: bool = True,
    gaps: bool = False,
) -> list[View]:
    """The views of the same samples, checked in one pass. Messages call each by its key.

    Arguments:
        trained: How a model's training data was read. It settles what `options` and the arrays leave open.
        whole: Whether to keep them in memory. Otherwise each `View.samples` is a `LazyView`.
        gaps: Whether a sample that is all NaN is absent from its view. It is then held as zeros.
    """
    trained = trained or ReadingOptions()
    readers = [_ViewReader(key, array, _settled(options, trained, array), whole, gaps) for key, array in arrays.items()]
    count, shapes = len(readers[0].array), [reader.shape for reader in readers]
    for rows in row_chunks(count, shapes):
        for reader in readers:
            reader.scan(rows)
    return [reader.view() for reader in readers]


def _settled(options: ReadingOptions, trained: ReadingOptions, array: Array) -> ReadingOptions:
    """Bytes have a black and a white of their own, unless training's range is one that bytes can have."""
    black, white = trained.pixel_range or (0, 1)
    takes_range = array.dtype != np.uint8 or (black >= 0 and 1 <= white <= 255)
    is_ambiguous = len(array.shape) == 4 and (array.shape[1] in CHANNEL_COUNTS) == (array.shape[3] in CHANNEL_COUNTS)
    return ReadingOptions(
        pixel_range=options.pixel_range or (trained.pixel_range if takes_range else None),
        channels=options.channels or (trained.channels if is_ambiguous else None),
    )


def joint_rounding(roundings: Iterable[Tensor | None]) -> Tensor | None:
    """The rounding of samples that are made of several views."""
    known = [rounding for rounding in roundings if rounding is not None]
    return torch.stack(known).norm(dim=0) if known else None


def presence(columns: list[Tensor | None], what: str) -> Tensor | None:
    """`Split.present`, from each view's `View.present`. Every sample must have a view."""
    known = [column for column in columns if column is not None]
    if not known:
        return None
    present = torch.stack([torch.ones_like(known[0]) if column is None else column for column in columns], dim=1)
    has_a_view = present.any(dim=1)
    require(has_a_view.all(), f"index {has_a_view.int().argmin()} of {what} has no view at all; leave that sample out")
    return None if present.all() else present


def rows_of_tokens(shape: Sequence[int]) -> str:
    """The remedy for activations of three axes. Only the user knows which tokens are padding."""
    return (
        "If they are activations [sequences, tokens, values], give a row for each token, as in "
        f"x.reshape(-1, {shape[-1]}), without any padding. For N×F features, with a row for each sequence, give "
        "x.reshape(len(x), -1)"
    )


def require_samples(key: str, array: Array) -> None:
    require(
        array.dtype != np.dtype("V2"),
        f"{key} holds values of 2 bytes with no type, which is how NumPy saves bfloat16; save them as float32, or in a "
        ".pt or .safetensors file",
    )
    require(array.dtype.kind in "buif", f"{key} holds {array.dtype}, not real numbers")
    require(len(array.shape) in (2, 3, 4), f"{key} has the shape {array.shape}; wanted are N×F features or N images")
    require(math.prod(array.shape), f"{key} has no samples: its shape is {array.shape}")


class _ViewReader:
    """One array. Images are held as uint8, however they were stored, until a pixel shows that they are not 8-bit."""

    def __init__(self, key: str, array: Array, options: ReadingOptions, whole: bool, gaps: bool) -> None:
        require_samples(key, array)
        self.key, self.array, self.whole, self.gaps = key, array, whole, gaps
        self.layout = {2: "NF", 3: "NHW"}.get(len(array.shape)) or _channel_layout(key, array.shape, options.channels)
        self.shape = _channels_first(np.empty((0, *array.shape[1:])), self.layout).shape[1:]
        self.images = self.layout != "NF"
        self.as_stored = self.images and array.dtype == np.uint8 and options.pixel_range is None
        self.black, self.white = (self.images and options.pixel_range) or (0.0, 1.0)
        self.low, self.high = math.inf, -math.inf
        self.present, self.rounding = np.ones(len(array), bool), torch.zeros(len(array), dtype=torch.float64)
        self._hold_as(torch.uint8 if self.images else torch.float32)

    def _hold_as(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.held = torch.empty(len(self.array) if self.whole else 0, *self.shape, dtype=dtype)

    def scan(self, rows: np.ndarray) -> None:
        """Check the next rows, and keep them if the view is read whole."""
        part = slice(rows[0], rows[-1] + 1)
        if self.as_stored:
            if self.whole:
                self.held[part] = self.read(rows)
            return
        given = self._given(rows, finds_gaps=self.gaps)
        values = _as_float32(given)
        require_finite(self.key, values.numpy(), rows[0])
        if self.images:
            self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        values = self._scaled(values)
        if self.dtype == torch.uint8 and not _are_eight_bit(values):
            self._hold_as(torch.float32)
            for earlier in row_chunks(rows[0], [self.shape]):
                self.scan(earlier)
        held = self._snapped(values)
        if self.images or not np.can_cast(given.dtype, np.float32):
            self.rounding[part] = self._distances(given, held.numpy())
        if self.whole:
            self.held[part] = held

    def _distances(self, given: np.ndarray, held: np.ndarray) -> Tensor:
        """‖given − held‖ for each row. For images it is on the scale from 0 to 1, and counts clamping and snapping."""
        if not self.images:
            moved = given.astype(np.longdouble) - held  # float64 does not hold every 64-bit integer
        else:
            moved = (given.astype(np.float64) - self.black) / (self.white - self.black)
            moved -= held / 255 if held.dtype == np.uint8 else held
            if held.dtype == np.uint8:
                moved[np.abs(moved) <= PIXEL_RESOLUTION] = 0
        return torch.from_numpy(np.linalg.norm(moved.reshape(len(moved), -1), axis=1).astype(np.float64))

    def read(self, rows: np.ndarray) -> Tensor:
        given = self._given(rows)
        if self.as_stored:
            return torch.from_numpy(np.ascontiguousarray(given))
        return self._snapped(self._scaled(_as_float32(given)))

    def view(self) -> View:
        if self.images and not self.as_stored:
            as_features = ". If these are not images, reshape them to N×F features, as in x.reshape(len(x), -1)"
            if self.layout == "NHW":
                as_features = f". Or these are no images. {rows_of_tokens(self.array.shape)}"
            require_range(self.key, self.low, self.high, self.black, self.white, as_features)
        lazy = cast(Tensor, LazyView(self.read, np.arange(len(self.array)), self.shape, self.dtype))
        return View(
            self.held if self.whole else lazy,
            self.layout,
            self.rounding if self.rounding.any() else None,
            None if self.present.all() else torch.from_numpy(self.present),
        )

    def _given(self, rows: np.ndarray, finds_gaps: bool = False) -> np.ndarray:
        """The user's values with their channels first, and black or 0 where the view is absent."""
        given = _channels_first(np.asarray(self.array[rows]), self.layout)
        if finds_gaps and given.dtype.kind == "f":
            empty = np.isnan(given).reshape(len(given), -1)
            self.present[rows] = ~empty.all(1)
            partly = empty.any(1) & self.present[rows]
            require(
                not partly.any(),
                f"{self.key} is partly NaN or empty at index {rows[partly.argmax()]}; "
                "fill it, or empty all of it to mark the view absent",
            )
        if not self.present[rows].all():
            given[~self.present[rows]] = self.black  # indexing by rows made a copy
        return given

    def _scaled(self, values: Tensor) -> Tensor:
        return values.sub(self.black).div_(self.white - self.black).clamp_(0, 1) if self.images else values

    def _snapped(self, values: Tensor) -> Tensor:
        return values.mul_(255).round_().byte() if self.dtype == torch.uint8 else values


def _as_float32(array: np.ndarray) -> Tensor:
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))


def _are_eight_bit(pixels: Tensor) -> bool:
    grey_levels = pixels * 255
    return bool((grey_levels.round() - grey_levels).abs().max() < SNAP)


def _channel_layout(key: str, shape: tuple[int, ...], channels: str | None) -> str:
    first, last = shape[1] in CHANNEL_COUNTS, shape[3] in CHANNEL_COUNTS
    require(
        channels or first != last,
        f"the channel axis of {key}, of shape {shape}, is ambiguous; give --channels first or --channels last",
    )
    return "NCHW" if (channels == "first" if channels else first) else "NHWC"


def _channels_first(array: np.ndarray, layout: str) -> np.ndarray:
    if layout == "NHW":
        return array[:, None]
    return array.transpose(0, 3, 1, 2) if layout == "NHWC" else array
