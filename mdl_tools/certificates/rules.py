"""A sound rule for each supported torch function, under the function's name.

A rule takes the function and its arguments, with an `Enclosure` for each tensor that depends on
the spectrum. Arguments that it has no proof for make it raise `RefusalError`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mdl_tools.certificates import norms
from mdl_tools.certificates.enclosure import Enclosure, Map, RefusalError, combine, triangle

Function = Callable[..., Any]
RULES: dict[str, Function] = {}

_KINK = (-1e-300, 1e-300)  # both one-sided slopes at 0
# Where an activation's value or slope turns. GELU's are those of its exact and its tanh form.
TURNS = {
    "relu": _KINK,
    "leaky_relu": _KINK,
    "elu": _KINK,
    "abs": _KINK,
    "tanh": (0.0,),
    "sigmoid": (0.0,),
    "silu": (-2.3993572805, -1.2784645428, 2.3993572805),
    "gelu": (-1.4185040088, -(2**0.5), -0.7524614221, -0.7517915247, 2**0.5, 1.4185040088),
}


def rule(names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return add


def _need(condition: object, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def _fixed(*values: object) -> None:
    _need(not any(isinstance(v, Enclosure) for v in values), "more than one operand varies with z")


def _non_negative(x: Enclosure, linear: Map) -> Enclosure:
    return x.affine(linear, linear, linear, lambda: norms.schur_norm(linear, x.centre))


def _scaled(x: Enclosure, factor: Tensor | float, shift: Tensor | float = 0.0) -> Enclosure:
    scale = torch.as_tensor(factor, dtype=torch.float64)
    return x.affine(
        lambda t: t * scale + shift,
        lambda t: t * scale,
        lambda t: t * scale.abs(),
        lambda: norms.schur_norm(lambda t: t * scale.abs(), x.centre),
    )


def _aligned(*operands: Enclosure | Tensor | float) -> list[Enclosure]:
    """Operands as enclosures of one shape."""
    some = next(o for o in operands if isinstance(o, Enclosure))
    parts = [
        o if isinstance(o, Enclosure) else some.constant(torch.as_tensor(o, dtype=torch.float64)) for o in operands
    ]
    shape = torch.broadcast_shapes(*(part.centre.shape for part in parts))
    return [p if p.centre.shape == shape else _non_negative(p, lambda t: t.expand(shape)) for p in parts]


@rule(
    "view reshape flatten unflatten squeeze unsqueeze permute transpose contiguous clone expand "
    "repeat repeat_interleave getitem narrow flip pixel_shuffle pixel_unshuffle double "
    "avg_pool2d adaptive_avg_pool2d sum mean"
)
def rearrangement(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
    _fixed(*args, *kwargs.values())
    _need(not any(isinstance(a, torch.dtype) for a in (*args, *kwargs.values())), "it changes the dtype")
    return _non_negative(x, lambda t: function(t, *args, **kwargs))


@rule("chunk split unbind")
def pieces(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> tuple[Enclosure, ...]:
    def piece(index: int) -> Enclosure:
        return _non_negative(x, lambda t: function(t, *args, **kwargs)[index])

    return tuple(map(piece, range(len(function(x.centre, *args, **kwargs)))))


@rule("interpolate")
def upsampling(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
    _need("bicubic" not in (*args, kwargs.get("mode")), "bicubic weights can be negative")
    return rearrangement(function, x, *args, **kwargs)


@rule("pad")
def padding(
    function: Function, x: Enclosure, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Enclosure:
    def linear(t: Tensor) -> Tensor:
        return function(t, pad, mode)

    return x.affine(lambda t: function(t, pad, mode, value), linear, linear, lambda: norms.schur_norm(linear, x.centre))


@rule("dropout dropout1d dropout2d")
def dropout(_: Function, x: Enclosure, p: float = 0.5, training: bool = True) -> Enclosure:
    _need(not training or p == 0, "it drops units even in eval mode")
    return x


def _weighted(
    x: Enclosure,
    apply: Callable[[Tensor, Tensor, Tensor | None], Tensor],
    weight: Tensor,
    bias: Tensor | None,
    norm: Callable[[], float],
) -> Enclosure:
    _fixed(weight, bias)
    return x.affine(
        lambda t: apply(t, weight, bias),
        lambda t: apply(t, weight, None),
        lambda t: apply(t, weight.abs(), None),
        norm,
    )


@rule("linear")
def linear(function: Function, x: Enclosure, weight: Tensor, bias: Tensor | None = None) -> Enclosure:
    return _weighted(x, function, weight, bias, lambda: norms.matrix_norm(torch.atleast_2d(weight)))


@rule("matmul mm")
def matrix_product(_: Function, x: Enclosure, weight: Tensor) -> Enclosure:
    _need(isinstance(weight, Tensor) and weight.ndim == 2, "the right operand is no fixed matrix")
    return linear(torch.nn.functional.linear, x, weight.T)


@rule("conv2d conv_transpose2d")
def convolution(
    function: Function, x: Enclosure, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Enclosure:
    transposed = "transpose" in function.__name__
    names = "stride padding output_padding groups dilation" if transposed else "stride padding dilation groups"
    options = {
        "stride": 1,
        "dilation": 1,
        "groups": 1,
        **dict(zip(names.split(), args, strict=False)),
        **kwargs,
    }
    stride, dilation = (torch.tensor(options[name]).expand(2).tolist() for name in ("stride", "dilation"))

    def apply(t: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        return function(t, w, b, *args, **kwargs)

    def norm() -> float:
        if x.centre.numel() <= norms.DENSE_SIZE:
            return norms.dense_norm(lambda t: apply(t, weight, None), x.centre)
        size = [n * (s if transposed else 1) for n, s in zip(x.centre.shape[-2:], stride, strict=True)]
        return norms.convolution_norm(weight, size, stride, dilation, options["groups"])

    return _weighted(x, apply, weight, bias, norm)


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
    _need(not training, "it normalizes by the batch's own statistics")
    _fixed(running_mean, running_var, weight, bias)
    scale = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * scale
    shape = (-1,) + (1,) * (x.centre.ndim - 2)
    return _scaled(x, scale.view(shape), shift.view(shape))


@rule(" ".join(TURNS))
def activation(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
    turns = TURNS[function.__name__.strip("_")]
    return x.elementwise(lambda t: function(t.clone(), *args, **kwargs), turns)


@rule("clamp clip hardtanh")
def clamp(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
    limits = [v for v in (*args, *kwargs.values()) if v is not None]
    _need(limits and all(isinstance(v, int | float) for v in limits), "its limits are not given as numbers")
    ends = torch.tensor(limits, dtype=torch.float64)
    turns = torch.cat([ends, ends.nextafter(ends - 1), ends.nextafter(ends + 1)]).tolist()
    return x.elementwise(lambda t: function(t.clone(), *args, **kwargs), turns)


@rule("add radd iadd")
def add(_: Function | None, x: Enclosure, y: Enclosure) -> Enclosure:
    return combine(_aligned(x, y), lambda parts: parts[0] + parts[1], triangle)


@rule("neg")
def negate(_: Function | None, x: Enclosure) -> Enclosure:
    return _scaled(x, -1.0) if isinstance(x, Enclosure) else -x


@rule("sub isub")
def subtract(_: Function | None, x: Enclosure, y: Enclosure) -> Enclosure:
    return add(None, x, negate(None, y))


@rule("rsub")
def subtract_from(_: Function, x: Enclosure, y: Enclosure) -> Enclosure:
    return subtract(None, y, x)


@rule("mul rmul imul")
def multiply(_: Function | None, x: Any, y: Any) -> Any:
    x, y = (y, x) if isinstance(y, Enclosure) else (x, y)
    _fixed(y)
    return _scaled(x, y) if isinstance(x, Enclosure) else x * y


@rule("div truediv itruediv")
def divide(_: Function, x: Enclosure, y: Tensor | float) -> Enclosure:
    _fixed(y)
    return _scaled(x, 1 / torch.as_tensor(y, dtype=torch.float64))


@rule("cat concat stack")
def concatenate(function: Function, tensors: Sequence[Enclosure | Tensor], dim: int = 0) -> Enclosure:
    some = next(t for t in tensors if isinstance(t, Enclosure))
    parts = [t if isinstance(t, Enclosure) else some.constant(t) for t in tensors]
    join = torch.stack if function is torch.stack else torch.cat
    return combine(parts, lambda values: join(values, dim), operator.add)


@rule("maximum minimum max min")
def extreme(function: Function, x: Enclosure, y: Enclosure) -> Enclosure:
    _need(isinstance(y, Enclosure | Tensor), "only its elementwise form has a rule")
    x, y = _aligned(x, y)
    ends = function(x.centre, y.centre), function(x.low, y.low), function(x.high, y.high)
    return x.opaque(*ends, x.gram() + y.gram())


@rule("gt ge lt le eq ne")
def comparison(function: Function, x: Enclosure, other: Tensor | float) -> Tensor:
    """A test with one answer on the whole box, such as z > 0, is a constant."""
    _fixed(other)
    decided = (x.low > other) | (x.high < other) | (x.low == x.high)
    _need(decided.all(), "its answer changes inside the box")
    return function(x.centre, other)


@rule("where")
def selection(function: Function, first: Any, second: Any, other: Any) -> Enclosure:
    condition, chosen = (first, second) if function is torch.where else (second, first)
    return add(None, multiply(None, chosen, condition.double()), multiply(None, other, (~condition).double()))
