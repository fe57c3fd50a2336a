"""A program of linear maps and activations, written out as matrices, with tight intervals for its units.

Its variables are the pattern's n dimensions, and then the output of every activation, each measured
from its value at the box's centre. Each activation's input is linear in the variables before it, and
the decoder's output in them all. So skip connections and parallel paths need no special care.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mdl_tools.certificates.curves import Curve, Line
from mdl_tools.certificates.enclosure import Enclosure, gram_of
from mdl_tools.certificates.program import Step, compute, values_in
from mdl_tools.certificates.rules import CURVES, RULES, TESTS, linear
from mdl_tools.certificates.tracing import Trace, apply_rule

MAX_ENTRIES = 2**24  # of one matrix, which then takes 128 MB
Interval = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Layer:
    """One activation h = f(x), with x = centre + (the earlier variables) · weights."""

    curve: Curve
    centre: Tensor  # in the tensor's own shape
    low: Tensor
    high: Tensor
    weights: Tensor  # [earlier variables, units]

    @property
    def variables(self) -> slice:
        """Where this layer's outputs stand among all variables."""
        earlier, units = self.weights.shape
        return slice(earlier, earlier + units)


@dataclass(frozen=True)
class Network:
    reach: Tensor  # [n], half the box's width
    layers: list[Layer]
    output_gram: Tensor  # M, with ‖Δ output‖² = ΔvᵀMΔv for the variables v

    def intervals(self) -> list[Interval]:
        """The interval of each layer's input on the box, within the one that its enclosure gave.

        This is linear relaxation, as in CROWN. To bound a unit, each earlier activation is replaced by a
        line over or under it, last to first, until only a linear function of z is left.
        """
        intervals: list[Interval] = []
        relaxed: list[tuple[Layer, Line, Line]] = []
        for layer in self.layers:
            if intervals:
                relaxed.append(_relaxation(self.layers[len(relaxed)], *intervals[-1]))
            coefficients = torch.cat([layer.weights, -layer.weights], dim=1)  # upper bounds of x and of -x
            constant = coefficients.new_zeros(coefficients.shape[1])
            for earlier, under, over in reversed(relaxed):
                own = coefficients[earlier.variables]
                rising, falling = own.clamp(min=0), own.clamp(max=0)
                constant += over.offset @ rising + under.offset @ falling
                through = rising * over.slope[:, None] + falling * under.slope[:, None]
                coefficients = coefficients[: earlier.variables.start] + earlier.weights @ through
            upper = constant + self.reach @ coefficients.abs()
            above, below = upper.view(2, *layer.centre.shape)
            low, high = layer.low.maximum(layer.centre - below), layer.high.minimum(layer.centre + above)
            intervals.append((low.minimum(high), high.maximum(low)))  # rounding may cross the ends of a point
        return intervals


def _relaxation(layer: Layer, low: Tensor, high: Tensor) -> tuple[Layer, Line, Line]:
    """Flat lines under and over a layer, with its input and output measured from the centre."""
    at_centre = layer.curve.function(layer.centre)
    under, over = (
        Line(line.slope.flatten(), (line.offset + line.slope * layer.centre - at_centre).flatten())
        for line in layer.curve.lines(low, high)
    )
    return layer, under, over


def as_network(trace: Trace, most_variables: int) -> Network | None:
    """The network, or None where the program has other nonlinear steps, or its matrices would be too large."""
    if any(_is_other_nonlinearity(step) for step in trace.program.steps):
        return None
    dims = len(trace.spectrum.reach)
    units, widest = _sizes(trace)
    count = dims + units
    if not units or count > most_variables or count * widest > MAX_ENTRIES:
        return None
    curves, intervals = _activations(trace)
    layers: list[Layer] = []

    def variables(centre: Tensor, start: int, rows: Tensor) -> Enclosure:
        """An exact enclosure in the network's variables, of which only the centre and the linear part count."""
        linear = rows.new_zeros(count, *centre.shape)
        linear[start : start + len(rows)] = rows.view(-1, *centre.shape)
        return Enclosure(centre, centre, centre, linear, rows.new_zeros(count))

    def evaluate(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Enclosure | None:
        if step.name in TESTS:
            return None
        if step.name not in CURVES:
            return apply_rule(step, args, kwargs)
        x, curve = args[0], curves[len(layers)]
        start = layers[-1].variables.stop if layers else dims
        layers.append(Layer(curve, x.centre, *intervals[len(layers)], x.linear[:start].reshape(start, -1).clone()))
        return variables(curve.function(x.centre), start, torch.eye(x.centre.numel(), dtype=torch.float64))

    output = trace.program.run(variables(trace.spectrum.centre, 0, trace.spectrum.linear), evaluate)
    return Network(trace.spectrum.reach, layers, gram_of(output.linear))


def _is_other_nonlinearity(step: Step) -> bool:
    """Whether a step is anything but an activation, a test, or affine in what varies."""
    if step.name == "mul":
        return len(values_in(step.args)) > 1
    if step.name == "div":
        return bool(values_in(step.args[1]))
    is_affine = step.name == "batch_norm" or RULES[step.name].__module__ == linear.__name__
    return not (is_affine or step.name in CURVES or step.name in TESTS)


def _sizes(trace: Trace) -> tuple[int, int]:
    """The number of units in all activations, and the size of the largest tensor."""
    units, widest = 0, trace.spectrum.centre.numel()

    def count(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        nonlocal units, widest
        result = compute(step, args, kwargs)
        units += result.numel() if step.name in CURVES else 0
        widest = max(widest, result.numel())
        return result

    trace.program.run(trace.spectrum.centre, count)
    return units, widest


def _activations(trace: Trace) -> tuple[list[Curve], list[Interval]]:
    """Each activation's function, and the interval of its input, on which that function is known to be continuous."""
    curves, intervals = [], []

    def collect(step: Step, args: Sequence[Any], kwargs: dict[str, Any]) -> Enclosure | None:
        if step.name in CURVES:
            x = args[0].narrowed()
            curves.append(CURVES[step.name](step.function, *args, **kwargs))
            intervals.append((x.low, x.high))
        return apply_rule(step, args, kwargs)

    trace.program.run(trace.spectrum, collect)
    return curves, intervals
