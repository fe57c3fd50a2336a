"""One certificate for many patterns, from a proof on the hull of all their boxes.

A diagonal D ⪰ G on the hull bounds the deviation on each box by Σ_{k in P} D_k α_k². So one list of
ever finer grids serves every pattern, and each takes the first at which its own sum fits.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mdl_tools import levels
from mdl_tools.boxes import Box
from mdl_tools.certificates.proofs import BOX_EFFORT, Proof, prove
from mdl_tools.grids import Grid
from mdl_tools.observer import Observer
from mdl_tools.patterns import BATCH, Patterns


def prove_on_hull(whole: Box, patterns: Patterns, observer: Observer) -> Proof:
    """The hull reaches down to 0 in each dimension that some pattern lacks.

    A decoder that is affine on the largest box bends only between the boxes, and is not tuned.
    """
    largest = replace(whole, dims=patterns.dims(int(patterns.masks.sum(1).argmax())))
    effort = 0 if prove(largest, effort=0).exact else BOX_EFFORT
    always_spiking = patterns.masks[:, list(whole.dims)].all(0)
    return prove(whole, whole.low * always_spiking, effort, observer)


@dataclass(frozen=True)
class SharedGrids:
    hull: Box
    masks: Tensor  # bool [M, n], over the hull's dimensions
    levels: Tensor  # [G, n]: the grids, from the coarsest
    chosen: Tensor  # [M], the grid that each pattern takes
    bits: Tensor  # [M]

    @classmethod
    def of(cls, proof: Proof, patterns: Patterns, tolerance: float) -> "SharedGrids":
        """From the G of the proof that gives the fewest points in all."""
        masks = patterns.masks[:, list(proof.box.dims)]
        candidates = [cls._from_weights(proof.box, masks, budget.diagonal) for budget in proof.budgets(tolerance)]
        return min(candidates, key=lambda grids: levels.total_bits(grids.bits))

    @classmethod
    def _from_weights(cls, hull: Box, masks: Tensor, weights: Tensor) -> "SharedGrids":
        grids = levels.levels_at_price(weights, levels.rising_prices(weights)[:, None])
        spending = weights / grids**2  # falls from grid to grid
        chosen, bits = [], []
        for batch in masks.split(BATCH):
            over_budget = batch.double() @ spending.T >= 1
            chosen.append(over_budget.sum(1))
            bits.append((grids.log2()[chosen[-1]] * batch).sum(1))
        return cls(hull, masks, grids, torch.cat(chosen), torch.cat(bits))

    def grid(self, row: int) -> Grid:
        dims = torch.tensor(self.hull.dims)[self.masks[row]]
        found = self.levels[self.chosen[row]][self.masks[row]].long()
        return Grid(tuple(dims.tolist()), tuple(found.tolist()), self.hull.threshold, self.hull.bound)

    def lower_bits(self, proof: Proof, tolerance: float) -> Tensor:
        """A lower bound for each pattern. It is 0 unless the decoder is affine on the hull."""
        if not proof.exact:
            return torch.zeros_like(self.bits)
        weights = proof.column_weights(tolerance)
        return torch.cat([levels.lower_bits(weights, batch) for batch in self.masks.split(BATCH)])
