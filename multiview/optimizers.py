"""Which weights a recipe trains with which optimizer, at which rate and decay."""

from typing import Any

import torch
from torch import nn

from multiview.config import MultiviewConfig
from multiview.encoders import Encoder
from multiview.muon import Muon

ADAM_DECAYS, PAPER_ADAM_DECAYS = (0.9, 0.99), (0.5, 0.999)  # of the two moments
WEIGHT_DECAY = 0.05  # and none in the paper's recipe
CNN4_WEIGHT_DECAY = 0.2  # in a tuned recipe
NEW_LAYER_GAIN = 10.0  # the layers after a pretrained ResNet18 start from nothing, and learn this much faster


def optimizers_for(trained: nn.Module, config: MultiviewConfig) -> tuple[torch.optim.AdamW, Muon | None]:
    """AdamW, and Muon for CNN4's kernels in a tuned recipe. A group's `gain` multiplies the learning rate."""

    def decay_or(usual: float) -> float:
        return usual if config.weight_decay is None else config.weight_decay

    tuned = [module for module in trained.modules() if isinstance(module, Encoder) and config.is_tuned]
    of_cnn4 = [weight for encoder in tuned if encoder.architecture == "cnn4" for weight in encoder.parameters()]
    kernels, dense = [w for w in of_cnn4 if w.ndim == 4], [w for w in of_cnn4 if w.ndim != 4]
    pretrained = [
        weight
        for encoder in tuned
        for name, weight in encoder.network.named_parameters()
        if config.fine_tunes_resnet and not name.startswith("fc.")
    ]
    taken = {*of_cnn4, *pretrained}
    groups: list[dict[str, Any]] = [
        {
            "params": [weight for weight in trained.parameters() if weight not in taken],
            "gain": NEW_LAYER_GAIN if config.fine_tunes_resnet else 1.0,
        },
        {"params": pretrained},
        {"params": dense, "weight_decay": decay_or(CNN4_WEIGHT_DECAY)},
    ]
    is_paper = config.recipe == "paper"
    adam = torch.optim.AdamW(
        [group for group in groups if group["params"]],
        betas=PAPER_ADAM_DECAYS if is_paper else ADAM_DECAYS,
        weight_decay=decay_or(0.0 if is_paper else WEIGHT_DECAY),
        fused=True,
    )
    return adam, Muon(kernels, decay_or(CNN4_WEIGHT_DECAY)) if kernels else None
