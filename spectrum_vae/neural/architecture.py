"""What builds a neural VAE, and how its latent is laid out."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Architecture:
    """The latent is [ block 0 | … | block M - 1 | shared dimensions | the remainder's dimensions ].

    A pattern is one kind's block, with the first `lengths[j]` shared dimensions for its rung j.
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

    @property
    def size(self) -> int:
        """D, the number of values in a sample."""
        return math.prod(self.shape)

    @property
    def rungs(self) -> int:
        """J."""
        return len(self.lengths)

    @property
    def width(self) -> int:
        """n, the dimensions of a kind's widest box."""
        return self.kind_dim + self.lengths[-1]

    @property
    def parts(self) -> tuple[int, int, int]:
        """The sizes of the latent's three parts: all blocks, the shared dimensions, and the remainder's."""
        return self.kinds * self.kind_dim, self.lengths[-1], self.remainder["latent_dim"] if self.remainder else 0
