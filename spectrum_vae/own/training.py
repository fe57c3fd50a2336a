"""The neural VAE's training, with a user's encoder, decoder or both."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_core.data import Split, as_float
from spectrum_core.factories import copy_of
from spectrum_core.options import NETWORKS
from spectrum_vae.neural import training
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.neural.training import KIND_DIM, NeuralTask
from spectrum_vae.options import VAEConfig
from spectrum_vae.own.fitting import OwnFit
from spectrum_vae.own.model import OwnVAE, misfit
from spectrum_vae.own.pretraining import Pretraining
from spectrum_vae.own_networks import (
    TRIAL_SAMPLES,
    Sources,
    checked_codes,
    checked_outputs,
    require_no_kept_state,
    taken_in,
)
from spectrum_vae.phases import Phase
from spectrum_vae.subspace import Frame


class OwnTask(NeuralTask):
    """Before the "neighbours" phase comes one more, "autoencoder". Their weights are never drawn anew.

    The "neighbours" and "values" phases train only our layers on the code.
    """

    fit_type = OwnFit
    model: OwnVAE

    def __init__(
        self, config: VAEConfig, split: Split, device: torch.device, observer: Observer, sources: Sources, **given: Any
    ) -> None:
        shape, code_dim = tuple(split.samples.shape[1:]), config.kind_dim or KIND_DIM
        self.networks = {
            role: taken_in(s, role, shape, code_dim, config.seed).to(device) for role, s in sources.items()
        }
        torch.manual_seed(config.seed)  # a lazy layer draws its weights when it is first run
        trial = as_float(split.samples[:TRIAL_SAMPLES]).to(device)
        if "encoder" in sources:
            codes = checked_codes(self.networks["encoder"], trial)
        else:
            codes = torch.zeros(TRIAL_SAMPLES, code_dim, device=device)
        self.code_shape = tuple(codes.shape[1:])
        modules = [sources[role] for role in NETWORKS if isinstance(sources.get(role), nn.Module)]
        if len(modules) == len(NETWORKS):  # they may share a part, which our separate copies do not
            with torch.random.fork_rng(devices=[]):
                encoder, decoder = copy_of(nn.ModuleList(modules)).float().eval().to(device)  # type: ignore[arg-type]
                require_no_kept_state(encoder, decoder, trial)
        if "decoder" in sources:
            hint = "" if "encoder" in sources else " (--kind-dim sets that size)"
            checked_outputs(self.networks["decoder"], codes, shape, hint)
            require(
                config.kind_dim in (None, codes[0].numel()),
                f"--kind-dim is {config.kind_dim}, and your code has {codes[0].numel()} values; leave it out",
            )
        super().__init__(config, split, device, observer, **given)

    @staticmethod
    def plan(config: VAEConfig, trains_box: bool, samples: int) -> list[Phase]:
        phases = training.plan(config, trains_box, samples)
        phases.insert(int(trains_box), Phase("autoencoder", 0, config.epochs))
        return phases

    def _own_dim(self, available: int) -> int:
        if "decoder" not in self.networks:
            return super()._own_dim(available)
        size = math.prod(self.code_shape)
        require(size <= available, f"your code has {size} values, and here it can have at most {available}")
        return size

    def _architecture(self, width: int) -> Architecture:
        architecture = replace(super()._architecture(width), code_shape=self.code_shape)
        return replace(architecture, lengths=(width,)) if "decoder" in self.networks else architecture

    def _new_model(self, architecture: Architecture) -> OwnVAE:
        return OwnVAE(architecture, **self.networks)

    def _build(self, frame: Frame) -> None:
        super()._build(frame)
        self.pretraining = Pretraining(self.model, self.samples, frame, self.observer)
        self.pretraining.start()

    def step(self, epoch: int, index: int) -> Tensor:
        phase, own_epoch = self.schedule[epoch]
        if phase.name != "autoencoder":
            return super().step(epoch, index)
        progress = phase.progress(own_epoch + index / self.steps_per_epoch)
        streams = self._streams(phase.name, own_epoch, index)
        return self.pretraining.step(phase, progress, next(streams), upcoming=streams)

    def end_epoch(self, epoch: int) -> dict[str, float]:
        phase, own_epoch = self.schedule[epoch]
        if phase.name != "autoencoder":
            return super().end_epoch(epoch)
        if own_epoch + 1 == phase.end:
            self.pretraining.standardize()
        return {}

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        architecture, weights = super().export()
        if all(weight.isfinite().all() for weight in weights.values()):  # or else the run loop says that it diverged
            weights |= {f"{role}_witness": self.model.witness(role) for role in self.networks}
        return architecture, weights

    def state_dict(self) -> dict[str, Any]:
        witnesses = {role: self.model.witness(role) for role in self.networks}
        return super().state_dict() | {"pretraining": self.pretraining.state_dict(), "witnesses": witnesses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            super().load_state_dict(state)
        except (RuntimeError, ValueError):
            raise misfit(self.networks) from None
        self.model.require_witnesses(state["witnesses"])
        self.pretraining.load_state_dict(state["pretraining"])
