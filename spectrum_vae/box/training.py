"""Training the box for its worst sample and its certified bits. docs/vae.md gives the method."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from mdl_tools.patterns import count_patterns
from spectrum_core.data import Split
from spectrum_core.data.batching import BATCHES_AHEAD
from spectrum_core.devices import captured
from spectrum_vae.box import codebook
from spectrum_vae.box.model import Architecture, SpectrumVAE
from spectrum_vae.box.objective import BoxFit
from spectrum_vae.margin import MarginRule, margin_rule
from spectrum_vae.options import VAEConfig
from spectrum_vae.passes import Reader, joined, read_onto, table_beside
from spectrum_vae.paths import PATH_UNITS, ConvNorm, ConvPath
from spectrum_vae.penalties import loss_terms
from spectrum_vae.phases import BASIS_RATE, BETAS, CENTRE_RATE, PATH_RATE, RANGE_RATE, SEARCH_SHARE, Phase
from spectrum_vae.reconstruction import describe, reconstruct
from spectrum_vae.subspace import RESIDUAL_SHARE, Frame, Spread, axes_within, quarter_octaves, training_frame
from spectrum_vae.tolerance import choose_epsilon

HARDEST = 512  # an epoch works on this many samples: only those near the margin have a gradient
BATCH = 128  # and a step on the worst of those, found afresh
ERROR_BATCH = 512  # samples at a time, when all errors are found


# Primes that spread a step's typical samples over the data, with no random state to save.
SAMPLE_STRIDE, EPOCH_STRIDE, STEP_STRIDE = 7919, 104729, 131


def plan(config: VAEConfig, validates: bool) -> list[Phase]:
    """The phases of a run, in order. A convolutional path trains for as many epochs again as the fit."""
    search = int(SEARCH_SHARE * config.epochs) if validates else 0
    phases = [Phase("search", 0, search)] if search else []
    phases.append(Phase("fit", search, config.epochs))
    if config.decoder == "conv":
        phases.append(Phase("path", config.epochs, 2 * config.epochs - search))
    return phases


class Projected(NamedTuple):
    """Some samples, as `BoxFit.squared_errors` takes them."""

    coordinates: Tensor
    missed: Tensor
    centred: Tensor | None  # only a path needs the pixels

    def at(self, rows: Tensor) -> "Projected":
        return Projected(
            self.coordinates[rows], self.missed[rows], None if self.centred is None else self.centred[rows]
        )


class VAETask:
    """Trains the box, through the phases of `plan`.

    The phase follows from the epoch. The state is

        frame        the principal axes in which training takes place
        box          the basis and the box being trained and, in the last phase, the path
        optimizer    Adam's moments
        margin_rule  the margin, and what chooses it
        errors       every sample's error at the end of the last epoch, in units of ε/2
        best         the best finished model so far, or None
    """

    kind, steps_per_epoch = "vae", 40

    def __init__(
        self, config: VAEConfig, split: Split, device: torch.device, observer: Observer, spread: Spread | None = None
    ) -> None:
        self.config, self.observer, self.samples = config, observer, split.samples.to(device)
        self.pixels = Reader(self.samples)
        require(
            config.decoder == "affine" or self.samples.ndim == 4,
            "--decoder conv needs images; for features, use --decoder affine",
        )
        self._require_latent_dim(math.prod(self.samples.shape[1:]))
        self.epsilon = choose_epsilon(config.epsilon, split, observer, spread)
        self.tolerance = self.epsilon / 2
        self.margin_rule = margin_rule(config, split, device)
        self.phases = plan(config, validates=len(self.margin_rule.validation_rows) > 0)
        self.epochs = self.phases[-1].end

        torch.manual_seed(config.seed)
        frame = training_frame(self.samples, self.margin_rule.fit_rows)
        available = frame.axes.shape[1]
        self._require_latent_dim(available)
        needed = axes_within(frame, self.samples, RESIDUAL_SHARE * self.tolerance)
        self.latent_dim = config.latent_dim or max(needed, min(config.patterns, available))
        observer.note(f"{self.latent_dim} latent dimensions")
        self._enter(frame.leading(max(needed, self.latent_dim)))

        self.best: SpectrumVAE | None = None
        self._start_box()
        self.errors = self._all_errors()

    def _require_latent_dim(self, most: int) -> None:
        require((self.config.latent_dim or 0) <= most, f"--latent-dim can be at most {most} for this data")

    def _enter(self, frame: Frame) -> None:
        """Every epoch needs every sample's coordinates, so they are found once."""
        self.frame, device = frame, self.samples.device
        table = table_beside(self.samples, frame.axes.shape[1], frame.axes.dtype, device)
        self.missed = frame.split(self.samples, into=table)[1]
        self.coordinates, self.coordinate_norms = read_onto(table, device), table.cpu().norm(dim=0).to(device)

    def _start_box(self) -> None:
        self.box = BoxFit(self.coordinates, self.latent_dim, self.config).to(self.samples.device)
        self._start_optimizer()

    def _add_path(self) -> None:
        torch.manual_seed(self.config.seed)
        self.box.path = ConvPath(self.latent_dim, tuple(self.samples.shape[1:]), self.tolerance / PATH_UNITS)
        self.box.path_norm = ConvNorm(self.box.path)
        self.box.to(self.samples.device)
        self._start_optimizer()

    def _start_optimizer(self) -> None:
        box = self.box
        self.rates = [RANGE_RATE, CENTRE_RATE * self.tolerance, BASIS_RATE / math.sqrt(self.latent_dim), PATH_RATE]
        groups = [[box.log_half_range], [box.centre], [box.rotation], list(box.path.parameters()) if box.path else []]
        self.optimizer = torch.optim.Adam([{"params": group} for group in groups], betas=BETAS, fused=True)
        self._loss = captured(self._batch_loss, self.samples.device, self.config.capture)

    def phase(self, epoch: int) -> Phase:
        return next(phase for phase in self.phases if epoch < phase.end)

    def _batch(self, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> Projected:
        centred = None if self.box.path is None else self.frame.centred(self.pixels.take(rows, upcoming))
        return Projected(self.coordinates[rows], self.missed[rows], centred)

    def _squared_errors(self, batch: Projected) -> Tensor:
        """In units of (ε/2)²."""
        return self.box.squared_errors(*batch, self.frame.axes) / self.tolerance**2

    def _all_rows(self) -> Tensor:
        return torch.arange(len(self.samples), device=self.samples.device)

    @torch.no_grad()
    def _all_errors(self) -> Tensor:
        parts = self._all_rows().split(ERROR_BATCH)
        batches = (self._batch(rows, parts[done : done + BATCHES_AHEAD]) for done, rows in enumerate(parts, 1))
        return joined(map(self._squared_errors, batches), len(self.samples)).clamp(min=0).sqrt()

    def loss(self, hardest: Tensor, typical: Tensor, margin: Tensor, hinge_weight: Tensor, whole: bool) -> Tensor:
        """The loss of one step. The hinge sees the worst of the rows `hardest`, and free gates the rows `typical`."""
        return self._loss(self._batch(hardest), self.coordinates[typical], margin, hinge_weight, whole)

    def _batch_loss(
        self, hardest: Projected, typical: Tensor, margin: Tensor, hinge_weight: Tensor, whole: bool
    ) -> Tensor:
        """The part of `loss` that is captured. `typical` holds coordinates."""
        with torch.no_grad():
            worst = hardest.at(self._squared_errors(hardest).topk(min(BATCH, len(hardest.missed))).indices)
        bits = self.box.bits(self.tolerance, whole)
        gates = self.box.gate_penalty(typical) if self.config.gates == "free" else torch.zeros_like(bits)
        return loss_terms(bits, gates, self._squared_errors(worst), margin, hinge_weight).total

    def step(self, epoch: int, index: int) -> Tensor:
        device, phase = self.samples.device, self.phase(epoch)
        progress = phase.progress(epoch + index / self.steps_per_epoch)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * phase.pace(progress)

        pool = self.margin_rule.fit_rows if phase.searching else self._all_rows()
        hardest = pool[self.errors[pool].topk(min(HARDEST, len(pool))).indices]
        places = torch.arange(BATCH, device=device) * SAMPLE_STRIDE + epoch * EPOCH_STRIDE + index * STEP_STRIDE
        typical = pool[places % len(pool)]

        # As tensors, these two can change without the captured step being compiled again.
        margin = torch.full((), self.margin_rule.margin, device=device)
        hinge_weight = torch.full((), phase.hinge_weight(progress), device=device)
        loss = self.loss(hardest, typical, margin, hinge_weight, phase.whole_levels(progress))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if index % 2:  # the steps are tangent, so the basis drifts slowly
            self.box.orthonormalize()
        return loss

    def end_epoch(self, epoch: int) -> dict[str, float]:
        phase = self.phase(epoch)
        self.box.orthonormalize()
        self.errors = self._all_errors()
        with torch.no_grad():
            figures = {"bits": float(self.box.bits(self.tolerance, whole=False))}
        figures["worst_error"] = float(self.errors.max()) * self.tolerance
        figures |= self.margin_rule.after_epoch(self.errors, phase.searching)
        figures["margin"] = self.margin_rule.margin * self.tolerance
        if epoch + 1 == phase.end:
            self._end_phase(phase)
        return figures

    @torch.no_grad()
    def validated_bits(self, rule: MarginRule) -> float:
        """The box's certified bits, at the size at which it holds the share of validation that `rule` aims at."""
        batch, log_half_range = self._batch(rule.validation_rows), self.box.log_half_range
        trained = log_half_range.clone()

        def errors_at(scale: float) -> Tensor:
            log_half_range.copy_(trained + math.log(scale))
            return self._squared_errors(batch).clamp(min=0).sqrt()

        scale = rule.least_scale(errors_at)
        errors_at(scale or 1.0)
        bits = float(self.box.bits(self.tolerance, whole=False)) if scale else math.inf
        log_half_range.copy_(trained)
        return bits

    def _end_phase(self, phase: Phase) -> None:
        if phase.name == "fit":
            self.best = self._finished_model()
            if phase is not self.phases[-1]:
                self._add_path()
        elif phase.name == "path":
            assert self.best is not None, "the fit comes before the path"
            self.best = self._better(self.best, self._finished_model())

    @torch.no_grad()
    def _finished_model(self) -> SpectrumVAE:
        model = codebook.cover(self._one_box(), self.samples)
        if self.config.gates == "free":
            return model
        return codebook.add_nested_patterns(model, self.samples, self.config.patterns, self.config)

    def _better(self, affine: SpectrumVAE, conv: SpectrumVAE) -> SpectrumVAE:
        """The model with fewer samples past ε/2 or, failing that, with fewer certified bits."""
        (affine_misses, affine_bits), (conv_misses, conv_bits) = self._score(affine), self._score(conv)
        keep_affine = (affine_misses, affine_bits) <= (conv_misses, conv_bits)
        kept = "affine" if keep_affine else "convolutional"
        self.observer.note(f"Certified bits: affine {affine_bits:.2f}, convolutional {conv_bits:.2f}. Kept the {kept}.")
        return affine if keep_affine else conv

    def _score(self, model: SpectrumVAE) -> tuple[int, float]:
        """Samples past ε/2, then certified bits."""
        spectra, errors = reconstruct(model, self.samples)
        bits = describe(model, count_patterns(spectra), self.epsilon, search=False).bits.certified
        return int((errors > self.tolerance).sum()), math.inf if bits is None else bits

    @torch.no_grad()
    def _one_box(self) -> SpectrumVAE:
        """The box as it stands, as a model of one pattern."""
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
        scaled = (box.rotation * self.coordinate_norms[:, None]).double().nan_to_num()
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(self.samples))
        model.axes.copy_(axes.flip(1))
        model.spreads.copy_(quarter_octaves(variances.flip(0)))
        return model

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        model = self.best or self._one_box()
        return vars(model.architecture), model.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {
            "frame": vars(self.frame),
            "box": self.box.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "margin_rule": self.margin_rule.state_dict(),
            "errors": self.errors,
            "best": self.best and self.export(),
            "path": self.box.path is not None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "margin" in state:  # release 0.1.0 kept the margin alone, and saved a finished model only beside a path
            state = state | {"margin_rule": {"margin": state["margin"]}, "path": bool(state["best"])}
        device = self.samples.device
        self._enter(Frame(**{name: tensor.to(device) for name, tensor in state["frame"].items()}))
        self.latent_dim = len(state["box"]["centre"])
        self._start_box()
        if state["path"]:
            self._add_path()
        self.box.load_state_dict(state["box"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.margin_rule.load_state_dict(state["margin_rule"])
        self.errors, self.best = state["errors"].to(device), None
        if state["best"]:
            self.best = SpectrumVAE.from_weights(*state["best"]).to(device)
