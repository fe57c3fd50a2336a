"""A mixture of Student-t components, each with a centre, axes and spreads of its own. One component is PCA."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from spectrum_vae.subspace import quarter_octaves

FREEDOM = 8  # of each Student-t. Its heavy tails leave a sample's contrast to the step, and its shape to the component
EM_ROUNDS = 8
K_MEANS_ROUNDS = 4
PRIOR_SAMPLES = 0.5  # for each dimension: a component's covariance is drawn toward the pooled one, as by so many
CLUSTERED = 96  # the leading values by which points are clustered
LEAST_NOISE = 1e-3  # of their largest variance
BATCH = 256


@dataclass(frozen=True)
class Mixture:
    """Component k gives a point p the coordinates (p - centres[k]) @ analysis[k].

    Only a point's first w values are turned. The others pass as they are, and have spreads too.
    """

    centres: Tensor  # [K, w]
    analysis: Tensor  # [K, w, w], or the diagonals [K, w]
    spreads: Tensor  # whole numbers [K, n]: round(4 log₂ σ), which every machine reads alike
    synthesis: Tensor | None = None  # the way back; None where `analysis` is orthonormal

    @classmethod
    def of_all(cls, parts: list["Mixture"]) -> "Mixture":
        names = [name for name, tensor in vars(parts[0]).items() if tensor is not None]
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.centres)

    def coordinates(self, points: Tensor, components: Tensor) -> Tensor:
        width = self.centres.shape[1]
        turned = _times(points[:, :width] - self.centres[components], self.analysis, components)
        return torch.cat([turned, points[:, width:]], 1)

    def points(self, leading: Tensor, components: Tensor) -> Tensor:
        """The leading values of the points whose first coordinates are `leading`, and whose others are 0."""
        width = self.centres.shape[1]
        synthesis = self.analysis.mT if self.synthesis is None else self.synthesis
        turned = _times(widened(leading[:, :width], width), synthesis, components)
        return torch.cat([turned + self.centres[components], leading[:, width:]], 1)

    def bits(self, points: Tensor, noise: float) -> Tensor:
        """[N, K]: about what each component takes to code each point, up to a constant.

        That is -log₂ of its density, once `noise` is added to each variance: what is smaller is never coded.
        """
        count, width = self.centres.shape
        if count == 1:
            return points.new_zeros(len(points), 1)
        variances = 2 ** (self.spreads[:, :width] / 2).to(points) + noise
        whitening = self.analysis * variances.rsqrt()[:, None]
        offsets = (self.centres[:, None] @ whitening).flatten().float()
        joined = whitening.transpose(0, 1).flatten(1).float()
        white = (torch.addmm(-offsets, batch[:, :width].float(), joined) for batch in points.split(BATCH))
        distances = torch.cat([batch.view(-1, count, width).norm(dim=2) for batch in white]).to(points)
        return ((FREEDOM + width) * (1 + distances.square() / FREEDOM).log2() + variances.log2().sum(1)) / 2


def widened(leading: Tensor, width: int) -> Tensor:
    return torch.nn.functional.pad(leading, (0, width - leading.shape[1]))


def members(components: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each component that occurs, with its rows."""
    found, counts = components.unique(return_counts=True)
    return zip(found.tolist(), components.argsort(stable=True).split(counts.tolist()), strict=True)


def _times(rows: Tensor, matrices: Tensor, components: Tensor) -> Tensor:
    """Each row, times its component's matrix."""
    if matrices.ndim == 2:
        return rows * matrices[components]
    product = torch.empty_like(rows)
    for component, own in members(components):
        product[own] = rows[own] @ matrices[component]
    return product


def moments(points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The centres [K, n] and the covariances [K, n, n] of the groups that occur in `labels`, in float64."""
    groups = [points[rows] for _, rows in members(labels)]
    centres = torch.stack([group.mean(0) for group in groups])
    centred = (group - centre for group, centre in zip(groups, centres, strict=True))
    scatters = torch.stack([(group.T @ group).double() for group in centred])
    counts = scatters.new_tensor([len(group) for group in groups])[:, None, None]
    prior = PRIOR_SAMPLES * points.shape[1]
    return centres.double(), (scatters + prior * scatters.sum(0) / len(points)) / (counts + prior)


def mixture_of(points: Tensor, labels: Tensor, width: int) -> Mixture:
    """A component for each group: the principal axes of its points' first `width` values."""
    centres, covariances = moments(points[:, :width], labels)
    variances, axes = torch.linalg.eigh(covariances)
    rest = torch.stack([points[rows, width:].square().mean(0) for _, rows in members(labels)])
    spreads = quarter_octaves(torch.cat([variances.flip(1), rest], 1))
    return Mixture(centres.to(points), axes.flip(2).to(points), spreads)


def cluster(points: Tensor, count: int) -> Tensor:
    """Labels [N] from 0 up, of at most `count` components, by k-means and then by EM with hard assignments.

    The points are on their principal axes. The variance along the last that is used stands for the coder's noise.
    """
    labels, points = torch.zeros(len(points), dtype=torch.long), points[:, :CLUSTERED].contiguous()
    if count <= 1 or not points.any():
        return labels
    points = points / points.square().mean(0).max().sqrt()
    noise = max(float(points.square().mean(0).min()), LEAST_NOISE)
    centres = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]]
    for _ in range(K_MEANS_ROUNDS):
        labels = torch.cdist(points, centres).argmin(1)
        centres = torch.stack([points[rows].mean(0) for _, rows in members(labels)])
    for _ in range(EM_ROUNDS):
        shares = labels.unique(return_counts=True)[1] / len(labels)
        labels = (mixture_of(points, labels, points.shape[1]).bits(points, noise) - shares.log2()).argmin(1)
    return labels.unique(return_inverse=True)[1]
