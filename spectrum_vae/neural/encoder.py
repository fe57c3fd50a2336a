"""The encoder network: from a sample to a score for each kind, and the values of each kind's block."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spectrum_vae.neural.architecture import Architecture

FEATURES = 256  # what the trunk gives
POOLED_SIDE = 4  # the convolutional trunk keeps at most this many positions a side


class Encoding(NamedTuple):
    scores: Tensor  # [N, M], the gates' logits
    values: Tensor  # [N, M, r], each block's coefficients, in the data's units


def mlp_trunk(shape: tuple[int, ...]) -> nn.Module:
    first, second = nn.Linear(math.prod(shape), FEATURES), nn.Linear(FEATURES, FEATURES)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU())


def conv_trunk(shape: tuple[int, ...]) -> nn.Module:
    """Three convolutions, each of which halves the sides."""
    channels, *sides = shape
    height, width = (min(POOLED_SIDE, math.ceil(side / 8)) for side in sides)
    return nn.Sequential(
        nn.Conv2d(channels, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d((height, width)),
        nn.Flatten(),
        nn.Linear(64 * height * width, FEATURES),
        nn.ReLU(),
    )


TRUNKS = {"mlp": mlp_trunk, "conv": conv_trunk}


class Encoder(nn.Module):
    """With x standardized and h = trunk(x), the scores are `gates`(h) and the values `direct`(x) + `values`(h).

    The values start at 0, the centre of each kind's box. All that they learn comes through the spiking step.
    """

    mean: Tensor  # of a sample's shape
    scale: Tensor  # the RMS distance of a value from its mean
    axes: Tensor | None  # [D, k]

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.blocks = architecture.kinds, architecture.kind_dim
        self.register_buffer("mean", torch.zeros(architecture.shape))
        self.register_buffer("scale", torch.ones(()))
        self.trunk = TRUNKS[architecture.encoder](architecture.shape)
        self.gates = nn.Linear(FEATURES, architecture.kinds)
        self.values = nn.Linear(FEATURES, math.prod(self.blocks), bias=False)
        # A model that projects has large blocks, so its linear path reads only the leading coordinates.
        inputs = architecture.leading if architecture.projects else architecture.size
        self.register_buffer("axes", torch.zeros(architecture.size, inputs) if architecture.projects else None)
        self.direct = nn.Linear(inputs, math.prod(self.blocks))
        for layer in (self.gates, self.values, self.direct):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def standardized(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale

    def features(self, x: Tensor) -> Tensor:
        return self.trunk(self.standardized(x))

    def forward(self, x: Tensor) -> Encoding:
        features = self.features(x)
        flat = self.standardized(x).flatten(1)
        values = self.direct(flat if self.axes is None else flat @ self.axes) + self.values(features)
        return Encoding(self.gates(features), (values * self.scale).unflatten(1, self.blocks))
