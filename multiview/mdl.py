"""The latents' MDL, under a prior that is fitted afresh on them.

Every figure is a sum of lossless D_var, and so an upper bound on the KL to a true mixture,
however well or badly the fit went.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.divergence import log_atoms, spiked_moments
from multiview.priors.couplings import Coupling, DenseWeights, LowRankWeights
from multiview.priors.gaussians import Gaussians, chooser
from spectrum_core.seeding import stream

EM_ROUNDS, SPIKED_ROUNDS, GRADIENT_STEPS = 12, 5, 30
DENSE_COMBINATIONS, FALLBACK_RANK = 400_000, 16  # past as many M^K, the joint weights have this rank

Interval = tuple[float, float] | None  # a and b for spectra, None for Gaussian latents


@dataclass(frozen=True)
class MDL:
    """Nats, summed over the samples."""

    joint: float  # upper bound
    marginal: float  # upper bound, with the same components and a product of each view's weights
    redundancy_credit: float  # estimate: what joint weights save, less what they save on shuffled views


@dataclass(frozen=True)
class Latents:
    """Each latent as sufficient statistics, so that KL = -entropy - features · `log_density`."""

    features: Tensor  # [N, K, F, d]
    entropy: Tensor  # [N, K]
    labels: Tensor  # sorted
    interval: Interval

    @classmethod
    def of(cls, mu: Tensor, sigma: Tensor, labels: Tensor, interval: Interval) -> "Latents":
        atoms: list[Tensor] = []
        m0, m1, m2, entropy = (
            torch.ones_like(mu),
            torch.zeros_like(mu),
            torch.ones_like(mu),
            torch.zeros_like(mu),
        )
        if interval:
            *logs, m0, m1, m2 = spiked_moments(mu, sigma, *interval)
            atoms, entropy = [log.exp() for log in logs], -sum((log.exp() * log for log in logs), entropy)
        moments = [m0, mu * m0 + sigma * m1, mu**2 * m0 + 2 * mu * sigma * m1 + sigma**2 * m2]
        entropy = entropy + m0 * (sigma.log() + math.log(2 * math.pi) / 2) + m2 / 2
        return cls(torch.stack(moments + atoms, 2), entropy.sum(-1), labels, interval)

    def log_density(self, means: Tensor, variances: Tensor) -> Tensor:
        """[C, K, M, F, d]."""
        terms = [
            -(means**2 / variances + (2 * math.pi * variances).log()) / 2,
            means / variances,
            -0.5 / variances,
        ]
        return torch.stack(terms + list(log_atoms(means, variances.sqrt(), *self.interval) if self.interval else ()), 3)

    def _by_class(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split(self.labels.bincount().tolist())

    def kl(self, means: Tensor, variances: Tensor) -> Tensor:
        """[N, K, M]."""
        pairs = zip(self._by_class(self.features), self.log_density(means, variances), strict=True)
        cross = torch.cat([torch.einsum("nkfd,kmfd->nkm", features, density) for features, density in pairs])
        return (-self.entropy[..., None] - cross).clamp(min=0)

    def mean_features(self, gamma: Tensor) -> Tensor:
        """[C, K, M, F, d], weighted by γ [N, K, M]."""
        pairs = zip(self._by_class(gamma + 1e-200), self._by_class(self.features), strict=True)
        return torch.stack([torch.einsum("nkm,nkfd->kmfd", g / g.sum(0), features) for g, features in pairs])


def fit_mdl(mu: Tensor, sigma: Tensor, labels: Tensor, interval: Interval, components: int = 5) -> MDL:
    """Of pooled latents [N, K, d]. The pool is shuffled first, so the fit treats its parts alike."""
    generator = stream("mdl")
    labels = labels.unique(return_inverse=True)[1]
    order = torch.randperm(len(mu), generator=generator).to(mu.device)
    order = order[labels[order].argsort(stable=True)]
    mu, sigma, labels = mu[order].double(), sigma[order].double(), labels[order]
    kl, product = _fit_components(mu, sigma, labels, interval, components, generator)
    marginal = -float(product(-kl, labels).log_sum.sum())
    if mu.shape[1] == 1:
        return MDL(marginal, marginal, 0.0)
    shuffled = shuffled_within_class(kl, labels, generator)
    joint, by_chance = (min(marginal, _joint_nats(table, labels, product)) for table in (kl, shuffled))
    return MDL(joint, marginal, by_chance - joint)


def shuffled_within_class(table: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """[N, K, F] sorted by class, with each view in an order of its own, which makes the views independent."""
    keys = labels[:, None] + torch.rand(table.shape[:2], generator=generator, dtype=torch.float64).to(table.device)
    return table.take_along_dim(keys.argsort(0)[..., None], 0)


def _fit_components(
    mu: Tensor, sigma: Tensor, labels: Tensor, interval: Interval, components: int, generator: torch.Generator
) -> tuple[Tensor, LowRankWeights]:
    """EM on D_var alone. The training update would halve the variances."""
    classes, (_, views, dim) = int(labels.max()) + 1, mu.shape
    start = Gaussians((classes, views, components, dim)).to(mu)
    seen = mu if interval is None else mu.clamp(interval[0] - 1, interval[1] + 1)
    start.start(seen, labels, chooser(labels, classes, generator))
    product = LowRankWeights(classes, views, components, 1).to(mu)
    product.factors.fill_(1 / components)
    # Under this floor, the sums of squares in `Latents.kl` would cancel to noise.
    floor = 1e-8 * float((mu**2 + sigma**2).mean())
    means, variances = start.means, torch.ones_like(start.means) * (seen.var(correction=0) + floor)

    def expectation(latents: Latents) -> Tensor:
        posterior = product(-latents.kl(means, variances), labels, True)
        product.move(posterior.statistics, 1.0)
        return latents.mean_features(posterior.shares)

    latents = Latents.of(seen, sigma, labels, None)
    for _ in range(EM_ROUNDS):
        _, means, squares = expectation(latents).unbind(3)
        variances = (squares - means**2).clamp(min=floor)
    if interval:
        latents = Latents.of(mu, sigma, labels, interval)
        for _ in range(SPIKED_ROUNDS):
            means, variances = _maximize(latents, expectation(latents), means, variances, floor)
    return latents.kl(means, variances), product


@torch.enable_grad()
def _maximize(
    latents: Latents, features: Tensor, means: Tensor, variances: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """The spiked M step has no closed form. It is a small problem for each number, so Rprop suits it."""
    steps = means.new_zeros(2, *means.shape, requires_grad=True)
    optimizer = torch.optim.Rprop([steps], lr=0.05, step_sizes=(1e-6, 0.5))

    def moved() -> tuple[Tensor, Tensor]:
        return means + steps[0] * variances.sqrt(), (variances * steps[1].exp()).clamp(min=floor)

    for _ in range(GRADIENT_STEPS):
        optimizer.zero_grad()
        (-(features * latents.log_density(*moved())).sum()).backward()
        optimizer.step()
    with torch.no_grad():
        return moved()


def _joint_nats(kl: Tensor, labels: Tensor, product: LowRankWeights) -> float:
    """EM on joint weights, from the product of the views' own. Classes are fitted one at a time."""
    _, views, components = kl.shape
    total = 0.0
    for factors, table in zip(product.factors, kl.split(labels.bincount().tolist()), strict=True):
        coupling: Coupling
        if components**views <= DENSE_COMBINATIONS:
            single = LowRankWeights(1, views, components, 1).to(kl)
            single.factors.copy_(factors)
            coupling = DenseWeights(1, views, components).to(kl)
            coupling.dense().copy_(single.dense())
        else:
            coupling = LowRankWeights(1, views, components, FALLBACK_RANK).to(kl)
        one_class = labels.new_zeros(len(table))
        for _ in range(EM_ROUNDS // 2):
            coupling.move(coupling(-table, one_class, True).statistics, 1.0)
        total -= float(coupling(-table, one_class).log_sum.sum())
    return total
