"""Rules for operations on two varying tensors, for registered layers, and for tests such as z > 0."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from mdl_tools.certificates.enclosure import Enclosure
from mdl_tools.certificates.registry import LIPSCHITZ, MaxMin
from mdl_tools.certificates.rules.linear import Operand, aligned, non_negative, scaled, summed
from mdl_tools.certificates.rules.table import RULES, Function, fixed, need, rule

TESTS = frozenset({"gt", "ge", "lt", "le", "sign", "eq", "ne", "isnan"})


@rule("mul")
def multiply(_: Function | None, x: Any, y: Any) -> Enclosure:
    """xy - x′y′ = ȳ (x - x′) + x̄ (y - y′), where the means x̄ and ȳ lie in the factors' intervals."""
    x, y = (x, y) if isinstance(x, Enclosure) else (y, x)
    if not isinstance(y, Enclosure):
        return scaled(x, y)
    x, y = (factor.narrowed() for factor in aligned(x, y))
    ends = torch.stack([x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high])
    moved = summed(x.sloped(y.low, y.high), y.sloped(x.low, x.high))
    return replace(moved, centre=x.centre * y.centre, low=ends.amin(0), high=ends.amax(0))


@rule("glu")
def gated(_: Function, x: Enclosure, dim: int = -1) -> Enclosure:
    """The first half times the sigmoid of the second."""
    value, gate = non_negative(x, lambda t: t.chunk(2, dim)[0]), non_negative(x, lambda t: t.chunk(2, dim)[1])
    return multiply(None, value, RULES["sigmoid"](torch.sigmoid, gate))


@rule("div")
def divide(_: Function, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Enclosure:
    need(rounding_mode is None, "it rounds its result")
    if isinstance(y, Enclosure):
        return multiply(None, x, RULES["reciprocal"](torch.reciprocal, y))
    return scaled(x, 1 / torch.as_tensor(y, dtype=torch.float64))


@rule("maximum minimum")
def extreme(function: Function, x: Operand, y: Operand) -> Enclosure:
    """Each element moves by no more than the further of its two candidates."""
    x, y = aligned(x, y)
    ends = function(x.centre, y.centre), function(x.low, y.low), function(x.high, y.high)
    return x.opaque(*ends, x.gram() + y.gram())


@rule("registered")
def registered(function: Function, x: Enclosure, module: nn.Module) -> Enclosure:
    """‖f(x) - f(x′)‖² ≤ L² ‖x - x′‖², with the L that `register_rule` was given."""
    gram = x.gram() * float(LIPSCHITZ[type(module)](module, x.centre.shape)) ** 2
    centre = function(x.centre, module)
    if type(module) is MaxMin:  # sorting is monotone
        x = x.narrowed()
        return x.opaque(centre, function(x.low, module), function(x.high, module), gram)
    radius = x.radius(gram)
    return x.opaque(centre, centre - radius, centre + radius, gram)


@rule("gt ge lt le sign")
def monotone_test(function: Function, *operands: Operand) -> None:
    """A test with one answer on the whole box, such as z > 0, is a constant."""
    need(sum(isinstance(o, Enclosure) for o in operands) == 1, "both of its sides vary with z")
    at_low = function(*(o.low if isinstance(o, Enclosure) else o for o in operands))
    at_high = function(*(o.high if isinstance(o, Enclosure) else o for o in operands))
    need(at_low.equal(at_high), "its answer changes inside the box")


@rule("eq ne")
def equality_test(_: Function, x: Any, other: Any) -> None:
    if other is not x:  # `isfinite` compares a tensor with itself
        x, other = (x, other) if isinstance(x, Enclosure) else (other, x)
        fixed(other)
        need(((x.low > other) | (x.high < other) | (x.low == x.high)).all(), "its answer changes inside the box")


@rule("isnan")
def nan_test(_: Function, x: Enclosure) -> None:
    """Every enclosure is finite, so the answer is no."""
