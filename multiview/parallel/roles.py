"""The paper's server and clients. Rank 0 is the server, and rank k + 1 the client of view k.

In a step the server sends the batch's rows and labels. A client answers with its latents, its
tables KL and ln t, its share of H, and its pattern penalty, which the server needs only to report the loss.
The server returns the latents' gradient, and the two attentions.
A client says once, at the start, which samples have its view. For the others its answer is all zeros.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from multiview.absence import (
    head_input,
    present_at,
    require_a_view_each,
    silenced,
    with_stand_ins,
)
from multiview.classifier import ENCODING_BATCH, latent_of, make_head, scale_rows
from multiview.config import MultiviewConfig
from multiview.encoders import Encoder, mu_and_sigma
from multiview.given import make_encoder
from multiview.parallel.group import talking
from multiview.pattern_penalty import new_pattern_code, spectrum_nats
from multiview.priors.couplings import make_coupling
from multiview.priors.gaussians import Gaussians, chooser
from multiview.priors.gpm import Rates, couple
from multiview.schedule import Schedule
from multiview.stepping import ScheduledTask
from multiview.views import TrainingViews
from spectrum_core.data.lazy import part_of
from spectrum_core.factories import ModuleSource
from spectrum_core.seeding import stream


class Link:
    """Messages to and from one peer, and a count of their bytes."""

    def __init__(self, peer: int, device: torch.device) -> None:
        self.peer, self.device, self.bytes = peer, device, 0

    def send(self, message: Tensor) -> None:
        with talking():
            distributed.send(message.detach().cpu().contiguous(), self.peer)
        self.bytes += message.nbytes

    def receive(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        message = torch.empty(shape, dtype=dtype)
        with talking():
            distributed.recv(message, self.peer)
        self.bytes += message.nbytes
        return message.to(self.device)


def _answer_widths(config: MultiviewConfig) -> list[int]:
    """A client's answer, for each sample: its latent, KL, ln t, its share of H, and its pattern penalty."""
    return [config.latent_dim, config.components, config.components, 1, 1]


def _reply_widths(config: MultiviewConfig) -> list[int]:
    """The server's reply, for each sample: the latent's gradient, and the attentions by KL and by density."""
    return [config.latent_dim, config.components, config.components]


class RoleTask(ScheduledTask):
    """What the server and the clients share: each trains some parts of the model, and counts the bytes of a step."""

    kind = "part"

    def __init__(
        self, schedule: Schedule, parts: dict[str, nn.Module], architecture: dict[str, Any], links: list[Link]
    ) -> None:
        super().__init__(schedule, nn.ModuleDict(parts).to(schedule.rows.device), architecture)
        self.links, self.rates, self.step_bytes = links, Rates(*schedule.config.rates), 0

    def step(self, epoch: int, index: int) -> Tensor:
        before = sum(link.bytes for link in self.links)
        loss = super().step(epoch, index)
        self.step_bytes = sum(link.bytes for link in self.links) - before
        return loss

    def end_epoch(self, epoch: int) -> dict[str, float]:
        return {"bytes_a_step": self.step_bytes}


class Server(RoleTask):
    """Holds the labels, the head and α."""

    def __init__(self, schedule: Schedule, labels: Tensor, classes: tuple[str, ...], links: list[Link]) -> None:
        config, views, self.labels = schedule.config, len(links), labels
        config.require_model_size(len(classes), views)
        config.require_step_size(schedule.batch_size, views)
        self.head = make_head(config, views, len(classes))
        self.coupling = make_coupling(len(classes), views, config.components, config.coupling_rank(len(classes), views))
        parts: dict[str, nn.Module] = {"head": self.head, "coupling": self.coupling}
        super().__init__(schedule, parts, {"views": views, "classes": classes}, links)
        present = self._gather(len(labels), dtype=torch.bool)
        require_a_view_each(present)
        self.present = None if present.all() else present
        self._choose_centres(len(classes))

    def _choose_centres(self, class_count: int) -> None:
        """For each centre, the clients send their least distances, and the server names the sample that it drew."""
        labels = self.labels[self.schedule.start_rows()]
        choose = chooser(labels, class_count, stream(self.config.seed, "centres"))
        self._tell(labels)
        for _ in range(self.config.components):
            self._tell(choose(self._gather(len(labels)).sum(1)))

    def _tell(self, message: Tensor) -> None:
        for link in self.links:
            link.send(message)

    def _gather(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A message from each client, with the views along axis 1."""
        return torch.stack([link.receive(*shape, dtype=dtype) for link in self.links], 1)

    def backpropagate(self, epoch: int, index: int) -> tuple[Tensor, list[Tensor]]:
        rows, widths = self.schedule.batch(epoch, index), _answer_widths(self.config)
        labels = self.labels[rows]
        self._tell(torch.stack([rows, labels]))
        latents, kl, log_t, entropy, pattern_penalty = self._gather(len(rows), sum(widths)).split(widths, 2)
        found, statistics = couple(self.coupling, kl, log_t, entropy.sum((1, 2)), labels, statistics=True)
        shown = self.schedule.shown_to_head(epoch, index, self.present, len(self.links))
        logits = self.head(head_input(latents.requires_grad_(), shown))
        cross_entropy = nn.functional.cross_entropy(logits, labels, label_smoothing=self.config.label_smoothing)
        cross_entropy.backward()
        assert latents.grad is not None
        replies = torch.cat([latents.grad, found.kl_attention, found.density_attention], 2)
        for link, reply in zip(self.links, replies.unbind(1), strict=True):
            link.send(reply)
        penalty = self.config.effective_beta * found.d_est + pattern_penalty.sum((1, 2))
        return cross_entropy + self.schedule.warmth(epoch, index) * penalty.mean(), statistics

    def move_prior(self, statistics: Sequence[Tensor]) -> None:
        self.coupling.move(statistics, self.rates.weights)


class Client(RoleTask):
    """Holds one view, its encoder, means, variances and pattern code. `present` is bool [N, 1], or None."""

    def __init__(
        self,
        schedule: Schedule,
        source: Tensor,
        view: int,
        views: int,
        classes: int,
        link: Link,
        given: ModuleSource | None = None,
        present: Tensor | None = None,
    ) -> None:
        config, self.view, self.views, self.link = schedule.config, view, views, link
        config.require_model_size(classes, views)
        self.present = present
        (source,) = with_stand_ins([source], present, schedule.rows, view)
        self.training_views = TrainingViews(config, {view: source})
        self.encoder = make_encoder(config, tuple(source.shape[1:]), view, given).eval()
        shape = (classes, 1, config.components, config.latent_dim)
        self.gaussians = Gaussians(shape, config.scale_for(views) if config.lossy else None, config.variance_floor)
        parts: dict[str, nn.Module] = {"encoder": self.encoder, "gaussians": self.gaussians}
        self.pattern_penalty = config.pattern_penalty_for(views)
        if self.pattern_penalty:
            parts["pattern"] = nn.ParameterDict({"code": new_pattern_code(config, classes, views=1)})
        super().__init__(schedule, parts, {"shape": self.encoder.shape}, [link])
        self.share = view
        (samples,) = self.training_views.current
        if isinstance(self.encoder, Encoder):
            self.encoder.prepare(part_of(samples, scale_rows(present, 0, schedule.rows)), config.weights)
        link.send(torch.ones(len(source), dtype=torch.bool) if present is None else present)
        self._place_centres(part_of(samples, schedule.start_rows()), classes)
        self.encoder.train()

    @torch.no_grad()
    def _place_centres(self, samples: Tensor, class_count: int) -> None:
        def ask_the_server(distances: Tensor) -> Tensor:
            self.link.send(distances)
            return self.link.receive(class_count, dtype=torch.long)

        mu = torch.cat([self._encode(batch)[0] for batch in samples.split(ENCODING_BATCH)])
        labels = self.link.receive(len(mu), dtype=torch.long)
        self.gaussians.start(mu, labels, ask_the_server, present_at(self.present, self.schedule.start_rows()))

    def _encode(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """μ and σ, each [B, 1, d]."""
        return mu_and_sigma(self.encoder(samples)[:, None], self.config.least_sigma)

    def backpropagate(self, epoch: int, index: int) -> tuple[Tensor, list[Tensor]]:
        """A client never sees the loss. It returns a stand-in that has the loss's gradient in this client's weights.

        That follows from ∂D_var / ∂KL[k, j] = γ[k, j] and ∂D_prod / ∂ln t[k, j] = -β[k, j].
        """
        rows, labels = self.link.receive(2, self.schedule.batch_size, dtype=torch.long)
        upcoming = self.schedule.batches_after(epoch, index)  # the server's schedule is the same
        mu, sigma = self._encode(*self.training_views.batch(epoch, rows, upcoming))
        present, noise = present_at(self.present, rows), self.schedule.noise(epoch, index, self.view)[:, None]
        latents = silenced(latent_of(self.config).drawn(mu, sigma, noise), present)
        kl, log_t, entropy = self.gaussians.tables(mu, sigma, labels, present)
        pattern_penalty = torch.zeros_like(entropy)
        if self.pattern_penalty:
            code = self.trained.get_parameter("pattern.code")
            pattern_penalty = self.pattern_penalty * spectrum_nats(code, mu, labels, self.config, present)
        self.link.send(torch.cat([latents, kl, log_t, entropy[:, None, None], pattern_penalty[:, None, None]], 2))
        widths = _reply_widths(self.config)
        gradient, kl_attention, density_attention = self.link.receive(len(rows), 1, sum(widths)).split(widths, 2)
        d_est = ((kl_attention * kl - density_attention * log_t).sum((1, 2)) - entropy) / 2
        penalty = self.config.effective_beta * d_est + pattern_penalty
        stand_in = (gradient * latents).sum() + self.schedule.warmth(epoch, index) * penalty.mean()
        stand_in.backward()
        return stand_in, self.gaussians.statistics(mu, sigma, labels, kl_attention, density_attention, present)

    def move_prior(self, statistics: Sequence[Tensor]) -> None:
        rates = self.rates.means, self.rates.variances
        self.gaussians.move(statistics, rates, self.config.prior_noise, (self.view, self.views))
