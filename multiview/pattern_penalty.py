"""The pattern penalty: the length of a spectrum in a two-part code, which is first its pattern and then its values."""

import torch
from torch import Tensor, nn

from multiview.absence import silenced
from multiview.config import MultiviewConfig
from multiview.head import GATE_SHARPNESS

CODE_GAIN = 10.0  # lets the code's logits move further than Adam's steps would take them
# Where values have a price, a gate's sigmoid is this steep. A wider one would charge a value for its size.
PRICED_SHARPNESS = 8.0


def new_pattern_code(config: MultiviewConfig, classes: int, views: int) -> nn.Parameter:
    """[C, K, d]: the logits of p, each class's rate for each gate. They start at p = ½."""
    return nn.Parameter(torch.zeros(classes, views, config.latent_dim))


def spectrum_nats(
    code: Tensor, mu: Tensor, labels: Tensor, config: MultiviewConfig, present: Tensor | None = None
) -> Tensor:
    """[B]: the sum, over the dimensions of the present views, of

        -g·ln p - (1 - g)·ln(1 - p)  +  v·g

    Here g is the gate [μ ≥ a], softened to have a gradient, and p is its learned rate in the sample's class.

    The first part is the pattern's length given the class. By itself, it is 0 for gates that are always open, behind
    which the head reads what it likes. So each open gate also pays v = `value_nats` for its value, and the cheapest way
    to tell the head the class is to open a few gates for each class. A head on patterns reads no value, and has v = 0.
    """
    value_nats = config.value_nats if config.prices_values else 0.0
    sharpness = PRICED_SHARPNESS if value_nats else GATE_SHARPNESS
    gates, logits = torch.sigmoid(sharpness * (mu - config.threshold)), CODE_GAIN * code[labels]
    pattern_nats = nn.functional.softplus(logits) - gates * logits
    return silenced(pattern_nats + value_nats * gates, present).sum((1, 2))
