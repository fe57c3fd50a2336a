"""The optimizers and the one order of a training step, which a whole model, a server and a client all follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from multiview.config import MultiviewConfig
from multiview.encoders import Encoder
from multiview.given import given_in, restore
from multiview.muon import Muon
from multiview.schedule import Schedule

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


class ScheduledTask(ABC):
    """A task of the run loop that trains `trained` by a `Schedule`.

    Each step seeds torch's global generators from its number, so a network with dropout resumes exactly too.
    """

    kind: str
    share = 0  # which rank or view this process has. Each draws its own dropout

    def __init__(self, schedule: Schedule, trained: nn.Module, architecture: dict[str, Any]) -> None:
        self.schedule, self.config = schedule, schedule.config
        self.epochs, self.steps_per_epoch = schedule.epochs, schedule.steps_per_epoch
        self.trained, self.architecture = trained, architecture
        self.optimizer, self.muon = optimizers_for(trained, self.config)

    @abstractmethod
    def backpropagate(self, epoch: int, index: int) -> tuple[Tensor, list[Tensor]]:
        """Leave the step's gradients in the weights. Return its loss, and the statistics that move the prior."""

    @abstractmethod
    def move_prior(self, statistics: Sequence[Tensor]) -> None:
        """Move this process's part of the prior, which has no gradient."""

    def step(self, epoch: int, index: int) -> Tensor:
        self.schedule.seed_global_generators("networks", epoch, index, self.share)
        loss, statistics = self.backpropagate(epoch, index)
        if statistics:
            # The prior's noise must be the same in every process, whatever its networks drew.
            self.schedule.seed_global_generators("prior", epoch, index)
            self.move_prior(statistics)
        self.schedule.descend(self.optimizer, epoch, index)
        if self.muon:
            self.schedule.descend(self.muon, epoch, index)
        return loss

    def _weights(self) -> dict[str, Tensor]:
        for encoder in given_in(self.trained):
            encoder.keep_probe()
        return self.trained.state_dict()

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return self.architecture, self._weights()

    def state_dict(self) -> dict[str, Any]:
        state = {"model": self._weights(), "optimizer": self.optimizer.state_dict()}
        return state | {"muon": self.muon.state_dict()} if self.muon else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self.trained, state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.muon:
            self.muon.load_state_dict(state["muon"])
