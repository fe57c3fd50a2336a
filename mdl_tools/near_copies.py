"""Which samples are near copies of others: rounded, compressed or jittered, but no independent draws.

Let d₁ ≤ d₂ ≤ … ≤ d_k be a sample's distances from its nearest reference samples. Under a smooth density of dimension m,

    Pr[d_j / d_{j+1} ≤ r] = r^(m·j)

so the distances rise without a jump. Copies lie before a jump. The j nearest are the sample's copies if the jump is
large, if it is too large to be chance, and if they also lie far closer than neighbours usually do. A larger group needs
a larger jump, since it is likelier to be a cluster of the data.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

FAR_CLOSER = 0.35  # d_j must be under FAR_CLOSER / ∜j of d_{j+1}, and under FAR_CLOSER of the usual d_k
CHANCE = 1e-3  # the most that r^(m·j) may be
MOST_NEIGHBOURS = 128  # k. A larger group passes for a cluster of the data
NEAREST = 8  # neighbours, which tell the dimension on the smallest scale
LEAST_DISTANCE = 1e-7  # what float64 resolves of points whose variance is 1
GAUGES = 256  # samples, which tell the usual distance and the dimension
FLOAT32_ERROR = 1e-4  # of a squared distance, relative to the squared sizes
QUERIES, REFERENCES = 256, 2**12  # the distances that are held at once: 8 MiB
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
    gauges, _ = _nearest(samples, references, k, _gauge_rows(samples))
    usual, dimension = gauges[:, -1].median(), _dimension(gauges)
    suspects = _may_be_within(samples, references, FAR_CLOSER * float(usual)).nonzero()[:, 0]
    distances, neighbours = _nearest(samples, references, k, suspects)

    found, j = torch.full((len(samples.values), 2), NO_COPY), torch.arange(1, k)
    for rows, near, numbers in zip(*(part.split(QUERIES) for part in (suspects, distances, neighbours)), strict=True):
        ratios = near[:, :-1] / near[:, 1:]
        is_jump = (ratios < FAR_CLOSER / j**0.25) & (ratios ** (dimension * j) < CHANCE)
        is_jump &= near[:, :-1] < FAR_CLOSER * usual
        last = is_jump.byte().argmax(1, keepdim=True)  # of the neighbours before the first jump
        ends = torch.cat([numbers.cummin(1).values.gather(1, last), numbers.gather(1, last)], 1)
        found[rows] = ends.where(is_jump.any(1, keepdim=True), NO_COPY).long()
    return Copied(*found.unbind(1))


def _gauge_rows(samples: Points) -> Tensor:
    """The samples that tell the usual distance and the dimension. They are the same in any order of the samples."""
    in_order = samples.values[:, :, 0].sum(1).argsort(stable=True)
    return in_order[:: math.ceil(len(in_order) / GAUGES)]


def _may_be_within(samples: Points, references: Points | None, reach: float) -> Tensor:
    """bool [N]: a quick pass in float32, which keeps the samples with a reference within `reach`, and few others."""
    least = torch.full((len(samples.values),), math.inf)
    for part, _, squares in _squared_distances(samples, references, torch.arange(len(least)), torch.float32):
        least[part] = least[part].minimum(squares.amin(1))
    sizes = torch.linalg.vector_norm(samples.values.flatten(1), dim=1)
    return ~(least > reach**2 + FLOAT32_ERROR * (sizes + reach) ** 2)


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
    distances, _ = _nearest(samples, references, skip + 2, torch.arange(len(samples.values)))
    return distances[:, skip] / distances[:, skip + 1]


def _nearest(samples: Points, references: Points | None, k: int, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For the samples at `rows`: the distances [n, k] of the k nearest references, rising, and their numbers."""
    squares, neighbours = torch.full((len(rows), k), math.inf), torch.zeros(len(rows), k, dtype=torch.int32)
    for part, start, found in _squared_distances(samples, references, rows, torch.float64):
        least, places = found.topk(min(k, found.shape[1]), largest=False, sorted=False)
        squares[part], kept = torch.cat([squares[part], least.float()], 1).topk(k, largest=False)
        neighbours[part] = torch.cat([neighbours[part], start + places.int()], 1).gather(1, kept)
    return squares.clamp_(min=LEAST_DISTANCE**2).sqrt_(), neighbours


def _squared_distances(
    samples: Points, references: Points | None, rows: Tensor, dtype: torch.dtype
) -> Iterator[tuple[slice, int, Tensor]]:
    """Block after block: a part of `rows`, the number of the block's first reference, and their squared distances."""
    among = references or samples
    for start in range(0, len(among.values) if len(rows) else 0, REFERENCES):
        block = _Block(among.values[start : start + REFERENCES].to(dtype), among.present[start : start + REFERENCES])
        for first in range(0, len(rows), QUERIES):
            own = rows[part := slice(first, first + QUERIES)]
            found = block.squared_distances(samples.values[own].to(dtype), samples.present[own])
            if references is None:  # no sample copies itself
                in_block = ((own >= start) & (own < start + REFERENCES)).nonzero()[:, 0]
                found[in_block, own[in_block] - start] = math.inf
            yield part, start, found


class _Block:
    """Some references r. For a sample q, Σ ‖q‖² - 2 q·r + ‖r‖² over the views that both have is one matrix product."""

    def __init__(self, values: Tensor, present: Tensor) -> None:
        points, squares, self.present = self._terms(values, present)
        self.factor = torch.cat([self.present, points, squares], 1).T

    @staticmethod
    def _terms(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points = values * present[..., None]
        return points.flatten(1), points.square().sum(2), present.to(values.dtype)

    def squared_distances(self, values: Tensor, present: Tensor) -> Tensor:
        """[B, references]: the mean over the shared views, and infinity where there are none."""
        points, squares, has = self._terms(values, present)
        sums = torch.cat([squares, -2 * points, has], 1) @ self.factor
        if has.all() and self.present.all():
            return sums.div_(has.shape[1]) if has.shape[1] > 1 else sums
        shared = has @ self.present.T
        return sums.div_(shared).masked_fill_(shared == 0, math.inf)
