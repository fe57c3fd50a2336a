"""Upper bounds on the spectral norms of linear layers. None comes from power iteration."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mdl_tools.certificates.enclosure import Map

DENSE_SIZE = 512  # a map with so few inputs is written out, for its exact norm

REMEMBERED = 256  # norms that are kept, since each pattern meets the same weights


def remembering(norm: Callable[..., float]) -> Callable[..., float]:
    """Look a norm up by its weight's contents and its other arguments, before computing it."""
    known: dict[object, float] = {}

    @functools.wraps(norm)
    def remembered(weight: Tensor, *args: Any) -> float:
        contents = hashlib.sha256(weight.detach().contiguous().numpy().data).digest()
        key = contents, weight.shape, weight.dtype, repr(args)
        if key not in known:
            if len(known) >= REMEMBERED:
                known.clear()
            known[key] = norm(weight, *args)
        return known[key]

    return remembered


@remembering
def matrix_norm(matrices: Tensor) -> float:
    """The largest singular value among matrices [..., m, n]."""
    return _largest_singular_value(matrices)


def _largest_singular_value(matrices: Tensor) -> float:
    return float(torch.linalg.matrix_norm(matrices, 2).max()) if matrices.isfinite().all() else math.inf


def dense_norm(linear: Map, like: Tensor) -> float:
    """The exact norm of a map on tensors of this shape, from its matrix."""
    basis = torch.eye(like.numel(), dtype=like.dtype).view(-1, *like.shape)
    return matrix_norm(torch.vmap(linear, chunk_size=128)(basis).flatten(1))


@torch.enable_grad()
def schur_norm(absolute: Map, like: Tensor) -> float:
    """√(largest row sum · largest column sum) of a map with no negative entry.

    It is exact for a permutation, a padding and a nearest upsampling.
    """
    ones = torch.ones(like.shape, dtype=like.dtype, requires_grad=True)
    rows = absolute(ones)
    if not rows.numel():
        return 0.0
    (columns,) = torch.autograd.grad(rows.sum(), ones)
    return math.sqrt(float(rows.detach().max() * columns.max()))


@remembering
def convolution_norm(
    weight: Tensor, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int], groups: int
) -> float:
    """A bound for a zero-padded 2-D convolution on an image of `size`, and so for its transpose.

    On a torus of at least size + kernel - 1 nothing wraps around, so the convolution is a block of
    the circular one. With the input split into its stride's phases, the Fourier transform turns
    that into one small matrix for each frequency.
    """
    outputs, inputs, *kernel = weight.shape
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    cells = [-(-(n + span - 1) // s) for n, span, s in zip(size, spans, stride, strict=True)]
    taps = [-(-span // s) for span, s in zip(spans, stride, strict=True)]
    spread = weight.new_zeros(outputs, inputs, taps[0] * stride[0], taps[1] * stride[1])
    spread[..., : spans[0] : dilation[0], : spans[1] : dilation[1]] = weight
    phases = spread.view(groups, outputs // groups, inputs, taps[0], stride[0], taps[1], stride[1])
    phases = phases.permute(3, 5, 0, 1, 2, 4, 6).flatten(4)
    # One row of frequencies at a time, to keep wide layers in memory.
    rows = torch.fft.rfft(phases, cells[0], dim=0)
    return max(_largest_singular_value(torch.fft.fft(row, cells[1], dim=0)) for row in rows)
