"""A decoder's certificate on one box. It holds for every tolerance, and gives a grid for each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools import levels
from mdl_tools.boxes import Box
from mdl_tools.certificates import multipliers
from mdl_tools.certificates.enclosure import RefusalError
from mdl_tools.certificates.network import as_network
from mdl_tools.certificates.tracing import Trace, trace
from mdl_tools.grids import Grid
from mdl_tools.observer import SILENT, Observer

MARGIN = 1e-6  # outward, on the deviation: covers float64 rounding, and the half-widths' hair
# A decoder's own cast to float32 is charged at this many times the effect that it was seen to have,
# and refused where that is more than this share of the tolerance.
ROUNDING_FACTOR, ROUNDING_SHARE = 10, 0.01

# Tuning is limited by a count of work, and not by a clock, so that it gives the same grids on every machine.
# A step on m variables counts m³ + STEP_OVERHEAD, and 10⁹ of that take about half a second on one core.
BOX_EFFORT, TOTAL_EFFORT = 4e10, 2e11
STEP_OVERHEAD, SETUP_STEPS = 4e6, 4


class Budget(NamedTuple):
    gram: Tensor  # G [n, n]
    diagonal: Tensor  # [n], a D ⪰ G


@dataclass(frozen=True)
class Proof:
    """‖dec(z) - dec(z′)‖² ≤ δᵀGδ on the box, for each G in `grams`."""

    box: Box
    grams: tuple[Tensor, ...]
    exact: bool  # the decoder is affine on the box, and equality holds
    rounding: float = 0.0

    def budgets(self, tolerance: float) -> list[Budget]:
        """Each G that allows a grid, in the units of `mdl_tools.levels`: G_jk (b_j - a_j)(b_k - a_k) / (2t)²."""
        allowance = ROUNDING_FACTOR * self.rounding
        if not allowance <= ROUNDING_SHARE * tolerance:
            raise RefusalError(f"the decoder's own rounding to float32 moves its output by {self.rounding:.2g}")
        scale = self.box.width / 2 / (tolerance - allowance) * (1 + MARGIN)
        budgets = [Budget(gram * torch.outer(scale, scale), diagonal * scale**2) for gram, diagonal in self._bounds]
        usable = [budget for budget in budgets if budget.gram.abs().max() * len(scale) ** 2 < levels.MAX_LEVEL**2]
        if not usable:
            raise RefusalError("the decoder's bound is not finite, or too large for a grid in float64")
        return usable

    @cached_property
    def _bounds(self) -> list[Budget]:
        """D costs an eigenvalue, and scales as G does, so it is found once for all tolerances."""
        return [Budget(gram, levels.dominating_diagonal(gram)) for gram in self.grams if gram.isfinite().all()]

    def grid(self, tolerance: float) -> Grid:
        """The grid with the fewest points that any G certifies."""
        if not self.box.dims:
            return Grid((), (), self.box.threshold, self.box.bound)
        found = [levels.certified_levels(*budget) for budget in self.budgets(tolerance)]
        fewest = min(found, key=lambda q: float(q.log().sum()))
        return Grid(self.box.dims, tuple(fewest.long().tolist()), self.box.threshold, self.box.bound)

    def bits(self, tolerance: float) -> float:
        return self.grid(tolerance).bits

    def column_weights(self, tolerance: float) -> Tensor:
        """For an exact proof, w_k = ‖W_k‖² ((b - a) / 2t)². A mean over the corners shows that Σ w_k / Q_k² ≤ 1."""
        scale = self.box.width / 2 / (tolerance + ROUNDING_FACTOR * self.rounding)
        return self.grams[0].diagonal() * scale**2

    def lower_bits(self, tolerance: float) -> float | None:
        """A lower bound on log₂ |P|_t, where the proof is exact."""
        if not self.exact:
            return None
        return float(levels.lower_bits(self.column_weights(tolerance))) if self.box.dims else 0.0


def prove(box: Box, low: Tensor | None = None, effort: float = BOX_EFFORT, observer: Observer = SILENT) -> Proof:
    """The enclosure's G and, where that can help within `effort`, a tuned one. `low` lowers the box's floor."""
    if not box.dims:
        return Proof(box, (), exact=True)
    tracing, tuning = observer.parts(3, 7)
    traced = trace(box, low, tracing)
    proof = Proof(box, (traced.output.gram(),), traced.output.exact, traced.rounding)
    tuned = None if proof.exact else _tuned_gram(traced, effort, tuning)
    return proof if tuned is None else replace(proof, grams=(*proof.grams, tuned))


def _tuned_gram(traced: Trace, effort: float, observer: Observer) -> Tensor | None:
    cube = effort / SETUP_STEPS - STEP_OVERHEAD
    network = as_network(traced, most_variables=int(cube ** (1 / 3))) if cube > 0 else None
    if network is None:
        return None
    sectors = multipliers.Sectors.of(network)
    steps = int(effort / (len(sectors.inputs) ** 3 + STEP_OVERHEAD)) - SETUP_STEPS
    return multipliers.tune(sectors, steps, observer)
