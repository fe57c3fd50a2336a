"""What is known of one tensor inside a decoder, for all spectra of a box at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


class RefusalError(Exception):
    """There is no certificate, for the reason given."""


@dataclass(frozen=True)
class Enclosure:
    """A tensor x(z) with low ≤ x ≤ high, and x(z) - x(z′) = Aδ + r, where ‖r‖² ≤ δᵀRδ.

    Splitting off the linear part is exact for affine layers and for activations that are linear
    on the box. Elsewhere the plain product of norms can be tighter, so it is carried along.
    """

    centre: Tensor  # x at the box's centre
    low: Tensor
    high: Tensor
    linear: Tensor  # A, [n, *x.shape]
    reach: Tensor  # [n], half the box's width
    rest: Tensor | None = None  # R, [n, n], or None where r = 0
    total: Tensor | None = None  # T with ‖x(z) - x(z′)‖² ≤ δᵀTδ, where R is given

    @property
    def exact(self) -> bool:
        return self.rest is None

    def gram(self) -> Tensor:
        """The tightest G known with ‖x(z) - x(z′)‖² ≤ δᵀGδ."""
        split = triangle(gram_of(self.linear), self.rest)
        return split if self.total is None else tighter(split, self.total)

    def narrowed(self) -> "Enclosure":
        """Intersect the interval with the one that the linear part gives, which is often tighter."""
        radius = torch.tensordot(self.reach, self.linear.abs(), 1)
        if self.rest is not None:
            radius = radius + (self.reach @ self.rest.abs() @ self.reach).sqrt()
        low, high = self.low.maximum(self.centre - radius), self.high.minimum(self.centre + radius)
        return replace(self, low=low, high=high)

    def affine(self, whole: Map, linear: Map, absolute: Map, norm: Callable[[], float]) -> "Enclosure":
        """Through x → Wx + c, given W, a map with entries at least |W|, and a bound on ‖W‖."""
        middle, radius = whole((self.low + self.high) / 2), absolute((self.high - self.low) / 2)
        rows = torch.vmap(linear, chunk_size=128)(self.linear).contiguous()
        result = Enclosure(whole(self.centre), middle - radius, middle + radius, rows, self.reach)
        if self.rest is None:
            return result
        squared = norm() ** 2
        return replace(result, rest=self.rest * squared, total=self.gram() * squared)

    def elementwise(self, function: Map, turns: Sequence[float]) -> "Enclosure":
        """Through a continuous function whose value and slope are monotone between `turns`."""
        box = self.narrowed()
        points = [box.low, box.high, *(torch.full_like(box.low, t).clamp(box.low, box.high) for t in turns)]
        with torch.enable_grad():
            stacked = torch.stack(points).requires_grad_()
            values = function(stacked)
            (slopes,) = torch.autograd.grad(values.sum(), stacked)
        least, most = slopes.aminmax(dim=0)
        low, high = values.detach().aminmax(dim=0)
        result = Enclosure(function(self.centre), low, high, self.linear * (least + most) / 2, self.reach)
        if self.rest is None and bool((least == most).all()):
            return result
        steepest = most.maximum(-least)
        squared = steepest.max() ** 2
        carried = None if self.rest is None else self.rest * squared
        return replace(
            result,
            rest=triangle(gram_of(self.linear * (most - least) / 2), carried),
            total=tighter(self.gram() * squared, triangle(gram_of(self.linear * steepest), carried)),
        )

    def opaque(self, centre: Tensor, low: Tensor, high: Tensor, gram: Tensor) -> "Enclosure":
        """A tensor of the same box, of which only an interval and a G are known."""
        nothing = centre.new_zeros(len(self.reach), *centre.shape)
        return Enclosure(centre, low, high, nothing, self.reach, gram, gram)

    def constant(self, value: Tensor) -> "Enclosure":
        value = value.double()
        return Enclosure(value, value, value, value.new_zeros(len(self.reach), *value.shape), self.reach)


def combine(
    parts: Sequence[Enclosure],
    join: Callable[[list[Tensor]], Tensor],
    join_grams: Callable[[Tensor, Tensor], Tensor],
) -> Enclosure:
    """The sum or the concatenation of several tensors, with the rule that joins their forms."""
    centre, low, high = (join([getattr(p, name) for p in parts]) for name in ("centre", "low", "high"))
    rows = torch.vmap(join)([part.linear for part in parts]).contiguous()
    result = Enclosure(centre, low, high, rows, parts[0].reach)
    if all(part.exact for part in parts):
        return result
    rest = total = centre.new_zeros(len(rows), len(rows))
    for part in parts:
        rest = rest if part.rest is None else join_grams(rest, part.rest)
        total = join_grams(total, part.gram())
    return replace(result, rest=rest, total=total)


def gram_of(linear: Tensor) -> Tensor:
    rows = linear.reshape(len(linear), -1)
    return rows @ rows.T


def triangle(first: Tensor, second: Tensor | None) -> Tensor:
    """A form for ‖x + y‖², from ‖x + y‖² ≤ (1 + s)‖x‖² + (1 + 1/s)‖y‖², which holds for any s > 0."""
    if second is None or not second.any():
        return first
    if not first.any():
        return second
    scale = (first + second).diagonal().clamp(min=1e-300)
    s = ((second.diagonal() / scale).sum() / (first.diagonal() / scale).sum()).sqrt().clamp(1e-9, 1e9)
    return (1 + s) * first + (1 + 1 / s) * second


def tighter(first: Tensor, second: Tensor) -> Tensor:
    """Of two sound forms, the one that promises fewer bits."""
    return min(first, second, key=lambda g: float(g.diagonal().clamp(min=1e-300).log().sum()))
