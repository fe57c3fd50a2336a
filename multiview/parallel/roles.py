"""The paper's server and clients. Rank 0 is the server, and rank k + 1 the client of view k.

In a step the server sends the batch's rows and labels. A client answers with its latents, its
tables KL and ln t, and its share of H. The server returns the latents' gradient, γ and β.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from multiview.classifier import latent_of, make_head
from multiview.encoders import Encoder, mu_and_sigma
from multiview.parallel.group import talking
from multiview.priors import make_gpm
from multiview.priors.gaussians import Gaussians, chooser
from multiview.priors.gpm import couple
from multiview.schedule import Schedule
from multiview.views import view_of
from spectrum_core.seeding import derived_seed, stream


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


class RoleTask:
    """What the server and the clients share as tasks of the run loop."""

    kind = "part"

    def __init__(self, schedule: Schedule, parts: dict[str, nn.Module], architecture: dict[str, Any]) -> None:
        self.schedule, self.config, self.architecture = schedule, schedule.config, architecture
        self.epochs, self.steps_per_epoch = schedule.epochs, schedule.steps_per_epoch
        self.parts = nn.ModuleDict(parts).to(schedule.rows.device)
        self.optimizer = schedule.optimizer(self.parts.parameters())
        self.step_bytes = 0

    def end_epoch(self, epoch: int) -> dict[str, float]:
        return {"bytes_a_step": self.step_bytes}

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return self.architecture, self.parts.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.parts.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.parts.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


class Server(RoleTask):
    """Holds the labels, the head and α."""

    def __init__(self, schedule: Schedule, labels: Tensor, classes: tuple[str, ...], links: list[Link]) -> None:
        config, self.labels, self.links = schedule.config, labels, links
        self.head = make_head(config, len(links), len(classes))
        self.coupling = make_gpm(config, len(classes), len(links)).coupling
        super().__init__(
            schedule,
            {"head": self.head, "coupling": self.coupling},
            {"views": len(links), "classes": classes},
        )
        start = labels[schedule.start_rows()]
        choose = chooser(start, len(classes), stream(config.seed, "centres"))
        self._tell(start)
        for _ in range(config.components):
            self._tell(choose(torch.stack([link.receive(len(start)) for link in links], 1).sum(1)))

    def _tell(self, message: Tensor) -> None:
        for link in self.links:
            link.send(message)

    def step(self, epoch: int, index: int) -> Tensor:
        config, before = self.config, sum(link.bytes for link in self.links)
        rows = self.schedule.batch(epoch, index)
        labels, sizes = self.labels[rows], [config.latent_dim, config.components, config.components, 1]
        self._tell(torch.stack([rows, labels]))
        answers = torch.stack([link.receive(len(rows), sum(sizes)) for link in self.links], 1)
        latents, kl, log_t, entropy = answers.split(sizes, 2)
        found, statistics = couple(self.coupling, kl, log_t, entropy.sum((1, 2)), labels, statistics=True)
        loss = nn.functional.cross_entropy(self.head(latents.requires_grad_().flatten(1)), labels)
        loss.backward()
        assert latents.grad is not None
        for link, reply in zip(
            self.links, torch.cat([latents.grad, found.gamma, found.beta], 2).unbind(1), strict=True
        ):
            link.send(reply)
        self.coupling.move(statistics, config.rates[2])
        self.schedule.descend(self.optimizer, epoch, index)
        self.step_bytes = sum(link.bytes for link in self.links) - before
        return loss + config.effective_beta * self.schedule.warmth(epoch, index) * found.d_est.mean()


class Client(RoleTask):
    """Holds one view, its encoder, and that view's means and variances."""

    def __init__(self, schedule: Schedule, source: Tensor, view: int, views: int, classes: int, link: Link) -> None:
        config, self.source, self.view, self.views, self.link = schedule.config, source, view, views, link
        self.samples, self.drawn_for = view_of(source, config, view, "train"), 0
        self.encoder = Encoder(config, tuple(source.shape[1:]), view).eval()
        shape = (classes, 1, config.components, config.latent_dim)
        self.gaussians = Gaussians(shape, config.scale_for(views) if config.lossy else None, config.variance_floor)
        super().__init__(
            schedule, {"encoder": self.encoder, "gaussians": self.gaussians}, {"shape": self.encoder.shape}
        )
        self.encoder.prepare(self.samples[schedule.rows], config.weights)

        def choose(distances: Tensor) -> Tensor:
            link.send(distances)
            return link.receive(classes, dtype=torch.long)

        with torch.no_grad():
            mu = torch.cat([self._encode(rows)[0] for rows in schedule.start_rows().split(256)])
        self.gaussians.start(mu, link.receive(len(mu), dtype=torch.long), choose)
        self.encoder.train()

    def _encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return mu_and_sigma(self.encoder(self.samples[rows])[:, None], self.config.least_sigma)

    def step(self, epoch: int, index: int) -> Tensor:
        config, schedule, before = self.config, self.schedule, self.link.bytes
        if config.fresh_views and self.drawn_for != epoch:
            self.samples, self.drawn_for = view_of(self.source, config, self.view, epoch), epoch
        if config.prior_noise:
            torch.manual_seed(derived_seed(config.seed, "prior", epoch, index))
        rows, labels = self.link.receive(2, schedule.batch_size, dtype=torch.long)
        mu, sigma = self._encode(rows)
        latents = latent_of(mu, sigma, schedule.noise(epoch, index, self.view)[:, None], config)
        kl, log_t, entropy = self.gaussians.tables(mu, sigma, labels)
        self.link.send(torch.cat([latents, kl, log_t, entropy[:, None, None]], 2))
        sizes = [config.latent_dim, config.components, config.components]
        gradient, gamma, beta = self.link.receive(len(rows), 1, sum(sizes)).split(sizes, 2)
        # This has the gradient of the whole loss, in this client's weights.
        d_est = ((gamma * kl - beta * log_t).sum((1, 2)) - entropy).mean() / 2
        stand_in = (gradient * latents).sum() + config.effective_beta * schedule.warmth(epoch, index) * d_est
        stand_in.backward()
        statistics = self.gaussians.statistics(mu, sigma, labels, gamma, beta)
        self.gaussians.move(statistics, config.rates, config.prior_noise, (self.view, self.views))
        schedule.descend(self.optimizer, epoch, index)
        self.step_bytes = self.link.bytes - before
        return stand_in
