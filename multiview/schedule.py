"""What each step of a run does, as a function of its number: its batch, its noise and its rates."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from multiview.config import MultiviewConfig
from spectrum_core.seeding import stream

START_SAMPLES = 2048  # the batch that places the prior
WARM_UP = 0.25  # of a modern run: the learning rate and β rise over it


class Schedule:
    def __init__(self, config: MultiviewConfig, rows: Tensor) -> None:
        """`rows` are the samples that are trained on."""
        self.config, self.rows = config, rows
        self.batch_size = min(config.batch_size, len(rows))
        self.epochs, self.steps_per_epoch = (
            config.epochs_for(len(rows)),
            math.ceil(len(rows) / self.batch_size),
        )
        self._order: tuple[int, Tensor] | None = None

    def _shuffled(self, key: object) -> Tensor:
        order = torch.randperm(len(self.rows), generator=stream(self.config.seed, "order", key))
        return self.rows[order.to(self.rows.device)]

    def start_rows(self) -> Tensor:
        return self._shuffled("start")[:START_SAMPLES]

    def batch(self, epoch: int, index: int) -> Tensor:
        """The last batch is filled up from the first, so that every step has one shape."""
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, self._shuffled(epoch).repeat(2)
        return self._order[1][index * self.batch_size : (index + 1) * self.batch_size]

    def noise(self, epoch: int, index: int, view: int) -> Tensor:
        generator = stream(self.config.seed, "noise", epoch, index, view, device=self.rows.device)
        return torch.randn(self.batch_size, self.config.latent_dim, generator=generator, device=self.rows.device)

    def _progress(self, epoch: int, index: int) -> float:
        return (epoch + (index + 0.5) / self.steps_per_epoch) / self.epochs

    def warmth(self, epoch: int, index: int) -> float:
        """The share of their full weight that the penalties have."""
        return 1.0 if self.config.recipe == "paper" else min(1.0, self._progress(epoch, index) / WARM_UP)

    def optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        betas, decay = ((0.5, 0.999), 0.0) if self.config.recipe == "paper" else ((0.9, 0.99), 0.05)
        if self.config.weight_decay is not None:
            decay = self.config.weight_decay
        return torch.optim.AdamW(parameters, betas=betas, weight_decay=decay, fused=True)

    def descend(self, optimizer: torch.optim.Optimizer, epoch: int, index: int) -> None:
        """Apply the gradients at this step's learning rate, and clear them."""
        config = self.config
        if config.recipe == "paper":
            rate = (config.learning_rate or 1e-4) * 0.97**epoch
        else:
            progress, peak = self._progress(epoch, index), 1e-3 if config.encoder == "resnet18" else 3e-3
            rate = (config.learning_rate or peak) * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
