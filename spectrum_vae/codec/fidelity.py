"""The promise that the encoder checks on its own output."""

from dataclasses import dataclass

import torch
from torch import Tensor

MARGIN = 1 - 1e-5  # so that another machine's rounding, or a check in float32, cannot break the promise
LEAST_MARGIN = 1 - 5e-6  # the rounding of the user's values may take half of that margin, at no cost in bits


@dataclass(frozen=True)
class Fidelity:
    epsilon: float
    images: bool  # whether the output is clipped to [0, 1]
    eight_bit: bool  # whether the promise also covers the output as 8-bit pixels

    @property
    def limit(self) -> float:
        """On the squared error."""
        return (self.epsilon * MARGIN) ** 2

    def limits(self, rounding: Tensor) -> Tensor:
        """On the squared errors [N] of samples that lie `rounding` [N] from the user's own values.

        By the triangle inequality, an error of ε - rounding against ours is at most ε against theirs.
        """
        return (self.epsilon * LEAST_MARGIN - rounding).square().clamp(max=self.limit)

    def output(self, flat: Tensor) -> Tensor:
        """What `decompress` returns for a float64 reconstruction."""
        return (flat.clamp(0, 1) if self.images else flat).float()

    def squared_errors(self, flat: Tensor, samples: Tensor) -> Tensor:
        """Of the output, or of its 8-bit pixels where those are worse."""
        output = self.output(flat)
        squares = (output - samples).square().sum(1)
        return squares.maximum((as_eight_bit(output) - samples).square().sum(1)) if self.eight_bit else squares


def as_eight_bit(pixels: Tensor) -> Tensor:
    return (pixels * 255).round().to(torch.float64) / 255
