"""A matrix W with orthonormal columns, learned by gradient. Both families turn their principal axes by one."""

import torch
from torch import Tensor

UNMIXED_AXES = 32  # the strongest axes start as they are: they will take several levels each


def mixed_octaves(rows: int, columns: int) -> Tensor:
    """A start for W. A box fits a vector best when its energy is spread evenly, so octaves of weak axes are mixed."""
    rotation, start = torch.eye(rows, columns), UNMIXED_AXES
    while start < columns:
        end = min(2 * start, columns)
        rotation[start:end, start:end] = torch.linalg.qr(torch.randn(end - start, end - start))[0]
        start = end
    return rotation


def rotated(coordinates: Tensor, rotation: Tensor) -> Tensor:
    """xW. In training it is x(3W - WWᵀW)/2: the same value, with a gradient tangent to WᵀW = I."""
    y = coordinates @ rotation
    return 1.5 * y - 0.5 * (y @ rotation.T) @ rotation if torch.is_grad_enabled() else y


@torch.no_grad()
def orthonormalize(rotation: Tensor) -> None:
    """One Newton-Schulz step in place, W ← (3W - WWᵀW)/2."""
    rotation.copy_(1.5 * rotation - 0.5 * rotation @ (rotation.T @ rotation))
