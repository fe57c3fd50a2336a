"""Rules for functions of one number, applied to each element. Each needs only the points where it turns."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mdl_tools.certificates.curves import Curve
from mdl_tools.certificates.enclosure import Enclosure
from mdl_tools.certificates.rules.table import RULES, Function, fixed, need

CURVES: dict[str, Callable[..., Curve]] = {}  # from a rule's arguments to the function that it applies

# Softplus jumps to the identity at βx = threshold, by e^-threshold / β. From torch's default on,
# that is 10⁻¹⁰ of its value there, which is less than float32 can show.
SEAMLESS_SOFTPLUS = 20


def _kinks(*points: float) -> tuple[float, ...]:
    """Both sides of each point, for both one-sided slopes. Next to 0, a neighbour that survives a product."""
    return tuple(
        math.nextafter(p, side) if p else math.copysign(1e-300, side) for p in points for side in (-math.inf, math.inf)
    )


# Where an activation's value or slope turns. GELU's are those of its exact and its tanh form.
TURNS = {
    "relu": _kinks(0),
    "leaky_relu": _kinks(0),
    "prelu_kernel": _kinks(0),
    "elu": _kinks(0),  # SELU too
    "celu": _kinks(0),
    "abs": _kinks(0),
    "hardsigmoid": _kinks(-3, 3),
    "hardswish": (*_kinks(-3, 3), -1.5),
    "exp": (),
    "tanh": (0.0,),
    "sigmoid": (0.0,),
    "silu": (-2.3993572805, -1.2784645428, 2.3993572805),
    "mish": (-2.2563763964, -1.1924312145, 1.4905711795),
    "gelu": (-1.4185040088, -(2**0.5), -0.7524614221, -0.7517915247, 2**0.5, 1.4185040088),
}


def curve(names: str) -> Callable[[Function], Function]:
    """Enter the rule of an elementwise function, given a way to describe it as a `Curve`."""

    def add(describe: Function) -> Function:
        def described(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Curve:
            fixed(*args, *kwargs.values())
            constants = [a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)]
            need(torch.broadcast_tensors(x.centre, *constants)[0].shape == x.centre.shape, "it broadcasts its input")
            return Curve(lambda t: function(t, *args, **kwargs), describe(x, *args, **kwargs))

        def apply(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
            return x.elementwise(*described(function, x, *args, **kwargs))

        CURVES.update(dict.fromkeys(names.split(), described))
        RULES.update(dict.fromkeys(names.split(), apply))
        return describe

    return add


for _name, _turns in TURNS.items():
    curve(_name)(lambda *_, turns=_turns, **__: turns)


@curve("clamp")
def _clamp_turns(_: Enclosure, low: Tensor | float | None = None, high: Tensor | float | None = None) -> list[Tensor]:
    ends = [torch.as_tensor(end, dtype=torch.float64) for end in (low, high) if end is not None]
    return [end.nextafter(end.new_tensor(side)) for end in ends for side in (-math.inf, math.inf)]


@curve("clamp_min clamp_max")
def _one_sided_turns(x: Enclosure, end: Tensor | float) -> list[Tensor]:
    return _clamp_turns(x, end)


@curve("hardtanh")
def _hardtanh_turns(x: Enclosure, low: float = -1.0, high: float = 1.0) -> list[Tensor]:
    return _clamp_turns(x, low, high)


@curve("softplus")
def _softplus_turns(x: Enclosure, beta: float = 1, threshold: float = 20) -> tuple[float, ...]:
    if threshold < SEAMLESS_SOFTPLUS:
        box = x.narrowed()
        crosses = (box.low * beta > threshold) != (box.high * beta > threshold)
        need(not crosses.any(), f"it jumps at its threshold of {threshold:g}")
    return ()


@curve("sqrt rsqrt log")
def _positive_turns(x: Enclosure) -> tuple[float, ...]:
    need((x.narrowed().low > 0).all(), "its argument may reach 0")
    return ()


@curve("reciprocal")
def _reciprocal_turns(x: Enclosure) -> tuple[float, ...]:
    box = x.narrowed()
    need(((box.low > 0) | (box.high < 0)).all(), "its divisor may reach 0")
    return ()


@curve("pow")
def _power_turns(x: Enclosure, exponent: float) -> tuple[float, ...]:
    need(isinstance(exponent, int | float), "its exponent is not one number")
    return (0.0,) if exponent >= 1 and exponent % 1 == 0 else _positive_turns(x)
