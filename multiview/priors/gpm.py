"""The Gaussian product mixture prior, and the GPM-MDL regularizer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools.errors import InputError, require, require_non_negative, require_positive
from multiview.limits import require_prior_size
from multiview.priors.couplings import Coupling, DenseWeights, make_coupling
from multiview.priors.gaussians import Gaussians, chooser
from multiview.priors.regularizer import Regularizer


class Rates(NamedTuple):
    """How far one update moves each part of the prior toward its target."""

    means: float  # η₁
    variances: float  # η₂
    weights: float  # η₃


RATES = Rates(means=0.9, variances=0.0005, weights=0.9)  # what the authors ran
WEIGHT_SUM_TOLERANCE = 1e-3  # given weights may have been rounded for print


class Divergences(NamedTuple):
    """Two stand-ins for the KL to the mixture (section 4.1.1), and the attention that each implies.

    An attention is a distribution over the joint components j, summed here down to each view. The paper calls
    them γ and β. That β is not the regularizer's weight, so here they have names of their own.
    """

    d_var: Tensor  # [B]. When lossless, an upper bound on the KL to the mixture
    d_prod: Tensor  # [B]. An approximation, on either side
    kl_attention: Tensor  # γ[j] ∝ α[c, j] · exp(-Σ_k KL[k, j_k]), as [B, K, M]
    density_attention: Tensor  # β[j] ∝ α[c, j] · ∏_k t[k, j_k], as [B, K, M]

    @property
    def d_est(self) -> Tensor:
        """(D_var + D_prod) / 2: equation 63, with the ½ on D_var that it drops."""
        return (self.d_var + self.d_prod) / 2

    @property
    def gamma(self) -> Tensor:
        return self.kl_attention

    @property
    def beta(self) -> Tensor:
        return self.density_attention


class Update(NamedTuple):
    """A batch's statistics, by what they move. `assess` and `move` pass them as one flat list, for ranks to add up."""

    weights: list[Tensor]  # the one tensor of sums that the coupling's `move` takes
    gaussians: list[Tensor]  # `GaussianSums`

    @classmethod
    def from_flat(cls, statistics: Sequence[Tensor]) -> "Update":
        weights, *gaussians = statistics
        return cls([weights], gaussians)

    def flat(self) -> list[Tensor]:
        return [*self.weights, *self.gaussians]


def couple(
    coupling: Coupling, kl: Tensor, log_t: Tensor, entropy: Tensor, labels: Tensor, statistics: bool
) -> tuple[Divergences, list[Tensor]]:
    """The divergences from the views' tables and, if `statistics`, the sums that move α.

    Both divergences are -ln Σ_j α[c, j] ∏_k e[k, j_k], with e = exp(-KL) and with e = t, so one pass over a
    doubled batch gives both. The gradient of that logarithm in ln e[k, j] is the attention. We attach it by hand,
    so autograd never enters the sum over joint components.
    """
    log_tables = torch.cat([-kl, log_t])
    log_sum, attention, sums = coupling(log_tables.detach(), labels.repeat(2), statistics)
    zero_with_gradient = (attention * (log_tables - log_tables.detach())).sum((1, 2))
    by_kl, by_density = (log_sum + zero_with_gradient).chunk(2)
    return Divergences(-by_kl, -entropy - by_density, *attention.chunk(2)), sums


class GPMPrior(Regularizer):
    """D_est = (D_var + D_prod) / 2 in nats, for μ and σ [B, K, d] and labels [B], where

        D_var  = -ln Σ_j α[c, j] · exp(-Σ_k KL[k, j_k])
        D_prod = -H - ln Σ_j α[c, j] · ∏_k t[k, j_k]

    The sums are over the M^K joint components j = (j_1 ... j_K) of the sample's class c. This is GPM-MDL
    (Sefidgaran, Zaidi and Krasnowski, section 4.1.1 and equation 63); `gaussians.py` defines KL, t and H.

    D_est is a loss, and can be negative: it is no description length. The prior has no gradient;
    call `update` after each step. Each method also takes `present`, bool [B, K]. A view that a sample lacks sums out
    of the prior exactly, with s as it is for all K views.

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
        require_prior_size(classes, views, components, dim)
        self.rates, self.noise = Rates(*rates), noise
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
        totals = weights.flatten(1).sum(1)
        require(((totals - 1).abs() < WEIGHT_SUM_TOLERANCE).all(), "each class's weights must sum to 1")
        prior = cls(classes, views, dim, components, lossy, variance_floor=variance_floor, rates=rates, scale=scale)
        prior.to(means.device, means.dtype)
        for own, given in ((prior.weights, weights), (prior.means, means), (prior.variances, variances)):
            own.copy_(given)
        return prior

    @property
    def weights(self) -> Tensor:
        """α, [C, M, ..., M]."""
        return self.coupling.dense()

    @property
    def means(self) -> Tensor:
        """m, [C, K, M, d]."""
        return self.gaussians.means

    @property
    def variances(self) -> Tensor:
        """v, [C, K, M, d]."""
        return self.gaussians.variances

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        return self.divergences(mu, sigma, labels, present).d_est

    def divergences(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Divergences:
        return self._evaluate(mu, sigma, labels, present, statistics=False)[0]

    def assess(
        self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        divergences, update = self._evaluate(mu, sigma, labels, present, statistics=True)
        return divergences.d_est, update.flat()

    def _evaluate(
        self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None, statistics: bool
    ) -> tuple[Divergences, Update]:
        _, views, _, dim = self.means.shape
        if not (labels.ndim == 1 and mu.shape == sigma.shape == (len(labels), views, dim)):
            raise InputError(
                f"need μ and σ [B, {views}, {dim}] and labels [B], got {mu.shape}, {sigma.shape} and {labels.shape}"
            )
        if present is not None and (present.shape != mu.shape[:2] or present.dtype != torch.bool):
            raise InputError(f"`present` must be bool [B, {views}], got {present.shape} of {present.dtype}")
        with torch.autocast(mu.device.type, enabled=False):
            mu, sigma = mu.to(self.means.dtype), sigma.to(self.means.dtype)
            tables = self.gaussians.tables(mu, sigma, labels, present)
            found, weight_sums = couple(self.coupling, *tables, labels, statistics)
            attentions = found.kl_attention, found.density_attention
            gaussian_sums = self.gaussians.statistics(mu, sigma, labels, *attentions, present) if statistics else []
        return found, Update(weight_sums, gaussian_sums)

    def start(
        self, mu: Tensor, labels: Tensor, generator: torch.Generator | None = None, present: Tensor | None = None
    ) -> None:
        self.gaussians.start(mu, labels, chooser(labels, len(self.means), generator), present)

    def move(self, statistics: Sequence[Tensor]) -> None:
        """Move α, m and v toward their targets, each at its rate. A class that the batch lacks stays as it is."""
        update, rates = Update.from_flat(statistics), Rates(*self.rates)
        self.coupling.move(update.weights, rates.weights)
        self.gaussians.move(update.gaussians, (rates.means, rates.variances), self.noise)

    def expect_whole_batches(self) -> None:
        if isinstance(self.coupling, DenseWeights):
            self.coupling.summable = False

    def distinct_components(self) -> float:
        return self.gaussians.distinct()
