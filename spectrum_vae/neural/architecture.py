"""What builds a neural VAE, and how its latent is laid out."""

import math
from dataclasses import dataclass
from typing import Any

from spectrum_core.options import OWN

LEADING_AXES = 128  # enough to hold the dimensions that take several levels, and few enough to estimate a covariance


@dataclass(frozen=True)
class Architecture:
    """The latent is [ block 0 | … | block M - 1 | shared dimensions | the remainder's dimensions ].

    A pattern is one kind's block, with prefix j of the shared dimensions: the first `lengths[j]` of them.
    With free gates there is one block and no shared dimension, and each dimension spikes on its own.
    """

    shape: tuple[int, ...]  # of one sample
    kinds: int  # M
    kind_dim: int  # r, the size of a block
    lengths: tuple[int, ...]  # rising
    gates: str
    encoder: str
    decoder: str
    threshold: float
    bound: float
    epsilon: float
    remainder: dict[str, Any] | None = None  # the architecture of its box
    code_shape: tuple[int, ...] | None = None  # of one sample's code, where a network is the user's own
    projects: bool = False  # a spectrum's values come by projection, and the networks' own code serves a file
    control: dict[str, Any] | None = None  # the architecture of the whole box model, kept only to compare with

    @property
    def size(self) -> int:
        """D, the number of values in a sample."""
        return math.prod(self.shape)

    @property
    def prefixes(self) -> int:
        """J."""
        return len(self.lengths)

    @property
    def width(self) -> int:
        """n, the dimensions of a kind's widest box."""
        return self.kind_dim + self.lengths[-1]

    @property
    def leading(self) -> int:
        """Where a model projects: the basis's first axes, among which each kind's own axes start."""
        return min(self.width, max(LEADING_AXES, self.kind_dim))

    @property
    def span(self) -> int:
        """The basis's axes: one for each dimension of that box, but none for a block that the user's decoder takes."""
        return self.lengths[-1] if self.decoder == OWN else self.width

    @property
    def parts(self) -> tuple[int, int, int]:
        """The sizes of the latent's three parts: all blocks, the shared dimensions, and the remainder's."""
        return self.kinds * self.kind_dim, self.lengths[-1], self.remainder["latent_dim"] if self.remainder else 0
