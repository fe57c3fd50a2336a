"""The promise that the encoder checks on its own output."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_vae.subspace import flat_batches
from spectrum_vae.tolerance import ROUNDING_REMEDY

MARGIN = 1 - 1e-5  # so that another machine's rounding, or a check in float32, cannot break the promise
LEAST_MARGIN = 1 - 5e-6  # the rounding of the user's values may take half of that margin, at no cost in bits
TIE = 1e-5  # a pixel so near to the middle of two 8-bit values may fall on either side, on another machine
BATCH = 1024


@dataclass(frozen=True)
class Fidelity:
    epsilon: float
    images: bool  # whether the output is clipped to [0, 1]
    eight_bit: bool  # whether the promise also covers the output as 8-bit pixels

    @classmethod
    def of(cls, values: Tensor, rounding: Tensor, epsilon: float) -> "Fidelity":
        """What can be promised of these samples, which lie `rounding` [N] from the user's own values."""
        images = eight_bit = values.ndim == 4
        lost = float(rounding.max())
        for batch in flat_batches(values, BATCH) if values.dtype != torch.uint8 else ():
            require(batch.isfinite().all(), "the samples hold NaN or infinity")
            require(not images or 0 <= batch.min() <= batch.max() <= 1, "images must be uint8, or in [0, 1]")
            lost = max(lost, float((batch - batch.float()).norm(dim=1).max()))
            eight_bit = eight_bit and float((as_eight_bit(batch) - batch).norm(dim=1).max()) <= epsilon / 2
        require(
            lost < epsilon * MARGIN,
            f"ε = {epsilon:g} is too small: the output is float32, and rounding to that moves a sample by {lost:.4g}; "
            + ROUNDING_REMEDY,
        )
        return cls(epsilon, images, eight_bit and lost < epsilon / 4)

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
        errors = output - samples
        squares = torch.linalg.vecdot(errors, errors)
        if not self.eight_bit:
            return squares
        errors = as_eight_bit(errors.sign_().mul_(TIE).add_(output)).sub_(samples)
        return squares.maximum(torch.linalg.vecdot(errors, errors))


def as_eight_bit(pixels: Tensor) -> Tensor:
    return (pixels * 255).round_().double().div_(255)
