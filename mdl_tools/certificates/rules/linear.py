"""Rules for operations that are affine in what varies. Each carries the linear part exactly."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mdl_tools.certificates import norms
from mdl_tools.certificates.enclosure import Enclosure, Map, combine, triangle
from mdl_tools.certificates.rules.table import Function, fixed, need, rule

Operand = Enclosure | Tensor | float

SPARSE_SHARE = 0.02  # with fewer non-zero entries than this, a sparse product is the faster
SPARSE_SIZE = 100_000  # and with fewer entries in all, either is quick


def non_negative(x: Enclosure, linear: Map, whole: Map | None = None) -> Enclosure:
    """Through a linear map with no negative entry. `whole` is the same with its constant term."""
    return x.affine(whole or linear, linear, None, lambda: norms.schur_norm(linear, x.centre))


def scaled(x: Any, factor: Tensor | float) -> Any:
    """The product of an operand and a constant."""
    scale = torch.as_tensor(factor, dtype=torch.float64)
    if not isinstance(x, Enclosure):
        return x * scale
    if scale.ndim == 0 and scale == 1:
        return x

    def signed(t: Tensor) -> Tensor:
        return t * scale

    def absolute(t: Tensor) -> Tensor:
        return t * scale.abs()

    return x.affine(signed, signed, absolute, lambda: norms.schur_norm(absolute, x.centre), signed(_padded(x, scale)))


def _padded(x: Enclosure, other: Tensor) -> Tensor:
    """The linear part, with the axes that broadcasting against `other` puts before x's own."""
    missing = max(0, other.ndim - x.centre.ndim)
    return x.linear.reshape(len(x.linear), *[1] * missing, *x.centre.shape)


def expanded(x: Enclosure, shape: Sequence[int]) -> Enclosure:
    return x if x.centre.shape == tuple(shape) else non_negative(x, lambda t: t.expand(shape))


def aligned(*operands: Operand) -> list[Enclosure]:
    """Operands as enclosures of one shape."""
    some = next(o for o in operands if isinstance(o, Enclosure))
    parts = [o if isinstance(o, Enclosure) else some.constant(o) for o in operands]
    shape = torch.broadcast_tensors(*(part.centre for part in parts))[0].shape
    return [expanded(part, shape) for part in parts]


def summed(x: Any, y: Any) -> Enclosure:
    """The sum of two operands, of which at least one varies."""
    x, y = (x, y) if isinstance(x, Enclosure) else (y, x)
    if isinstance(y, Enclosure):
        return combine(aligned(x, y), lambda parts: parts[0] + parts[1], triangle)
    return expanded(x, (x.centre + y).shape).shifted(y)


@rule("clone to_copy float32")
def identity(_: Function, x: Enclosure, **layout: Any) -> Enclosure:
    return x


@rule(
    "take repeat flip roll index index_select gather tril triu pixel_shuffle pixel_unshuffle sum mean cumsum "
    "adaptive_avg_pool2d adaptive_avg_pool3d "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest_exact1d upsample_nearest_exact2d "
    "upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_bilinear2d_aa upsample_trilinear3d"
)
def rearrangement(function: Function, x: Enclosure, *args: Any, **kwargs: Any) -> Enclosure:
    """Copies, sums and averages. Bicubic and Lanczos resampling are not among them: they have negative weights."""
    fixed(*args, *kwargs.values())
    return non_negative(x, lambda t: function(t, *args, **kwargs))


@rule("avg_pool2d avg_pool3d")
def average_pooling(function: Function, x: Enclosure, *args: Any) -> Enclosure:
    divisor = args[5] if len(args) > 5 else None
    need(divisor is None or divisor > 0, "its divisor is negative")
    return rearrangement(function, x, *args)


@rule("pad")
def padding(
    function: Function, x: Enclosure, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Enclosure:
    fixed(value)
    return non_negative(x, lambda t: function(t, pad, mode), lambda t: function(t, pad, mode, value))


@rule("constant_pad_nd")
def constant_padding(_: Function, x: Enclosure, pad: Sequence[int], value: float = 0) -> Enclosure:
    return padding(torch.nn.functional.pad, x, pad, "constant", value)


@rule("mm bmm mv dot")
def matrix_product(_: Function | None, left: Any, right: Any) -> Enclosure:
    """A product with fixed matrices on either side. `Linear`, `@` and `einsum` all come to this."""
    on_left = isinstance(left, Enclosure)
    x, weight = (left, right) if on_left else (right, left)
    need(not isinstance(weight, Enclosure), "both of its matrices vary with z")

    def times(matrix: Tensor) -> Map:
        return lambda t: t @ matrix if on_left else matrix @ t

    def norm() -> float:
        return norms.matrix_norm(torch.atleast_2d(weight))

    rows = _rows_times(x.linear, weight) if on_left and weight.ndim == 2 else None
    return x.affine(times(weight), times(weight), times(weight.abs()), norm, rows)


def _rows_times(linear: Tensor, weight: Tensor) -> Tensor:
    """Until the first dense layer, each dimension of z moves few values, and the linear part is mostly zeros."""
    rows = linear.reshape(-1, linear.shape[-1])
    if rows.numel() > SPARSE_SIZE and rows.count_nonzero() < SPARSE_SHARE * rows.numel():
        rows = rows.to_sparse()
    return (rows @ weight).view(*linear.shape[:-1], weight.shape[1])


@rule("addmm baddbmm addmv")
def biased_product(_: Function, bias: Any, left: Any, right: Any, *, beta: float = 1, alpha: float = 1) -> Enclosure:
    varies = isinstance(left, Enclosure) or isinstance(right, Enclosure)
    product = matrix_product(None, left, right) if varies else left @ right
    return summed(scaled(product, alpha), scaled(bias, beta))


@rule("convolution")
def convolution(
    function: Function,
    x: Enclosure,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Enclosure:
    """A convolution or its transpose, in one to three dimensions, with zero padding."""
    fixed(weight, bias)
    axes = weight.ndim - 2

    def by(kernel: Tensor, offset: Tensor | None = None) -> Map:
        return lambda t: function(t, kernel, offset, stride, padding, dilation, transposed, output_padding, groups)

    def norm() -> float:
        if x.centre.numel() <= norms.DENSE_SIZE:
            return norms.dense_norm(by(weight), x.centre)
        if axes > 2:
            return norms.schur_norm(by(weight.abs()), x.centre)
        # A signal is an image of one row.
        strides, dilations = ([1, *torch.tensor(v).expand(axes).tolist()][-2:] for v in (stride, dilation))
        sides = [1, *x.centre.shape[2:]][-2:]
        size = [n * (s if transposed else 1) for n, s in zip(sides, strides, strict=True)]
        return norms.convolution_norm(weight if axes == 2 else weight[:, :, None], size, strides, dilations, groups)

    return x.affine(by(weight, bias), by(weight), by(weight.abs()), norm)


@rule("add")
def add(_: Function | None, x: Operand, y: Operand, alpha: float = 1) -> Enclosure:
    return summed(x, scaled(y, alpha))


@rule("sub")
def subtract(_: Function, x: Operand, y: Operand, alpha: float = 1) -> Enclosure:
    return summed(x, scaled(y, -alpha))


@rule("rsub")
def subtract_from(_: Function, x: Operand, y: Operand, alpha: float = 1) -> Enclosure:
    return summed(y, scaled(x, -alpha))


@rule("neg")
def negate(_: Function, x: Enclosure) -> Enclosure:
    return scaled(x, -1.0)


@rule("copy fill")
def overwrite(_: Function, target: Tensor, source: Enclosure, non_blocking: bool = False) -> Enclosure:
    fixed(target)
    return expanded(source, target.shape)


@rule("cat stack")
def concatenate(function: Function, tensors: Sequence[Enclosure | Tensor], dim: int = 0) -> Enclosure:
    """The parts' squared deviations add up."""
    some = next(t for t in tensors if isinstance(t, Enclosure))
    parts = [t if isinstance(t, Enclosure) else some.constant(t) for t in tensors]
    return combine(parts, lambda values: function(values, dim), operator.add)


@rule("where")
def selection(_: Function | None, condition: Tensor, chosen: Operand, other: Operand) -> Enclosure:
    fixed(condition)
    return summed(scaled(chosen, condition), scaled(other, ~condition))


@rule("masked_fill")
def masked_fill(_: Function, x: Operand, mask: Tensor, value: Operand) -> Enclosure:
    return selection(None, mask, value, x)


@rule("index_put")
def indexed_write(
    _: Function, target: Any, indices: Sequence[Tensor | None], source: Any, accumulate: bool = False
) -> Enclosure:
    """`target[indices] = source`, as the sum of what stays and what is written."""
    fixed(indices)
    blank, no_source = (torch.zeros_like(o.centre if isinstance(o, Enclosure) else o) for o in (target, source))
    put = torch.ops.aten.index_put
    writes = put(blank, indices, no_source + 1, True)
    need(accumulate or writes.max() <= 1, "it writes twice to one place")

    def spread(t: Tensor) -> Tensor:
        return put(blank, indices, t, True)

    written = non_negative(source, spread) if isinstance(source, Enclosure) else spread(source)
    return summed(target if accumulate else scaled(target, writes == 0), written)
