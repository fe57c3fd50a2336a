"""CNN4's first two convolutions on 2×2 blocks of pixels, which is the same function, and faster with AVX-512.

Those layers have 8 channels, and so fill half of its vector at best. Fold each block of pixels into one pixel with
four times the channels: a 5×5 convolution is then a 3×3 one with 32 channels, and pooling is a maximum over four groups
of channels. That is 1.44 times the arithmetic, on full vectors. The weights stay the paper's, and are folded each call.
Narrower vectors are full as it is, so there folding would only add arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

PHASES = [(row, column) for row in (0, 1) for column in (0, 1)]  # a pixel's place in its block
WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def can_fold(images: Tensor) -> bool:
    return images.device.type == "cpu" and images.shape[2] % 2 == 0 and images.shape[3] % 2 == 0


def fold(images: Tensor) -> Tensor:
    """[B, C, H, W] to [B, 4C, H/2, W/2], with the channels last in memory, and in the order (phase, C)."""
    batch, channels, height, width = images.shape
    blocks = images.reshape(batch, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1)
    return blocks.contiguous().flatten(3).permute(0, 3, 1, 2)


def convolve(folded: Tensor, layer: nn.Conv2d) -> Tensor:
    """fold(layer(x)) from fold(x), for a 5×5 layer with a padding of 2.

    The four outputs of a block read 6×6 pixels between them, and each reads the 5×5 that begin at its own phase.
    """
    kernels = [functional.pad(layer.weight, (column, 1 - column, row, 1 - row)) for row, column in PHASES]
    assert layer.bias is not None
    return functional.conv2d(folded, fold(torch.cat(kernels)), layer.bias.repeat(len(PHASES)), padding=1)


def max_pool(folded: Tensor) -> Tensor:
    """The 2×2 max pooling of x, from fold(x)."""
    batch, channels, height, width = folded.shape
    by_phase = folded.permute(0, 2, 3, 1).reshape(batch, height, width * len(PHASES), channels // len(PHASES))
    return functional.max_pool2d(by_phase.permute(0, 3, 1, 2), (1, len(PHASES)))


def cnn4_forward(network: nn.Sequential, images: Tensor) -> Tensor:
    """`network(images)` up to rounding, for a network from `encoders.cnn4`."""
    first, second, _pooling, *rest = network
    assert isinstance(first, nn.Conv2d) and isinstance(second, nn.Conv2d)
    x = max_pool(convolve(convolve(fold(images), first), second))
    for layer in rest:
        x = layer(x)
    return x
