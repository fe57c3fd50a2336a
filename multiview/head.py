"""The classifier's head: one linear layer on a draw of the latents, and its prediction from several draws."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from multiview.absence import head_input, present_at
from multiview.draws import Seeds, noises_by_run
from spectrum_core.devices import full_precision
from spectrum_core.seeding import stream
from spectrum_vae.spiking import spike

TEST_DRAWS = 5  # testing averages the class probabilities of as many draws, as the paper does
GATE_SHARPNESS = 2.0  # of the sigmoid that stands in for a gate in the gradient


@dataclass(frozen=True)
class Latent:
    """How the head sees the Gaussians N(μ, σ²) that the encoders give."""

    seen_as: Literal["spectrum", "gaussian", "patterns"]
    threshold: float  # a
    bound: float  # b

    def drawn(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        """One draw u = μ + σ·noise: spike(u) for spectra, and u itself for the paper's Gaussian latents.

        A head on patterns sees the gates [μ ≥ a], with a sigmoid's gradient. They are noisy in training alone.
        """
        if self.seen_as == "patterns":
            above = mu + noise / GATE_SHARPNESS - self.threshold
            soft = torch.sigmoid(GATE_SHARPNESS * above)
            return (above >= 0).to(soft.dtype) + (soft - soft.detach())
        u = mu + sigma * noise
        return self.spectra(u) if self.seen_as == "spectrum" else u

    def spectra(self, u: Tensor) -> Tensor:
        return spike(u, self.threshold, self.bound)

    def spiking(self, mu: Tensor) -> Tensor:
        """bool [N, K, d], on the CPU: which dimensions of μ spike."""
        return (mu >= self.threshold).cpu()


class Verdicts(NamedTuple):
    labels: Tensor  # [N], the likeliest
    confidence: Tensor  # [N], their probabilities


class Head(nn.Linear):
    """From latents [N, K, d] to C classes. `present` is bool [N, K], or None where every sample has every view."""

    def __init__(self, latent: Latent, width: int, classes: int, seed: int) -> None:
        self.seed = seed
        super().__init__(width, classes)
        self.latent = latent

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight, generator=stream(self.seed, "head"))
        nn.init.zeros_(self.bias)

    def logits(self, mu: Tensor, sigma: Tensor, noise: Tensor, present: Tensor | None = None) -> Tensor:
        """[B, C], of the one draw that standard normal `noise` [B, K, d] gives."""
        return self(head_input(self.latent.drawn(mu, sigma, noise), present))

    @torch.no_grad()
    @full_precision()
    def drawn_labels(self, mu: Tensor, sigma: Tensor, count: int, present: Tensor | None = None) -> Tensor:
        """The label [count, N] that each of `count` seeded draws gives by itself."""
        labels = torch.empty(count, len(mu), dtype=torch.long, device=mu.device)
        for rows, latents in self._drawn_latents(mu, sigma, count, None):
            cells = present_at(present, rows)
            labels[:, rows] = torch.stack([self._probabilities_of(drawn, cells).argmax(1) for drawn in latents])
        return labels

    def _drawn_latents(
        self, mu: Tensor, sigma: Tensor, count: int, seeds: Seeds | None
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Runs of the samples, each with what the head sees of its `count` draws."""
        widest = max(self.out_features, self.in_features)
        is_noisy = self.latent.seen_as != "patterns"  # a head on patterns is tested without noise
        for rows, noises in noises_by_run(mu.shape, count, seeds, widest):
            rows = rows.to(mu.device)
            yield rows, [self.latent.drawn(mu[rows], sigma[rows], noise.to(mu) * is_noisy) for noise in noises]

    def _probabilities_of(self, latents: Tensor, present: Tensor | None) -> Tensor:
        return self(head_input(latents, present)).softmax(1)

    @torch.no_grad()
    @full_precision()
    def _tested(
        self,
        mu: Tensor,
        sigma: Tensor,
        choices: Sequence[Tensor | None],
        seeds: Seeds | None,
        keep: Callable[[Tensor, Tensor], Tensor],
    ) -> list[Tensor]:
        """What `keep(probabilities, rows)` keeps of the mean of the test draws, under each choice of `present`."""
        kept: list[list[Tensor]] = [[] for _ in choices]
        order = [torch.zeros(0, dtype=torch.long, device=mu.device)]
        for rows, latents in self._drawn_latents(mu, sigma, TEST_DRAWS, seeds):
            order.append(rows)
            for parts, present in zip(kept, choices, strict=True):
                draws = (self._probabilities_of(drawn, present_at(present, rows)) for drawn in latents)
                parts.append(keep(functools.reduce(Tensor.add_, draws) / TEST_DRAWS, rows))
        of_no_sample = keep(mu.new_empty(0, self.out_features), order[0])  # gives the shape, where there are none
        in_order = torch.cat(order).argsort()
        return [torch.cat([of_no_sample, *parts])[in_order] for parts in kept]

    def likeliest_labels(
        self, mu: Tensor, sigma: Tensor, choices: Sequence[Tensor | None], seeds: Seeds | None = None
    ) -> list[Tensor]:
        """The labels [N] of latents, under each of several choices of `present`. They share their draws."""
        return self._tested(mu, sigma, choices, seeds, lambda probabilities, _: probabilities.argmax(1))

    def verdicts(self, mu: Tensor, sigma: Tensor, present: Tensor | None, seeds: Seeds | None) -> Verdicts:
        """The largest of each sample's `mean_probabilities`, without holding those of all classes."""

        def best(probabilities: Tensor, _: Tensor) -> Tensor:
            confidence, labels = probabilities.max(1)
            return torch.stack([labels.to(confidence), confidence], 1)

        labels, confidence = self._tested(mu, sigma, [present], seeds, best)[0].unbind(1)
        return Verdicts(labels.long(), confidence)

    def mean_probabilities(
        self, mu: Tensor, sigma: Tensor, present: Tensor | None = None, seeds: Seeds | None = None
    ) -> Tensor:
        """The class probabilities [N, C] of latents."""
        return self._tested(mu, sigma, [present], seeds, lambda probabilities, _: probabilities)[0]

    def label_probabilities(self, mu: Tensor, sigma: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        """[N]: `mean_probabilities` of each sample's own label, without holding those of all classes."""
        return self._tested(mu, sigma, [present], None, lambda p, rows: p.gather(1, labels[rows, None])[:, 0])[0]
