"""Training the encoder network and the decoder network as an autoencoder, on top of the kinds' finished affine maps."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from spectrum_core.data import as_float
from spectrum_core.devices import captured
from spectrum_vae.neural.first_kinds import are_few_rows
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.passes import Reader

SAMPLES = 128  # in a step
NOISE = 1 / 16  # σ, as a share of ε. It stands for the rounding of the values in a file
NETWORK_RATE, DIRECT_RATE = 3e-3, 0.003  # Adam's. The second is for a whole row of the linear path
RAMP = 0.03  # of the phase: Adam's first steps are as large as its rate, and would shake the trained trunk
GATE_WEIGHT = 3.0  # on the gates' cross-entropy


class Refining:
    """Lowers, in nats,  ‖x - x̂‖² / 2σ² + Σ_k ½ ln(1 + v_k / σ²) + the gates' cross-entropy against the kinds.

    x̂ is decoded from a sample's values with noise of deviation σ, and v_k is the variance of value k. So the first two
    terms are the distortion and the rate of a Gaussian channel.
    """

    def __init__(self, model: NeuralVAE, samples: Tensor, capture: bool) -> None:
        self.model, self.samples, self.reader = model, samples, Reader(samples)
        self.noise = NOISE * model.epsilon
        encoder, refiner = model.encoder, model.decoder.kinds.refiner
        assert refiner is not None
        self.refiner = refiner
        networks = nn.ModuleList([encoder.trunk, encoder.gates, encoder.values, refiner])
        groups = [networks.parameters(), encoder.direct.parameters()]
        learning = networks[1:] if are_few_rows(samples) else networks
        self.learning = [*learning.parameters(), *encoder.direct.parameters()]
        self.rates = NETWORK_RATE, DIRECT_RATE / math.sqrt(model.architecture.leading)
        self.optimizer = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.99), fused=True)
        self._step_loss = captured(self.loss, samples.device, capture)

    @torch.no_grad()
    def start(self) -> None:
        """The encoder starts as the projection on each kind's axes, and the decoder network starts silent."""
        encoder, kinds, arch = self.model.encoder, self.model.decoder.kinds, self.model.architecture
        first, second = kinds.reflections()
        axes = torch.eye(arch.kind_dim, arch.span, device=first.device) - first[:, :, : arch.kind_dim].mT @ second
        encoder.axes.copy_(kinds.basis[:, : arch.leading])
        encoder.direct.weight.copy_(axes.flatten(0, 1)[:, : arch.leading])
        encoder.direct.bias.copy_(-(axes @ kinds.centres[:, :, None]).flatten() / encoder.scale)
        self.refiner.units.copy_(encoder.scale * torch.tensor([math.sqrt(arch.size) / 4, 1.0], device=first.device))

    def loss(self, x: Tensor, kinds: Tensor, noise: Tensor) -> Tensor:
        scores, values = self.model.encoder(x)
        values = values.take_along_dim(kinds[:, None, None], 1)[:, 0]
        misses = self.model.decoder.kinds.from_code(values + self.noise * noise, kinds, clipped=False) - x
        if x.ndim == 4:  # the decoder clips pixels, so it is no error to overshoot black or white
            misses = misses.masked_fill(((x <= 0) & (misses < 0)) | ((x >= 1) & (misses > 0)), 0)
        distortion = misses.square().flatten(1).sum(1).mean() / (2 * self.noise**2)
        rate = torch.log1p(values.square().mean(0) / self.noise**2).sum() / 2
        return distortion + rate + GATE_WEIGHT * nn.functional.cross_entropy(scores, kinds)

    def _drawn(self, generator: torch.Generator) -> Tensor:
        return torch.randint(len(self.samples), (SAMPLES,), generator=generator)

    def step(
        self, kinds: Tensor, progress: float, generator: torch.Generator, upcoming: Iterable[torch.Generator] = ()
    ) -> Tensor:
        """`kinds` [N] are the samples'. The generators of the `upcoming` steps tell which samples to read ahead."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * min(progress / RAMP, 1, 2 * (1 - progress))
        rows = self._drawn(generator)
        x = as_float(self.reader.take(rows, map(self._drawn, upcoming)))
        noise = torch.randn(SAMPLES, self.model.architecture.kind_dim, generator=generator).to(x.device)
        self.model.zero_grad()
        loss = self._step_loss(x, kinds[rows.to(x.device)], noise)
        loss.backward(inputs=self.learning)
        self.optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
