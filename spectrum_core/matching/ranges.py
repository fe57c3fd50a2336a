"""Refusing new samples that are on another scale than training's, such as bytes for values in [0, 1]."""

import math

import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.data.lazy import as_float, chunks_of
from spectrum_core.matching.schema import ViewSchema

FAR = 3.0  # a value is far from training's if it lies outside their range by this many times that range's width
FAR_SHARE, FEWEST_FAR = 0.01, 3  # so many samples may be far from all of a view's values: real data has outliers
FAINT = 0.1  # the largest value is faint if it is under this share of what nearly every training sample reached
MID_GREY = 0.499  # what 0 becomes under --pixel-range -1 1
FEWEST_JUDGED = 8  # samples. Fewer may lie outside a column's range, or be faint, by chance


def require_familiar(view: Tensor, known: ViewSchema, what: str, is_centred: bool) -> None:
    """`is_centred` says whether training's images had negative values, as from -1 to 1."""
    least, most = math.inf, -math.inf
    for values in map(as_float, chunks_of(view)):
        least, most = min(least, float(values.min())), max(most, float(values.max()))
    remedy = "scale it as the training data was" if view.ndim == 2 else "state its black and white with --pixel-range"
    if known.low is not None and known.high is not None and known.high.max() > known.low.min():
        _require_in_range(
            view, known.low, known.high, known.columns, f"{what} lies far outside training's range", remedy
        )
    largest, can_tell = max(-least, most), len(view) >= FEWEST_JUDGED or view.ndim == 4
    require(
        not (can_tell and 0 < largest < FAINT * known.faintest),
        f"{what} is on another scale than training's: its values reach only {largest:.4g}, where nearly every "
        f"training sample reached {known.faintest:.4g}; {remedy}",
    )
    require(
        not (is_centred and view.ndim == 4 and len(view) >= FEWEST_JUDGED and least > MID_GREY),
        f"{what} is on another scale than training's: it has no pixel darker than mid-grey; {remedy}",
    )


def _require_in_range(view: Tensor, low: Tensor, high: Tensor, names: tuple[str, ...], fault: str, remedy: str) -> None:
    """Features may not be far in many samples, nor mostly far in one column, nor mostly outside in most columns."""
    count, width = len(view), high.max() - low.min()
    widths = (high - low).where(high > low, width)
    far_samples, far_in_column, outside_column = 0, torch.zeros(len(low)), torch.zeros(len(low))
    for values in (chunk.cpu() for chunk in chunks_of(view)):
        far_samples += int(_are_outside(values, low.min(), high.max(), FAR * width).any(1).sum())
        far_in_column += _are_outside(values, low, high, FAR * widths).sum(0)
        outside_column += _are_outside(values, low, high, 0).sum(0)
    has_far_samples = far_samples > FAR_SHARE * count and (far_samples >= FEWEST_FAR or 2 * far_samples > count)
    has_a_far_column = 2 * far_in_column.max() > count
    mostly_outside = 2 * outside_column > count
    has_other_columns = has_a_far_column or 2 * mostly_outside.sum() > len(low)
    if has_far_samples or (has_other_columns and count >= FEWEST_JUDGED):
        k = int((far_in_column * count + outside_column).argmax())  # the most often far, and then outside
        raise InputError(
            f"{fault}: {int(outside_column[k]):,} of {count:,} new samples do in the column "
            f"{names[k] if names else k + 1}, which ran from {low[k]:.4g} to {high[k]:.4g}; {remedy}"
        )


def _are_outside(values: Tensor, low: Tensor, high: Tensor, margin: Tensor | float) -> Tensor:
    return (values < low - margin) | (values > high + margin)
