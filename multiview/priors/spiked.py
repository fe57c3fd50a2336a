"""A regularizer on the spectra themselves, where the others act on the Gaussians behind them."""

import torch
from torch import Tensor, nn

from mdl_tools.divergence import spiked_kl
from mdl_tools.errors import require_interval, require_positive
from multiview.absence import silenced
from multiview.limits import require_prior_size
from multiview.priors.gaussians import harmless
from multiview.priors.regularizer import Regularizer

GAIN = 10.0  # lets the prior move further than Adam's steps would take it


class SpikedPrior(Regularizer):
    """Σ_k of the exact KL from spike(N(μ_k, σ_k²)) to a spiked Gaussian of the class and view.

    A dimension that is surely 0, or surely b, in both costs nothing, however far out μ lies. So this
    drives spectra to those two values. The prior learns by gradient: give its parameters to the optimizer.
    """

    def __init__(self, classes: int, views: int, dim: int, threshold: float, bound: float) -> None:
        super().__init__()
        require_positive(classes=classes, views=views, dim=dim)
        require_interval(threshold, bound)
        require_prior_size(classes, views, 1, dim)
        self.threshold, self.bound = threshold, bound
        # In deviations from the middle of [a, b], which keeps the odds of 0 and b apart from τ.
        self.offsets = nn.Parameter(torch.zeros(classes, views, dim))
        self.log_deviations = nn.Parameter(torch.zeros(classes, views, dim))

    @property
    def deviations(self) -> Tensor:
        """τ, [C, K, d]."""
        return (GAIN * self.log_deviations).exp()

    @property
    def means(self) -> Tensor:
        """ν, [C, K, d]."""
        return (self.threshold + self.bound) / 2 + GAIN * self.offsets * self.deviations

    def forward(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        mu, sigma = harmless(mu, sigma, present)
        kl = spiked_kl(mu, sigma, self.means[labels], self.deviations[labels], self.threshold, self.bound)
        return silenced(kl, present).sum((1, 2))
