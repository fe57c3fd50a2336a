"""The leading principal axes of the data, in which training takes place."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from spectrum_core.data import as_float

BATCH = 2048
DENSE_SIZE = 4096  # wider samples get a randomized SVD in place of their covariance
SKETCH_AXES, SKETCH_SAMPLES = 2048, 8192  # its size: at most this many axes, from evenly spaced samples
PLENTY = 4  # samples for each value of a sample, from which the axes of some hold the others too
LEAST_VARIANCE = 1e-60  # stands for 0 under a logarithm


@dataclass(frozen=True)
class Frame:
    mean: Tensor  # [D]
    axes: Tensor  # [D, n], orthonormal

    def leading(self, count: int) -> "Frame":
        return Frame(self.mean, self.axes[:, :count].clone())

    def centred(self, samples: Tensor) -> Tensor:
        return as_float(samples).flatten(1) - self.mean

    def split(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Coordinates [N, n], and the squared norms [N] of what they miss."""
        coordinates, missed = self.mean.new_empty(len(samples), self.axes.shape[1]), []
        for batch, into in zip(samples.split(BATCH), coordinates.split(BATCH), strict=True):
            centred = self.centred(batch)
            torch.matmul(centred, self.axes, out=into)
            missed.append((centred - into @ self.axes.T).square().sum(1))
        return coordinates, torch.cat(missed)

    def worst_residuals(self, samples: Tensor) -> Tensor:
        """Entry k: the largest error of any sample when k axes are kept, from 0 to n."""
        worst = self.mean.new_zeros(self.axes.shape[1] + 1)
        for batch in samples.split(BATCH):
            centred = self.centred(batch)
            squares = (centred @ self.axes).square()
            outside = centred.square().sum(1, keepdim=True) - squares.sum(1, keepdim=True)
            incomplete = len(self.mean) > self.axes.shape[1]  # or else what lies outside is rounding alone
            parts = torch.cat([squares, outside * incomplete], 1)
            tails = parts.flip(1).cumsum(1)  # of the last 1, 2, ... parts
            worst = worst.maximum(tails.amax(0).flip(0))
        return worst.sqrt()


def _mean(samples: Tensor) -> Tensor:
    """Flat, and in float64."""
    sums = [as_float(batch).sum(0, dtype=torch.float64) for batch in samples.flatten(1).split(BATCH)]
    return torch.stack(sums).sum(0) / len(samples)


def _distances(samples: Tensor, point: Tensor) -> Tensor:
    return torch.cat([(as_float(batch) - point).norm(dim=1) for batch in samples.flatten(1).split(BATCH)])


def mean_and_radius(samples: Tensor) -> tuple[Tensor, float]:
    """The mean sample, flat, and the samples' RMS distance from it."""
    mean = _mean(samples)
    return mean.float(), float(_distances(samples, mean).square().mean().sqrt())


def farthest_from_mean(samples: Tensor) -> float:
    return float(_distances(samples, _mean(samples)).max())


def principal_frame(samples: Tensor) -> Frame:
    """The samples' mean, and their principal axes by falling variance."""
    mean, flat = _mean(samples).float(), samples.flatten(1)
    if len(mean) > DENSE_SIZE:
        sketch = as_float(flat[:: math.ceil(len(flat) / SKETCH_SAMPLES)]) - mean
        return Frame(mean, torch.svd_lowrank(sketch, q=min(SKETCH_AXES, len(sketch)))[2])
    covariance = mean.new_zeros(len(mean), len(mean), dtype=torch.float64)
    for batch in flat.split(2 * BATCH):
        centred = as_float(batch) - mean
        covariance += centred.T @ centred
    return Frame(mean, torch.linalg.eigh(covariance)[1].flip(1).float())


def training_frame(samples: Tensor, fit_rows: Tensor) -> Frame:
    """The principal frame of the samples at `fit_rows`, so that the validation samples stay unseen.

    Few samples span only themselves, and their axes could never cover the others. Then all are used.
    """
    plenty = len(fit_rows) >= PLENTY * samples[0].numel()
    return principal_frame(samples[fit_rows] if plenty else samples)


def axes_within(frame: Frame, samples: Tensor, residual: float) -> int:
    """How many leading axes leave no sample an error past `residual`: at least 1, and at most all."""
    too_few = int((frame.worst_residuals(samples) > residual).sum())
    return min(frame.axes.shape[1], max(1, too_few))


def quarter_octaves(variances: Tensor) -> Tensor:
    """Standard deviations as whole numbers, round(4 log₂ σ), which every machine reads alike."""
    return (2 * variances.clamp(min=LEAST_VARIANCE).log2()).round().long()
