"""Which samples are near copies of others: rounded, compressed or jittered, but no independent draws.

Let d₁ ≤ d₂ ≤ … ≤ d_k be a sample's distances from its nearest reference samples. Under a smooth density of dimension m,

    Pr[d_j / d_{j+1} ≤ r] = r^(m·j)

so the distances rise without a jump. Copies lie before a jump. The j nearest are the sample's copies if the jump is
large, if it is too large to be chance, and if they also lie far closer than neighbours usually do. A larger group needs
a larger jump, since it is likelier to be a cluster of the data.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

FAR_CLOSER = 0.35  # d_j must be under FAR_CLOSER / ∜j of d_{j+1}, and under FAR_CLOSER of the usual d_k
CHANCE = 1e-3  # the most that r^(m·j) may be
MOST_NEIGHBOURS = 128  # k. A larger group passes for a cluster of the data
NEAREST = 8  # neighbours, which tell the dimension on the smallest scale
LEAST_DISTANCE = 1e-7  # what float64 resolves of points whose variance is 1
QUERIES, REFERENCES = 256, 2**14  # the distances that are held at once: 32 MiB
NO_COPY = -1


class Points(NamedTuple):
    values: Tensor  # [N, K, w]: a point in each of K views, whose total variance is about 1
    present: Tensor  # bool [N, K]: which views each sample has


class Copied(NamedTuple):
    """For each sample, two of the references that it copies, or `NO_COPY`."""

    first: Tensor  # [N]
    farthest: Tensor  # [N]


def near_copies(samples: Points, references: Points | None, largest_group: int) -> Copied:
    """Which references each sample copies.

    The time grows with the product of their numbers, and the memory only with their sum.

    Arguments:
        references: Distinct samples. With None, each sample is compared with the other samples.
        largest_group: The most references that may be copies of one sample. Keep it well under a class's size.
    """
    others = len(samples.values) - 1 if references is None else len(references.values)
    k = min(MOST_NEIGHBOURS, max(2, largest_group + 1), others)
    if k < 2 or not len(samples.values):
        return Copied(*torch.full((2, len(samples.values)), NO_COPY))
    distances, neighbours = _nearest(samples, references, k)
    usual = distances[:, -1].median()
    dimension = _dimension(distances)

    found, j = [], torch.arange(1, k)
    for near, numbers in zip(distances.split(QUERIES), neighbours.split(QUERIES), strict=True):
        ratios = near[:, :-1] / near[:, 1:]
        is_jump = (ratios < FAR_CLOSER / j**0.25) & (ratios ** (dimension * j) < CHANCE)
        is_jump &= near[:, :-1] < FAR_CLOSER * usual
        last = is_jump.byte().argmax(1, keepdim=True)  # of the neighbours before the first jump
        ends = torch.cat([numbers.cummin(1).values.gather(1, last), numbers.gather(1, last)], 1)
        found.append(ends.where(is_jump.any(1, keepdim=True), NO_COPY))
    return Copied(*torch.cat(found).long().unbind(1))


def _dimension(distances: Tensor) -> Tensor:
    """m, the lesser of two estimates from the distances [N, k]: among the farther neighbours, and among the nearest.

    The first is ln 2 / ln(d_k / d_{k/2}). For the second, j·ln(d_{j+1} / d_j) is exponential, with the median ln 2 / m.
    """
    k = distances.shape[1]
    far = math.log(k / (k // 2)) / (distances[:, -1] / distances[:, k // 2 - 1]).log().nanmedian()
    steps = distances[:, :NEAREST].log().diff() * torch.arange(1, min(k, NEAREST))
    return far.fmin(math.log(2) / steps.nanmedian())


def nearest_ratios(samples: Points, references: Points, skip: int = 0) -> Tensor:
    """[N]: d₁ / d₂, which is small for a copy. `skip` is 1 for samples that are among the references."""
    distances, _ = _nearest(samples, references, skip + 2)
    return distances[:, skip] / distances[:, skip + 1]


def _nearest(samples: Points, references: Points | None, k: int) -> tuple[Tensor, Tensor]:
    """The distances [N, k] of each sample's k nearest references, in rising order, and their numbers."""
    among, count = references or samples, len(samples.values)
    squares, neighbours = torch.full((count, k), math.inf), torch.zeros(count, k, dtype=torch.int32)
    for start in range(0, len(among.values), REFERENCES):
        block = _Block(*(part[start : start + REFERENCES] for part in among))
        numbers = torch.arange(start, start + len(block.present), dtype=torch.int32)
        for first in range(0, count, QUERIES):
            rows = slice(first, first + QUERIES)
            found = block.squared_distances(samples.values[rows], samples.present[rows])
            if references is None:
                found.diagonal(first - start).fill_(math.inf)  # no sample copies itself
            least, places = found.topk(min(k, len(numbers)), largest=False, sorted=False)
            squares[rows], kept = torch.cat([squares[rows], least.float()], 1).topk(k, largest=False)
            neighbours[rows] = torch.cat([neighbours[rows], numbers[places]], 1).gather(1, kept)
    return squares.clamp_(min=LEAST_DISTANCE**2).sqrt_(), neighbours


class _Block:
    """Some references r. For a sample q, Σ ‖q‖² - 2 q·r + ‖r‖² over the views that both have is one matrix product."""

    def __init__(self, values: Tensor, present: Tensor) -> None:
        points, squares, self.present = self._terms(values, present)
        self.factor = torch.cat([self.present, points, squares], 1).T

    @staticmethod
    def _terms(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points = values.double() * present[..., None]
        return points.flatten(1), points.square().sum(2), present.double()

    def squared_distances(self, values: Tensor, present: Tensor) -> Tensor:
        """[B, references]: the mean over the shared views, and infinity where there are none."""
        points, squares, has = self._terms(values, present)
        sums = torch.cat([squares, -2 * points, has], 1) @ self.factor
        if has.all() and self.present.all():
            return sums.div_(has.shape[1])
        shared = has @ self.present.T
        return sums.div_(shared).masked_fill_(shared == 0, math.inf)
