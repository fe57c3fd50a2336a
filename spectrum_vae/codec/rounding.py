"""Rounding coordinates to the cheapest whole numbers of a step that keep a sample within its limit.

The certified grids must serve every point of a box. An encoder that has the sample needs only a step that passes for
this one, and can round toward zero wherever the error allows it. Step number g is 4ε · 2^(-g/2) long.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from spectrum_vae.codec import entropy

COARSEST_STEP = 4  # in units of ε: step 0, which no sample needs
FINEST = 63  # this step is about 1e-9 ε, under float32's resolution
TRIED_STEPS = 2  # the coarsest that passes, and the next finer, which leave more budget for rounding toward 0
MOST_ROUNDS = 6  # of choosing cells, and correcting the budget by their true error
SLOPES = 1, 4  # the range in which the true error is taken to rise with the error on the axes
FIRST_SLOPE = 2  # and where a candidate misses at its first try
BIT_WORTH = 0.14  # the squared error that one bit buys, in squared steps, as measured on images
LEAST_GAIN = 0.5  # bits: a candidate that can hope to gain less gets no further round
LEAD = 2  # and nor does one whose hope is so many bits behind another's

# Shares of the limit on the squared error.
REACHABLE = 0.9  # a sample of which the axes miss more takes a correction
FIRST_BUDGET = 0.999  # the first round leaves a little for the output's rounding
RESERVE = 1e-4  # and each later one this much, so that it lands inside the limit

MEMORY = 0.75  # of the components' counts, from batch to batch: those that win early must be able to lose later
LARGE_VALUE_BITS = 3  # the search counts all magnitudes from entropy.DIRECT up as one symbol, and this many raw bits
MISS_BITS = 1e9  # charged for cells that leave a sample past its limit
TOO_FINE = "ε is too small for the size of these values; give a larger --epsilon"


class Candidates(NamedTuple):
    """As many ways to code each of N samples: first one way for all of them, then the next."""

    components: Tensor  # [R]
    coordinates: Tensor  # [R, n], on the component's axes
    missed: Tensor  # [R]: the squared error that is left when the coordinates are exact


class Cells(NamedTuple):
    components: Tensor  # [R]
    steps: Tensor  # [R]: step numbers
    values: Tensor  # [R, leading axes]: whole numbers of steps


def step_lengths(steps: Tensor, epsilon: float) -> Tensor:
    """[R, 1]."""
    return (COARSEST_STEP * epsilon * 2 ** (-steps.double() / 2))[:, None]


def scales_of(spreads: np.ndarray, epsilon: float) -> np.ndarray:
    """2 log₂(σ / step 0): each axis's expected value, in half octaves. Step g adds g to it.

    frexp is exact, where a logarithm might differ between machines.
    """
    return spreads // 2 - 2 * math.frexp(COARSEST_STEP * epsilon)[1] + 1


def coarsest_step(passes: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """For each row, bisect for a step from 1 to FINEST that passes, where the next coarser does not."""
    low = torch.zeros(len(like), dtype=torch.long, device=like.device)
    high = low + FINEST
    for _ in range(FINEST.bit_length()):
        middle = (low + high + 1) // 2
        good = passes(middle)
        low, high = torch.where(good, low, middle), torch.where(good, middle, high)
    return high


def _surprise(counts: Tensor) -> Tensor:
    return (counts.sum(-1, keepdim=True) / counts).log2()


class Rounding:
    """The search for cells. It prices them by its own running copy of the coder's counts.

    Arguments:
        scales: [K, n], of each component's axes.
    """

    def __init__(self, scales: np.ndarray, epsilon: float, device: torch.device) -> None:
        self.scales, self.epsilon = torch.from_numpy(scales).to(device), epsilon
        self.value_counts = torch.tensor(entropy.prior_counts(), dtype=torch.float64, device=device)
        self.step_counts = self.value_counts.new_ones(FINEST + 1)
        self.component_counts = self.value_counts.new_ones(len(scales))
        self.component_counts[0] = len(scales)  # it is PCA, and at a large ε the others would crowd it out
        # [K, steps, scales]: how many of each component's axes have each scale, at each step.
        self.tallies = self.value_counts.new_zeros(len(scales), FINEST + 1, len(entropy.SCALES))
        ones = self.tallies.new_ones(scales.shape)
        for step, tally in enumerate(self.tallies.unbind(1)):
            tally.scatter_add_(1, self._contexts(self.scales + step), ones)

    @property
    def component_bits(self) -> Tensor:
        return _surprise(self.component_counts)

    def learn(self, cells: Cells) -> None:
        """Count the cells that were chosen."""
        rows, columns = cells.values.nonzero().unbind(1)
        contexts = self._contexts(self.scales[cells.components[rows], columns] + cells.steps[rows])
        seen, one = torch.zeros_like(self.value_counts), self.value_counts.new_ones(())
        seen.index_put_((contexts, cells.values[rows, columns].abs().clamp(max=entropy.DIRECT)), one, accumulate=True)
        seen[:, 0] = self.tallies[cells.components, cells.steps].sum(0) - seen.sum(1)
        self.value_counts += entropy.COUNT * seen
        self.step_counts += cells.steps.bincount(minlength=FINEST + 1)
        self.component_counts.sub_(1).mul_(MEMORY).add_(1 + cells.components.bincount(minlength=len(self.scales)))

    @staticmethod
    def _contexts(scales: Tensor) -> Tensor:
        return scales.clamp(entropy.SCALES[0], entropy.SCALES[-1]) - entropy.SCALES[0]

    def search(self, candidates: Candidates, limits: Tensor, errors_of: Callable[[Cells, Tensor], Tensor]) -> Cells:
        """For each sample, the cheapest cells found that keep it within its limit [N], where any do.

        `errors_of(cells, samples)` gives the true squared errors. Clipping to [0, 1] lowers them, 8-bit pixels raise
        them, and a network bends them. So each round corrects a candidate's budget by its true error in the last, and
        goes on with the candidates that may still win.
        """
        components, y, missed = candidates
        count, rows = len(limits), torch.arange(len(y), device=y.device)
        limit = limits[rows % count]
        # Where a correction must follow, coding the axes' part finer than the rest would be wasted.
        budget = torch.where(missed < REACHABLE * limit, FIRST_BUDGET * limit - missed, missed)

        # Most coordinates round to 0 at every step that is tried, so the search goes on with the others alone.
        # A network's coordinates may promise too much, so each candidate may go as fine as any of its sample's.
        finest = self._coarsest(y, budget).view(-1, count).amax(0)[rows % count]
        finest = (finest + TRIED_STEPS - 1).clamp(max=FINEST)
        sizes = (y / step_lengths(finest, self.epsilon)).abs_()
        require(sizes.max() < entropy.MAX_MAGNITUDE / 4, TOO_FINE)
        columns = sizes.topk(max(1, int((sizes > 0.5).sum(1).max())), sorted=False).indices
        budget -= y.scatter(1, columns, 0).square_().sum(1)
        y, scales = y.gather(1, columns), self.scales[components[:, None], columns]

        steps, values = finest.clone(), torch.zeros_like(columns)
        least_bits = torch.full_like(budget, math.inf)
        last_spent, last_spare = torch.full_like(budget, math.nan), torch.full_like(budget, math.nan)
        for number in range(MOST_ROUNDS):
            own = components[rows], y[rows], scales[rows]
            cells, bits = self._best_step(*own, budget[rows], finest[rows])
            errors = errors_of(_in_place(cells, columns[rows]), rows % count)
            spare = limit[rows] - errors.nan_to_num(nan=math.inf, posinf=math.inf)
            charged = bits + MISS_BITS * (spare < 0) + MISS_BITS * errors.isnan()
            better = charged < least_bits[rows]
            won = rows[better]
            steps[won], values[won], least_bits[won] = cells.steps[better], cells.values[better], charged[better]

            lengths = step_lengths(cells.steps, self.epsilon)
            spent = (own[1] - cells.values * lengths).square().sum(1)
            # A secant step. A candidate that misses again and again must give way by more each time.
            slope = ((last_spare[rows] - spare) / (spent - last_spent[rows])).clamp(*SLOPES)
            slope = slope.where(slope.isfinite(), torch.where(spare < 0, FIRST_SLOPE, 1))
            budget[rows] = spent + spare.minimum(spare * (1 + number / 4)) / slope - RESERVE * limit[rows]
            hopes = torch.full_like(budget, math.inf)
            hopes[rows] = bits - spare / (slope * BIT_WORTH * lengths[:, 0] ** 2)
            best, best_hope = (each.view(-1, count).amin(0)[rows % count] for each in (least_bits, hopes))
            may_win = (hopes[rows] < best - LEAST_GAIN) & ((hopes[rows] <= best_hope + LEAD) | (best >= MISS_BITS))
            has_moved = spent != last_spent[rows]
            last_spent[rows], last_spare[rows] = spent, spare
            rows = rows[may_win & has_moved]
            if not len(rows):
                break
        chosen = least_bits.view(-1, count).argmin(0) * count + torch.arange(count, device=y.device)
        return _in_place(Cells(components[chosen], steps[chosen], values[chosen]), columns[chosen])

    def _best_step(
        self, components: Tensor, y: Tensor, scales: Tensor, budget: Tensor, finest: Tensor
    ) -> tuple[Cells, Tensor]:
        """The cheapest cells within the budget, and their bits. Failing that, the nearest at the finest step."""
        coarsest = self._coarsest(y, budget)
        cells, bits = self._round(components, y, scales, coarsest.minimum(finest), budget)
        for finer in range(1, TRIED_STEPS):
            other, other_bits = self._round(components, y, scales, (coarsest + finer).minimum(finest), budget)
            wins = other_bits < bits
            steps, values = other.steps.where(wins, cells.steps), other.values.where(wins[:, None], cells.values)
            cells, bits = Cells(components, steps, values), bits.minimum(other_bits)
        return cells, bits % MISS_BITS

    def _coarsest(self, y: Tensor, budget: Tensor) -> Tensor:
        def passes(steps: Tensor) -> Tensor:
            lengths = step_lengths(steps, self.epsilon)
            exact = y / lengths
            return exact.sub_(exact.round()).square_().sum(1) * lengths[:, 0] ** 2 <= budget

        return coarsest_step(passes, y)

    def _round(
        self, components: Tensor, y: Tensor, scales: Tensor, steps: Tensor, budget: Tensor
    ) -> tuple[Cells, Tensor]:
        """Round to nearest, then spend what is left of the budget on the moves toward 0 that save most bits."""
        lengths, prices = step_lengths(steps, self.epsilon), _surprise(self.value_counts)
        prices[:, 1:] += 1  # the sign
        prices[:, entropy.DIRECT] += LARGE_VALUE_BITS
        of_zeros = self.tallies[components, steps] @ prices[:, 0]
        prices = prices - prices[:, :1]

        exact = (y / lengths).abs()
        nearest = exact.round()
        spare = budget / lengths[:, 0] ** 2 - (exact - nearest).square().sum(1)  # in squared steps
        contexts = self._contexts(scales + steps[:, None])
        price = prices[contexts, nearest.clamp(max=entropy.DIRECT).long()]
        saved = price - prices[contexts, (nearest - 1).clamp(0, entropy.DIRECT).long()]
        # A move from m to m - 1 adds (e - m + 1)² - (e - m)² = 2(e - m) + 1 to the squared error.
        added = torch.where(saved > 0, 2 * (exact - nearest) + 1, math.inf)

        # A greedy knapsack: take the moves by their error for each bit, while the spare budget lasts.
        order = (added / saved.abs()).argsort(1)
        affordable = added.gather(1, order).cumsum(1) <= spare[:, None]
        lowered = torch.zeros_like(nearest).scatter_(1, order, affordable.double())
        bits = (price - saved * lowered).sum(1) + of_zeros
        bits += self.component_bits[components] + _surprise(self.step_counts)[steps]
        return Cells(components, steps, ((nearest - lowered) * y.sign()).long()), bits + MISS_BITS * (spare < 0)


def _in_place(cells: Cells, columns: Tensor) -> Cells:
    """Cells that hold only the values at `columns`, with those put where they belong."""
    width = int((columns * (cells.values != 0)).max()) + 1
    leading = cells.values.new_zeros(len(columns), width)
    return cells._replace(values=leading.scatter_add_(1, columns.clamp(max=width - 1), cells.values))
