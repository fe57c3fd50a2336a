"""Training a Spectrum VAE for its worst sample and its certified bits. docs/vae.md gives the method."""

import math
from typing import Any

import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.patterns import count_patterns
from spectrum_core.checkpoint import restore_weights
from spectrum_core.data import Split
from spectrum_core.devices import captured
from spectrum_core.run_loop import Observer
from spectrum_vae.box import codebook
from spectrum_vae.box.conv_path import ConvPath, PathNorm
from spectrum_vae.box.model import Architecture, SpectrumVAE
from spectrum_vae.box.objective import BoxFit
from spectrum_vae.measurement import describe, reconstruct
from spectrum_vae.options import VAEConfig
from spectrum_vae.subspace import Frame, mean_and_radius, principal_frame

HARDEST, BATCH = 512, 128  # an epoch's samples, and the worst of those that a step trains on
SEARCH_SHARE = 0.6  # of the epochs: these hold out the validation samples, to choose the margin
MARGINS = 0.6, 0.997  # its range, in units of ε/2


class VAETask:
    """Cycles of the learning rate: one to choose the margin, one on all samples, and one to add a conv path."""

    kind, steps_per_epoch = "vae", 40

    def __init__(self, config: VAEConfig, split: Split, device: torch.device, observer: Observer) -> None:
        self.config, self.observer, self.samples = config, observer, split.samples.to(device)
        require(
            config.decoder == "affine" or self.samples.ndim == 4,
            "--decoder conv needs images; for features, use --decoder affine",
        )
        self.fit_rows, self.validation_rows = (r.to(device) for r in split.divide(config.validation, config.seed))
        self.search_epochs = int(SEARCH_SHARE * config.epochs) if len(self.validation_rows) else 0
        self.epochs = config.epochs + (config.epochs - self.search_epochs) * (config.decoder == "conv")
        radius = mean_and_radius(self.samples)[1]
        require(
            1e-15 < radius < 1e15,
            f"the samples lie {radius:.3g} from their mean; they must differ, within float32",
        )
        self.epsilon = config.epsilon or float(f"{0.75 * radius:.2g}")
        self.tolerance = self.epsilon / 2
        observer.note(f"ε = {self.epsilon:g}" + ("" if config.epsilon else ", chosen for this data (see --epsilon)"))

        torch.manual_seed(config.seed)
        # Few samples span only themselves, so axes found without the validation ones could never cover those.
        plenty = len(self.fit_rows) >= 4 * self.samples[0].numel()
        frame = principal_frame(self.samples[self.fit_rows] if plenty else self.samples)
        available = frame.axes.shape[1]
        needed = min(available, max(1, int((frame.worst_residuals(self.samples) > self.tolerance / 2).sum())))
        self.latent_dim = config.latent_dim or max(needed, min(config.patterns, available))
        require(self.latent_dim <= available, f"--latent-dim can be at most {available} for this data")
        observer.note(f"{self.latent_dim} latent dimensions")
        self._enter(Frame(frame.mean, frame.axes[:, : max(needed, self.latent_dim)].clone()))
        self.best: SpectrumVAE | None = None
        self.box = BoxFit(self.coordinates, self.latent_dim, config).to(device)
        self.margin, self.errors = MARGINS[1], self._all_errors()
        self._start_optimizer()

    def _enter(self, frame: Frame) -> None:
        self.frame = frame
        self.coordinates, self.missed = frame.split(self.samples)

    def _add_path(self) -> None:
        torch.manual_seed(self.config.seed)
        self.box.path = ConvPath(self.latent_dim, tuple(self.samples.shape[1:]), self.tolerance / 6)
        self.box.path_norm = PathNorm(self.box.path)
        self.box.to(self.samples.device)
        self._start_optimizer()

    def _start_optimizer(self) -> None:
        box = self.box
        self.rates = [0.02, 5e-4 * self.tolerance, 0.01 / math.sqrt(self.latent_dim), 3e-3]
        groups = [[box.log_half_range], [box.centre], [box.rotation], list(box.path.parameters()) if box.path else []]
        self.optimizer = torch.optim.Adam([{"params": g} for g in groups], betas=(0.9, 0.99), fused=True)
        self._loss = captured(self.loss, self.samples.device, self.config.capture)

    def _squared_errors(self, rows: Tensor) -> Tensor:
        """In units of (ε/2)²."""
        centred = None if self.box.path is None else self.frame.centred(self.samples[rows])
        squares = self.box.squared_errors(self.coordinates[rows], self.missed[rows], centred, self.frame.axes)
        return squares / self.tolerance**2

    @torch.no_grad()
    def _all_errors(self) -> Tensor:
        rows = torch.arange(len(self.samples), device=self.samples.device)
        return torch.cat([self._squared_errors(batch) for batch in rows.split(512)]).clamp(min=0).sqrt()

    def loss(self, hardest: Tensor, typical: Tensor, margin: Tensor, hinge_weight: Tensor, whole: bool) -> Tensor:
        with torch.no_grad():
            worst = hardest[self._squared_errors(hardest).topk(min(BATCH, len(hardest))).indices]
        bits = self.box.bits(self.tolerance, whole)
        if self.config.gates == "free":
            bits = bits + self.box.gate_penalty(self.coordinates[typical])
        # The hinge is weighed against the bits as a share of their own size, so one weight suits any ε.
        return bits + hinge_weight * (bits.detach() + 5) * (self._squared_errors(worst) - margin**2).relu().sum()

    def step(self, epoch: int, index: int) -> Tensor:
        device, searching = self.samples.device, epoch < self.search_epochs
        ends = 0, self.search_epochs, self.config.epochs, self.epochs
        first, last = max(end for end in ends if end <= epoch), min(end for end in ends if end > epoch)
        progress = (epoch + index / self.steps_per_epoch - first) / (last - first)
        pace = min(1.0, 1.5 * (1 - progress) + 0.003) * (0.5 if first else 1.0)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * pace
        pool = self.fit_rows if searching else torch.arange(len(self.samples), device=device)
        hardest = pool[self.errors[pool].topk(min(HARDEST, len(pool))).indices]
        typical = pool[(torch.arange(BATCH, device=device) * 7919 + epoch * 104729 + index * 131) % len(pool)]
        margin, hinge_weight = (torch.full((), v, device=device) for v in (self.margin, 0.15 * 8**progress))
        loss = self._loss(hardest, typical, margin, hinge_weight, not searching and progress > 0.2)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if index % 2:
            self.box.orthonormalize()
        return loss

    def end_epoch(self, epoch: int) -> dict[str, float]:
        self.box.orthonormalize()
        self.errors = self._all_errors()
        with torch.no_grad():
            figures = {"bits": float(self.box.bits(self.tolerance, whole=False))}
        figures["worst_error"] = float(self.errors.max()) * self.tolerance
        if epoch < self.search_epochs:
            held_out, wanted = self.errors[self.validation_rows], self.config.coverage
            # Aim three standard errors high, since the validation share is itself an estimate.
            aim = min(1.0, wanted + 3 * math.sqrt(wanted * (1 - wanted) / len(held_out)))
            if float(self.errors[self.fit_rows].quantile(aim)) < 1:  # until then, a miss is not overfitting
                self.margin = min(max(self.margin + 1 - float(held_out.quantile(aim)), MARGINS[0]), MARGINS[1])
            figures["validation_within"] = float((held_out <= 1).float().mean())
        figures["margin"] = self.margin * self.tolerance
        if epoch + 1 in (self.config.epochs, self.epochs):
            self._finish()
            if epoch + 1 < self.epochs:
                self._add_path()
        return figures

    @torch.no_grad()
    def _finish(self) -> None:
        model = codebook.cover(self._one_box(), self.samples)
        if self.config.gates == "codebook":
            model = codebook.add_ladder(model, self.samples, self.config.patterns, self.config)
        if self.best is not None:
            affine, conv = self._score(self.best), self._score(model)
            kept = "affine" if affine <= conv else "convolutional"
            self.observer.note(f"Certified bits: affine {affine[1]:.2f}, convolutional {conv[1]:.2f}. Kept the {kept}.")
            model = self.best if affine <= conv else model
        self.best = model

    def _score(self, model: SpectrumVAE) -> tuple[int, float]:
        """Samples past ε/2, then certified bits."""
        spectra, errors = reconstruct(model, self.samples)
        bits = describe(model, count_patterns(spectra), self.epsilon, search=False).bits.certified
        return int((errors > self.tolerance).sum()), math.inf if bits is None else bits

    @torch.no_grad()
    def _one_box(self) -> SpectrumVAE:
        config, box, d = self.config, self.box, self.latent_dim
        shape, conv = tuple(self.samples.shape[1:]), box.path is not None
        architecture = Architecture(shape, d, (d,), config.gates, conv, config.threshold, config.bound, self.epsilon)
        model = SpectrumVAE(architecture).to(self.samples.device)
        decoder = model.decoder
        decoder.mean.copy_(self.frame.mean)
        decoder.basis.copy_(self.frame.axes @ box.rotation)
        decoder.centres.copy_(box.centre)
        decoder.half_ranges.copy_(box.log_half_range.exp())
        if decoder.path is not None and box.path is not None:
            decoder.path.load_state_dict(box.path.state_dict())
        # The frame's coordinates are uncorrelated, so this is the covariance in the basis.
        scaled = (box.rotation * self.coordinates.norm(dim=0)[:, None]).double().nan_to_num()
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(self.samples))
        model.axes.copy_(axes.flip(1))
        model.spreads.copy_((2 * variances.flip(0).clamp(min=1e-60).log2()).round())
        return model

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        model = self.best or self._one_box()
        return vars(model.architecture), model.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {
            "frame": vars(self.frame),
            "box": self.box.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "margin": self.margin,
            "errors": self.errors,
            "best": self.best and self.export(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.samples.device
        self._enter(Frame(**{name: tensor.to(device) for name, tensor in state["frame"].items()}))
        self.latent_dim = len(state["box"]["centre"])
        if state["best"]:
            self.best = SpectrumVAE(Architecture(**state["best"][0])).to(device)
            restore_weights(self.best, state["best"][1])
        self.box = BoxFit(self.coordinates, self.latent_dim, self.config).to(device)
        self._start_optimizer()
        if self.best is not None:
            self._add_path()
        self.box.load_state_dict(state["box"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.margin, self.errors = state["margin"], state["errors"].to(device)
