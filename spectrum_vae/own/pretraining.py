"""The first phase for a user's networks: they learn as a plain autoencoder, unless they are one already."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.observer import Observer
from spectrum_core.data import as_float
from spectrum_vae.own.fitting import BATCH, RAMP, codes_of, least_squares
from spectrum_vae.own.model import OwnKinds, OwnVAE
from spectrum_vae.passes import Reader, evenly_spaced
from spectrum_vae.phases import Phase
from spectrum_vae.subspace import Frame

RATE, STEP_SAMPLES = 3e-3, 128  # Adam's rate, and the samples in a step
JUDGED_SAMPLES = 2048  # evenly spaced: they give the code's spread, and say whether the networks are trained
TRAINED = 0.8  # networks count as trained if they explain this share of what as many principal axes do
OURS_ALONE = 1 / 3  # of the phase: a lone network of the user's rests, so that its untrained partner cannot harm it
LEAST_SCALE = 1e-3  # of the code's largest spread: for a value that never varies


class Pretraining:
    """Lowers the mean squared error. Only here do dropout and BatchNorm run in training mode."""

    def __init__(self, model: OwnVAE, samples: Tensor, frame: Frame, observer: Observer) -> None:
        self.model, self.samples, self.frame, self.observer = model, samples, frame, observer
        self.judged, self.reader = as_float(evenly_spaced(samples, JUDGED_SAMPLES)[:]), Reader(samples)
        self.trained: bool | None = None  # until it is judged
        encoder, kinds = model.encoder, model.decoder.kinds
        self.theirs = nn.ModuleList(model.networks.values())
        # Our decoders need kinds, which are not found yet. Until then a linear map stands in.
        self.readout = nn.Linear(encoder.space.size, model.architecture.size, device=samples.device)
        self.decode: nn.Module = kinds.path if isinstance(kinds, OwnKinds) else self.readout
        ours = [*self.readout.parameters(), *([] if encoder.is_own else encoder.network.parameters())]
        self.optimizer = torch.optim.Adam([{"params": ours}, {"params": list(self.theirs.parameters())}], fused=True)

    def _squared_error(self, x: Tensor) -> Tensor:
        """As a share of the samples' variance."""
        encoder = self.model.encoder
        return ((self.decode(encoder.code(x)) - x.flatten(1)) / encoder.scale).square().mean()

    @torch.no_grad()
    def start(self) -> None:
        if self.decode is self.readout:
            self.standardize()
            weight, bias = least_squares(codes_of(self.model.encoder, self.judged), self.judged.flatten(1))
            self.readout.load_state_dict({"weight": weight, "bias": bias})

    @torch.no_grad()
    def standardize(self) -> None:
        """Note where the codes lie now. That changes nothing in what the user's networks give each other."""
        space = self.model.encoder.space
        codes = space.restored(codes_of(self.model.encoder, self.judged)).flatten(1)
        spreads = codes.std(0, correction=0)
        space.mean.copy_(codes.mean(0))
        space.scale.copy_(spreads.clamp(min=LEAST_SCALE * (float(spreads.max()) or 1)))

    @torch.no_grad()
    def _judge(self) -> bool:
        encoder = self.model.encoder
        explained = 1 - sum(float(self._squared_error(x)) * len(x) for x in self.judged.split(BATCH)) / len(self.judged)
        missed_by_axes = self.frame.leading(encoder.space.size).split(self.judged)[1].mean()
        by_axes = 1 - float(missed_by_axes / encoder.scale**2) / self.model.architecture.size
        if explained < TRAINED * by_axes:
            return False
        self.observer.note(
            f"With your {' and '.join(self.model.networks)} as given, the code explains {explained:.0%} of the "
            "variance. So the kinds start from those very weights."
        )
        return True

    def _drawn(self, generator: torch.Generator) -> Tensor:
        return torch.randint(len(self.samples), (STEP_SAMPLES,), generator=generator)

    def step(
        self, phase: Phase, progress: float, generator: torch.Generator, upcoming: Iterable[torch.Generator] = ()
    ) -> Tensor:
        """The generators of the `upcoming` steps tell which samples to read ahead."""
        joins_at = 0.0 if len(self.theirs) > 1 else OURS_ALONE
        if self.trained is None and progress >= joins_at:
            self.trained = self._judge()
        learning = self.trained is False
        ours, theirs = self.optimizer.param_groups
        ours["lr"] = RATE * phase.pace(progress)
        theirs["lr"] = ours["lr"] * min(1.0, (progress - joins_at) / RAMP) if learning else 0.0

        batch = self.reader.take(self._drawn(generator), map(self._drawn, upcoming))
        torch.manual_seed(generator.initial_seed() + 1)  # dropout draws from the global generator
        for network in self.theirs:  # a frozen network keeps its BatchNorm's statistics too
            network.train(learning and any(p.requires_grad for p in network.parameters()))
        loss = self._squared_error(as_float(batch))
        self.theirs.eval()
        if loss.requires_grad:  # both networks may be frozen
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"trained": self.trained, "readout": self.readout.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trained = state["trained"]
        self.readout.load_state_dict(state["readout"])
        self.optimizer.load_state_dict(state["optimizer"])
