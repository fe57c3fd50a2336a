"""The entropy code: a grid of its own for each sample, on the axes of a transform.

The certified grids must serve every point of a box. An encoder that has the sample needs only a
grid that passes for this one, and can round toward zero wherever the error allows it.

A sample x is coded as a grid g and whole numbers v, and decodes to mean + step(g) · Av, where
step(g) = 4ε · 2^(-g/2). Where the axes A miss too much of it, a residual follows, on a grid of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.observer import SILENT, Observer
from spectrum_core.data import as_float
from spectrum_vae.codec import entropy
from spectrum_vae.codec.basis import Basis
from spectrum_vae.codec.fidelity import Fidelity
from spectrum_vae.passes import in_batches

BATCH = 1024
COARSEST_STEP = 4  # in units of ε: the step of grid 0, which no sample needs
FINEST = 63  # this grid's step is about 1e-9 ε, under float32's resolution
ROUNDS = 3  # of choosing cells, and correcting the budget by their true error

# Shares of the limit on the squared error.
REACHABLE = 0.9  # a sample of which the axes miss more takes a residual
FIRST_BUDGET = 0.999  # the first round leaves a little for the output's rounding
RESERVE = 1e-4  # and each later one this much, so that it lands inside the limit

LARGE_VALUE_BITS = 3  # the search counts all magnitudes from entropy.DIRECT up as one symbol, and this many raw bits
_TOO_FINE = "ε is too small for the size of these values; give a larger --epsilon"


@dataclass
class Cells:
    grids: Tensor  # [N]
    values: Tensor  # [N, n], whole numbers of steps


class Lattice:
    def __init__(self, basis: Basis, fidelity: Fidelity) -> None:
        self.basis, self.fidelity, self.mean = basis, fidelity, basis.mean
        # 2 log₂(σ / step(0)): each axis's expected value on grid 0, in half octaves. Grid g adds g to it.
        # frexp is exact, where a logarithm might differ between machines.
        exponent = math.frexp(COARSEST_STEP * fidelity.epsilon)[1]
        self.scales = basis.spreads // 2 - 2 * exponent + 1
        # The search's own running copy of the coder's counts, from which it prices each value.
        self.counts = torch.from_numpy(entropy.prior_counts()).to(self.mean)

    def steps(self, grids: Tensor) -> Tensor:
        """[N, 1]."""
        return (COARSEST_STEP * self.fidelity.epsilon * 2 ** (-grids.double() / 2))[:, None]

    def reconstruct(self, cells: Cells) -> Tensor:
        return self.basis.join(cells.values[:, : _used_columns(cells.values)] * self.steps(cells.grids))

    def encode(self, samples: Tensor, limits: Tensor, observer: Observer = SILENT) -> list[bytes]:
        """Four sections: the grids and the cells, then those of the residuals. `limits` [N] are on squared errors."""
        grids, residual_grids = np.empty((2, len(samples)), np.int64)
        values, residual_values = [], []
        for number, batch in enumerate(in_batches(samples, BATCH)):
            rows = slice(number * BATCH, (number + 1) * BATCH)
            x = as_float(batch.to(self.mean.device)).flatten(1).double()
            limit = limits[rows].to(x)
            cells = self._search(x, limit)
            residual = self._residual(x, self.reconstruct(cells), limit)
            grids[rows], residual_grids[rows] = cells.grids.cpu().numpy(), residual.grids.cpu().numpy()
            values.append(entropy.compact(cells.values.cpu().numpy()))
            residual_values.append(entropy.compact(residual.values.cpu().numpy()))
            observer.advance(rows.start + len(x), len(samples), {})
        return [
            entropy.encode_list(grids),
            entropy.encode_blocks(values, grids, self.scales),
            entropy.encode_list(residual_grids),
            entropy.encode_blocks(residual_values, *self._residual_scales(residual_grids)),
        ]

    def decode(self, sections: Iterator[bytes], count: int, observer: Observer = SILENT) -> Tensor:
        """The output [N, D], on the CPU."""
        output = torch.empty(count, len(self.mean))
        grids = entropy.decode_list(next(sections), count)
        values = entropy.decode_table(next(sections), grids, self.scales)
        residual_grids = entropy.decode_list(next(sections), count)
        residuals = entropy.decode_table(next(sections), *self._residual_scales(residual_grids))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.mean.device)

        for start in range(0, count, BATCH):
            rows = slice(start, start + BATCH)
            flat = self.reconstruct(Cells(tensor(grids[rows]), tensor(values[rows])))
            own_grids = tensor(residual_grids[rows])
            needy = own_grids > 0
            own_residuals, residuals = np.split(residuals, [int(needy.sum())])
            flat[needy] += tensor(own_residuals) * self.steps(own_grids[needy])
            output[rows] = self.fidelity.output(flat)
            observer.advance(start + len(flat), count, {})
        return output

    def _residual_scales(self, grids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Nothing is known of a residual's size, so each of its rows and columns has the scale 0."""
        return np.zeros(np.count_nonzero(grids), np.int64), np.zeros(len(self.mean), np.int64)

    def _search(self, x: Tensor, limit: Tensor) -> Cells:
        """The cheapest cells found that keep each sample within its limit, where the axes allow that."""
        y, missed = self.basis.split(x)
        reachable = missed < REACHABLE * limit
        # Where a residual must follow, coding the axes' part finer than the rest would be wasted.
        budget = torch.where(reachable, FIRST_BUDGET * limit - missed, missed)

        def nearest(grids: Tensor) -> Tensor:
            return (y / self.steps(grids)).round()

        def spent(grids: Tensor, values: Tensor) -> Tensor:
            return (y - values * self.steps(grids)).square().sum(1)

        coarsest = _coarsest(lambda grids: spent(grids, nearest(grids)) <= budget, y)
        require(nearest(coarsest).abs().max() < entropy.MAX_MAGNITUDE / 4, _TOO_FINE)
        best, least_bits = Cells(coarsest, nearest(coarsest).long()), torch.full_like(budget, math.inf)
        for _ in range(ROUNDS):
            # The next finer grid leaves more budget for rounding toward 0, and sometimes wins by it.
            coarse, coarse_bits = self._round(y, coarsest, budget)
            fine, fine_bits = self._round(y, (coarsest + 1).clamp(max=FINEST), budget)
            cells, bits = _merged(coarse, fine, fine_bits < coarse_bits), coarse_bits.minimum(fine_bits)
            # Clipping to [0, 1] lowers the true error and 8 bits raise it, so correct the budget by it.
            spare = limit - self.fidelity.squared_errors(self.reconstruct(cells), x)
            better = ((spare >= 0) | ~reachable) & (bits < least_bits)
            best, least_bits = _merged(best, cells, better), torch.where(better, bits, least_bits)
            budget = torch.where(reachable, spent(cells.grids, cells.values) + spare - RESERVE * limit, budget)
        seen = self._contexts(best.grids, best.values.abs())
        self.counts.index_put_(seen, self.counts.new_tensor(entropy.COUNT), accumulate=True)
        return best

    def _contexts(self, grids: Tensor, magnitudes: Tensor) -> tuple[Tensor, Tensor]:
        """The row and the column of `counts` for each of the magnitudes [N, leading axes]."""
        scales = torch.from_numpy(self.scales[: magnitudes.shape[1]]).to(grids.device) + grids[:, None]
        rows = scales.clamp(entropy.SCALES[0], entropy.SCALES[-1]) - entropy.SCALES[0]
        return rows, magnitudes.clamp(max=entropy.DIRECT).long()

    def _prices(self) -> Tensor:
        """[scales, magnitudes]: the bits that a value costs, beyond those of a 0."""
        bits = (self.counts.sum(1, keepdim=True) / self.counts).log2()
        bits[:, 1:] += 1  # the sign
        bits[:, entropy.DIRECT] += LARGE_VALUE_BITS
        return bits - bits[:, :1]

    def _round(self, y: Tensor, grids: Tensor, budget: Tensor) -> tuple[Cells, Tensor]:
        """Round to nearest, then spend what is left of the budget on the steps toward 0 that save most bits.

        Returns the cells and their bits [N], which are infinite where even the nearest cells exceed the budget.
        """
        steps, prices = self.steps(grids), self._prices()
        exact = (y / steps).abs()
        magnitudes = exact.round()
        spare = budget / steps[:, 0] ** 2 - (exact - magnitudes).square().sum(1)  # in squared steps

        used = _used_columns(magnitudes)
        exact, nearest = exact[:, :used], magnitudes[:, :used]
        price = prices[self._contexts(grids, nearest)]
        saved = price - prices[self._contexts(grids, (nearest - 1).clamp(min=0))]
        # A step from m to m - 1 adds (e - m + 1)² - (e - m)² = 2(e - m) + 1 to the squared error.
        added = torch.where(saved > 0, 2 * (exact - nearest) + 1, math.inf)

        # A greedy knapsack: take the steps by their error for each bit, while the spare budget lasts.
        order = (added / saved.abs()).argsort(1)
        affordable = added.gather(1, order).cumsum(1) <= spare[:, None]
        lowered = torch.zeros_like(nearest).scatter_(1, order, affordable.double())
        magnitudes[:, :used] -= lowered
        bits = torch.where(spare >= 0, (price - saved * lowered).sum(1), math.inf)
        return Cells(grids, (magnitudes * y.sign()).long()), bits

    def _residual(self, x: Tensor, flat: Tensor, limit: Tensor) -> Cells:
        """The grid of each sample's residual, 0 where it needs none, and the cells of those that do."""
        needy = ~(self.fidelity.squared_errors(flat, x) <= limit)
        x, flat, limit = x[needy], flat[needy], limit[needy]

        def rounded(grids: Tensor) -> Tensor:
            return ((x - flat) / self.steps(grids)).round()

        def passes(grids: Tensor) -> Tensor:
            return self.fidelity.squared_errors(flat + rounded(grids) * self.steps(grids), x) <= limit

        grids = _coarsest(passes, x)
        require(passes(grids).all() and (rounded(grids).abs() < entropy.MAX_MAGNITUDE).all(), _TOO_FINE)
        return Cells(needy.long().masked_scatter(needy, grids), rounded(grids).long())


def _used_columns(values: Tensor) -> int:
    """How many leading columns hold all that is not 0; at least 1. The weak axes are seldom used."""
    used = values.any(0).nonzero()
    return int(used[-1]) + 1 if len(used) else 1


def _coarsest(passes: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """For each row, bisect for a grid from 1 to FINEST that passes, where the next coarser does not."""
    low = torch.zeros(len(like), dtype=torch.long, device=like.device)
    high = low + FINEST
    for _ in range(FINEST.bit_length()):
        middle = (low + high + 1) // 2
        good = passes(middle)
        low, high = torch.where(good, low, middle), torch.where(good, middle, high)
    return high


def _merged(first: Cells, second: Cells, take_second: Tensor) -> Cells:
    grids = torch.where(take_second, second.grids, first.grids)
    return Cells(grids, torch.where(take_second[:, None], second.values, first.values))
