"""The Gaussian product mixture prior, and the GPM-MDL regularizer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools.errors import require, require_non_negative, require_positive
from multiview.priors.couplings import Coupling, make_coupling
from multiview.priors.gaussians import Gaussians, chooser
from multiview.priors.regularizer import Regularizer

RATES = (0.9, 0.0005, 0.9)


class Divergences(NamedTuple):
    d_var: Tensor  # [B]. When lossless, an upper bound on the KL to the mixture
    d_prod: Tensor  # [B]. An approximation, on either side
    gamma: Tensor  # [B, K, M]: how much each component attends to the sample
    beta: Tensor  # [B, K, M]

    @property
    def d_est(self) -> Tensor:
        return (self.d_var + self.d_prod) / 2


def couple(
    coupling: Coupling, kl: Tensor, log_t: Tensor, entropy: Tensor, labels: Tensor, statistics: bool
) -> tuple[Divergences, list[Tensor]]:
    """The divergences from the views' tables, and the sums that move α.

    The gradient of D_var in KL[k, j] is γ, and that of D_prod in ln t[k, j] is -β. We attach
    them by hand, so autograd never enters the sum over joint components.
    """
    tables = torch.cat([-kl, log_t])
    log_sum, shares, sums = coupling(tables.detach(), labels.repeat(2), statistics)
    variational, product = (log_sum + (shares * (tables - tables.detach())).sum((1, 2))).chunk(2)
    return Divergences(-variational, -entropy - product, *shares.chunk(2)), sums


class GPMPrior(Regularizer):
    """D_est = (D_var + D_prod) / 2 in nats, for μ and σ [B, K, d] and labels [B], where

        D_var  = -ln Σ_j α[c, j] · exp(-Σ_k KL[k, j_k])
        D_prod = -H - ln Σ_j α[c, j] · ∏_k t[k, j_k]

    D_est is a loss, and can be negative: it is no description length. The prior has no gradient;
    call `update` after each step.

    Arguments:
        classes: C.
        views: K.
        dim: d, in each view.
        components: M, for each class and view.
        lossy: Whether to use the paper's lossy KL and t.
        variance_floor: f, when lossy.
        rates: η₁, η₂ and η₃, for the means, the variances and the weights.
        scale: s, when lossy. By default √(Kd).
        joint_rank: R. If given, α is a mixture of R products, and not M^K numbers a class.
        noise: The deviation of the noise that an update adds to the means and variances.
    """

    def __init__(
        self,
        classes: int,
        views: int,
        dim: int,
        components: int = 5,
        lossy: bool = True,
        *,
        variance_floor: float = 0.5,
        rates: Sequence[float] = RATES,
        scale: float | None = None,
        joint_rank: int | None = None,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(
            classes=classes, views=views, dim=dim, components=components, scale=scale, joint_rank=joint_rank
        )
        require_non_negative(variance_floor=variance_floor, noise=noise)
        require(len(rates) == 3 and all(0 <= r <= 1 for r in rates), f"need three rates from 0 to 1, got {rates}")
        self.rates, self.noise = tuple(rates), noise
        self.coupling = make_coupling(classes, views, components, joint_rank)
        scale = (scale or math.sqrt(views * dim)) if lossy else None
        self.gaussians = Gaussians((classes, views, components, dim), scale, variance_floor)

    @classmethod
    def from_parameters(
        cls,
        weights: Tensor,
        means: Tensor,
        variances: Tensor,
        *,
        lossy: bool = True,
        variance_floor: float = 0.5,
        rates: Sequence[float] = RATES,
        scale: float | None = None,
    ) -> "GPMPrior":
        """A prior with copies of α [C, M, ..., M], and m and v [C, K, M, d], in the means' dtype."""
        weights, means, variances = (torch.as_tensor(t).detach() for t in (weights, means, variances))
        require(
            means.ndim == 4 and means.shape == variances.shape,
            "means and variances must both be [C, K, M, d]",
        )
        classes, views, components, dim = means.shape
        require(
            weights.shape == (classes, *[components] * views),
            "weights must be [C, M, ..., M], with K axes of M",
        )
        require((variances > 0).all() and (weights >= 0).all(), "need variances above 0, and no negative weight")
        require(((weights.flatten(1).sum(1) - 1).abs() < 1e-3).all(), "each class's weights must sum to 1")
        prior = cls(classes, views, dim, components, lossy, variance_floor=variance_floor, rates=rates, scale=scale)
        prior.to(means.device, means.dtype)
        for own, given in ((prior.weights, weights), (prior.means, means), (prior.variances, variances)):
            own.copy_(given)
        return prior

    @property
    def weights(self) -> Tensor:
        return self.coupling.dense()

    @property
    def means(self) -> Tensor:
        return self.gaussians.means

    @property
    def variances(self) -> Tensor:
        return self.gaussians.variances

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor) -> Tensor:
        return self.divergences(mu, sigma, labels).d_est

    def divergences(self, mu: Tensor, sigma: Tensor, labels: Tensor) -> Divergences:
        return self._evaluate(mu, sigma, labels, statistics=False)[0]

    def assess(self, mu: Tensor, sigma: Tensor, labels: Tensor) -> tuple[Tensor, list[Tensor]]:
        divergences, statistics = self._evaluate(mu, sigma, labels, statistics=True)
        return divergences.d_est, statistics

    def _evaluate(
        self, mu: Tensor, sigma: Tensor, labels: Tensor, statistics: bool
    ) -> tuple[Divergences, list[Tensor]]:
        _, views, _, dim = self.means.shape
        if not (labels.ndim == 1 and mu.shape == sigma.shape == (len(labels), views, dim)):
            require(
                False,
                f"need μ and σ [B, {views}, {dim}] and labels [B], got {mu.shape}, {sigma.shape} and {labels.shape}",
            )
        with torch.autocast(mu.device.type, enabled=False):
            mu, sigma = mu.to(self.means.dtype), sigma.to(self.means.dtype)
            found, sums = couple(self.coupling, *self.gaussians.tables(mu, sigma, labels), labels, statistics)
            if statistics:
                sums += self.gaussians.statistics(mu, sigma, labels, found.gamma, found.beta)
        return found, sums

    def start(self, mu: Tensor, labels: Tensor, generator: torch.Generator | None = None) -> None:
        self.gaussians.start(mu, labels, chooser(labels, len(self.means), generator))

    def move(self, statistics: Sequence[Tensor]) -> None:
        self.coupling.move(statistics[:1], self.rates[2])
        self.gaussians.move(statistics[1:], self.rates[:2], self.noise)

    def distinct_components(self) -> float:
        return self.gaussians.distinct()
