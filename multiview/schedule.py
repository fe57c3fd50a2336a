"""What each step of a run does, as a function of its number: its batch, its noise and its rates."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from multiview.absence import present_at, thinned
from multiview.config import MultiviewConfig
from spectrum_core.options import OWN
from spectrum_core.seeding import derived_seed, stream

START_SAMPLES = 2048  # the batch that places the prior
WARM_UP = 0.25  # of a run, but for the paper's: the learning rate and β rise over it
PAPER_RATE, PAPER_DECAY = 1e-4, 0.97  # the learning rate at the start, and its factor each epoch
PEAK_RATE = 3e-3
UNTIL_LOSS_RATE = 1e-3  # held constant, since a run to a fixed loss does not know its length
RESNET_PEAK_RATE = 1e-3  # also for a user's encoder. The usual one would undo a pretrained start
FINE_TUNING_PEAK_RATE = 5e-4  # of a pretrained ResNet18's body, in a tuned recipe

# A run has enough epochs for this many steps, so that small sets are fitted too, but keeps within these.
MODERN_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 600, 8, 40
FEWEST_EPOCHS_OF_SEVERAL_VIEWS = 6  # in a tuned recipe, which learns faster: each drawn view adds an encoder's time
PAPER_EPOCHS = 200
UNTIL_LOSS_STEPS = 10_000  # a run to a fixed loss gives up after as many, or after the paper's epochs if that is later


def epochs_of(config: MultiviewConfig, samples: int) -> int:
    """Those that were asked for, or else the recipe's for so many training samples."""
    if config.epochs:
        return config.epochs
    if config.until_loss:
        return max(math.ceil(UNTIL_LOSS_STEPS / math.ceil(samples / config.batch_size)), PAPER_EPOCHS)
    if config.recipe == "paper":
        return PAPER_EPOCHS
    enough = math.ceil(MODERN_STEPS * config.batch_size / samples)
    fewest = FEWEST_EPOCHS_OF_SEVERAL_VIEWS if config.tunes_cnn4 and len(config.view_names) > 1 else FEWEST_EPOCHS
    return min(max(enough, fewest), MOST_EPOCHS)


class Schedule:
    def __init__(self, config: MultiviewConfig, rows: Tensor) -> None:
        """`rows` are the samples that are trained on."""
        self.config, self.rows = config, rows
        self.batch_size = min(config.batch_size, len(rows))
        self.epochs = epochs_of(config, len(rows))
        self.steps_per_epoch = math.ceil(len(rows) / self.batch_size)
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

    def batches_after(self, epoch: int, index: int) -> Iterator[Tensor]:
        """The rest of the epoch's. Reading ahead stops there, so it never meets the reading for the epoch's figures."""
        return (self.batch(epoch, later) for later in range(index + 1, self.steps_per_epoch))

    def noise(self, epoch: int, index: int, view: int) -> Tensor:
        """Standard normal numbers [B, d], for the step's draw of one view's latents."""
        generator = stream(self.config.seed, "noise", epoch, index, view, device=self.rows.device)
        return torch.randn(self.batch_size, self.config.latent_dim, generator=generator, device=self.rows.device)

    def shown_to_head(self, epoch: int, index: int, present: Tensor | None, views: int) -> Tensor | None:
        """[B, K]: the views of a step's whole batch that are `present` in the data, and that view dropout leaves."""
        config, rows = self.config, self.batch(epoch, index)
        if not config.view_dropout:
            return present_at(present, rows)
        cells = rows.new_ones(len(rows), views, dtype=torch.bool) if present is None else present[rows]
        return thinned(cells, config.view_dropout, stream(config.seed, "view dropout", epoch, index))

    def seed_global_generators(self, *key: object) -> None:
        """For code that takes no generator, such as dropout. Its draws then depend on the seed and `key` alone."""
        seed, device = derived_seed(self.config.seed, *key), self.rows.device
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed_all(seed)  # `device` need not be the current one

    def _progress(self, epoch: int, index: int) -> float:
        """The share of the run that is done, at the middle of this step."""
        return (epoch + (index + 0.5) / self.steps_per_epoch) / self.epochs

    def warmth(self, epoch: int, index: int) -> float:
        """The share of their full weight that the penalties have. A run that may stop at any epoch has it all."""
        if self.config.recipe == "paper" or self.config.until_loss:
            return 1.0
        return min(1.0, self._progress(epoch, index) / WARM_UP)

    def learning_rate(self, epoch: int, index: int) -> float:
        """The paper's decays each epoch. The others rise in a line from 0 to their peak, and fall back to 0."""
        config = self.config
        rate = config.learning_rate or self._usual_rate()
        if config.until_loss:
            return rate
        if config.recipe == "paper":
            return rate * PAPER_DECAY**epoch
        progress = self._progress(epoch, index)
        rising, falling = progress / WARM_UP, (1 - progress) / (1 - WARM_UP)
        return rate * min(rising, falling)

    def _usual_rate(self) -> float:
        config = self.config
        if config.recipe == "paper":
            return PAPER_RATE
        if config.fine_tunes_resnet:
            return FINE_TUNING_PEAK_RATE
        if config.until_loss:
            return UNTIL_LOSS_RATE
        return RESNET_PEAK_RATE if config.encoder in ("resnet18", OWN) else PEAK_RATE

    def descend(self, optimizer: torch.optim.Optimizer, epoch: int, index: int) -> None:
        """Apply the gradients at this step's learning rate, and clear them."""
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate(epoch, index) * group.get("gain", 1.0)
        optimizer.step()
        optimizer.zero_grad()
