"""M diagonal Gaussians for each class and view. All their work is of size B·K·M·d."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mdl_tools.divergence import gaussian_kl

START_VARIANCE = 0.1
LEAST_VARIANCE = 1e-12
LEAST_MASS = 1e-30  # a component with less stays as it is
DISTINCT_NATS = 0.1

Chooser = Callable[[Tensor], Tensor]


def sum_by_class(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[B, ...] to [C, ...], with fixed shapes and a fixed order of summation."""
    members = (torch.arange(classes, device=labels.device)[:, None] == labels).to(values.dtype)
    return torch.tensordot(members, values, 1)


def chooser(labels: Tensor, classes: int, generator: torch.Generator | None) -> Chooser:
    """Draws one sample of each class, with probability by its weight. -1 stands for an absent class."""
    members = torch.arange(classes)[:, None] == labels.cpu()

    def choose(weights: Tensor) -> Tensor:
        waits = torch.empty(len(labels), dtype=torch.float64).exponential_(generator=generator)
        first = torch.where(members, waits / (weights.cpu().double() + 1e-200), math.inf).argmin(1)
        return torch.where(members.any(1), first, -1)

    return choose


class Gaussians(nn.Module):
    """Lossless where `scale` is None. Otherwise lossy, with s = `scale` and f = `floor`."""

    means: Tensor  # [C, K, M, d]
    variances: Tensor

    def __init__(self, shape: tuple[int, int, int, int], scale: float | None = None, floor: float = 0.0) -> None:
        super().__init__()
        self.scale, self.floor = scale, floor
        # Apart from the first step, even where `start` is never called.
        self.register_buffer("means", 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(0)))
        self.register_buffer("variances", torch.full(shape, START_VARIANCE))

    @torch.no_grad()
    def start(self, mu: Tensor, labels: Tensor, choose: Chooser) -> None:
        """k-means++: each next centre, in all views, is one sample, drawn by its distance from the others."""
        mu, means = mu.to(self.means), self.means
        nearest = torch.full_like(mu[..., 0], math.inf)
        for j in range(means.shape[2]):
            rows = choose(nearest.sum(1) if j else torch.ones_like(nearest[:, 0])).to(mu.device)
            means[rows >= 0, :, j] = mu[rows[rows >= 0]]
            nearest = nearest.minimum((mu - means[labels, :, j]).square().sum(-1))
        self.variances.fill_(START_VARIANCE)

    def tables(self, mu: Tensor, sigma: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """KL and ln t, each [B, K, M], and these views' share of H, [B]."""
        mu, own = mu[:, :, None], sigma[:, :, None] ** 2
        means, variances = self.means[labels], self.variances[labels]
        if self.scale is None:
            log_t = -((mu - means) ** 2 / variances + (2 * math.pi * variances).log()).sum(-1) / 2
            entropy = (2 * math.pi * math.e * own).log().sum((1, 2, 3)) / 2
            return gaussian_kl(mu, own, means, variances).sum(-1), log_t, entropy
        views, dim = mu.shape[1], mu.shape[3]
        distance = (mu - means).square().sum(-1) / self.scale
        ratio = (own + self.floor) / (variances + self.floor)
        log_t = -distance / 2 - dim / 2 * math.log(2 * math.pi * self.scale)
        entropy = mu.new_full((len(mu),), views * dim / 2 * math.log(math.pi * math.e * self.scale))
        return distance + (ratio - 1 - ratio.log()).sum(-1) / 2, log_t, entropy

    @torch.no_grad()
    def statistics(self, mu: Tensor, sigma: Tensor, labels: Tensor, gamma: Tensor, beta: Tensor) -> list[Tensor]:
        """The batch's sums for `move`, from γ and β [B, K, M]."""
        offsets, own = mu[:, :, None] - self.means[labels], sigma[:, :, None] ** 2
        gamma, beta = gamma[..., None], beta[..., None]
        if self.scale is None:
            both = (gamma + beta) / 2
            terms = both, both * offsets, 2 * both, gamma * own + 2 * both * offsets**2
        else:
            weight = (2 * gamma + beta) / 3
            terms = weight, weight * offsets, gamma, gamma * own
        return [sum_by_class(term, labels, len(self.means)) for term in terms]

    @torch.no_grad()
    def move(
        self,
        statistics: Sequence[Tensor],
        rates: Sequence[float],
        noise: float = 0.0,
        view: tuple[int, int] | None = None,
    ) -> None:
        """`view` is (k, K) where these are view k's alone. They then take their share of the noise of all K."""
        mean_mass, shift, variance_mass, spread = statistics
        means = self.means + rates[0] * shift / mean_mass.clamp(min=LEAST_MASS)
        variances = self.variances.lerp(spread / variance_mass.clamp(min=LEAST_MASS), rates[1])
        if noise:
            own, views = (slice(view[0], view[0] + 1), view[1]) if view else (slice(None), means.shape[1])
            means, variances = (
                t + noise * torch.randn_like(t.expand(-1, views, -1, -1).contiguous())[:, own]
                for t in (means, variances)
            )
        self.means.copy_(means.where(mean_mass > LEAST_MASS, self.means))
        self.variances.copy_(
            variances.abs().clamp(min=LEAST_VARIANCE).where(variance_mass > LEAST_MASS, self.variances)
        )

    def distinct(self) -> float:
        """How many centres a class has in a view, on average, when those within 0.1 nat count as one."""
        squares = (self.means[:, :, :, None] - self.means[:, :, None]) ** 2
        nats = (squares / (self.scale or 2 * self.variances[:, :, None])).sum(-1)
        return float((~(nats < DISTINCT_NATS).tril(-1).any(-1)).sum(-1).float().mean())
