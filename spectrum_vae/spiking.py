"""The spiking step (Zhang and Liu, section 3), and the maps between its interval [a, b] and others."""

import torch
from torch import Tensor

from mdl_tools.errors import require, require_interval
from mdl_tools.intervals import Ends

WINDOW = 1.0  # how far under the threshold a gradient still passes


def spike(u: Tensor, threshold: Ends, bound: Ends) -> Tensor:
    """z_k = 0 if u_k < a_k, u_k if a_k ≤ u_k ≤ b_k, and b_k if u_k > b_k.

    The value is exactly that. The gradient is 1 for a - 1 < u < b and 0 elsewhere: passed
    everywhere, it lets u drift without limit. None reaches a or b. NaN stays NaN.

    Arguments:
        u: [..., d].
        threshold, bound: a and b. Each is one number, or one for each of the d dimensions.
    """
    require_interval(threshold, bound)
    low, high = _like(u, threshold, "threshold"), _like(u, bound, "bound")
    value = torch.where(u < low, 0, u.clamp(max=high)).detach()  # type: ignore[arg-type]
    passed = torch.where((u > low - WINDOW) & (u < high), u, 0)
    return value + (passed - passed.detach())


def _like(u: Tensor, ends: Ends, name: str) -> Tensor | float:
    """A number stays one, so that a compiled step holds it as a constant."""
    if isinstance(ends, int | float):
        return ends
    values = torch.as_tensor(ends, dtype=torch.result_type(u, 1.0), device=u.device).detach()
    require(
        values.ndim == 0 or values.shape == u.shape[-1:],
        f"{name} has {values.numel()} values; give one, or one for each dimension of u, which is {list(u.shape)}",
    )
    return values


def folded(z: Tensor, centres: Tensor | float, half_ranges: Tensor, threshold: float, bound: float) -> Tensor:
    """Map [a, b] onto centre ± half-range, and 0 to where a goes.

    Folding at a/2 takes 0 to a. Scaling comes first, which keeps the certificate tight.
    """
    slopes = half_ranges * (2 / (bound - threshold))
    return centres + (slopes * (z - threshold / 2)).abs() - slopes * (bound / 2)


def to_unit(z: Tensor, threshold: float, bound: float) -> Tensor:
    """Map [a, b] onto [-1, 1]."""
    return (z - (threshold + bound) / 2) * (2 / (bound - threshold))


def from_unit(unit: Tensor, threshold: float, bound: float) -> Tensor:
    return unit * ((bound - threshold) / 2) + (threshold + bound) / 2
