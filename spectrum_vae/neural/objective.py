"""The terms of the neural VAE's loss. All are in bits, and errors are in units of ε/2."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from spectrum_vae.box.objective import BITS_FLOOR

SOFTNESS = 0.03  # the width of the sigmoid that stands for "this sample misses"
ERROR_WEIGHT = 0.3  # on the squared error of a kind's own dimensions, as a share of the bits
GATE_WEIGHT = 0.3  # on the gates' cross-entropy, as a share of the bits
MOST_LOG_PRICE = 12.0  # of a miss: where no box can hold the share that is asked for, the price must stop rising


class LossTerms(NamedTuple):
    code: Tensor  # the expected code length of the typical samples
    error: Tensor  # their error, from which the encoder and the kinds' axes learn on every sample
    gates: Tensor  # the cross-entropy against the kinds or, for free gates, their penalty
    worst: Tensor  # without a remainder: the certified bits, and a hinge on the hardest samples

    @property
    def total(self) -> Tensor:
        return self.code + self.error + self.gates + self.worst


def expected_code(bits: Tensor, errors: Tensor, miss_price: Tensor) -> Tensor:
    """The mean length of a code that takes each sample's first rung that passes, from both [B, J].

        b_1 + Σ_j miss_j · (b_{j+1} - b_j),        miss_j = sigmoid((e_j - 1) / softness)

    A sample that the last rung misses pays `miss_price` more.
    """
    misses = torch.sigmoid((errors - 1) / SOFTNESS)
    steps = torch.cat([bits.diff(dim=1), miss_price.expand(len(bits), 1)], 1)
    # A wider rung that costs no more is no reason to miss the one below it.
    gradient = (steps.detach().clamp(min=1) * (misses - misses.detach())).sum(1)
    return (bits[:, 0] + (misses.detach() * steps).sum(1) + gradient).mean()


def description_bits(bits: Tensor) -> Tensor:
    """log₂ Σ_m 2^(bits_m), the description length of these patterns."""
    return (bits * math.log(2)).logsumexp(0) / math.log(2)


def loss_scale(bits: Tensor) -> Tensor:
    """What the other terms are weighed against, so that one weight suits any ε. It takes no gradient."""
    return bits.detach().mean() + BITS_FLOOR
