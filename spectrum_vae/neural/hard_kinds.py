"""Fitting the kinds to the hard samples, as a mixture of Student-t distributions along the leading axes.

The certified bits pay for the hardest samples alone. Those differ most in the directions in which they are large, and
a box that need not be wide in all of them has far fewer grid points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spectrum_core.data import as_float
from spectrum_core.data.lazy import part_of
from spectrum_vae.passes import in_batches, joined
from spectrum_vae.subspace import BATCH, Frame

FREEDOM, ROUNDS = 8, 8  # of each Student-t; and of hard EM
PRIOR_SAMPLES = 100  # a kind's covariance is drawn toward the pooled one, as by so many samples
FITTED = 15_000  # samples, of which the harder ones are drawn more often
HARD_SHARE = 0.02  # a sample weighs 1 / (this + the share of the samples that are harder)
# Copies of an image: its shift down and across, in units of `SHIFT` of its side, and whether it is mirrored.
MOVES, SHIFT = ((0, 0, True), (-1, 0, False), (1, 0, True), (0, -1, False), (0, 1, True)), 1 / 16


@dataclass(frozen=True)
class Components:
    centres: Tensor  # [M, k]
    variances: Tensor  # [M, k], falling
    axes: Tensor  # [M, k, k], a column for each variance
    in_use: Tensor  # bool [M]

    @classmethod
    def of(
        cls, points: Tensor, weights: Tensor, kinds: Tensor, count: int, own_axes: Sequence[int] = ()
    ) -> "Components":
        """The weighted mean and covariance of each kind's points [N, k].

        With `own_axes`, a kind's covariance is its own along so many first axes, and is the pooled one elsewhere.
        """
        shares = nn.functional.one_hot(kinds, count).T * (weights / weights.mean())
        sizes = shares.sum(1)
        centres = shares @ points / sizes.clamp(min=1e-9)[:, None]
        centred = (points - centres[kinds]) * shares.sum(0).sqrt()[:, None]
        scatters = torch.stack([own.T @ own for own in (centred[kinds == kind] for kind in range(count))])
        pooled = scatters.sum(0) / sizes.sum()
        covariances = (scatters + PRIOR_SAMPLES * pooled) / (sizes + PRIOR_SAMPLES)[:, None, None]
        for covariance, own in zip(covariances, own_axes, strict=False):
            covariance[own:], covariance[:, own:] = pooled[own:], pooled[:, own:]
        variances, axes = torch.linalg.eigh(covariances)
        return cls(centres, variances.flip(1).clamp(min=0), axes.flip(2), sizes > 0)

    def costs(self, points: Tensor, floor: float) -> Tensor:
        """[N, M]: -2 ln of each kind's density, up to a constant, with `floor` added to each variance."""
        variances = self.variances + floor
        whitening = self.axes * variances.rsqrt()[:, None]
        offsets = self.centres[:, None] @ whitening
        squares = ((some @ whitening - offsets).square().sum(2).T for some in points.split(BATCH // 8))
        costs = (FREEDOM + points.shape[1]) * torch.log1p(joined(squares, len(points)) / FREEDOM)
        return (costs + variances.log().sum(1)).masked_fill(~self.in_use, math.inf)


def hardness_weights(difficulties: Tensor) -> Tensor:
    harder = difficulties.argsort(descending=True, stable=True).argsort() / len(difficulties)
    return 1 / (HARD_SHARE + harder)


def _fitted(points: Tensor, weights: Tensor, kinds: Tensor, count: int, floor: float) -> Components:
    for _ in range(ROUNDS):
        kinds = Components.of(points, weights, kinds, count).costs(points, floor).argmin(1)
    return Components.of(points, weights, kinds, count)


def _moved(images: Tensor, frame: Frame) -> Tensor:
    """The coordinates [N, len(MOVES), k] of each image's copies."""
    height, width = images.shape[2:]
    reach = round(SHIFT * min(height, width))
    padded, copies = nn.functional.pad(as_float(images), (reach,) * 4, "replicate"), []
    for down, across, mirrored in MOVES:
        copy = padded.narrow(2, reach * (1 + down), height).narrow(3, reach * (1 + across), width)
        copies.append(frame.centred(copy.flip(3) if mirrored else copy) @ frame.axes)
    return torch.stack(copies, 1)


def hard_components(
    samples: Tensor,
    frame: Frame,
    points: Tensor,
    weights: Tensor,
    kinds: Tensor,
    trains: Tensor,
    *,
    count: int,
    floor: float,
    generator: torch.Generator,
) -> Components:
    """Hard EM from the first `kinds` [N], on the samples where `trains` [N] is true.

    Images are fitted twice: alone, and with shifted and mirrored copies. The fit under which the other samples are
    likelier is taken, since copies help with photographs and mislead on centred digits.

    Arguments:
        points: [N, k], the samples' coordinates in the `frame`.
        weights: [N], from `hardness_weights`.
        count, floor: M; and the variance under which an axis costs no bits.
    """
    rows = trains.nonzero()[:, 0]
    # Drawing takes over a part of the weights: a sample is drawn with a chance in proportion to its weight, at most 1.
    chances = (FITTED * weights[rows] / weights[rows].sum()).clamp(min=float(len(rows) <= FITTED), max=1)
    drawn = torch.rand(len(rows), generator=generator).to(chances.device) < chances
    rows, own_weights = rows[drawn], weights[rows[drawn]] / chances[drawn]
    alone = _fitted(points[rows], own_weights, kinds[rows], count, floor)
    if samples.ndim != 4 or trains.all():
        return alone

    copies = joined((_moved(some, frame) for some in in_batches(part_of(samples, rows), BATCH // 4)), len(rows))
    every = torch.cat([points[rows, None], copies], 1)
    own_weights, own_kinds = (values.repeat_interleave(every.shape[1]) for values in (own_weights, kinds[rows]))
    with_copies = _fitted(every.flatten(0, 1), own_weights, own_kinds, count, floor)
    return min(alone, with_copies, key=lambda fit: float(weights[~trains] @ fit.costs(points[~trains], floor).amin(1)))
