"""What is known of one tensor inside a decoder, for all spectra of a box at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mdl_tools.certificates.curves import Curve

Map = Callable[[Tensor], Tensor]

CHUNK = 128  # rows of the linear part that go through a layer at once


class RefusalError(Exception):
    """There is no certificate, for the reason given."""


@dataclass(frozen=True)
class Enclosure:
    """A tensor x(z) with low ≤ x ≤ high, and x(z) - x(z′) = Aδ + r, where ‖r‖² ≤ δᵀRδ.

    Here δ = z - z′ on the pattern's n dimensions, for any z and z′ in the box.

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

    def radius(self, form: Tensor) -> Tensor:
        """A bound on √(δᵀFδ) between the box's centre and any of its points."""
        return (self.reach @ form.abs() @ self.reach).sqrt()

    def narrowed(self) -> "Enclosure":
        """Intersect the interval with the one that the linear part gives, which is often tighter."""
        radius = torch.tensordot(self.reach, self.linear.abs(), 1)
        if self.rest is not None:
            radius = radius + self.radius(self.rest)
        low, high = self.low.maximum(self.centre - radius), self.high.minimum(self.centre + radius)
        return replace(self, low=low, high=high)

    def shifted(self, offset: Tensor | float) -> "Enclosure":
        """Through x → x + c, which changes no difference."""
        return replace(self, centre=self.centre + offset, low=self.low + offset, high=self.high + offset)

    def affine(
        self, whole: Map, linear: Map, absolute: Map | None, norm: Callable[[], float], rows: Tensor | None = None
    ) -> "Enclosure":
        """Through x → Wx + c.

        Arguments:
            whole: The map itself.
            linear: W.
            absolute: A map with entries at least |W|, or None where W has no negative entry.
            norm: Gives a bound on ‖W‖₂. It is not called while the enclosure is exact.
            rows: WA, where the caller has a faster way to it than `linear` on each row.
        """
        if absolute is None:
            low, high = whole(self.low), whole(self.high)
        else:
            middle, radius = whole((self.low + self.high) / 2), absolute((self.high - self.low) / 2)
            low, high = middle - radius, middle + radius
        if rows is None:
            rows = torch.vmap(linear, chunk_size=CHUNK)(self.linear)
        result = Enclosure(whole(self.centre), low, high, rows, self.reach)
        if self.rest is None:
            return result
        squared = norm() ** 2
        return replace(result, rest=self.rest * squared, total=self.gram() * squared)

    def elementwise(self, function: Map, turns: Sequence[float | Tensor]) -> "Enclosure":
        """Through a continuous function whose value and slope are monotone between `turns`."""
        box = self.narrowed()
        _, values, slopes = Curve(function, turns).samples(box.low, box.high)
        moved = self.sloped(slopes.amin(0), slopes.amax(0))
        return replace(moved, centre=function(self.centre), low=values.amin(0), high=values.amax(0))

    def sloped(self, least: Tensor, most: Tensor) -> "Enclosure":
        """The differences of a y with Δy = S Δx, for slopes S from `least` to `most`. The caller sets y's values.

        With the slopes in c ± ρ, Δy = cAδ + (S - c)Aδ + Sr. The first term is the new linear part, the
        second is no longer than ρAδ, and the third no longer than max |S| · ‖r‖.
        """
        linear = self.linear * ((least + most) / 2)
        if self.rest is None and bool((least == most).all()):
            return replace(self, linear=linear)
        steepest = most.maximum(-least)
        squared = steepest.max() ** 2
        carried = None if self.rest is None else self.rest * squared
        rest = triangle(gram_of(self.linear * ((most - least) / 2)), carried)
        total = tighter(self.gram() * squared, triangle(gram_of(self.linear * steepest), carried))
        return replace(self, linear=linear, rest=rest, total=total)

    def opaque(self, centre: Tensor, low: Tensor, high: Tensor, gram: Tensor) -> "Enclosure":
        """A tensor of the same box, of which only an interval and a G are known."""
        return Enclosure(centre, low, high, self._no_linear_part(centre), self.reach, gram, gram)

    def constant(self, value: Tensor | float) -> "Enclosure":
        value = value.real.double() if isinstance(value, Tensor) else self.reach.new_tensor(value)
        return Enclosure(value, value, value, self._no_linear_part(value), self.reach)

    def _no_linear_part(self, like: Tensor) -> Tensor:
        return like.new_zeros(()).expand(len(self.reach), *like.shape)


def combine(
    parts: Sequence[Enclosure],
    join: Callable[[list[Tensor]], Tensor],
    join_grams: Callable[[Tensor, Tensor], Tensor],
) -> Enclosure:
    """The sum or the concatenation of several tensors, with the rule that joins their forms."""
    centre, low, high = (join([getattr(p, name) for p in parts]) for name in ("centre", "low", "high"))
    rows = torch.vmap(join)([part.linear for part in parts])
    result = Enclosure(centre, low, high, rows, parts[0].reach)
    if all(part.exact for part in parts):
        return result
    rest = total = centre.new_zeros(len(rows), len(rows))
    for part in parts:
        rest = rest if part.rest is None else join_grams(rest, part.rest)
        total = join_grams(total, part.gram())
    return replace(result, rest=rest, total=total)


def gram_of(linear: Tensor) -> Tensor:
    """AᵀA [n, n], for which ‖Aδ‖² = δᵀAᵀAδ."""
    rows = linear.reshape(len(linear), -1)
    return rows @ rows.T


def triangle(first: Tensor, second: Tensor | None) -> Tensor:
    """A form for ‖x + y‖², from ‖x + y‖² ≤ (1 + s)‖x‖² + (1 + 1/s)‖y‖², which holds for any s > 0."""
    if second is None or not second.any():
        return first
    if not first.any():
        return second
    # The best s is ‖y‖ / ‖x‖. Take it at half-widths that give each dimension an equal share.
    scale = (first + second).diagonal().clamp(min=1e-300)
    first_size, second_size = (first.diagonal() / scale).sum(), (second.diagonal() / scale).sum()
    s = (second_size / first_size).sqrt().clamp(1e-9, 1e9)
    return (1 + s) * first + (1 + 1 / s) * second


def tighter(first: Tensor, second: Tensor) -> Tensor:
    """Of two sound forms, the one that promises fewer bits."""
    return min(first, second, key=lambda g: float(g.diagonal().clamp(min=1e-300).log().sum()))
