"""The entropy code: a grid of its own for each sample, on the principal axes of the model's basis.

The certified grids must serve every point of a box. An encoder that has the sample needs only a
grid that passes for this one, and can round toward zero wherever the error allows it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_core.data import as_float
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.codec import entropy
from spectrum_vae.codec.fidelity import Fidelity

BATCH = 1024
FINEST = 63  # grid g has the step 4ε · 2^(-g/2)
ROUNDS = 3


@dataclass
class Cells:
    grids: Tensor  # [N]
    values: Tensor  # [N, n], whole numbers of steps


class Lattice:
    def __init__(self, model: SpectrumVAE, fidelity: Fidelity) -> None:
        self.fidelity, self.mean = fidelity, model.decoder.mean.double()
        self.axes = model.decoder.basis.double() @ model.axes.double()
        # frexp is exact, where a logarithm might differ between machines.
        self.scales = model.spreads.cpu().numpy() // 2 - 2 * math.frexp(4 * fidelity.epsilon)[1] + 1
        self.counts = torch.from_numpy(entropy.prior_counts()).to(self.mean)

    def steps(self, grids: Tensor) -> Tensor:
        return (4 * self.fidelity.epsilon * 2 ** (-grids.double() / 2))[:, None]

    def reconstruct(self, cells: Cells) -> Tensor:
        used = int(cells.values.any(0).cumsum(0).argmax()) + 1
        return self.mean + (cells.values[:, :used] * self.steps(cells.grids)) @ self.axes[:, :used].T

    def encode(self, samples: Tensor) -> list[bytes]:
        """Four sections: the grids and the cells, then those of the residuals."""
        if not len(samples):
            return []
        found, residual_grids, residuals = [], [], [np.zeros((0, len(self.mean)), np.int64)]
        for batch in samples.split(BATCH):
            x = as_float(batch.to(self.mean.device)).flatten(1).double()
            cells = self._search(x)
            residual = self._residual(x, self.reconstruct(cells))
            found.append(cells)
            residual_grids.append(residual.grids.cpu())
            residuals.append(residual.values.cpu().numpy())
        grids, extra = torch.cat([c.grids for c in found]).cpu().numpy(), torch.cat(residual_grids).numpy()
        return [
            entropy.encode_list(grids),
            entropy.encode_table(torch.cat([c.values.cpu() for c in found]).numpy(), grids, self.scales),
            entropy.encode_list(extra),
            entropy.encode_table(np.concatenate(residuals), 0 * extra[extra > 0], np.zeros(len(self.mean), np.int64)),
        ]

    def decode(self, sections: Iterator[bytes], count: int) -> Tensor:
        """The output [N, D], on the CPU."""
        output = torch.empty(count, len(self.mean))
        if not count:
            return output
        grids = entropy.decode_list(next(sections), count)
        values = entropy.decode_table(next(sections), grids, self.scales)
        extra = entropy.decode_list(next(sections), count)
        residuals = entropy.decode_table(next(sections), 0 * extra[extra > 0], np.zeros(len(self.mean), np.int64))
        for start in range(0, count, BATCH):
            parts = (torch.from_numpy(a[start : start + BATCH]).to(self.mean.device) for a in (grids, values, extra))
            flat = self.reconstruct(Cells(next(parts), next(parts)))
            own = next(parts)
            mine, residuals = np.split(residuals, [int((own > 0).sum())])
            flat[own > 0] += torch.from_numpy(mine).to(flat) * self.steps(own[own > 0])
            output[start : start + BATCH] = self.fidelity.output(flat)
        return output

    def _search(self, x: Tensor) -> Cells:
        limit, y = self.fidelity.limit, (x - self.mean) @ self.axes
        missed = (x - self.mean - y @ self.axes.T).square().sum(1)
        reachable = missed < 0.9 * limit
        # Where a residual must follow, coding the basis's part finer than the rest would be wasted.
        budget = torch.where(reachable, 0.999 * limit - missed, missed)

        def passes(grids: Tensor) -> Tensor:
            return (y - (y / self.steps(grids)).round() * self.steps(grids)).square().sum(1) <= budget

        coarsest = _coarsest(passes, y)
        require((y / self.steps(coarsest)).abs().max() < entropy.MAX_MAGNITUDE / 4, _TOO_FINE)
        best = Cells(coarsest, (y / self.steps(coarsest)).round().long())
        least = torch.full_like(budget, math.inf)
        for _ in range(ROUNDS):
            trials = [self._round(y, (coarsest + finer).clamp(max=FINEST), budget) for finer in (0, 1)]
            bits, choice = torch.stack([bits for _, bits in trials]).min(0)
            cells = _merged(trials[0][0], trials[1][0], choice == 1)
            # Clipping to [0, 1] lowers the true error and 8 bits raise it, so correct the budget by it.
            spare = limit - self.fidelity.squared_errors(self.reconstruct(cells), x)
            better = ((spare >= 0) | ~reachable) & (bits < least)
            best, least = _merged(best, cells, better), least.where(~better, bits)
            spent = (y - cells.values * self.steps(cells.grids)).square().sum(1)
            budget = torch.where(reachable, spent + spare - 1e-4 * limit, budget)
        self.counts.index_put_(
            self._contexts(best.grids, best.values.abs()), self.counts.new_tensor(entropy.COUNT), True
        )
        return best

    def _contexts(self, grids: Tensor, magnitudes: Tensor) -> tuple[Tensor, Tensor]:
        scales = torch.from_numpy(self.scales[: magnitudes.shape[1]]).to(grids.device) + grids[:, None]
        rows = scales.clamp(entropy.SCALES[0], entropy.SCALES[-1]) - entropy.SCALES[0]
        return rows, magnitudes.clamp(max=entropy.DIRECT).long()

    def _round(self, y: Tensor, grids: Tensor, budget: Tensor) -> tuple[Cells, Tensor]:
        """Round to nearest, then spend what is left of the budget on the steps toward 0 that save most bits."""
        costs = (self.counts.sum(1, keepdim=True) / self.counts).log2()
        costs[:, 1:] += 1  # the sign
        costs[:, entropy.DIRECT] += 3
        costs = costs - costs[:, :1]
        steps = self.steps(grids)
        size = (y / steps).abs()
        nearest = size.round()
        spare = budget / steps[:, 0] ** 2 - (size - nearest).square().sum(1)
        used = int(nearest.any(0).cumsum(0).argmax()) + 1
        size, top = size[:, :used], nearest[:, :used]
        cost = costs[self._contexts(grids, top)]
        saved = cost - costs[self._contexts(grids, (top - 1).clamp(min=0))]
        added = torch.where(saved > 0, 2 * (size - top) + 1, math.inf)
        order = (added / saved.abs()).argsort(1)
        lowered = torch.zeros_like(top).scatter_(
            1, order, (added.gather(1, order).cumsum(1) <= spare[:, None]).double()
        )
        top -= lowered
        bits = torch.where(spare >= 0, (cost - saved * lowered).sum(1), math.inf)
        return Cells(grids, (nearest * y.sign()).long()), bits

    def _residual(self, x: Tensor, flat: Tensor) -> Cells:
        """The grid of each sample's residual, 0 where it needs none, and the cells of those that do."""
        fidelity = self.fidelity
        needy = ~(fidelity.squared_errors(flat, x) <= fidelity.limit)
        x, flat = x[needy], flat[needy]

        def rounded(grids: Tensor) -> Tensor:
            return ((x - flat) / self.steps(grids)).round()

        def passes(grids: Tensor) -> Tensor:
            return fidelity.squared_errors(flat + rounded(grids) * self.steps(grids), x) <= fidelity.limit

        grids = _coarsest(passes, x)
        require(passes(grids).all() and (rounded(grids).abs() < entropy.MAX_MAGNITUDE).all(), _TOO_FINE)
        return Cells(needy.long().masked_scatter(needy, grids), rounded(grids).long())


_TOO_FINE = "ε is too small for the size of these values; give a larger --epsilon"


def _coarsest(passes: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """For each row, bisect for a grid from 1 to FINEST that passes, where the next coarser does not."""
    low = torch.zeros(len(like), dtype=torch.long, device=like.device)
    high = low + FINEST
    for _ in range(FINEST.bit_length()):
        middle = (low + high + 1) // 2
        good = passes(middle)
        low, high = low.where(good, middle), middle.where(good, high)
    return high


def _merged(first: Cells, second: Cells, take_second: Tensor) -> Cells:
    return Cells(second.grids.where(take_second, first.grids), second.values.where(take_second[:, None], first.values))
