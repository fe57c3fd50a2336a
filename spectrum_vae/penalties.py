"""What both families pay for in their loss: the certified bits of a box, its worst samples, and many patterns."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools.levels import levels_at_price
from spectrum_vae.options import VAEConfig

BITS_FLOOR = 5  # added to the bits that weigh the other terms, which would otherwise vanish with them
TRIAL_PRICES = 64  # grids of whole levels are tried at these many prices, over a decade around the best
GATE_SOFTNESS = 0.05  # of b - a: the width of the sigmoid whose gradient a gate takes
LEAST_RATE = 1e-6  # keeps the entropy's gradient finite, for a gate that is always on or always off


def best_levels(weights: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """The real Q ≥ 1 with the least Σ ln Q_k under Σ w_k / Q_k² ≤ 1, and that budget's price.

    With `whole`, the levels are those of the grid whose size is nearest. That grid may pass the budget.
    """
    rising = weights.sort().values
    others = torch.arange(len(weights), 0, -1, device=weights.device)
    # Water-filling: dimensions under the level take one cell, and the others share what is left.
    level = ((1 - rising.cumsum(0) + rising) / others).max()
    price, levels = 1 / (2 * level), (weights / level).clamp(min=1).sqrt()
    if whole:
        prices = price * torch.logspace(-0.5, 0.5, TRIAL_PRICES, device=weights.device)
        trials = levels_at_price(weights, prices[:, None])
        nearest = (trials.log().sum(1) - levels.log().sum()).abs().argmin(0, keepdim=True)
        levels = trials.index_select(0, nearest)[0]
    return levels, price


def certified_bits(weights: Tensor, whole: bool) -> Tensor:
    """Σ log₂ Q_k at `best_levels`, with a gradient in w.

    The gradient is the Lagrangian's: each w_k pays the budget's price. With `whole`, it fits the box to that grid.
    """
    fixed = weights.detach()
    levels, price = best_levels(fixed, whole)
    return levels.log2().sum() + price / math.log(2) * ((weights - fixed) / levels**2).sum()


def hinge(squared_errors: Tensor, margin: Tensor | float) -> Tensor:
    """Σ_i max(0, e_i² - margin²), with both in units of ε/2."""
    return (squared_errors - margin**2).relu().sum()


def gate_penalty(u: Tensor, config: VAEConfig) -> Tensor:
    """For u [B, d]: activity, and the sum of the gates' own entropies, which bounds the patterns' from above.

    The gates take a sigmoid's gradient, straight through to u: the threshold is fixed.
    """
    soft = torch.sigmoid((u - config.threshold) / (GATE_SOFTNESS * (config.bound - config.threshold)))
    gates = (u >= config.threshold) + (soft - soft.detach())
    rates = gates.mean(0).clamp(LEAST_RATE, 1 - LEAST_RATE)
    entropy = -(rates * rates.log2() + (1 - rates) * (1 - rates).log2()).sum()
    return config.activity_penalty * rates.sum() + config.entropy_penalty * entropy


class LossTerms(NamedTuple):
    """The terms of the loss, all in bits."""

    bits: Tensor
    gates: Tensor  # the penalty on free gates, or 0
    hinge: Tensor

    @property
    def total(self) -> Tensor:
        return self.bits + self.gates + self.hinge


def loss_terms(bits: Tensor, gates: Tensor, squared_errors: Tensor, margin: Tensor, weight: Tensor) -> LossTerms:
    """bits + gates + weight · (bits + gates + 5) · Σ_i max(0, e_i² - margin²), with errors in units of ε/2.

    The hinge is weighed as a share of the bits' own size, so one weight suits any ε. That factor takes no gradient.
    """
    size = (bits + gates).detach() + BITS_FLOOR
    return LossTerms(bits, gates, weight * size * hinge(squared_errors, margin))


def description_bits(bits: Tensor) -> Tensor:
    """log₂ Σ_m 2^(bits_m), the description length of these patterns."""
    return (bits * math.log(2)).logsumexp(0) / math.log(2)
