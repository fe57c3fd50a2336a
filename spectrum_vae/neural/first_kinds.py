"""Finding the first kinds, with no labels: teach the encoder which samples are alike, and cluster what it sees."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from mdl_tools.criteria import Criteria
from spectrum_core.data import as_float
from spectrum_core.devices import captured
from spectrum_core.seeding import stream
from spectrum_vae.merging import common_patterns
from spectrum_vae.neural.encoder import FEATURES, Encoder
from spectrum_vae.passes import Reader, evenly_spaced, in_batches, joined
from spectrum_vae.subspace import Frame

POOL = 20_000  # neighbours are sought among this many samples, since the search is quadratic
FEW_ROWS = 20_000
NEIGHBOURS, NEIGHBOUR_AXES = 5, 50  # of each sample, by distance along so many principal axes
EMBEDDING = 8  # narrow, so that k-means works in it
PAIRS = 256  # in a step
REPULSION = 5.0  # how many other samples push for each neighbour that pulls; few make compact clusters
# The most that a jitter adds to each entry of the identity map [2, 3]: scale, shear and rotation, then shift.
JITTER = ((0.15, 0.25, 0.12), (0.15, 0.15, 0.12))
RESTARTS = 10  # of k-means
# For features: so many partners of a sample come from its k-means cell, beside three times as many from its neighbours.
CELL_MATES, CELL_AXES, CELL_RESTARTS = 10, 128, 50  # wide features have many optima that are nearly as good as the best
RATIO_RESERVE = 1.2  # on Γ₂: a kind will lose some of its samples to the others, and to the remainder


def are_few_rows(samples: Tensor) -> bool:
    """Whether they are features, and so few that the first kinds and the encoder's trunk are final.

    Any later fit would learn these samples by heart, and give new ones worse kinds.
    """
    return samples.ndim != 4 and len(samples) < FEW_ROWS


def jittered(x: Tensor, generator: torch.Generator) -> Tensor:
    """Images, each slightly shifted, turned and scaled. The second half of x holds the partners of the first.

    Features get noise that is as long as the usual way to a partner, so that the encoder cannot learn them by heart.
    """
    if x.ndim != 4:
        spacing = torch.sub(*x.chunk(2)).square().mean(1).quantile(0.5).sqrt()
        return x + spacing * torch.randn(x.shape, generator=generator).to(x, non_blocking=True)
    maps = torch.eye(2, 3) + torch.tensor(JITTER) * (2 * torch.rand(len(x), 2, 3, generator=generator) - 1)
    grid = nn.functional.affine_grid(maps.to(x, non_blocking=True), list(x.shape), align_corners=False)
    return nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=False)


def k_means(points: Tensor, most: int, restarts: int, seed: int) -> Tensor:
    """The centres: `most` of them, or one for each distinct point."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    some = evenly_spaced(points, POOL).cpu()
    with threadpool_limits(torch.get_num_threads()):  # its rounding, like torch's, depends on the threads
        found = KMeans(min(most, len(some.unique(dim=0))), n_init=restarts, random_state=seed).fit(some.numpy())
    return torch.from_numpy(found.cluster_centers_).to(points)


def cell_mates(points: Tensor, kinds: int, seed: int) -> Tensor:
    """[N, CELL_MATES]: for each point, some that are drawn at random from its cell of k-means."""
    cells = torch.cdist(points, k_means(points, kinds, CELL_RESTARTS, seed)).argmin(1).cpu()
    mates, generator = torch.empty(len(cells), CELL_MATES, dtype=torch.long), stream(seed, "cell mates")
    for cell in cells.unique():
        rows = (cells == cell).nonzero()[:, 0]
        mates[rows] = rows[torch.randint(len(rows), (len(rows), CELL_MATES), generator=generator)]
    return mates


class Neighbours(nn.Module):
    """A narrow embedding on top of the encoder's trunk, in which each sample is drawn toward its partners.

    Those are its near neighbours. Features often form one cloud, which neighbours alone would cut anywhere. So there
    a quarter of the partners come from the sample's cell of k-means, and settle what the neighbours leave open.
    """

    def __init__(self, samples: Tensor, frame: Frame, kinds: int, seed: int, capture: bool = False) -> None:
        super().__init__()
        self.pool = evenly_spaced(samples, POOL)
        self.pairs = Reader(self.pool)
        points = frame.leading(NEIGHBOUR_AXES).split(self.pool)[0]
        count = min(NEIGHBOURS + 1, len(points))
        nearest = [torch.cdist(some, points).topk(count, largest=False).indices for some in points.split(1024)]
        self.partners = torch.cat(nearest)[:, 1:].cpu()  # the nearest of all is the sample itself
        if samples.ndim != 4 and kinds > 1:
            mates = cell_mates(frame.leading(CELL_AXES).split(self.pool)[0], kinds, seed)
            self.partners = torch.cat([self.partners.repeat(1, 3 * CELL_MATES // NEIGHBOURS), mates], 1)
        self.embedding = nn.Linear(FEATURES, EMBEDDING, device=samples.device)
        self._loss = captured(self._pairs_loss, samples.device, capture)

    def loss(self, encoder: Encoder, generator: torch.Generator, upcoming: Iterable[torch.Generator] = ()) -> Tensor:
        """-ln(s_ii / (s_ii + κ · mean_j s_ij)), where s_ij = 1 / (1 + ‖e_i - e′_j‖²) and e′_j is a partner of j.

        The generators of the `upcoming` steps tell which samples to read ahead.
        """
        both = self.pairs.take(self._drawn(generator), map(self._drawn, upcoming))
        return self._loss(encoder, jittered(as_float(both), generator))

    def _drawn(self, generator: torch.Generator) -> Tensor:
        """Rows of the pool, and then a partner of each."""
        rows = torch.randint(len(self.pool), (PAIRS,), generator=generator)
        partners = self.partners[rows, torch.randint(self.partners.shape[1], (PAIRS,), generator=generator)]
        return torch.cat([rows, partners])

    def _pairs_loss(self, encoder: Encoder, x: Tensor) -> Tensor:
        """The part of `loss` that is captured. The second half of x holds the partners of the first."""
        first, second = self.embedding(encoder.features(x)).chunk(2)
        squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
        similarity = 1 / (1 + squares.clamp(min=0))
        pulled = similarity.diagonal()
        return -(pulled / (pulled + REPULSION * similarity.mean(1))).log().mean()

    @torch.no_grad()
    def cluster(self, encoder: Encoder, samples: Tensor, criteria: Criteria, seed: int) -> Tensor:
        """Each sample's kind [N], by k-means. The gates are set to give the same, as a mixture of Gaussians would."""
        embedded = (self.embedding(encoder.features(as_float(x))) for x in in_batches(samples, 1024))
        points = joined(embedded, len(samples))
        centres = k_means(points, encoder.gates.out_features, RESTARTS, seed)
        count = len(centres)
        distances = torch.cdist(points, centres)
        kept = torch.tensor(common_patterns(distances, criteria, RATIO_RESERVE), device=points.device)
        kinds = kept[distances[:, kept].argmin(1)]

        # -‖e - c_m‖² / 2σ², less the term that all kinds share, is linear in the trunk's features.
        variance = distances.amin(1).square().mean().clamp(min=1e-6) / EMBEDDING
        encoder.gates.weight[:count] = centres @ self.embedding.weight / variance
        encoder.gates.bias[:count] = (centres @ self.embedding.bias - centres.square().sum(1) / 2) / variance
        return kinds
