"""Rules for normalization layers. Each needs a lower bound on the variance over the whole box."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mdl_tools.certificates.enclosure import Enclosure
from mdl_tools.certificates.rules.linear import scaled
from mdl_tools.certificates.rules.table import Function, fixed, need, rule

DESCENT_STEPS = 60  # towards each group's least norm; any number gives a sound bound


@rule("batch_norm")
def batch_norm(
    _: Function,
    x: Enclosure,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Enclosure:
    """With running statistics it is affine: γ (x - mean) / √(variance + eps) + β in each channel."""
    need(not training, "it normalizes by the batch's own statistics")
    fixed(running_mean, running_var, weight, bias)
    scale = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * scale
    return _by_channel(x, scale, shift)


@rule("layer_norm")
def layer_norm(
    _: Function,
    x: Enclosure,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Enclosure:
    fixed(weight, bias)
    size = math.prod(normalized_shape)
    return _stretched(_normalized(_centred(x, size), size, eps), weight, bias)


@rule("rms_norm")
def rms_norm(
    _: Function, x: Enclosure, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Enclosure:
    fixed(weight)
    eps = torch.finfo(torch.float64).eps if eps is None else eps
    return _stretched(_normalized(x, math.prod(normalized_shape), eps), weight, None)


@rule("group_norm")
def group_norm(
    _: Function,
    x: Enclosure,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Enclosure:
    fixed(weight, bias)
    size = x.centre[0].numel() // num_groups
    return _by_channel(_normalized(_centred(x, size), size, eps), weight, bias)


@rule("instance_norm")
def instance_norm(
    function: Function,
    x: Enclosure,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Enclosure:
    fixed(running_mean, running_var, weight, bias)
    if use_input_stats:
        return group_norm(function, x, x.centre.shape[1], weight, bias, eps)
    return batch_norm(function, x, running_mean, running_var, weight, bias, eps=eps)


def _stretched(x: Enclosure, weight: Tensor | None, bias: Tensor | None) -> Enclosure:
    """γx + β."""
    return scaled(x, 1.0 if weight is None else weight).shifted(0.0 if bias is None else bias)


def _by_channel(x: Enclosure, weight: Tensor | None, bias: Tensor | None) -> Enclosure:
    shape = (-1,) + (1,) * (x.centre.ndim - 2)
    return _stretched(x, *(None if t is None else t.view(shape) for t in (weight, bias)))


def _centred(x: Enclosure, size: int) -> Enclosure:
    """Each group of `size` consecutive elements less its mean. That is a projection, of norm 1."""

    def means(t: Tensor) -> Tensor:
        return t.reshape(-1, size).mean(1, keepdim=True).expand(-1, size).reshape(t.shape)

    def projection(t: Tensor) -> Tensor:
        return t - means(t)

    def absolute(t: Tensor) -> Tensor:
        return t * (1 - 2 / size) + means(t)

    return x.narrowed().affine(projection, projection, absolute, lambda: 1.0)


def _normalized(x: Enclosure, size: int, eps: float) -> Enclosure:
    """u / σ for each group u of `size` consecutive elements, where σ = √(‖u‖² / size + eps).

    The Jacobian (I - uuᵀ / (size σ²)) / σ is symmetric, with eigenvalues from 0 to 1 / σ. So a group
    moves as under a slope between 0 and 1 / (its least σ).
    """
    x = x.narrowed()

    def inverse_sigma(norms: Tensor) -> Tensor:
        return (norms**2 / size + eps).rsqrt().repeat_interleave(size).view(x.centre.shape)

    steepest = inverse_sigma(least_norms(x, size))
    need(steepest.isfinite().all(), "its variance may reach 0, and it has no eps")
    flattest = inverse_sigma(x.high.maximum(-x.low).reshape(-1, size).norm(dim=1))
    largest = math.sqrt(size) if eps >= 0 else math.inf
    return replace(
        x.sloped(torch.zeros_like(steepest), steepest),
        centre=x.centre * inverse_sigma(x.centre.reshape(-1, size).norm(dim=1)),
        low=(x.low * steepest).minimum(x.low * flattest).clamp(min=-largest),
        high=(x.high * steepest).maximum(x.high * flattest).clamp(max=largest),
    )


def least_norms(x: Enclosure, size: int) -> Tensor:
    """For each group u, a lower bound on ‖u‖ over the box. It is 0 where none is found, which leaves eps.

    With u = c + Aδ + r, any unit vector w gives ‖u‖ ≥ w·c - Σ_k |w·A_k| reach_k - max ‖r‖. The best
    w points at the nearest c + Aδ, and for an affine u the bound is then exact.
    """
    centre = x.centre.reshape(-1, size)
    rows = x.linear.reshape(len(x.reach), -1, size).transpose(0, 1) * x.reach[:, None]  # [groups, n, size]
    direction = torch.nn.functional.normalize(_nearest_point(centre, rows), dim=1, eps=1e-300)
    by_direction = (direction * centre).sum(1) - (rows @ direction[..., None]).abs().sum((1, 2))
    if x.rest is not None:
        by_direction = (by_direction - x.radius(x.rest)).maximum(centre.norm(dim=1) - x.radius(x.gram()))
    by_intervals = x.low.maximum(-x.high).clamp(min=0).reshape(-1, size).norm(dim=1)
    return by_direction.maximum(by_intervals)


def _nearest_point(centre: Tensor, rows: Tensor) -> Tensor:
    """About the shortest c + sᵀA with |s_k| ≤ 1, for each group: projected descent with Nesterov's momentum."""
    curvature = (rows.abs() @ rows.abs().sum(1)[..., None]).mT.clamp(min=1e-300)  # a diagonal above AAᵀ
    place = ahead = torch.zeros_like(curvature)
    for step in range(DESCENT_STEPS):
        gradient = (centre[:, None] + ahead @ rows) @ rows.mT
        place, previous = (ahead - gradient / curvature).clamp(-1, 1), place
        ahead = place + step / (step + 3) * (place - previous)
    return centre + (place @ rows)[:, 0]
