"""The regularizers' interface, and those that need no joint weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mdl_tools.divergence import gaussian_kl
from multiview.absence import silenced
from multiview.priors.gaussians import Gaussians, chooser, harmless

CDVIB_RATE = 0.05  # a component averages its members over about twenty batches


class Regularizer(nn.Module):
    """A penalty [B] on μ and σ [B, K, d], given labels [B]. This one is 0.

    `present` is bool [B, K], or None where every sample has every view. An absent view costs nothing, gets no
    gradient and moves nothing of its own, whatever its μ and σ hold.
    """

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        return mu.new_zeros(len(mu))

    def start(
        self, mu: Tensor, labels: Tensor, generator: torch.Generator | None = None, present: Tensor | None = None
    ) -> None:
        """Place the prior, from one large batch through the untrained encoders."""

    def assess(
        self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The penalty and the batch's statistics, in one pass. Statistics add up over parts of a batch."""
        return self(mu, sigma, labels, present), []

    def move(self, statistics: Sequence[Tensor]) -> None:
        """Move the prior toward the batch that gave these statistics."""

    @torch.no_grad()
    def update(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> None:
        """Move the prior toward this batch. Call it after each step of the optimizer."""
        self.move(self.assess(mu, sigma, labels, present)[1])

    def expect_whole_batches(self) -> None:
        """Promise that `move` gets statistics just as `assess` gave them, and never a sum. They may then be smaller."""

    def distinct_components(self) -> float | None:
        """How many centres a class has in a view, on average, or None for a prior without centres."""
        return None


class L2(Regularizer):
    """‖μ‖² / 2: a control for what the priors gain by shrinking alone."""

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        return silenced(mu, present).square().sum((1, 2)) / 2


class VIB(Regularizer):
    """Σ_k KL(N(μ_k, σ_k²) ‖ N(0, I))."""

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        mu, sigma = harmless(mu, sigma, present)  # N(0, 1) is the prior itself
        return gaussian_kl(mu, sigma**2, mu.new_zeros(()), mu.new_ones(())).sum((1, 2))


class CDVIB(Regularizer):
    """Σ_k KL to the nearest of the class's M Gaussians, which follow their members at `rate`."""

    def __init__(self, classes: int, views: int, dim: int, components: int = 5, rate: float = CDVIB_RATE) -> None:
        super().__init__()
        self.gaussians, self.rate = Gaussians((classes, views, components, dim)), rate

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        return self.assess(mu, sigma, labels, present)[0]

    def start(
        self, mu: Tensor, labels: Tensor, generator: torch.Generator | None = None, present: Tensor | None = None
    ) -> None:
        self.gaussians.start(mu, labels, chooser(labels, len(self.gaussians.means), generator), present)

    def assess(
        self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        kl = self.gaussians.tables(mu, sigma, labels, present).kl
        least, nearest = kl.min(2, keepdim=True)
        members = (nearest == torch.arange(kl.shape[2], device=kl.device)).to(kl.dtype)
        # With no density attention, the lossless statistics are the members' mean, and their variance about it.
        statistics = self.gaussians.statistics(mu, sigma, labels, members, torch.zeros_like(members), present)
        return least.sum((1, 2)), statistics

    def move(self, statistics: Sequence[Tensor]) -> None:
        self.gaussians.move(statistics, (self.rate, self.rate))

    def distinct_components(self) -> float:
        return self.gaussians.distinct()
