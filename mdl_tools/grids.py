"""A pattern's grid, and the quantizer that rounds spectra onto it (Zhang and Liu, section 3)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require, require_interval
from mdl_tools.intervals import PlainEnds, as_tensor, ends_at, plain_ends, require_inside, require_latent_dim

HAIR = 1e-7  # Q cells need a half-width strictly above (b - a) / 2Q


@dataclass(frozen=True)
class Grid:
    """Q_k equal cells on [a, b] in each dimension k of a pattern, each stood for by its midpoint.

    `threshold` and `bound` are each a number, or one for each of the latent's d dimensions.
    """

    dims: tuple[int, ...]
    levels: tuple[int, ...]
    threshold: PlainEnds
    bound: PlainEnds

    def __post_init__(self) -> None:
        require_interval(self.threshold, self.bound)
        require(len(self.levels) == len(self.dims), "a grid needs one level count for each of its dimensions")
        for name in ("threshold", "bound"):
            ends = plain_ends(getattr(self, name))
            object.__setattr__(self, name, ends)
            require(
                not isinstance(ends, tuple) or max(self.dims, default=0) < len(ends),
                f"{name} must have one value for each dimension of the latent, and not only of the pattern",
            )

    @property
    def half_widths(self) -> tuple[float, ...]:
        """The smallest α_k with ⌊(b - a) / 2α_k⌋ + 1 = Q_k."""
        widths = self._intervals()[1].tolist()
        return tuple(width / (2 * q) * (1 + HAIR) for width, q in zip(widths, self.levels, strict=True))

    @property
    def points(self) -> int:
        """∏ Q_k, the size of the representation set."""
        return math.prod(self.levels)

    @property
    def bits(self) -> float:
        return math.log2(self.points)

    def cells(self, spectra: Tensor | np.ndarray) -> Tensor:
        """The cell numbers [N, |P|] of spectra [N, d]. They must lie in this pattern's box."""
        spectra = as_tensor(spectra, "spectra")
        self._require_in_box(spectra)
        levels = torch.tensor(self.levels, dtype=torch.long, device=spectra.device)
        low, width = self._intervals(spectra.device)
        unit = (spectra[:, list(self.dims)].double() - low) / width
        return (unit * levels).long().clamp(min=0).minimum(levels - 1)

    def midpoints(self, cells: Tensor | np.ndarray, latent_dim: int) -> Tensor:
        """The float64 spectra [N, d] that stand for cells [N, |P|]."""
        cells = as_tensor(cells, "cells")
        levels = torch.tensor(self.levels, device=cells.device)
        require(((cells >= 0) & (cells < levels)).all(), "each cell number must be from 0 to its level count less 1")
        low, width = self._intervals(cells.device)
        unit = (cells.double() + 0.5) / levels
        spectra = unit.new_zeros(len(cells), latent_dim)
        spectra[:, list(self.dims)] = low + unit * width
        return spectra

    def quantize(self, spectra: Tensor | np.ndarray) -> Tensor:
        """Round spectra [N, d] of this pattern's box to the nearest midpoints."""
        spectra = as_tensor(spectra, "spectra")
        rounded = self.midpoints(self.cells(spectra), spectra.shape[1])
        return rounded.to(spectra.dtype) if spectra.is_floating_point() else rounded

    def _intervals(self, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """a and b - a in each dimension of the pattern."""
        low = ends_at(self.threshold, self.dims, device)
        return low, ends_at(self.bound, self.dims, device) - low

    def _require_in_box(self, spectra: Tensor) -> None:
        """Rounding any other spectrum could move the output by more than the tolerance."""
        require(
            spectra.ndim == 2 and spectra.shape[1] > max(self.dims, default=-1),
            f"need spectra [N, d] that have the grid's dimensions, got {list(spectra.shape)}",
        )
        require_latent_dim(spectra.shape[1], threshold=self.threshold, bound=self.bound)
        active = spectra.detach()[:, list(self.dims)]
        require(
            active.count_nonzero() == active.numel() == spectra.count_nonzero(),
            "a spectrum has another pattern than the grid's",
        )
        if active.numel():
            require_inside(active.amin(0), active.amax(0), self.dims, self.threshold, self.bound)


def grid_bits(half_widths: Sequence[float], width: float | Tensor) -> float:
    """log₂ ∏ (⌊(b - a) / 2α_k⌋ + 1), where `width` is b - a: one number, or one for each α_k."""
    cells = width / (2 * torch.as_tensor(half_widths, dtype=torch.float64))
    return math.log2(math.prod(int(count) + 1 for count in cells.tolist())) if cells.isfinite().all() else math.inf
