"""M diagonal Gaussians for each class and view. All their work is of size B·K·M·d.

A sample of class c has the latent N(μ, σ²) in view k, and component j there is N(m[c, k, j], v[c, k, j]).
A view that is not `present` [B, K] sums out of the prior: its KL and ln t are 0, it adds nothing to H, and it moves
none of its m and v.

Equations are those of Sefidgaran, Zaidi and Krasnowski, with the corrections in docs/concepts.md.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdl_tools.divergence import gaussian_kl
from multiview.absence import silenced
from multiview.limits import require_prior_size

START_VARIANCE = 0.1  # appendix B.1 draws it from a normal, which can be negative
UNSTARTED_SPREAD = 0.1  # of the means before `start`: equal components would stay equal
LEAST_VARIANCE = 1e-12  # keeps ln v finite
LEAST_MASS = 1e-30  # a component with less stays as it is
NEGLIGIBLE_WEIGHT = 1e-200  # added in float64, so that weights which are all 0 count as equal
DISTINCT_NATS = 0.1  # centres that are closer count as one

Chooser = Callable[[Tensor], Tensor]


class Tables(NamedTuple):
    """All that the joint weights need to know of some views' latents."""

    kl: Tensor  # KL[k, j], [B, K, M]
    log_t: Tensor  # ln t[k, j], [B, K, M]
    entropy: Tensor  # these views' share of H, [B]


class GaussianSums(NamedTuple):
    """Sums over a batch, for each class, view and component. They add up over parts of a batch.

    The update's targets are m* = m + shift / mean_mass and v* = spread / variance_mass.
    """

    mean_mass: Tensor  # [C, K, M, 1]
    shift: Tensor  # [C, K, M, d]
    variance_mass: Tensor  # [C, K, M, 1]
    spread: Tensor  # [C, K, M, d]


def sum_by_class(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[B, ...] to [C, ...], with fixed shapes and a fixed order of summation."""
    members = (torch.arange(classes, device=labels.device)[:, None] == labels).to(values.dtype)
    return torch.tensordot(members, values, 1)


def chooser(labels: Tensor, classes: int, generator: torch.Generator | None) -> Chooser:
    """Draws one sample of each class, with probability by its weight. -1 stands for an absent class.

    Each sample waits an exponential time at the rate of its weight, and the first of its class to arrive is drawn.
    """
    labels = labels.cpu().long()

    def choose(weights: Tensor) -> Tensor:
        waits = torch.empty(len(labels), dtype=torch.float64).exponential_(generator=generator)
        arrivals = (waits / (weights.cpu().double() + NEGLIGIBLE_WEIGHT)).argsort(stable=True)
        places = torch.arange(len(labels))
        first = torch.full((classes,), -1).scatter_reduce(0, labels[arrivals], places, "amin", include_self=False)
        return torch.where(first >= 0, arrivals[first], -1)

    return choose


def harmless(mu: Tensor, sigma: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
    """N(0, 1) in place of each absent latent, so that what is computed from it and thrown away is finite."""
    return silenced(mu, present), silenced(sigma, present, 1.0)


def _farthest(distances: Tensor, labels: Tensor, present: Tensor, classes: int) -> Tensor:
    """[C, K]: the first row of the class, among those that have the view, at the largest distance. -1 for none."""
    samples, views = distances.shape
    distances, places = distances.where(present, -1), labels[:, None].expand(-1, views)
    largest = distances.new_zeros(classes, views).scatter_reduce(0, places, distances, "amax")
    rows = torch.arange(samples, device=labels.device)[:, None].where(distances == largest[labels], samples)
    first = labels.new_full((classes, views), samples).scatter_reduce(0, places, rows, "amin")
    return first.where(first < samples, -1)


class Gaussians(nn.Module):
    """Lossless where `scale` is None. Otherwise lossy, with s = `scale` and f = `floor`."""

    means: Tensor  # m, [C, K, M, d]
    variances: Tensor  # v, [C, K, M, d]

    def __init__(self, shape: tuple[int, int, int, int], scale: float | None = None, floor: float = 0.0) -> None:
        super().__init__()
        require_prior_size(*shape)
        self.scale, self.floor = scale, floor
        self.register_buffer("means", UNSTARTED_SPREAD * torch.randn(shape, generator=torch.Generator().manual_seed(0)))
        self.register_buffer("variances", torch.full(shape, START_VARIANCE))

    @torch.no_grad()
    def start(self, mu: Tensor, labels: Tensor, choose: Chooser, present: Tensor | None = None) -> None:
        """Place the centres as k-means++ does (appendix B.1).

        Centre j of a class, in all views, is one sample. The first is drawn uniformly, and each next one with
        the weight Σ_k min_j ‖μ_k − m[c, k, j]‖², over the views that it has. Where it lacks a view, the centre there
        is the sample of its class that lies farthest from that view's centres so far.
        """
        mu, means = silenced(mu.to(self.means), present), self.means
        classes, views = means.shape[:2]
        each_view = torch.arange(views, device=mu.device)
        nearest = torch.full_like(mu[..., 0], math.inf)  # [N, K]
        for j in range(means.shape[2]):
            weights = nearest.sum(1) if j else torch.ones_like(nearest[:, 0])
            rows = choose(weights).to(mu.device)[:, None].expand(-1, views)  # [C, K]
            if present is not None:
                rows = rows.where(present[rows, each_view] | (rows < 0), _farthest(nearest, labels, present, classes))
            means[:, :, j] = mu[rows, each_view].where(rows[..., None] >= 0, means[:, :, j])
            nearest = nearest.minimum(silenced(mu - means[labels, :, j], present).square().sum(-1))
        self.variances.fill_(START_VARIANCE)

    def tables(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tables:
        """Compare latents [B, K, d] with each component of their class."""
        mu, sigma = harmless(mu, sigma, present)
        latents = mu[:, :, None], sigma[:, :, None] ** 2
        components = self.means[labels], self.variances[labels]
        if self.scale is None:
            return lossless_tables(*latents, *components, present)
        return lossy_tables(*latents, *components, self.scale, self.floor, present)

    @torch.no_grad()
    def statistics(
        self,
        mu: Tensor,
        sigma: Tensor,
        labels: Tensor,
        kl_attention: Tensor,
        density_attention: Tensor,
        present: Tensor | None = None,
    ) -> list[Tensor]:
        """The batch's `GaussianSums`, from the attentions γ and β [B, K, M]. With sums over the batch:

        lossless   γ̃ = (γ + β) / 2     m* = Σ γ̃·μ / Σ γ̃     v* = Σ (γ·σ² + 2γ̃·(μ − m)²) / Σ 2γ̃
        lossy      w = (2γ + β) / 3     m* = Σ w·μ / Σ w     v* = Σ γ·σ² / Σ γ
        """
        mu, sigma = harmless(mu, sigma, present)
        offsets, variance = mu[:, :, None] - self.means[labels], sigma[:, :, None] ** 2
        by_kl, by_density = silenced(kl_attention, present)[..., None], silenced(density_attention, present)[..., None]
        if self.scale is None:
            mass = (by_kl + by_density) / 2
            variance_mass, spread = 2 * mass, by_kl * variance + 2 * mass * offsets**2
        else:
            mass = (2 * by_kl + by_density) / 3
            variance_mass, spread = by_kl, by_kl * variance
        terms = GaussianSums(mean_mass=mass, shift=mass * offsets, variance_mass=variance_mass, spread=spread)
        return [sum_by_class(term, labels, len(self.means)) for term in terms]

    @torch.no_grad()
    def move(
        self,
        statistics: Sequence[Tensor],
        rates: Sequence[float],
        noise: float = 0.0,
        view: tuple[int, int] | None = None,
    ) -> None:
        """m ← (1 − η₁)·m + η₁·m* and v ← (1 − η₂)·v + η₂·v*. A component with no mass stays as it is.

        Arguments:
            statistics: The `GaussianSums` of a batch.
            rates: η₁ and η₂.
            noise: The deviation of Gaussian noise that is then added to both.
            view: (k, K) where these are view k's alone. They then take their share of the noise of all K.
        """
        sums, mean_rate, variance_rate = GaussianSums(*statistics), rates[0], rates[1]
        means = self.means + mean_rate * sums.shift / sums.mean_mass.clamp(min=LEAST_MASS)
        variances = self.variances.lerp(sums.spread / sums.variance_mass.clamp(min=LEAST_MASS), variance_rate)
        if noise:
            means = means + noise * self._standard_noise(view)
            variances = variances + noise * self._standard_noise(view)
        variances = variances.abs().clamp(min=LEAST_VARIANCE)  # the noise can make one negative
        self.means.copy_(means.where(sums.mean_mass > LEAST_MASS, self.means))
        self.variances.copy_(variances.where(sums.variance_mass > LEAST_MASS, self.variances))

    def _standard_noise(self, view: tuple[int, int] | None) -> Tensor:
        if view is None:
            return torch.randn_like(self.means)
        k, views = view
        of_all_views = torch.randn_like(self.means.expand(-1, views, -1, -1).contiguous())
        return of_all_views[:, k : k + 1]

    def distinct(self) -> float:
        """How many centres a class has in a view, on average. One within 0.1 nat of an earlier one is not counted."""
        counts = torch.zeros_like(self.means[:, :, 0, 0])
        for j in range(self.means.shape[2]):
            squares = (self.means[:, :, j, None] - self.means[:, :, :j]) ** 2
            nats = (squares / (self.scale or 2 * self.variances[:, :, :j])).sum(-1)  # the KL's term in the means
            counts += ~(nats < DISTINCT_NATS).any(-1)
        return float(counts.float().mean())


def lossless_tables(
    mu: Tensor, variance: Tensor, means: Tensor, variances: Tensor, present: Tensor | None = None
) -> Tables:
    """With sums over the d dimensions, and for H over the views too:

    KL = ½ Σ ((σ² + (μ − m)²) / v − 1 − ln(σ² / v))
    t  = N(μ; m, v)                 equations 46 and 47, with the factor 1/√(2πv) that they leave out
    H  = ½ Σ ln(2πe·σ²)
    """
    log_t = -((mu - means) ** 2 / variances + (2 * math.pi * variances).log()).sum(-1) / 2
    entropy = silenced((2 * math.pi * math.e * variance[:, :, 0]).log(), present).sum((1, 2)) / 2
    kl = gaussian_kl(mu, variance, means, variances).sum(-1)
    return Tables(silenced(kl, present), silenced(log_t, present), entropy)


def lossy_tables(
    mu: Tensor,
    variance: Tensor,
    means: Tensor,
    variances: Tensor,
    scale: float,
    floor: float,
    present: Tensor | None = None,
) -> Tables:
    """A component's mean and variance share one index, as in equations 54 and 55:

    KL = ‖μ − m‖² / s + ½ Σ (r − 1 − ln r),   r = (σ² + f) / (v + f)
    t  = (2πs)^(−d/2) · exp(−‖μ − m‖² / 2s)
    H  = (Kd / 2) · ln(πe·s)
    """
    views, dim = mu.shape[1], mu.shape[3]
    distance = (mu - means).square().sum(-1) / scale
    ratio = (variance + floor) / (variances + floor)
    log_t = -distance / 2 - dim / 2 * math.log(2 * math.pi * scale)
    entropy = mu.new_full((len(mu),), views * dim / 2 * math.log(math.pi * math.e * scale))
    if present is not None:
        entropy = entropy * present.to(entropy.dtype).mean(1)
    kl = distance + (ratio - 1 - ratio.log()).sum(-1) / 2
    return Tables(silenced(kl, present), silenced(log_t, present), entropy)
