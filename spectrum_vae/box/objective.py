"""The VAE's objective: the certified bits of one box, and a hinge on the samples that it misses.

With an orthonormal basis, a box of half-ranges h is certified by any levels with
Σ (h_k / Q_k)² < t². A dimension with Q_k = 1 costs no bits, yet still absorbs error, so the best
boxes have many such dimensions.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdl_tools.levels import levels_at_price
from spectrum_vae.box.conv_path import ConvPath, PathNorm
from spectrum_vae.box.model import from_unit
from spectrum_vae.options import VAEConfig

UNMIXED_AXES = 32  # the strongest axes start as they are: they will take several levels each
GATE_SOFTNESS = 0.05  # of b - a: the width of the sigmoid whose gradient a gate takes
LEAST_RATE = 1e-6  # keeps the entropy's gradient finite, for a gate that is always on or always off
BITS_FLOOR = 5  # added to the bits that weigh the hinge, which would otherwise vanish with them
TRIAL_PRICES = 64  # grids of whole levels are tried at these many prices, over a decade around the best
START_SAMPLES, START_SPREADS = 8192, 2  # the box starts at this many RMS coordinates of so many samples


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
    return LossTerms(bits, gates, weight * size * (squared_errors - margin**2).relu().sum())


def certified_bits(weights: Tensor, whole: bool) -> Tensor:
    """min Σ log₂ Q_k under Σ w_k / Q_k² ≤ 1, over real Q ≥ 1, with a gradient in w.

    The gradient is the Lagrangian's at the best levels: each w_k pays the budget's price. With
    `whole`, they are rounded to the grid of the nearest size, and the gradient fits the box to that grid.
    """
    fixed = weights.detach()
    rising = fixed.sort().values
    others = torch.arange(len(fixed), 0, -1, device=fixed.device)
    # Water-filling: dimensions under the level take one cell, and the others share what is left.
    level = ((1 - rising.cumsum(0) + rising) / others).max()
    price, levels = 1 / (2 * level), (fixed / level).clamp(min=1).sqrt()
    if whole:
        prices = price * torch.logspace(-0.5, 0.5, TRIAL_PRICES, device=fixed.device)
        trials = levels_at_price(fixed, prices[:, None])
        nearest = (trials.log().sum(1) - levels.log().sum()).abs().argmin(0, keepdim=True)
        levels = trials.index_select(0, nearest)[0]
    return levels.log2().sum() + price / math.log(2) * ((weights - fixed) / levels**2).sum()


class BoxFit(nn.Module):
    """A basis inside the frame, and a box in that basis."""

    def __init__(self, coordinates: Tensor, latent_dim: int, config: VAEConfig) -> None:
        super().__init__()
        self.config = config
        self.path: ConvPath | None = None
        self.path_norm: PathNorm | None = None
        rotation, start = torch.eye(coordinates.shape[1], latent_dim), UNMIXED_AXES
        # A box fits a vector best when its energy is spread evenly, so mix each octave of weak axes.
        while start < latent_dim:
            end = min(2 * start, latent_dim)
            rotation[start:end, start:end] = torch.linalg.qr(torch.randn(end - start, end - start))[0]
            start = end
        self.rotation = nn.Parameter(rotation.to(coordinates.device))
        spread = (coordinates[:START_SAMPLES] @ self.rotation.detach()).square().mean(0).sqrt()
        # The small terms give a range to an axis along which no sample varies.
        self.log_half_range = nn.Parameter((START_SPREADS * spread + 1e-6 * spread.max() + 1e-12).log())
        self.centre = nn.Parameter(torch.zeros_like(spread))

    def rotate(self, coordinates: Tensor) -> Tensor:
        """xW. In training it is x(3W - WWᵀW)/2: the same value, with a gradient tangent to WᵀW = I."""
        y = coordinates @ self.rotation
        return 1.5 * y - 0.5 * (y @ self.rotation.T) @ self.rotation if torch.is_grad_enabled() else y

    @torch.no_grad()
    def orthonormalize(self) -> None:
        """One Newton-Schulz step, W ← (3W - WWᵀW)/2."""
        self.rotation.copy_(1.5 * self.rotation - 0.5 * self.rotation @ (self.rotation.T @ self.rotation))

    def squared_errors(self, coordinates: Tensor, missed: Tensor, centred: Tensor | None, axes: Tensor) -> Tensor:
        """‖y - c‖² + ‖what the basis misses‖², where c is a sample's coefficients y, clipped to the box.

        The samples come from `Frame.split`. Only a convolutional path needs their pixels, `centred`.
        """
        y, half_range = self.rotate(coordinates), self.log_half_range.exp()
        c = y.clamp(self.centre - half_range, self.centre + half_range)
        if self.path is not None and centred is not None:
            image = self.path(c)
            missed = (centred - image).square().sum(1) - (y - self.rotate(image @ axes)).square().sum(1)
        elif y.shape != coordinates.shape:
            missed = missed + (coordinates - y @ self.rotation.T).square().sum(1)
        return missed + (y - c).square().sum(1)

    def bits(self, tolerance: float, whole: bool) -> Tensor:
        """With w_k = (h_k / t)² (1 + L²), where L bounds the path's slope: its deviation adds in squares."""
        weights = (self.log_half_range.exp() / tolerance) ** 2
        if self.path_norm is not None:
            weights = weights * (1 + self.path_norm(self.path) ** 2)
        return certified_bits(weights, whole)

    def gate_penalty(self, coordinates: Tensor) -> Tensor:
        """Activity, and the sum of the gates' own entropies, which bounds the patterns' from above.

        The gates take a sigmoid's gradient, straight through to u: the threshold is fixed.
        """
        config = self.config
        unit = (self.rotate(coordinates) - self.centre) / self.log_half_range.exp()
        u = from_unit(unit, config.threshold, config.bound)
        soft = torch.sigmoid((u - config.threshold) / (GATE_SOFTNESS * (config.bound - config.threshold)))
        gates = (u >= config.threshold) + (soft - soft.detach())
        rates = gates.mean(0).clamp(LEAST_RATE, 1 - LEAST_RATE)
        entropy = -(rates * rates.log2() + (1 - rates) * (1 - rates).log2()).sum()
        return config.activity_penalty * rates.sum() + config.entropy_penalty * entropy
