"""Searches for pairs of spectra that a decoder pulls far apart. They can refute, never certify."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mdl_tools.errors import require, require_interval


@dataclass(frozen=True)
class Box:
    """A decoder on the spectra with z_k in [a, b] for k in `dims`, and 0 elsewhere."""

    decoder: nn.Module
    dims: tuple[int, ...]
    latent_dim: int
    threshold: float
    bound: float

    @classmethod
    def of(cls, decoder: nn.Module, pattern: Sequence[int], latent_dim: int, threshold: float, bound: float) -> "Box":
        """Work on a copy, on the CPU, in float64 and eval mode, so the user's module is untouched."""
        require_interval(threshold, bound)
        dims = tuple(int(k) for k in pattern)
        require(
            len(set(dims)) == len(dims) and all(0 <= k < latent_dim for k in dims),
            f"a pattern lists distinct dimensions from 0 to {latent_dim - 1}, got {list(dims)}",
        )
        # deepcopy refuses tensors with a history, such as the weight that `weight_norm` caches.
        cached = [t for m in decoder.modules() for t in vars(m).values() if isinstance(t, Tensor)]
        private = copy.deepcopy(decoder, {id(t): _as_double(t) for t in cached})
        private = private.cpu().double().eval().requires_grad_(False)
        return cls(private, dims, latent_dim, threshold, bound)

    @property
    def width(self) -> float:
        return self.bound - self.threshold

    def spectra(self, offsets: Tensor) -> Tensor:
        """The spectra [N, d] at offsets [N, |P|] from the box's centre."""
        spectra = offsets.new_zeros(len(offsets), self.latent_dim)
        values = offsets + (self.threshold + self.bound) / 2
        spectra[:, list(self.dims)] = values.clamp(self.threshold, self.bound)
        return spectra

    def deviation(self, place: Tensor, step: Tensor) -> Tensor:
        """‖dec(z) - dec(z + step)‖ [N], with the pair slid across the box by `place` in [-1, 1]."""
        middle = place * (self.width - step.abs()) / 2
        outputs = self.decoder(self.spectra(torch.cat([middle - step / 2, middle + step / 2])))
        first, second = outputs.reshape(2, len(step), -1)
        return (first - second).norm(dim=1)


def _as_double(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True)


def worst_deviation(
    decoder: nn.Module,
    pattern: Sequence[int],
    half_widths: Sequence[float],
    *,
    latent_dim: int,
    threshold: float,
    bound: float,
) -> float:
    """A lower bound on max ‖dec(z) - dec(z′)‖ over the box, with |z_k - z′_k| ≤ α_k.

    Half-widths for which this is above t are not qualified at t.
    """
    require(len(half_widths) == len(pattern), "give one half-width for each dimension of the pattern")
    box = Box.of(decoder, pattern, latent_dim, threshold, bound)
    return search_deviation(box, torch.tensor(half_widths, dtype=torch.float64))


@torch.enable_grad()
def search_deviation(box: Box, half_widths: Tensor, starts: int = 12, steps: int = 40) -> float:
    """Projected ascent along the gradient's sign, from seeded random corners."""
    reach = half_widths.clamp(max=box.width)
    seeded = torch.Generator().manual_seed(0)
    pair = torch.rand(2, starts, len(reach), generator=seeded, dtype=torch.float64) * 2 - 1
    pair[1] = pair[1].sign()
    worst, stalled = 0.0, 0
    for step in range(steps):
        found = box.deviation(pair.requires_grad_()[0], pair[1] * reach)
        largest = float(found.detach().max())
        stalled = 0 if largest > worst * (1 + 1e-9) else stalled + 1
        worst = max(worst, largest)
        if stalled == 8 or not found.requires_grad:
            break
        (gradient,) = torch.autograd.grad(found.sum(), pair)
        rates = pair.new_tensor([0.4, 2.0]).view(2, 1, 1) * 0.9**step
        pair = (pair.detach() + rates * gradient.sign()).clamp(-1, 1)
    return worst


def widest_unbroken(box: Box, half_widths: Tensor, found: float, tolerance: float) -> Tensor:
    """Scale half-widths, at which the search finds `found`, until it just breaks the tolerance."""
    passing, failing, scale = 0.0, float("inf"), 1.0
    for _ in range(12):
        if found <= tolerance:
            passing = scale
            if found > 0.995 * tolerance or scale * half_widths.min() > box.width / 2:
                break
        else:
            failing = scale
        if failing < 1.005 * passing:
            break
        guess = scale * min(0.999 * tolerance / max(found, 1e-300), 1e3)
        scale = guess if passing < guess < failing else (passing + failing) / 2
        found = search_deviation(box, half_widths * scale)
    return half_widths * (passing or scale)


def jacobian_half_widths(box: Box, tolerance: float) -> Tensor:
    """Equal shares of the tolerance, from finite differences at the box's centre."""
    steps = torch.eye(len(box.dims), dtype=torch.float64) * box.width / 100
    slopes = torch.cat([box.deviation(0 * s, s) for s in steps.split(128)]) * 100 / box.width
    return (tolerance / len(steps) ** 0.5 / slopes).clamp(max=box.width)


def half_width_caps(box: Box, tolerance: float) -> Tensor:
    """For each k, a step in k alone that breaks the tolerance, or b - a where none is found."""
    size = len(box.dims)
    seeded = torch.Generator().manual_seed(0)
    axes = torch.eye(size, dtype=torch.float64)
    caps = torch.full((size,), box.width, dtype=torch.float64)
    for place in torch.rand(4, size, generator=seeded, dtype=torch.float64) * 2 - 1:
        for rows in torch.arange(size).split(128):
            high = caps[rows].clamp(max=box.width / 2)  # a wider cap would still allow Q = 1
            broken = box.deviation(place, axes[rows] * high[:, None]) > tolerance * (1 + 1e-9)
            rows, high = rows[broken], high[broken]
            low = torch.zeros_like(high)
            for _ in range(20 if len(rows) else 0):
                middle = (low + high) / 2
                broken = box.deviation(place, axes[rows] * middle[:, None]) > tolerance * (1 + 1e-9)
                low, high = low.where(broken, middle), middle.where(broken, high)
            caps[rows] = high
    return caps
