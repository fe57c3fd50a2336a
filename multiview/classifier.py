"""The K-view classifier: an encoder for each view, and one linear layer on their latents."""

import os
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from multiview.config import MultiviewConfig
from multiview.encoders import Encoder, mu_and_sigma
from multiview.priors import make_regularizer
from spectrum_core.checkpoint import Checkpoint, load_checkpoint, restore_weights
from spectrum_core.seeding import stream
from spectrum_vae.spiking import spike

TEST_DRAWS = 5
GATE_SHARPNESS = 2.0
CODE_GAIN = 10.0  # lets the code's logits move further than Adam's steps would take them


def latent_of(mu: Tensor, sigma: Tensor, noise: Tensor, config: MultiviewConfig) -> Tensor:
    """What the head sees of one draw. A head on patterns sees μ alone, so zero noise, when tested."""
    if config.head == "patterns":
        above = mu + noise / GATE_SHARPNESS - config.threshold
        soft = torch.sigmoid(GATE_SHARPNESS * above)
        return (above >= 0).to(soft.dtype) + (soft - soft.detach())
    u = mu + sigma * noise
    return spike(u, config.threshold, config.bound) if config.latent == "spectrum" else u


def make_head(config: MultiviewConfig, views: int, classes: int) -> nn.Linear:
    head = nn.utils.skip_init(nn.Linear, views * config.latent_dim, classes)
    nn.init.xavier_uniform_(head.weight, generator=stream(config.seed, "head"))
    nn.init.zeros_(head.bias)
    return head


class Classifier(nn.Module):
    """Takes a list of K views, each images [N, C, H, W] in [0, 1] or features [N, F]."""

    def __init__(self, config: MultiviewConfig, shapes: Sequence[tuple[int, ...]], classes: Sequence[str]) -> None:
        super().__init__()
        self.config, self.shapes, self.classes = config, list(shapes), tuple(classes)
        self.encoders = nn.ModuleList(Encoder(config, shape, k) for k, shape in enumerate(shapes))
        self.head = make_head(config, len(shapes), len(classes))
        self.regularizer = make_regularizer(config, len(classes), len(shapes))
        code = torch.zeros(len(classes), len(shapes), config.latent_dim)
        self.pattern_code = nn.Parameter(code) if config.pattern_penalty else None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Classifier":
        model = cls(MultiviewConfig.from_values(checkpoint.config), **checkpoint.architecture)
        restore_weights(model, checkpoint.weights)
        return model.eval()

    @torch.no_grad()
    def prepare(self, views: Sequence[Tensor], rows: Tensor) -> None:
        for encoder, view in zip(self.encoders, views, strict=True):
            cast(Encoder, encoder).prepare(view[rows], self.config.weights)

    @property
    def alike(self) -> bool:
        """Whether the encoders can run as one batched computation. BatchNorm's state rules it out."""
        return len(set(self.shapes)) == 1 and self.config.encoder != "resnet18"

    def forward(self, views: Sequence[Tensor], batched: bool = False) -> tuple[Tensor, Tensor]:
        """μ and σ, each [B, K, d]."""
        return mu_and_sigma(self._outputs(views, batched), self.config.least_sigma)

    def _outputs(self, views: Sequence[Tensor], batched: bool) -> Tensor:
        if not batched:
            return torch.stack([e(v) for e, v in zip(self.encoders, views, strict=True)], 1)
        states = [dict(e.named_parameters()) | dict(e.named_buffers()) for e in self.encoders]
        stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}

        def one(state: dict[str, Tensor], view: Tensor) -> Tensor:
            return torch.func.functional_call(self.encoders[0], state, (view, False))

        return torch.vmap(one, out_dims=1)(stacked, torch.stack(list(views)))

    def logits(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        return self.head(latent_of(mu, sigma, noise, self.config).flatten(1))

    def pattern_nats(self, mu: Tensor, labels: Tensor) -> Tensor:
        """The length [B] of the softened pattern, in a learned code of independent gates for each class."""
        assert self.pattern_code is not None
        gates = torch.sigmoid(GATE_SHARPNESS * (mu - self.config.threshold))
        logits = CODE_GAIN * self.pattern_code[labels]
        return (nn.functional.softplus(logits) - gates * logits).sum((1, 2))

    @torch.no_grad()
    def encode(self, views: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """μ and σ [N, K, d] of any number of samples, without gradients."""
        found = [tuple(view.shape[1:]) for view in views]
        require(found == self.shapes, f"the model takes a list of views of shapes {self.shapes}, got {found}")
        batches = zip(*(view.split(256) for view in views), strict=True)
        parts = [self([view.to(self.head.weight.device) for view in batch]) for batch in batches]
        return torch.cat([mu for mu, _ in parts]), torch.cat([sigma for _, sigma in parts])

    @torch.no_grad()
    def draws(self, mu: Tensor, sigma: Tensor, count: int = TEST_DRAWS) -> Tensor:
        """Class probabilities [count, N, C] of seeded draws."""
        generator, noisy = stream("test draws"), self.config.head == "latents"
        noises = (torch.randn(mu.shape, generator=generator).to(mu) * noisy for _ in range(count))
        return torch.stack([self.logits(mu, sigma, noise).softmax(1) for noise in noises])

    def probabilities(self, views: Sequence[Tensor]) -> Tensor:
        """[N, C], the mean of five draws."""
        return self.draws(*self.encode(views)).mean(0)

    def predict(self, views: Sequence[Tensor]) -> Tensor:
        """[N] indices into `classes`."""
        return self.probabilities(views).argmax(1)

    def accuracy(self, mu: Tensor, sigma: Tensor, labels: Tensor) -> float:
        return int((self.draws(mu, sigma).mean(0).argmax(1) == labels).sum()) / len(labels)


def load(path: str | os.PathLike[str]) -> Classifier:
    """The classifier in a checkpoint, on the CPU and in eval mode."""
    return Classifier.from_checkpoint(load_checkpoint(path, "classifier"))
