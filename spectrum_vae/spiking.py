"""The spiking step."""

import torch
from torch import Tensor

from mdl_tools.errors import require_interval

WINDOW = 1.0  # how far under the threshold a gradient still passes


def spike(u: Tensor, threshold: float, bound: float) -> Tensor:
    """z = 0 if u < a, u if a ≤ u ≤ b, and b if u > b.

    The value is exactly that. The gradient is 1 for a - 1 < u < b and 0 elsewhere: passed
    everywhere, it lets u drift without limit. NaN stays NaN.
    """
    require_interval(threshold, bound)
    value = torch.where(u < threshold, 0, u.clamp(max=bound)).detach()
    passed = torch.where((u > threshold - WINDOW) & (u < bound), u, 0)
    return value + (passed - passed.detach())
