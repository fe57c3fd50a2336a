"""The attention γ of a trained GPM prior: how the components of a class share out its samples."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from multiview.absence import present_at
from multiview.bounds import Encoded
from multiview.classifier import Classifier
from multiview.priors import GPMPrior
from multiview.priors.gaussians import sum_by_class
from multiview.schedule import START_SAMPLES
from spectrum_core.seeding import stream


@dataclass(frozen=True)
class Attention:
    """Of one view. With γ̄ the mean of γ over a sample's class, and means over the samples that have the view:

    components_used  = 2^mean H(γ̄), from 1 to M
    information_bits = mean H(γ̄) − mean H(γ), from 0 to log₂ M

    The second is what the component tells of the sample, beyond its class. It is 0 where γ is the same for all of
    them, as when the centres have collapsed, however many components share the weight.
    """

    components_used: float
    information_bits: float


@dataclass(frozen=True)
class Attended:
    """γ[j] ∝ α[c, j] · exp(−Σ_k KL[k, j_k]) of some training samples, summed down to each view."""

    gamma: Tensor  # [N, K, M]
    labels: Tensor  # [N]
    present: Tensor  # bool [N, K]

    def of_view(self, k: int) -> tuple[Tensor, Tensor]:
        """γ [n, M] and the labels [n] of the samples that have view k."""
        return self.gamma[self.present[:, k], k], self.labels[self.present[:, k]]

    def summary(self, k: int) -> Attention | None:
        gamma, labels = self.of_view(k)
        if not len(labels):
            return None
        gamma, labels = gamma.double(), labels.unique(return_inverse=True)[1]
        class_means = sum_by_class(gamma, labels, int(labels.max()) + 1) / labels.bincount()[:, None]
        of_classes, of_samples = (float(torch.special.entr(g).sum(1).mean()) for g in (class_means[labels], gamma))
        return Attention(math.exp(of_classes), max(0.0, of_classes - of_samples) / math.log(2))


@torch.no_grad()
def attend(model: Classifier, latents: Encoded) -> Attended | None:
    """For a seeded choice of the `latents`, or None where the regularizer has no attention."""
    prior = model.regularizer
    if not isinstance(prior, GPMPrior):
        return None
    order = torch.randperm(len(latents.labels), generator=stream("attention")).to(latents.labels.device)
    some = latents[order[:START_SAMPLES]]
    batches = torch.arange(len(some.labels), device=order.device).split(model.config.batch_size)
    gamma = [
        prior.divergences(some.mu[rows], some.sigma[rows], some.labels[rows], present_at(some.present, rows)).gamma
        for rows in batches
    ]
    return Attended(torch.cat(gamma).cpu(), some.labels.cpu(), some.cells.cpu())
