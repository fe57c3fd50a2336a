"""KL divergences, elementwise and in nats, between Gaussians and between spiked Gaussians."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools.errors import require_interval


def gaussian_kl(mu: Tensor, variance: Tensor, prior_mu: Tensor, prior_variance: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(m, v)) = ½ ((σ² + (μ - m)²) / v - 1 - ln(σ² / v))."""
    spread = (variance + (mu - prior_mu) ** 2) / prior_variance
    return (spread - 1 - variance.log() + prior_variance.log()) / 2


class SpikedMoments(NamedTuple):
    """What a spiked Gaussian puts at 0, at b, and between a and b, with x = (u - μ) / σ."""

    log_silent: Tensor
    log_capped: Tensor
    m0: Tensor  # E[1; between]
    m1: Tensor  # E[x; between]
    m2: Tensor  # E[x²; between]


def log_atoms(mu: Tensor, sigma: Tensor, threshold: float, bound: float) -> tuple[Tensor, Tensor]:
    """The log probabilities that spike(N(μ, σ²)) is 0, and that it is b."""
    return _log_ndtr((threshold - mu) / sigma), _log_ndtr((mu - bound) / sigma)


def spiked_moments(mu: Tensor, sigma: Tensor, threshold: float, bound: float) -> SpikedMoments:
    low, high = (threshold - mu) / sigma, (bound - mu) / sigma
    at_low, at_high = ((-(x**2) / 2).exp() / math.sqrt(2 * math.pi) for x in (low, high))
    # Subtract in whichever tail holds the interval, so that a small mass keeps its digits.
    side = torch.where(low > 0, 1.0, -1.0)
    m0 = side * (torch.erfc(side * low / math.sqrt(2)) - torch.erfc(side * high / math.sqrt(2))) / 2
    atoms = log_atoms(mu, sigma, threshold, bound)
    return SpikedMoments(*atoms, m0, at_low - at_high, m0 + low * at_low - high * at_high)


def spiked_kl(
    mu: Tensor | float,
    sigma: Tensor | float,
    prior_mu: Tensor | float,
    prior_sigma: Tensor | float,
    threshold: float,
    bound: float,
) -> Tensor:
    """The exact KL between spike(N(μ, σ²)) and spike(N(ν, τ²)). The four broadcast.

    It is the sum of three terms: the mass at 0, the mass at b, and the density between a and b.
    With p and q the two Gaussians,

        KL = P(u < a) ln(P(u < a) / Q(u < a)) + P(u > b) ln(P(u > b) / Q(u > b)) + ∫_a^b p ln(p / q)

    They are summed in float64, since they cancel when σ is large.
    """
    require_interval(threshold, bound)
    dtype = mu.dtype if isinstance(mu, Tensor) and mu.is_floating_point() else torch.float64
    mean, sd, nu, tau = (torch.as_tensor(v, dtype=torch.float64) for v in (mu, sigma, prior_mu, prior_sigma))
    log_silent, log_capped, m0, m1, m2 = spiked_moments(mean, sd, threshold, bound)
    prior_silent, prior_capped = log_atoms(nu, tau, threshold, bound)
    atoms = log_silent.exp() * (log_silent - prior_silent) + log_capped.exp() * (log_capped - prior_capped)
    gap = mean - nu
    moment = gap**2 * m0 + 2 * gap * sd * m1 + sd**2 * m2  # E[(u - ν)²; between]
    between = m0 * (tau.log() - sd.log()) - m2 / 2 + moment / (2 * tau**2)
    return (atoms + between).clamp(min=0).to(dtype)


def _log_ndtr(x: Tensor) -> Tensor:
    """ln Φ(x). torch's gradient overflows far in the left tail, where the series is exact."""
    far = x.clamp(max=-1e3)
    series = -(far**2) / 2 - (-far).log() - math.log(2 * math.pi) / 2 - far**-2
    return torch.where(x < -1e3, series, torch.special.log_ndtr(x.clamp(min=-1e3)))
