"""The latents' MDL, under a prior that is fitted afresh on them.

MDL = Σ_i KL(latent_i ‖ Q of its class), in nats: the quantity in Theorems 2, 3 and 5 of Sefidgaran, Zaidi and
Krasnowski. The KL to a mixture has no closed form, so every figure is a sum of lossless

    D_var = -ln Σ_j α[c, j] · exp(-Σ_k KL[k, j_k]),

which is an upper bound on it, however well or badly the fit went. A view that a sample lacks sums out of the prior,
which leaves its KL at 0. The cost of saying which views those are is added in `bounds.latent_mdl`.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.divergence import log_atoms, spiked_moments
from mdl_tools.observer import Observer
from multiview.absence import present_at, silenced
from multiview.priors.couplings import Coupling, DenseWeights, LowRankWeights
from multiview.priors.gaussians import NEGLIGIBLE_WEIGHT, Gaussians, chooser, harmless
from spectrum_core.seeding import stream

# More of any of these can tighten the bound, and none bears on whether it holds.
EM_ROUNDS = 12  # on Gaussians, where the M step has a closed form
SPIKED_ROUNDS = 5  # then on spectra, where it takes
GRADIENT_STEPS = 30  # of Rprop
JOINT_ROUNDS = 6  # last, on the joint weights alone

DENSE_COMBINATIONS, FALLBACK_RANK = 400_000, 16  # past as many M^K, the joint weights have this rank
FITTED_VALUES = 2_600_000  # N·K·d, of the views that are fitted at once. Each takes about 300 bytes
START_MARGIN = 1.0  # a spectrum cannot tell how far past a or b its μ lies, so the start clips μ this far out
RELATIVE_VARIANCE_FLOOR = 1e-8  # of E u²: under it, the sums of squares in `Latents.kl` would cancel to noise
FIRST_STEP, STEP_LIMITS = 0.05, (1e-6, 0.5)  # Rprop's: in deviations for a mean, and in nats for ln v

Interval = tuple[float, float] | None  # a and b for spectra, None for Gaussian latents


@dataclass(frozen=True)
class MDL:
    """Nats, summed over the samples."""

    joint: float  # upper bound
    marginal: float  # upper bound, with the same components and a product of each view's weights
    redundancy_credit: float  # estimate: what joint weights save, less what they save on shuffled views


@dataclass(frozen=True)
class Latents:
    """Each latent as sufficient statistics, so that KL = -entropy - features · `log_density`.

    A component's log density is a quadratic in u, so the features are E 1, E u and E u², taken over the values
    between a and b. Spectra have two more: their masses at 0 and at b. The KL is then `mdl_tools.spiked_kl`.
    An absent view's features and entropy are 0.
    """

    features: Tensor  # [N, K, F, d]
    entropy: Tensor  # [N, K]
    labels: Tensor  # sorted
    interval: Interval
    present: Tensor | None = None

    @classmethod
    def of(
        cls, mu: Tensor, sigma: Tensor, labels: Tensor, interval: Interval, present: Tensor | None = None
    ) -> "Latents":
        mu, sigma = harmless(mu, sigma, present)
        # With x = (u - μ) / σ, these are E 1, E x and E x² between a and b, which for a Gaussian is everywhere.
        m0, m1, m2 = torch.ones_like(mu), torch.zeros_like(mu), torch.ones_like(mu)
        log_masses: list[Tensor] = []
        if interval:
            *log_masses, m0, m1, m2 = spiked_moments(mu, sigma, *interval)
        masses = [log.exp() for log in log_masses]
        moments = [m0, mu * m0 + sigma * m1, mu**2 * m0 + 2 * mu * sigma * m1 + sigma**2 * m2]
        atoms_entropy = -sum(mass * log for mass, log in zip(masses, log_masses, strict=True))
        entropy = atoms_entropy + m0 * (sigma.log() + math.log(2 * math.pi) / 2) + m2 / 2
        features = torch.stack([silenced(feature, present) for feature in moments + masses], 2)
        return cls(features, silenced(entropy, present).sum(-1), labels, interval, present)

    def log_density(self, means: Tensor, variances: Tensor) -> Tensor:
        """[C, K, M, F, d]: the coefficients of 1, u and u² in ln N(u; m, v), then the log masses at 0 and at b."""
        terms = [-(means**2 / variances + (2 * math.pi * variances).log()) / 2, means / variances, -0.5 / variances]
        if self.interval:
            terms += log_atoms(means, variances.sqrt(), *self.interval)
        return torch.stack(terms, 3)

    def _by_class(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split(self.labels.bincount().tolist())

    def kl(self, means: Tensor, variances: Tensor) -> Tensor:
        """KL[k, j] of each sample, [N, K, M]."""
        pairs = zip(self._by_class(self.features), self.log_density(means, variances), strict=True)
        cross = torch.cat([torch.einsum("nkfd,kmfd->nkm", features, density) for features, density in pairs])
        return (-self.entropy[..., None] - cross).clamp(min=0)

    def mean_features(self, gamma: Tensor) -> Tensor:
        """Σ γ·features / Σ γ over each class, [C, K, M, F, d], for the attention γ [N, K, M]."""
        weights = self._by_class(silenced(gamma + NEGLIGIBLE_WEIGHT, self.present))
        shares = (g / g.sum(0).clamp(min=NEGLIGIBLE_WEIGHT) for g in weights)  # a whole class may lack a view
        pairs = zip(shares, self._by_class(self.features), strict=True)
        return torch.stack([torch.einsum("nkm,nkfd->kmfd", share, features) for share, features in pairs])


def fit_mdl(
    mu: Tensor,
    sigma: Tensor,
    labels: Tensor,
    interval: Interval,
    components: int = 5,
    observer: Observer | None = None,
    present: Tensor | None = None,
) -> MDL:
    """Of pooled latents [N, K, d]. The pool is shuffled first, so the fit treats its parts alike, as the theorems ask.

    Theorem 4 credits redundancy between views with a term that cannot be computed. What joint weights save is no
    stand-in for it, since M^K weights also memorize. So the credit subtracts what they save on independent views.
    """
    generator = stream("mdl")
    labels = labels.unique(return_inverse=True)[1]
    order = torch.randperm(len(mu), generator=generator).to(mu.device)
    order = order[labels[order].argsort(stable=True)]
    labels, present = labels[order], present_at(present, order)

    # Under a product of weights, each view's fit is its own. So a few views at a time bound the memory.
    (samples, views, dim), tables, factors = mu.shape, [], []
    size = max(1, FITTED_VALUES // (samples * dim))
    groups = [slice(first, first + size) for first in range(0, views, size)]
    for group, part in zip(groups, (observer or Observer()).parts(*[1] * len(groups)), strict=True):
        own_mu, own_sigma = (values[:, group][order].double() for values in (mu, sigma))
        own_present = None if present is None else present[:, group]
        table, weights = _fit_components(own_mu, own_sigma, labels, own_present, interval, components, generator, part)
        tables.append(table)
        factors.append(weights.factors)
    kl = torch.cat(tables, 1)
    product = LowRankWeights(len(factors[0]), views, components, rank=1).to(kl)
    product.factors.copy_(torch.cat(factors, 2))

    marginal = -float(product(-kl, labels).log_sum.sum())
    if views == 1:
        return MDL(marginal, marginal, 0.0)
    shuffled = shuffled_within_class(kl, labels, generator, present)
    joint, by_chance = (min(marginal, _joint_nats(table, labels, product)) for table in (kl, shuffled))
    return MDL(joint, marginal, by_chance - joint)


def shuffled_within_class(
    table: Tensor, labels: Tensor, generator: torch.Generator, present: Tensor | None = None
) -> Tensor:
    """[N, K, F] sorted by class, with each view in an order of its own, which makes the views independent.

    Absent cells keep their places, so that views occur together as often as before.
    """
    groups = labels[:, None].expand(table.shape[:2]) if present is None else 2 * labels[:, None] + present
    keys = groups + torch.rand(table.shape[:2], generator=generator, dtype=torch.float64).to(table.device)
    places = groups[labels.argsort(stable=True)].argsort(dim=0, stable=True)  # of each group's cells in the result
    sources = torch.empty_like(places).scatter_(0, places, keys.argsort(0))
    return table.take_along_dim(sources[..., None], 0)


def _fit_components(
    mu: Tensor,
    sigma: Tensor,
    labels: Tensor,
    present: Tensor | None,
    interval: Interval,
    components: int,
    generator: torch.Generator,
    observer: Observer,
) -> tuple[Tensor, LowRankWeights]:
    """The table KL [N, K, M] to the fitted components, and each view's own weights.

    This is EM on D_var alone, the variant in the paper's main text. The training update would halve the variances.

        α* ∝ Σ γ        m* = Σ γ·μ / Σ γ        v* = Σ γ·(σ² + (μ - m*)²) / Σ γ
    """
    class_count, (_, views, dim) = int(labels.max()) + 1, mu.shape
    clipped = mu if interval is None else mu.clamp(interval[0] - START_MARGIN, interval[1] + START_MARGIN)
    start = Gaussians((class_count, views, components, dim)).to(mu)
    start.start(clipped, labels, chooser(labels, class_count, generator), present)
    product = LowRankWeights(class_count, views, components, rank=1).to(mu)
    product.factors.fill_(1 / components)
    cells = slice(None) if present is None or not present.any() else present
    floor = RELATIVE_VARIANCE_FLOOR * float((mu**2 + sigma**2)[cells].mean())
    means, variances = start.means, torch.ones_like(start.means) * (clipped[cells].var(correction=0) + floor)

    def expectation(latents: Latents) -> Tensor:
        posterior = product(-latents.kl(means, variances), labels, statistics=True)
        product.move(posterior.statistics, rate=1.0)
        return latents.mean_features(posterior.shares)

    rounds = EM_ROUNDS + (SPIKED_ROUNDS if interval else 0)
    latents = Latents.of(clipped, sigma, labels, None, present)
    for done in range(EM_ROUNDS):
        observer.advance(done, rounds, {})
        _, means, squares = expectation(latents).unbind(3)
        variances = (squares - means**2).clamp(min=floor)
    if interval:
        latents = Latents.of(mu, sigma, labels, interval, present)
        for done in range(EM_ROUNDS, rounds):
            observer.advance(done, rounds, {})
            means, variances = _maximize(latents, expectation(latents), means, variances, floor)
    return latents.kl(means, variances), product


@torch.enable_grad()
def _maximize(
    latents: Latents, features: Tensor, means: Tensor, variances: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """The spiked M step has no closed form. It is a small problem for each number, so Rprop suits it."""
    steps = means.new_zeros(2, *means.shape, requires_grad=True)
    optimizer = torch.optim.Rprop([steps], lr=FIRST_STEP, step_sizes=STEP_LIMITS)

    def moved() -> tuple[Tensor, Tensor]:
        shift, log_factor = steps[0], steps[1]
        return means + shift * variances.sqrt(), (variances * log_factor.exp()).clamp(min=floor)

    for _ in range(GRADIENT_STEPS):
        optimizer.zero_grad()
        cross_entropy = -(features * latents.log_density(*moved())).sum()
        cross_entropy.backward()
        optimizer.step()
    with torch.no_grad():
        return moved()


def _joint_nats(kl: Tensor, labels: Tensor, product: LowRankWeights) -> float:
    """Σ D_var after EM on joint weights, from the product of the views' own. Classes are fitted one at a time."""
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
        for _ in range(JOINT_ROUNDS):
            coupling.move(coupling(-table, one_class, statistics=True).statistics, rate=1.0)
        total -= float(coupling(-table, one_class).log_sum.sum())
    return total
