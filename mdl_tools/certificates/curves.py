"""A function of one number on intervals: the range of its values, of its slopes, and lines that bound it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

PIECES = 8  # into which an interval is cut to fit lines; their gap shrinks with the square of this


class Line(NamedTuple):
    slope: Tensor
    offset: Tensor


class Curve(NamedTuple):
    """A continuous elementwise function, whose value and slope are monotone between its `turns`."""

    function: Callable[[Tensor], Tensor]
    turns: Sequence[float | Tensor]

    def samples(self, low: Tensor, high: Tensor, pieces: int = 1) -> tuple[Tensor, Tensor, Tensor]:
        """Rising points [K, *shape] of each interval, with its ends and turns, and the values and slopes there.

        The extremes of both are among them.
        """
        between = [torch.lerp(low, high, piece / pieces) for piece in range(1, pieces)]
        turns = [torch.as_tensor(turn, dtype=low.dtype).expand_as(low).clamp(low, high) for turn in self.turns]
        points = torch.stack([low, *between, *turns, high]).sort(dim=0).values
        with torch.enable_grad():
            values = self.function(points.requires_grad_())
            (slopes,) = torch.autograd.grad(values.sum(), points)
        return points.detach(), values.detach(), slopes

    def lines(self, low: Tensor, high: Tensor) -> tuple[Line, Line]:
        """A line under the function on each interval, and one over it.

        Each is parallel to the chord or to the tangent at the middle, whichever leaves the smaller area.
        For a ReLU these are the lines of CROWN.
        """
        points, values, slopes = self.samples(low, high, PIECES)
        middle = (low + high) / 2
        chord = (values[-1] - values[0]) / (high - low).clamp(min=1e-300)
        tangent = slopes.gather(0, (points - middle).abs().argmin(0, keepdim=True))[0]
        candidates = torch.stack([chord.clamp(slopes.amin(0), slopes.amax(0)), tangent])
        # A convex or concave piece leaves its own chord by at most a quarter of its width times its change of slope.
        bulge = (points.diff(dim=0) * slopes.diff(dim=0)) / 4
        heights = values - candidates[:, None] * points
        under = (heights[:, :-1].minimum(heights[:, 1:]) - bulge.clamp(min=0)).amin(1)
        over = (heights[:, :-1].maximum(heights[:, 1:]) - bulge.clamp(max=0)).amax(1)
        highest = (under + candidates * middle).argmax(0, keepdim=True)
        lowest = (over + candidates * middle).argmin(0, keepdim=True)
        return (
            Line(candidates.gather(0, highest)[0], under.gather(0, highest)[0]),
            Line(candidates.gather(0, lowest)[0], over.gather(0, lowest)[0]),
        )
