"""A classifier's training step, in one process or shared between ranks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mdl_tools.compatibility import share_of
from mdl_tools.errors import require
from mdl_tools.patterns import count_patterns
from multiview.absence import present_at, with_stand_ins
from multiview.classifier import Classifier
from multiview.config import MultiviewConfig
from multiview.given import Encoders, given_in
from multiview.pattern_penalty import spectrum_nats
from multiview.schedule import Schedule
from multiview.seen_patterns import stored_patterns
from multiview.stepping import ScheduledTask
from multiview.views import TrainingViews, sources_of
from spectrum_core.data import Dataset, Split
from spectrum_core.devices import captured
from spectrum_core.run_loop import Goal
from spectrum_core.seeding import stream

TRAIN_CROSS_ENTROPY = "train_cross_entropy"  # in the history of a run to a fixed loss
COUNTING_BATCH = 4096  # samples whose latents are held at once, to count their patterns


def with_label_noise(labels: Tensor, fitted: Tensor, classes: int, share: float, seed: int) -> Tensor:
    """The labels as a run with --label-noise sees them: of the N `fitted` rows, round(share·N) have another class.

    That class is drawn uniformly. The splits are made before, from the true labels, and the validation and test labels
    stay true. With one seed, a larger share makes the same labels wrong in the same way, and some more.
    """
    if not share:
        return labels
    generator = stream(seed, "label noise")
    order = torch.randperm(len(fitted), generator=generator).to(labels.device)
    offsets = torch.randint(1, classes, (len(fitted),), generator=generator).to(labels.device)
    count = round(share * len(fitted))
    wrong, noisy = fitted.to(labels.device)[order[:count]], labels.clone()
    noisy[wrong] = (labels[wrong] + offsets[:count]) % classes
    return noisy


class Alone:
    """How a batch is shared between processes: here, it is not."""

    @property
    def rank(self) -> int:
        return 0

    def own(self, batch: Tensor) -> Tensor:
        """This process's rows of the batch."""
        return batch

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""

    def take_from_first(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by the first process's."""


class ClassifierTask(ScheduledTask):
    """Trains the whole model. `encoders` are modules to use in place of our own, as `Classifier` takes them."""

    kind = "classifier"

    def __init__(
        self,
        config: MultiviewConfig,
        dataset: Dataset,
        device: torch.device,
        ranks: Alone | None = None,
        encoders: Encoders | None = None,
    ) -> None:
        require(dataset.train.required_labels.max() > 0, "a classifier needs at least two classes")
        require(
            dataset.test is None or dataset.test.labels is not None,
            "the test split has no labels; add them, or leave it out",
        )
        fit, aside = (rows.to(device) for rows in dataset.train.divide(config.validation, config.seed))
        schedule, source = Schedule(config, fit), dataset.train.to(device)
        self.present = source.present
        sources = with_stand_ins(sources_of(source, config), self.present, fit)
        config.require_step_size(schedule.batch_size, len(sources))
        shapes = [tuple(view.shape[1:]) for view in sources]
        self.model = model = Classifier(config, shapes, dataset.classes, encoders).to(device).eval()
        super().__init__(schedule, model, {"shapes": model.shapes, "classes": model.classes})
        self.device, self.ranks = device, ranks or Alone()
        self.share = self.ranks.rank
        if ranks is None:
            model.regularizer.expect_whole_batches()
        for encoder in given_in(model):  # each process may have drawn its module's weights otherwise
            self.ranks.take_from_first(list(encoder.state_dict().values()))

        self.training_views = TrainingViews(config, dict(enumerate(sources)))
        self.labels = with_label_noise(
            source.required_labels, fit, len(dataset.classes), config.label_noise, config.seed
        )
        self.validation, self.probe = self.data[aside], self.data[schedule.start_rows()]
        self.validation_copies = None if dataset.validation_copies is None else dataset.validation_copies[aside.cpu()]
        model.prepare(self.data.views, fit, self.present)
        mu, _ = model.encode_unchecked(self.probe.views)
        model.regularizer.start(mu, self.probe.required_labels, stream(config.seed, "centres"), self.probe.present)
        model.train()

        on_gpu = device.type == "cuda"
        self.mixed = on_gpu and config.mixed_precision and torch.cuda.is_bf16_supported(including_emulation=False)
        self.batched = model.alike and (on_gpu if config.batch_encoders is None else config.batch_encoders)
        capture = config.capture and not given_in(model)  # a user's code need not compile to one graph
        self._loss = captured(self.loss, device, capture)
        self._move: Callable[[Sequence[Tensor]], None] = captured(
            model.regularizer.move, device, capture, continues=True
        )

    @property
    def data(self) -> Split:
        """The training samples' views, as they are now drawn."""
        return Split(self.training_views.current, self.labels, present=self.present)

    def loss(
        self,
        views: Sequence[Tensor],
        labels: Tensor,
        noise: Tensor,
        warmth: Tensor,
        present: Tensor | None = None,
        shown: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """This process's share of the batch's mean loss, and the statistics that move the prior.

        A sample's loss, in nats, is cross-entropy + warmth · (β · regularizer + pattern penalty · spectrum's length).
        The penalties are on the views that are `present`. The head sees those that view dropout has left, `shown`.
        """
        model, config = self.model, self.config
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            mu, sigma = model(views, self.batched)
        penalty, statistics = model.regularizer.assess(mu, sigma, labels, present)
        penalty = config.effective_beta * penalty
        if model.pattern_code is not None:
            penalty = penalty + model.pattern_penalty * spectrum_nats(model.pattern_code, mu, labels, config, present)
        logits = model.head.logits(mu, sigma, noise, shown)
        cross_entropy = functional.cross_entropy(
            logits, labels, reduction="none", label_smoothing=config.label_smoothing
        )
        return (cross_entropy + warmth * penalty).sum() / self.schedule.batch_size, statistics

    def backpropagate(self, epoch: int, index: int) -> tuple[Tensor, list[Tensor]]:
        schedule, ranks = self.schedule, self.ranks
        rows = ranks.own(schedule.batch(epoch, index))
        views = self.training_views.batch(epoch, rows, map(ranks.own, schedule.batches_after(epoch, index)))
        noise = torch.stack([schedule.noise(epoch, index, k) for k in range(len(views))], 1)
        warmth = torch.full((), schedule.warmth(epoch, index), device=self.device)
        shown = schedule.shown_to_head(epoch, index, self.present, len(views))
        cells = present_at(self.present, rows), None if shown is None else ranks.own(shown)
        loss, statistics = self._loss(views, self.labels[rows], ranks.own(noise), warmth, *cells)
        loss.backward()
        total, gradients = loss.detach().clone(), [p.grad for p in self.model.parameters() if p.grad is not None]
        ranks.add_up([total, *statistics, *gradients])
        return total, statistics

    def move_prior(self, statistics: Sequence[Tensor]) -> None:
        self._move(statistics)

    def end_epoch(self, epoch: int) -> dict[str, float]:
        model, figures = self.model.eval(), {}
        figures["train_accuracy"] = share_of(self._is_right(self.probe))
        is_right = self._is_right(self.validation)
        if self.validation_copies is not None:
            is_right = is_right[~self.validation_copies]
        if len(is_right):
            figures["validation_accuracy"] = share_of(is_right)
        if self.config.until_loss:
            figures[TRAIN_CROSS_ENTROPY] = self._training_cross_entropy()
        model.train()
        return figures

    def _is_right(self, samples: Split) -> Tensor:
        """bool [N], on the CPU."""
        if not len(samples):
            return torch.zeros(0, dtype=torch.bool)
        mu, sigma = self.model.encode_unchecked(samples.views, present=samples.present)
        return (self.model.head.likeliest_labels(mu, sigma, [samples.present])[0] == samples.required_labels).cpu()

    def _training_cross_entropy(self) -> float:
        """The mean of -ln p(label) over all samples that are trained on, with the probabilities that testing uses."""
        fitted = self.data[self.schedule.rows]
        mu, sigma = self.model.encode_unchecked(fitted.views)
        of_labels = self.model.head.label_probabilities(mu, sigma, fitted.required_labels, fitted.present)
        nats = -of_labels.clamp(min=torch.finfo(of_labels.dtype).tiny).log().mean()
        self.ranks.take_from_first([nats])  # every process must stop at the same epoch
        return float(nats)

    def final_patterns(self) -> dict[str, Tensor]:
        """For the last checkpoint: the patterns of the samples that were trained on, as `measure` counts them."""
        model, samples = self.model.eval(), Split(self.training_views.first, self.labels, present=self.present)
        parts = (samples[rows] for rows in self.schedule.rows.split(COUNTING_BATCH))
        latents = (model.encode_unchecked(part.views, present=part.present) for part in parts)
        spiking = torch.cat([model.head.latent.spiking(mu).flatten(1) for mu, _ in latents])
        return stored_patterns(count_patterns(spiking))

    @property
    def goal(self) -> Goal | None:
        return Goal(TRAIN_CROSS_ENTROPY, self.config.until_loss) if self.config.until_loss else None
