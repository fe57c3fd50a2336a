"""A pattern's grid, and the quantizer that rounds spectra onto it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

HAIR = 1e-7  # Q cells need a half-width strictly above (b - a) / 2Q


@dataclass(frozen=True)
class Grid:
    """Q_k equal cells on [a, b] in each dimension k of a pattern, each stood for by its midpoint."""

    dims: tuple[int, ...]
    levels: tuple[int, ...]
    threshold: float
    bound: float

    @property
    def half_widths(self) -> tuple[float, ...]:
        """The smallest α_k with ⌊(b - a) / 2α_k⌋ + 1 = Q_k."""
        return tuple((self.bound - self.threshold) / (2 * q) * (1 + HAIR) for q in self.levels)

    @property
    def points(self) -> int:
        return math.prod(self.levels)

    @property
    def bits(self) -> float:
        return math.log2(self.points)

    def cells(self, spectra: Tensor) -> Tensor:
        """The cell numbers [N, |P|] of spectra [N, d] that lie on this pattern."""
        levels = torch.tensor(self.levels, dtype=torch.long, device=spectra.device)
        unit = (spectra[:, list(self.dims)].double() - self.threshold) / (self.bound - self.threshold)
        return (unit * levels).long().clamp(min=0).minimum(levels - 1)

    def midpoints(self, cells: Tensor, latent_dim: int) -> Tensor:
        """The float64 spectra [N, d] that stand for cells [N, |P|]."""
        unit = (cells.double() + 0.5) / torch.tensor(self.levels, device=cells.device)
        spectra = unit.new_zeros(len(cells), latent_dim)
        spectra[:, list(self.dims)] = self.threshold + unit * (self.bound - self.threshold)
        return spectra

    def quantize(self, spectra: Tensor) -> Tensor:
        return self.midpoints(self.cells(spectra), spectra.shape[1]).to(spectra.dtype)


def grid_bits(half_widths: Sequence[float], width: float) -> float:
    """log₂ ∏ (⌊(b - a) / 2α_k⌋ + 1), where `width` is b - a."""
    return math.log2(math.prod(int(width / (2 * alpha)) + 1 for alpha in half_widths))
