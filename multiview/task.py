"""A classifier's training step, in one process or shared between ranks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mdl_tools.errors import require
from multiview.classifier import Classifier
from multiview.config import MultiviewConfig
from multiview.schedule import Schedule
from multiview.views import sources_of, views_of
from spectrum_core.data import Dataset
from spectrum_core.devices import captured
from spectrum_core.seeding import derived_seed, stream


class Alone:
    """How a batch is shared between processes: here, it is not."""

    def own(self, batch: Tensor) -> Tensor:
        return batch

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""


class ClassifierTask:
    kind = "classifier"

    def __init__(
        self, config: MultiviewConfig, dataset: Dataset, device: torch.device, ranks: Alone | None = None
    ) -> None:
        self.config, self.source, self.device, self.ranks = config, dataset.train, device, ranks or Alone()
        require(self.source.classes.max() > 0, "a classifier needs at least two classes")
        require(
            dataset.test is None or dataset.test.labels is not None,
            "the test split has no labels; add them, or leave it out",
        )
        shapes = [tuple(view.shape[1:]) for view in sources_of(self.source, config)]
        self.model = model = Classifier(config, shapes, dataset.classes).to(device).eval()
        self.data, self.drawn_for = views_of(self.source, config, "train", device), 0
        fit, aside = (rows.to(device) for rows in self.source.divide(config.validation, config.seed))
        self.schedule = Schedule(config, fit)
        self.epochs, self.steps_per_epoch = self.schedule.epochs, self.schedule.steps_per_epoch
        self.validation, self.probe = self.data[aside], self.data[self.schedule.start_rows()]

        model.prepare(self.data.views, fit)
        model.regularizer.start(model.encode(self.probe.views)[0], self.probe.classes, stream(config.seed, "centres"))
        self.optimizer = self.schedule.optimizer(model.train().parameters())

        on_gpu = device.type == "cuda"
        self.mixed = on_gpu and config.mixed_precision and torch.cuda.is_bf16_supported(including_emulation=False)
        self.batched = model.alike and (on_gpu if config.batch_encoders is None else config.batch_encoders)
        self._loss = captured(self.loss, device, config.capture)
        self._move: Callable[[Sequence[Tensor]], None] = captured(model.regularizer.move, device, config.capture)

    def loss(
        self, views: Sequence[Tensor], labels: Tensor, noise: Tensor, warmth: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """This process's share of the batch's mean loss, and the statistics that move the prior."""
        model, config = self.model, self.config
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            mu, sigma = model(views, self.batched)
        penalty, statistics = model.regularizer.assess(mu, sigma, labels)
        penalty = config.effective_beta * penalty
        if config.pattern_penalty:
            penalty = penalty + config.pattern_penalty * model.pattern_nats(mu, labels)
        losses = functional.cross_entropy(model.logits(mu, sigma, noise), labels, reduction="none")
        return (losses + warmth * penalty).sum() / self.schedule.batch_size, statistics

    def step(self, epoch: int, index: int) -> Tensor:
        config, schedule = self.config, self.schedule
        if config.fresh_views and self.drawn_for != epoch:
            self.data, self.drawn_for = views_of(self.source, config, epoch, self.device), epoch
        if config.prior_noise:
            torch.manual_seed(derived_seed(config.seed, "prior", epoch, index))
        batch = self.data[self.ranks.own(schedule.batch(epoch, index))]
        noise = torch.stack([schedule.noise(epoch, index, k) for k in range(len(batch.views))], 1)
        warmth = torch.full((), schedule.warmth(epoch, index), device=self.device)
        if self.device.type == "cuda":  # the two captured graphs below are one step, and share tensors
            torch.compiler.cudagraph_mark_step_begin()
        loss, statistics = self._loss(batch.views, batch.classes, self.ranks.own(noise), warmth)
        loss.backward()
        total = loss.detach().clone()
        self.ranks.add_up([total, *statistics, *(p.grad for p in self.model.parameters() if p.grad is not None)])
        if statistics:
            self._move(statistics)
        schedule.descend(self.optimizer, epoch, index)
        return total

    def end_epoch(self, epoch: int) -> dict[str, float]:
        model = self.model.eval()
        splits = {"train_accuracy": self.probe, "validation_accuracy": self.validation}
        figures = {name: model.accuracy(*model.encode(s.views), s.classes) for name, s in splits.items() if len(s)}
        model.train()
        return figures

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"shapes": self.model.shapes, "classes": self.model.classes}, self.model.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
