"""The one order of a training step, which a whole model, a server and a client all follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from multiview.given import given_in, restore
from multiview.optimizers import optimizers_for
from multiview.schedule import Schedule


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
