"""Searches for pairs of spectra that a decoder pulls far apart. They can refute, never certify."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mdl_tools.boxes import Box
from mdl_tools.errors import InputError, require
from mdl_tools.intervals import Ends, as_tensor
from mdl_tools.levels import MAX_LEVEL
from mdl_tools.observer import SILENT, Observer
from mdl_tools.precision import measuring

FEWEST_STARTS, MOST_STARTS = 12, 128
FINALISTS = 2  # pairs that reach the last round, at least
START_DIMS = 2048  # starts times dimensions: in many dimensions, all starts end about as high
STEPS = 20  # in a round of a search, and half as many in a blurred one
PATIENCE = 6  # steps without a better pair, after which a round ends
# The first rounds move pairs that are so many times too far apart, at such a rate. Those feel how the slope
# changes across the box, which a close pair on one linear piece of a ReLU network does not.
BLURRED_ROUNDS = ((12.0, 0.5), (5.0, 0.25), (2.0, 0.12))
BROKEN = 1 + 1e-9  # a pair breaks the tolerance when it is this far past it, which rounding cannot explain
CLOSE = 0.005  # an estimate's half-widths are scaled until they are within this share of breaking it


class Pairs(NamedTuple):
    """Pairs of spectra in a box, each as its place and its direction, both in [-1, 1]ⁿ."""

    coordinates: Tensor  # [2, N, n]
    deviations: Tensor  # [N]

    @property
    def worst(self) -> float:
        return float(self.deviations.max())

    def best(self, count: int) -> Tensor:
        return self.coordinates[:, self.deviations.argsort(descending=True, stable=True)[:count]]


@measuring()
def worst_deviation(
    decoder: nn.Module,
    pattern: Sequence[int],
    half_widths: Sequence[float] | np.ndarray | Tensor,
    *,
    latent_dim: int,
    threshold: Ends,
    bound: Ends,
) -> float:
    """A lower bound on max ‖dec(z) - dec(z′)‖ over the box, with |z_k - z′_k| ≤ α_k.

    Half-widths for which this is above t are not qualified at t. `threshold` and `bound` are each a
    number, or one for each of the `latent_dim` dimensions.
    """
    alphas = as_tensor(half_widths, "half_widths").detach().cpu().double()
    require(alphas.shape == (len(pattern),), "give one half-width for each dimension of the pattern")
    require((alphas >= 0).all(), f"no half-width is negative or NaN, got {alphas.tolist()}")
    box = Box.of(decoder, pattern, latent_dim, threshold, bound)
    return search(box, alphas).worst if box.dims else 0.0


def search(
    box: Box, half_widths: Tensor, starts: int | None = None, steps: int = STEPS, observer: Observer = SILENT
) -> Pairs:
    """Rounds of ascent from seeded random corners. Each goes on with the best pairs, in smaller steps."""
    starts = starts or max(min(START_DIMS // len(box.dims), box.batch_size, MOST_STARTS), FEWEST_STARTS)
    coordinates = _uniform(torch.Generator().manual_seed(0), 2, starts, len(box.dims))
    coordinates[1] = coordinates[1].sign()
    # Some pairs skip the blurred rounds, which would average a narrow peak away.
    unblurred = coordinates[:, : starts // 4]
    *on_blurred, on_sharp, on_finalists = observer.parts(*[1] * (len(BLURRED_ROUNDS) + 2))
    for (blur, rate), part in zip(BLURRED_ROUNDS, on_blurred, strict=True):
        blurred = half_widths.maximum((blur * half_widths).minimum(box.width / 2))
        pairs = _ascend(box, blurred, coordinates, (steps + 1) // 2, rate, part)
        coordinates = pairs.best(max(len(pairs.deviations) // 2, FINALISTS))
    pairs = _ascend(box, half_widths, torch.cat([coordinates, unblurred], 1), steps, 0.25, on_sharp)
    return _ascend(box, half_widths, pairs.best(max(starts // 8, FINALISTS)), steps, 0.06, on_finalists)


def search_affine(box: Box, half_widths: Tensor, gram: Tensor) -> Pairs:
    """For a decoder with ‖dec(z) - dec(z′)‖² = δᵀGδ: find the worst corners on G, and decode only those."""
    reach = half_widths.minimum(box.width)
    scaled = gram * torch.outer(reach, reach)
    coupling = scaled - torch.diag(scaled.diagonal())  # the diagonal is the same at every corner
    seeded = torch.Generator().manual_seed(0)
    places, directions = _uniform(seeded, 2, FEWEST_STARTS, len(reach))
    for _ in range(STEPS):
        pull = directions @ coupling
        directions = (directions + pull / pull.abs().mean(1, keepdim=True).clamp(min=1e-300) / 2).clamp(-1, 1)
    corners = torch.where(directions @ scaled < 0, -1.0, 1.0).double()
    return Pairs(torch.stack([places, corners]), _deviations(box, places, corners * reach))


def _ascend(box: Box, half_widths: Tensor, coordinates: Tensor, steps: int, rate: float, observer: Observer) -> Pairs:
    """Projected ascent along the gradient's sign. Each pair's best position is kept."""
    reach, seeded = half_widths.minimum(box.width), torch.Generator().manual_seed(1)
    best = Pairs(coordinates, coordinates.new_full(coordinates.shape[1:2], -1.0))
    stalled = 0
    for step in range(steps):
        parts = [_with_gradient(box, part, reach) for part in coordinates.split(box.batch_size // 2, dim=1)]
        found = torch.cat([deviations for deviations, _ in parts])
        stalled = 0 if found.max() > best.worst * BROKEN else stalled + 1
        better = found > best.deviations
        best = Pairs(coordinates.where(better[:, None], best.coordinates), found.maximum(best.deviations))
        if stalled == PATIENCE:
            break
        # The worst direction is a corner, so a direction may cross the cube in one step.
        rates = coordinates.new_tensor([rate, min(2.0, 8 * rate)]).view(2, 1, 1) * 0.9**step
        gradients = [gradient for _, gradient in parts if gradient is not None]
        if len(gradients) == len(parts):
            coordinates = (coordinates + rates * torch.cat(gradients, dim=1).sign()).clamp(-1, 1)
        else:  # try a random move from each pair's best position, in about two coordinates of each half
            moves = _uniform(seeded, *coordinates.shape)
            coordinates = (best.coordinates + 2 * rates * moves.sign() * (moves.abs() * len(reach) < 2)).clamp(-1, 1)
        observer.advance(step + 1, steps, {})
    return best


def _with_gradient(box: Box, coordinates: Tensor, reach: Tensor) -> tuple[Tensor, Tensor | None]:
    """The pairs' deviations, and their gradient where the decoder has one that is not 0."""
    coordinates = coordinates.detach().requires_grad_()
    # Autograd saves copies, since a decoder may go on to change a tensor in place, as in `h += skip`.
    saving_copies = torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.detach().clone() if t.requires_grad else t, lambda t: t
    )
    try:
        with torch.enable_grad(), saving_copies:
            found = box.deviation(coordinates[0], coordinates[1] * reach)
            (gradient,) = torch.autograd.grad(found.sum(), coordinates)
    except (InputError, RuntimeError):  # as with `.numpy()`, `no_grad` or a reentrant checkpoint
        return _deviations(box, coordinates[0], coordinates[1] * reach), None
    gradient = gradient.nan_to_num()
    return found.detach().nan_to_num(math.inf, math.inf), gradient if gradient.any() else None


@torch.no_grad()
def _deviations(box: Box, places: Tensor, steps: Tensor) -> Tensor:
    """An output that is not finite is infinitely far from any other."""
    pairs = box.batch_size // 2
    batches = zip(places.expand_as(steps).split(pairs), steps.split(pairs), strict=True)
    return torch.cat([box.deviation(place, step) for place, step in batches]).nan_to_num(math.inf, math.inf)


def _uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64) * 2 - 1


def proportional_scale(found: float, tolerance: float) -> float:
    """The factor on the half-widths that would just meet the tolerance, if the deviation were proportional to them."""
    return (1 - CLOSE / 5) * tolerance / max(found, 1e-300)


def widest_unbroken(
    box: Box, half_widths: Tensor, pairs: Pairs, tolerance: float, observer: Observer = SILENT
) -> Tensor:
    """Scale half-widths, at which a search found `pairs`, until a search from those just breaks the tolerance."""
    passing, failing, scale, rounds = 0.0, math.inf, 1.0, 12
    for part in observer.parts(*[1] * rounds):
        if pairs.worst <= tolerance:
            passing = scale
            if pairs.worst > (1 - CLOSE) * tolerance or (scale * half_widths > box.width / 2).all():
                break
        else:
            failing = scale
        if failing < (1 + CLOSE) * passing:
            break
        guess = scale * min(proportional_scale(pairs.worst, tolerance), 1e3)
        scale = guess if passing < guess < failing else (passing + failing) / 2
        pairs = _ascend(box, half_widths * scale, pairs.coordinates, STEPS, 0.2, part)
    return half_widths * (passing or scale)


def jacobian_half_widths(box: Box, tolerance: float) -> Tensor:
    """Equal shares of the tolerance, α_k = t / (√n ‖J_k‖), from finite differences at the box's centre."""
    step = box.width / 100
    slopes = _deviations(box, torch.zeros_like(step), torch.diag(step)) / step
    return (tolerance / len(step) ** 0.5 / slopes).minimum(box.width)


def least_levels(box: Box, tolerance: float, observer: Observer = SILENT, certified: Sequence[int] = ()) -> Tensor:
    """For each k, a level count that every qualified grid reaches.

    If a step of (b - a) / 2Q in k alone breaks the tolerance, then α_k is less than that, and Q_k > Q.

    No count can pass a `certified` grid's level, so a dimension that has reached it is not tried at further places.
    The first place tries every dimension, and so can still refute the grid.
    """
    size, places, rounds = len(box.dims), 4, 8
    axes = torch.diag(box.width / 2)
    refuted = torch.zeros(size, dtype=torch.float64)
    for number, place in enumerate(_uniform(torch.Generator().manual_seed(0), places, size)):
        trial, unbroken = refuted + 1, torch.full_like(refuted, MAX_LEVEL)
        if number and certified:
            unbroken = trial.where(trial == trial.new_tensor(certified), unbroken)
        for _ in range(rounds):
            rows = (refuted + 1 < unbroken).nonzero()[:, 0]
            if not len(rows):
                break
            excess = _deviations(box, place, axes[rows] / trial[rows, None]) / (tolerance * BROKEN)
            refuted[rows] = trial[rows].where(excess > 1, refuted[rows])
            unbroken[rows] = unbroken[rows].where(excess > 1, trial[rows])
            # The next trial is the last Q that would break it, if the deviation were proportional to the step.
            trial[rows] = (trial[rows] * excess).floor().clamp(refuted[rows] + 1, unbroken[rows] - 1)
        observer.advance(number + 1, places, {})
    return refuted + 1
