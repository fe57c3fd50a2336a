"""The leading principal axes of the data, in which training takes place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spectrum_core.data import as_float
from spectrum_core.data.lazy import part_of
from spectrum_vae.passes import evenly_spaced, in_batches, joined, subsample

BATCH = 2048
DENSE_SIZE = 4096  # wider samples get a randomized SVD in place of their covariance
SKETCH_AXES, SKETCH_SAMPLES = 2048, 8192  # its size: at most this many axes, from evenly spaced samples
PLENTY = 4  # samples for each value of a sample, from which the axes of some hold the others too
CANCELLATION = 1e-4  # of ‖x‖²: far more than float32 loses of a difference of squared norms
RESIDUAL_SHARE = 0.5  # of ε/2: what the basis may miss of a sample. In squares, ¾ is left for clipping
LEAST_VARIANCE = 1e-60  # stands for 0 under a logarithm


@dataclass(frozen=True)
class Frame:
    mean: Tensor  # [D]
    axes: Tensor  # [D, n], orthonormal

    def leading(self, count: int) -> "Frame":
        return Frame(self.mean, self.axes[:, :count].clone())

    def centred(self, samples: Tensor) -> Tensor:
        return as_float(samples).flatten(1) - self.mean

    def split(self, samples: Tensor, into: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Coordinates [N, n], which are written `into` a table if one is given, and the squared norms [N] they miss."""
        coordinates = self.mean.new_empty(len(samples), self.axes.shape[1]) if into is None else into
        missed = self.mean.new_empty(len(samples))
        for number, batch in enumerate(in_batches(samples, BATCH)):
            rows, centred = slice(number * BATCH, (number + 1) * BATCH), self.centred(batch)
            found = centred @ self.axes
            coordinates[rows] = found.to(coordinates.device)
            missed[rows] = (centred - found @ self.axes.T).square().sum(1)
        return coordinates, missed

    def may_miss(self, samples: Tensor, residual: float) -> Tensor:
        """Bool [N]: true for every sample of which the axes miss more than `residual`, and for a few just under it."""

        def in_batch(centred: Tensor) -> Tensor:
            whole, inside = centred.square().sum(1), (centred @ self.axes).square().sum(1)
            return (1 + CANCELLATION) * whole - inside > residual**2

        return joined((in_batch(self.centred(batch)) for batch in in_batches(samples, BATCH)), len(samples))

    def worst_residuals(self, samples: Tensor) -> Tensor:
        """Entry k: the largest error of any sample when k axes are kept, from 0 to n."""
        worst = self.mean.new_zeros(self.axes.shape[1] + 1)
        for batch in in_batches(samples, BATCH):
            centred = self.centred(batch)
            squares = (centred @ self.axes).square()
            outside = centred.square().sum(1, keepdim=True) - squares.sum(1, keepdim=True)
            incomplete = len(self.mean) > self.axes.shape[1]  # or else what lies outside is rounding alone
            parts = torch.cat([squares, outside * incomplete], 1)
            tails = parts.flip(1).cumsum(1)  # of the last 1, 2, ... parts
            worst = worst.maximum(tails.amax(0).flip(0))
        return worst.sqrt()


class Spread(NamedTuple):
    mean: Tensor  # the mean sample, flat
    radius: float  # the samples' RMS distance from it
    farthest: float  # and their largest


def flat_batches(samples: Tensor, size: int) -> Iterator[Tensor]:
    """Float [size, D]."""
    return (as_float(batch).flatten(1) for batch in in_batches(samples, size))


def _mean(samples: Tensor) -> Tensor:
    """Flat, and in float64."""
    sums = (batch.sum(0, keepdim=True, dtype=torch.float64) for batch in flat_batches(samples, BATCH))
    return joined(sums, math.ceil(len(samples) / BATCH)).sum(0) / len(samples)


def spread_of(samples: Tensor) -> Spread:
    """Of all the samples, in two passes."""
    mean = _mean(samples)
    distances = joined(((batch - mean).norm(dim=1) for batch in flat_batches(samples, BATCH)), len(samples))
    return Spread(mean.float(), float(distances.square().mean().sqrt()), float(distances.max()))


def principal_frame(samples: Tensor) -> Frame:
    """The mean of the samples' `subsample`, and its principal axes by falling variance."""
    samples = subsample(samples)
    mean = _mean(samples).float()
    if len(mean) > DENSE_SIZE:
        some = evenly_spaced(samples, SKETCH_SAMPLES)
        sketch = joined((batch - mean for batch in flat_batches(some, BATCH)), len(some))
        return Frame(mean, torch.svd_lowrank(sketch, q=min(SKETCH_AXES, len(sketch)))[2])
    covariance = mean.new_zeros(len(mean), len(mean), dtype=torch.float64)
    for batch in flat_batches(samples, 2 * BATCH):
        centred = batch - mean
        covariance += centred.T @ centred
    return Frame(mean, torch.linalg.eigh(covariance)[1].flip(1).float())


def training_frame(samples: Tensor, fit_rows: Tensor) -> Frame:
    """The principal frame of the samples at `fit_rows`, so that the validation samples stay unseen.

    Few samples span only themselves, and their axes could never cover the others. Then all are used.
    """
    plenty = len(fit_rows) >= PLENTY * math.prod(samples.shape[1:])
    return principal_frame(part_of(samples, fit_rows) if plenty else samples)


def axes_within(frame: Frame, samples: Tensor, residual: float) -> int:
    """How many leading axes leave no sample at all an error past `residual`: at least 1, and at most all.

    A subsample gives a first count. Only the samples that so many axes may miss are then projected on all of them.
    """

    def needed_by(some: Tensor) -> int:
        too_few = int((frame.worst_residuals(some) > residual).sum())
        return min(frame.axes.shape[1], max(1, too_few))

    first = subsample(samples)
    count = needed_by(first)
    if len(first) == len(samples) or count == frame.axes.shape[1]:
        return count
    doubtful = frame.leading(count).may_miss(samples, residual)
    return max(count, needed_by(part_of(samples, doubtful))) if doubtful.any() else count


def quarter_octaves(variances: Tensor) -> Tensor:
    """Standard deviations as whole numbers, round(4 log₂ σ), which every machine reads alike."""
    return (2 * variances.clamp(min=LEAST_VARIANCE).log2()).round().long()
