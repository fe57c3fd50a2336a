"""The joint weights α, which couple the views, and sums over all M^K joint components.

Both forms take tables ln e [B, K, M], and give ln Σ_j α[c, j] ∏_k e[k, j_k], the posterior over j
summed down to each view, and the batch's sums for moving α. No gradient passes through them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from multiview.limits import MAX_JOINT_WEIGHTS, require_dense_size, require_values
from multiview.priors.gaussians import LEAST_MASS, sum_by_class

GROUPED_FROM = 2**14  # C·M^K from which a CPU is faster taking the classes one by one
BLOCK_ROWS = 48  # of a class's α that are moved at once: at K = 8, few enough to stay in a core's cache
START_JITTER = 0.1  # on low-rank factors of about 1, which keeps apart products that lean toward one component


def weight_floor(dtype: torch.dtype) -> float:
    """Added to every weight, so that no sum underflows. It caps disagreeing at 46 nats, or 460 in float64."""
    return 1e-200 if dtype == torch.float64 else 1e-20


class Posterior(NamedTuple):
    log_sum: Tensor  # ln Σ_j α[c, j] ∏_k e[k, j_k], [B]
    shares: Tensor  # each j's share of that sum, summed down to each view, [B, K, M]
    statistics: list[Tensor]  # what `move` takes, where it was asked for


def _outer(factors: Tensor) -> Tensor:
    """[B, n, M] to the products of one entry from each of the n rows, [B, M^n]."""
    product = factors.new_ones(len(factors), 1)
    for factor in factors.unbind(1):
        product = (product[:, :, None] * factor[:, None]).flatten(1)
    return product


def _marginals(joint: Tensor, views: int, components: int) -> list[Tensor]:
    """[B, M^n] to its sums over all views but one, n times [B, M]."""
    return [joint.view(len(joint), components**k, components, -1).sum((1, 3)) for k in range(views)]


class DenseWeights(nn.Module):
    """Every α[c, j], as a matrix between the first and the second half of the views.

    With `left` and `right` the products ∏ e[k, j_k] over each half, the sum is leftᵀ · α[c] · right.

    The statistics are as large as α, so that those of several processes add up. Where nobody adds them, set `summable`
    to False. A large α on a CPU then gets each sample's `left` and `right` instead, and moves faster.
    """

    weights: Tensor

    def __init__(self, classes: int, views: int, components: int) -> None:
        super().__init__()
        require_dense_size(classes, views, components)
        self.shape, self.summable = (classes, *[components] * views), True
        halves = components ** (views // 2), components ** (views - views // 2)
        self.register_buffer("weights", torch.full((classes, *halves), 1 / components**views))

    def dense(self) -> Tensor:
        return self.weights.view(self.shape)

    @torch.no_grad()
    def forward(self, log_tables: Tensor, labels: Tensor, statistics: bool = False) -> Posterior:
        _, views, components = log_tables.shape
        half, floor = views // 2, weight_floor(log_tables.dtype)
        best = log_tables.amax(2, keepdim=True)  # taken out before exp, and put back after ln
        factors = (log_tables - best).exp()
        left, right = _outer(factors[:, :half]), _outer(factors[:, half:])
        # Groups by class change their sizes, which a GPU or a compiled step cannot afford.
        grouped = left.is_cpu and self.weights.numel() >= GROUPED_FROM and not torch.compiler.is_compiling()
        groups = self._groups(labels) if grouped else None
        to_left, to_right = self._products(left, right, labels, groups)
        # The terms of the sum, with α + floor as the weights, summed over the other half.
        on_left = left * (to_left + floor * right.sum(1, keepdim=True))
        on_right = right * (to_right + floor * left.sum(1, keepdim=True))
        total = on_left.sum(1, keepdim=True)
        shares = _marginals(on_left / total, half, components)
        shares += _marginals(on_right / total, views - half, components)
        if not statistics:
            sums = []
        elif groups is None or self.summable:
            sums = [self._outer_sums(left / total, right, labels, groups)]
        else:
            sums = [torch.cat([labels[:, None], left / total, right], 1)]
        return Posterior(total[:, 0].log() + best.sum((1, 2)), torch.stack(shares, 1), sums)

    def _groups(self, labels: Tensor) -> Sequence[Tensor]:
        """The rows of each class."""
        return labels.argsort(stable=True).split(labels.bincount(minlength=len(self.weights)).tolist())

    def _in_class_slots(self, left: Tensor, labels: Tensor) -> Tensor:
        """[B, C·L], zero outside each sample's class."""
        members = labels[:, None] == torch.arange(len(self.weights), device=labels.device)
        return (members[:, :, None] * left[:, None]).flatten(1)

    def _products(
        self, left: Tensor, right: Tensor, labels: Tensor, groups: Sequence[Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """α[c] · right and left · α[c], for each sample's class c."""
        if groups is None:
            stacked = self.weights.flatten(0, 1)
            for_every_class = (right @ stacked.T).view(len(left), len(self.weights), -1)
            to_left = for_every_class.take_along_dim(labels[:, None, None], 1)[:, 0]
            return to_left, self._in_class_slots(left, labels) @ stacked
        to_left, to_right = torch.empty_like(left), torch.empty_like(right)
        for weights, rows in zip(self.weights, groups, strict=True):
            to_left[rows], to_right[rows] = right[rows] @ weights.T, left[rows] @ weights
        return to_left, to_right

    def _outer_sums(self, left: Tensor, right: Tensor, labels: Tensor, groups: Sequence[Tensor] | None) -> Tensor:
        """Σ over each class's samples of left ⊗ right. Times α, it is the sum of their posteriors."""
        if groups is None:
            return (self._in_class_slots(left, labels).T @ right).view_as(self.weights)
        sums = torch.empty_like(self.weights)
        for into, rows in zip(sums, groups, strict=True):
            torch.mm(left[rows].T, right[rows], out=into)
        return sums

    @torch.no_grad()
    def move(self, statistics: Sequence[Tensor], rate: float) -> None:
        """α ← (1 - η₃)·α + η₃·α*, where α* is the sum of the posteriors, normalized within the class."""
        if statistics[0].ndim == 2:
            labels, left, right = statistics[0].split([1, *self.weights.shape[1:]], 1)
            self._move_by_class(left, right, labels[:, 0].long(), rate)
            return
        target = (self.weights + weight_floor(self.weights.dtype)).mul_(statistics[0])
        mass = target.sum((1, 2), keepdim=True)
        step = (mass > 0).to(mass.dtype) * rate  # 0 for a class that the batch lacks
        self.weights.mul_(1 - step).addcmul_(target, step / mass.clamp(min=LEAST_MASS))

    def _move_by_class(self, left: Tensor, right: Tensor, labels: Tensor, rate: float) -> None:
        """The same update, a block of α at a time. Each posterior sums to 1, so the mass is the count n:

        α* = (α + floor) · Σ left ⊗ right / n
        """
        floor = weight_floor(self.weights.dtype)
        for weights, rows in zip(self.weights, self._groups(labels), strict=True):
            if len(rows):
                lefts, rights = left[rows].T / len(rows), right[rows]
                for block, block_lefts in zip(weights.split(BLOCK_ROWS), lefts.split(BLOCK_ROWS), strict=True):
                    block.lerp_((block_lefts @ rights).mul_(block + floor), rate)


class LowRankWeights(nn.Module):
    """α[c, j] = Σ_r π[c, r] ∏_k w[c, r, k, j_k], at a cost of B·R·K·M."""

    mixing: Tensor  # π, [C, R]
    factors: Tensor  # w, [C, R, K, M]

    def __init__(self, classes: int, views: int, components: int, rank: int) -> None:
        super().__init__()
        require_values(classes * rank * views * components, "the joint weights (C·R·K·M)", "lower --joint-rank")
        factors = torch.ones(classes, rank, views, components)
        if rank > 1:
            # Equal products would stay equal. The start gives every view its j-th centre from one
            # sample, so product r leans toward the component r in all views.
            factors += torch.eye(components)[torch.arange(rank) % components, None]
            factors += START_JITTER * torch.rand(factors.shape, generator=torch.Generator().manual_seed(0))
        self.register_buffer("mixing", torch.full((classes, rank), 1 / rank))
        self.register_buffer("factors", factors / factors.sum(-1, keepdim=True))

    def dense(self) -> Tensor:
        classes, rank, views, components = self.factors.shape
        require(classes * rank * components**views <= MAX_JOINT_WEIGHTS, "too many joint weights to write out")
        products = _outer(self.factors.flatten(0, 1)).view(classes, rank, -1)
        return (self.mixing[..., None] * products).sum(1).view(classes, *[components] * views)

    @torch.no_grad()
    def forward(self, log_tables: Tensor, labels: Tensor, statistics: bool = False) -> Posterior:
        floor, best = weight_floor(log_tables.dtype), log_tables.amax(2, keepdim=True)
        log_terms = (self.factors[labels] + floor).log() + (log_tables - best)[:, None]  # ln w·e, [B, R, K, M]
        log_products = (self.mixing[labels] + floor).log() + log_terms.logsumexp(3).sum(2)  # ln π ∏_k Σ_j w·e, [B, R]
        posterior = log_products.softmax(1)[:, :, None, None] * log_terms.softmax(3)  # of r and j_k, [B, R, K, M]
        sums = [sum_by_class(posterior, labels, len(self.mixing))] if statistics else []
        return Posterior(log_products.logsumexp(1) + best.sum((1, 2)), posterior.sum(1), sums)

    @torch.no_grad()
    def move(self, statistics: Sequence[Tensor], rate: float) -> None:
        """The same update as the dense form's, for w and for π: toward the normalized sums of the posteriors."""
        (posteriors,) = statistics
        for weights, sums in ((self.factors, posteriors), (self.mixing, posteriors.sum((2, 3)))):
            mass = sums.sum(-1, keepdim=True)
            moved = weights.lerp(sums / mass.clamp(min=LEAST_MASS), rate)
            weights.copy_(moved.where(mass > LEAST_MASS, weights))


Coupling = DenseWeights | LowRankWeights


def make_coupling(classes: int, views: int, components: int, rank: int | None) -> Coupling:
    return LowRankWeights(classes, views, components, rank) if rank else DenseWeights(classes, views, components)
