"""The interval [a, b] of a spiking dimension. Each end is one number, or one for each of the d dimensions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require

Ends = float | Sequence[float] | np.ndarray | Tensor  # as a caller gives a or b
PlainEnds = float | tuple[float, ...]  # as they are kept

# Spectra are computed in float32, where 0.7 lies under 0.7 and a + (b - a) may lie over b.
ROUNDING = 2 * torch.finfo(torch.float32).eps


def plain_ends(ends: Ends) -> PlainEnds:
    """A number or a tuple of numbers, which can be compared, hashed and written as JSON."""
    values = ends.tolist() if isinstance(ends, np.ndarray | np.generic | Tensor) else ends
    return tuple(values) if isinstance(values, list) else values  # type: ignore[return-value]


def require_latent_dim(latent_dim: int, **ends: PlainEnds) -> None:
    for name, values in ends.items():
        if isinstance(values, tuple) and len(values) != latent_dim:
            raise InputError(f"{name} has {len(values)} values; give one, or one for each of {latent_dim} dimensions")


def ends_at(ends: PlainEnds, dims: Sequence[int], device: torch.device | None = None) -> Tensor:
    """The float64 values [len(dims)] of a or b in those dimensions."""
    values = [ends[k] for k in dims] if isinstance(ends, tuple) else [ends] * len(dims)
    return torch.tensor(values, dtype=torch.float64, device=device)


def require_inside(least: Tensor, most: Tensor, dims: Sequence[int], threshold: PlainEnds, bound: PlainEnds) -> None:
    """Refuse spectra whose active values, from `least` to `most` in each of `dims`, leave [a, b]."""
    low, high = ends_at(threshold, dims), ends_at(bound, dims)
    floor, ceiling = low * (1 - ROUNDING), high * (1 + ROUNDING)
    if least.is_floating_point():  # half precision rounds the ends further
        floor, ceiling = floor.minimum(low.to(least.dtype)), ceiling.maximum(high.to(most.dtype))
    least, most = least.cpu().double(), most.cpu().double()
    inside = (least >= floor) & (most <= ceiling)
    if inside.all():
        return
    k, where = int((~inside).nonzero()[0]), ""
    if isinstance(threshold, tuple) or isinstance(bound, tuple):
        least, most, where = least[k], most[k], f" in dimension {dims[k]}"
    raise InputError(
        f"the spectra's active values{where} run from {least.min():.7g} to {most.max():.7g}, outside the box "
        f"[{low[k]:.7g}, {high[k]:.7g}]; give the threshold and the bound that the encoder keeps to"
    )


def as_tensor(values: Tensor | np.ndarray | Sequence[float], name: str, *, shared: bool = False) -> Tensor:
    """A tensor, an array or a list, as a dense tensor. One that is dense already is not copied.

    An array is copied, with unsigned numbers as int64. If `shared`, it keeps its type, and its memory where it can.
    """
    if isinstance(values, Tensor):
        return values.to_dense()
    array = np.asarray(values)
    require(array.dtype.kind in "biuf", f"{name} must hold real numbers, got {array.dtype}")
    # torch takes only memory that is writable, runs forward, and has this machine's byte order.
    native = array.dtype.newbyteorder("=")
    if shared:
        return torch.from_numpy(np.require(array, native, ["C", "W"]))
    return torch.from_numpy(array.astype(np.int64 if array.dtype.kind == "u" else native))
