"""Layers that are certified whole, by a Lipschitz bound that their author gives."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Module)
LIPSCHITZ: dict[type, Callable[[Any, torch.Size], float]] = {}


def register_rule(layer: type[Layer], lipschitz: Callable[[Layer, torch.Size], float]) -> None:
    """Certify modules of exactly this type, from one tensor to one tensor, by a Lipschitz bound.

    `lipschitz(module, input_shape)` must give an L with ‖f(x) - f(y)‖₂ ≤ L ‖x - y‖₂ for all x and
    y. It is trusted: a wrong L gives a wrong certificate, unless the search happens to refute it.
    """
    LIPSCHITZ[layer] = lipschitz


class MaxMin(nn.Module):
    """Sorts each channel of the first half with its partner in the second. It is 1-Lipschitz on an even number."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=1)
        return torch.cat([first.maximum(second), first.minimum(second)], dim=1)


# Of three channels, the last is the partner of both others, and so appears up to twice.
register_rule(MaxMin, lambda module, shape: 1.0 if shape[1] % 2 == 0 else 2**0.5)
