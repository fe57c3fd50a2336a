"""Integer levels Q_k with the least Σ log₂ Q_k under a budget on the deviation.

Everything here is in units of the budget. With a Gram matrix G, a grid is feasible when
δᵀGδ < 1 for all |δ_k| ≤ 1 / Q_k. With weights w, it is when Σ w_k / Q_k² < 1.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

CORNER_DIMS = 10  # up to here, all corners are enumerated
EXHAUSTIVE_DIMS, EXHAUSTIVE_POINTS = 4, 2000  # up to here, all grids are too
MAX_LEVEL = 2.0**50  # whole numbers past this are too coarse in float64


def total_bits(bits: Sequence[float] | Tensor) -> float:
    """log₂ Σ 2^bits, which needs no 2^bits: that overflows a float."""
    nats = torch.as_tensor(bits, dtype=torch.float64) * math.log(2)
    return float(nats.logsumexp(0)) / math.log(2)


def levels_at_price(weights: Tensor, price: Tensor) -> Tensor:
    """For each k, the whole Q ≥ 1 that minimizes ln Q + price · w_k / Q². The two broadcast.

    The real minimum is at √(2 · price · w_k), so the whole one is just under or just over that.
    """
    cost = price * weights
    low = (2 * cost).sqrt().floor().clamp(min=1)
    saved_by_one_more = cost * (2 * low + 1) / (low * (low + 1)) ** 2  # cost · (1 / Q² - 1 / (Q + 1)²)
    return low + (saved_by_one_more > torch.log1p(1 / low))


def budget_price(weights: Tensor) -> Tensor:
    """The least price at which `levels_at_price` is feasible. At 2n each term is under 1 / 2n, so that is."""
    low, high = 0.0, 2.0 * len(weights)
    for _ in range(4):  # each round narrows the bracket 32 times
        prices = torch.linspace(low, high, 33, dtype=weights.dtype, device=weights.device)
        spent = (weights / levels_at_price(weights, prices[:, None]) ** 2).sum(1)
        first = max(1, int((spent >= 1).sum()))
        low, high = float(prices[first - 1]), float(prices[first])
    return weights.new_tensor(high)


def separable_levels(weights: Tensor) -> Tensor:
    """Levels with Σ w_k / Q_k² < 1: the Lagrangian's choice, then exchanges of single levels."""
    levels = levels_at_price(weights, budget_price(weights))
    for _ in range(4 * len(weights)):
        spare = 1 - 1e-12 - (weights / levels**2).sum()  # a tie must not pass by rounding
        down = (levels > 1).nonzero()[:, 0]
        if not len(down):
            break
        needed = weights[down] * ((levels[down] - 1) ** -2 - levels[down] ** -2) - spare
        # One level goes down. Another may go up to pay for it; the last column is for none.
        freed = torch.cat([weights * (levels**-2 - (levels + 1) ** -2), weights.new_zeros(1)])
        paid = torch.cat([torch.log1p(1 / levels), weights.new_zeros(1)])
        gain = -torch.log1p(-1 / levels[down])[:, None] - paid
        gain[needed[:, None] >= freed] = 0
        gain[torch.arange(len(down)), down] = 0
        row, column = divmod(int(gain.argmax()), len(paid))
        if gain[row, column] <= 1e-12:
            break
        levels[down[row]] -= 1
        levels[column : column + 1] += 1
    return levels


def lower_bits(weights: Tensor, masks: Tensor | None = None) -> Tensor:
    """A lower bound on Σ log₂ Q_k over all levels with Σ w_k / Q_k² ≤ 1, by Lagrange duality.

    For any price p ≥ 0, Σ ln Q_k ≥ Σ min_Q (ln Q + p · w_k / Q²) - p.

    With `masks` [M, n], one bound for each subset of the dimensions.
    """
    prices = budget_price(weights)[None] if masks is None else rising_prices(weights)
    levels = levels_at_price(weights, prices[:, None])
    terms = levels.log() + prices[:, None] * weights / levels**2
    sums = terms.sum(1) if masks is None else masks.to(terms.dtype) @ terms.T
    bits = (sums - prices).amax(-1) / math.log(2)
    return (bits - 1e-9).clamp(min=0)  # rounding must not lift a lower bound


def rising_prices(weights: Tensor) -> Tensor:
    """Rising prices, of which the last is feasible for every subset of the dimensions."""
    return budget_price(weights) * torch.linspace(0, 1, 129, dtype=weights.dtype) ** 2


def dominating_diagonal(gram: Tensor, levels: Tensor | None = None) -> Tensor:
    """A diagonal D ⪰ G. Given levels, one that is tuned to make Σ D_k / Q_k² small.

    The tuning is a low-rank ascent on the semidefinite relaxation of the largest corner. It only
    proposes a shape: the final scaling by an exact eigenvalue is what makes D sound.
    """
    shape = gram.diagonal()
    if levels is not None:
        scaled = gram / levels / levels[:, None]
        seeded = torch.Generator().manual_seed(0)
        vectors = torch.randn(len(gram), math.isqrt(2 * len(gram)) + 1, generator=seeded).to(
            gram
        )  # the rank that suffices
        for _ in range(60):
            vectors = torch.nn.functional.normalize(scaled @ vectors, dim=1, eps=1e-300)
        shape = shape.maximum((scaled @ vectors).norm(dim=1) * levels**2)
    shape = shape.clamp(min=1e-200)
    # G ⪯ λ_max(S^-½ G S^-½) · S for any positive diagonal S.
    root = shape.rsqrt()
    return shape * torch.linalg.eigvalsh(gram * root * root[:, None])[-1].clamp(min=0)


def certified_levels(gram: Tensor, diagonal: Tensor | None = None) -> Tensor:
    """Feasible levels for G [n, n], as few as the search finds. `diagonal` is `dominating_diagonal(G)`, if known."""
    diagonal = dominating_diagonal(gram) if diagonal is None else diagonal
    best = levels = separable_levels(diagonal)
    if (diagonal > 1.0001 * gram.diagonal()).any():  # otherwise G is diagonal, and D cannot be bettered
        for _ in range(3):
            levels = separable_levels(dominating_diagonal(gram, levels))
            best = min(best, levels, key=lambda q: float(q.log().sum()))
    return _improve_on_corners(gram, best) if len(gram) <= CORNER_DIMS else best


def _improve_on_corners(gram: Tensor, levels: Tensor) -> Tensor:
    """Descend with the exact maximum of δᵀGδ, which is at a corner."""
    signs = gram.new_tensor([(1, *s) for s in itertools.product((1, -1), repeat=len(gram) - 1)])
    for _ in range(1000):
        trials = _cheaper_grids(levels)
        corners = signs / trials[:, None]
        worst = ((corners @ gram) * corners).sum(-1).amax(-1)
        trials = trials[worst < 1]
        if not len(trials):
            break
        levels = trials[trials.log().sum(1).argmin()]
    return levels


def _cheaper_grids(levels: Tensor) -> Tensor:
    """All grids with fewer points where those are few, and otherwise the neighbouring ones."""
    points = float(levels.prod())
    if len(levels) <= EXHAUSTIVE_DIMS and points <= EXHAUSTIVE_POINTS:
        grids = levels.new_ones(1, 0)
        for _ in levels:
            # Extend each grid by every last level that keeps its points under the present ones.
            choices = ((points - 1) // grids.prod(1)).long()
            starts = (choices.cumsum(0) - choices).repeat_interleave(choices)
            last = torch.arange(len(starts)) - starts + 1
            grids = torch.cat([grids.repeat_interleave(choices, 0), last[:, None]], 1)
        return grids
    # Lower one level by about 2%, and raise another by none, one or two such steps.
    step = torch.diag((levels / 50).ceil())
    raised = torch.cat([levels[None], levels + step, levels + 2 * step])
    grids = (raised[:, None] - step).flatten(0, 1)
    return grids[(grids >= 1).all(1) & (grids.prod(1) < points)]
