"""Training a neural VAE, phase by phase. No label is used. docs/vae.md gives the method."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_core.data import Split
from spectrum_core.seeding import derived_seed, stream
from spectrum_vae.box import model as box
from spectrum_vae.box.training import VAETask
from spectrum_vae.margin import margin_rule
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.neural.finishing import beats, box_bits, finish
from spectrum_vae.neural.first_kinds import Neighbours
from spectrum_vae.neural.fitting import KindsFit
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.refining import Refining
from spectrum_vae.neural.tail import TailFit
from spectrum_vae.options import KINDS, VAEConfig
from spectrum_vae.passes import evenly_spaced
from spectrum_vae.phases import SEARCH_SHARE, Phase
from spectrum_vae.subspace import RESIDUAL_SHARE, Frame, axes_within, quarter_octaves, spread_of, training_frame
from spectrum_vae.tolerance import choose_epsilon

KIND_DIM, FREE_DIM = 12, 32  # r, with the encoder network's values and with free gates
PROJECTED_SHARE, MOST_PROJECTED = 1 / 16, 64  # where a model projects, r is this share of the axes, from 12 to this
KIND_SAMPLES, MOST_KINDS = 2500, 20  # a model that projects gets a kind for so many samples, up to so many
DOUBT = 2.0  # n validation samples show a saving only if it is at least this over √n of the box model's bits
CONV_SIDE = 16  # images with at least this many pixels a side get the convolutional encoder
REFINING_SAMPLES = 24_000  # for so many, that phase has `epochs`. Its length follows their number,
REFINING_SHARES = 0.1, 2.0  # within these shares of `epochs`
PREFIXES = 4  # of each kind. A decoder with a path would have to run once for each, and has one
NEIGHBOUR_SHARE, NEIGHBOUR_RATE = 0.5, 3e-3  # that phase's length, as a share of `epochs`; and Adam's rate in it
VALUES_SHARE = 0.15  # of `epochs`: boxes that were fitted to an untrained encoder would grow without end
SPREAD_SAMPLES = 8192  # for the entropy coder's statistics


def plan(config: VAEConfig, trains_box: bool, samples: int) -> list[Phase]:
    """The phases, each counted from its own start. "search" and "fit" share `epochs`, as the box's do."""
    search, (least, most) = int(SEARCH_SHARE * config.epochs), REFINING_SHARES
    refining = min(max(samples / REFINING_SAMPLES, least), most)
    phases = [
        Phase("remainder", 0, config.epochs * trains_box),
        Phase("neighbours", 0, math.ceil(NEIGHBOUR_SHARE * config.epochs)),
        Phase("values", 0, math.ceil(VALUES_SHARE * config.epochs) * (not config.projects)),
        Phase("search", 0, search),
        Phase("fit", search, config.epochs),
        Phase("refining", 0, math.ceil(refining * config.epochs) * config.projects),
    ]
    return [phase for phase in phases if phase.end > phase.start]


class NeuralTask:
    """The phases are

        remainder   a box, trained on all samples exactly as `--model box` trains it
        neighbours  the encoder's trunk learns which samples are alike; k-means then gives the kinds
        values      unless it projects: the encoder alone learns each kind's values, through the spiking step
        search      the kinds' boxes learn, without the validation samples, which choose the margin and the remainder
        fit         the same on all samples, ending on whole levels
        refining    where it projects: the encoder and the decoder network learn as an autoencoder

    At the end rare patterns are merged away, and every sample is covered.

    Arguments:
        remainder: A box that is already trained, to take the place of the first phase.
        kinds: Each sample's kind [N], to take the place of k-means. This is for controls, such as random kinds.
    """

    kind, steps_per_epoch = "vae", VAETask.steps_per_epoch
    fit_type: type[KindsFit] = KindsFit
    plan = staticmethod(plan)

    def __init__(
        self,
        config: VAEConfig,
        split: Split,
        device: torch.device,
        observer: Observer,
        *,
        remainder: box.SpectrumVAE | None = None,
        kinds: Tensor | None = None,
    ) -> None:
        self.config, self.observer, self.samples = config, observer, split.samples.to(device)
        self.remainder, self.given_kinds = remainder, kinds
        for option in ("encoder", "decoder"):
            needs_images = getattr(config, option) == "conv"
            require(self.samples.ndim == 4 or not needs_images, f"--{option} conv needs images; use --{option} mlp")
        self.spread = spread_of(split.samples)
        self.epsilon = choose_epsilon(config.epsilon, split, observer, self.spread)

        self.box_task = self.margin_rule = None
        if config.remainder != "none" and remainder is None:
            self.box_task = VAETask(config.of_remainder(self.epsilon), split, device, Observer(), self.spread)
        self.box_bits = math.inf  # `validated_bits` of the box, once its search has ended
        if config.remainder == "none":
            # An open ε is set by the worst training sample, which leaves no margin to choose.
            self.margin_rule = margin_rule(config if config.epsilon else replace(config, validation=0), split, device)
        elif config.projects and self.box_task and self.box_task.phase(0).searching:
            self.margin_rule = self.box_task.margin_rule  # so both are judged on the same samples
        if self.margin_rule and config.projects:
            self.margin_rule = self.margin_rule.for_smooth_loss()
        phases = self.plan(config, self.box_task is not None, len(self.samples))
        self.schedule = [(phase, epoch) for phase in phases for epoch in range(phase.start, phase.end)]
        self.epochs = len(self.schedule)

        torch.manual_seed(config.seed)
        fit_rows = self.margin_rule.fit_rows if self.margin_rule else torch.arange(len(self.samples), device=device)
        self._build(self._narrowed(training_frame(self.samples, fit_rows)))

    def _own_dim(self, available: int) -> int:
        default = FREE_DIM if self.config.gates == "free" else KIND_DIM
        if self.config.projects:
            default = min(max(default, int(PROJECTED_SHARE * available)), MOST_PROJECTED)
        return self.config.kind_dim or min(default, available)

    def _narrowed(self, frame: Frame) -> Frame:
        """The axes that a kind's widest box spans. Free gates have no shared dimensions."""
        config, available = self.config, frame.axes.shape[1]
        require((config.latent_dim or 0) <= available, f"--latent-dim can be at most {available} for this data")
        available = config.latent_dim or available
        own = self._own_dim(available)
        require(own <= available, f"--kind-dim can be at most {available}, the number of latent dimensions here")
        if config.gates == "free":
            return frame.leading(own)
        needed = config.latent_dim or axes_within(frame, self.samples, RESIDUAL_SHARE * self.epsilon / 2)
        return frame.leading(max(own, needed))

    def _architecture(self, width: int) -> Architecture:
        config, shape = self.config, tuple(self.samples.shape[1:])
        own, prefixes = self._own_dim(width), PREFIXES if config.decoder == "affine" else 1
        kinds = min(max(len(self.samples) // KIND_SAMPLES, KINDS), MOST_KINDS) if config.projects else KINDS
        is_large_image = len(shape) == 3 and min(shape[1:]) >= CONV_SIDE
        return Architecture(
            shape=shape,
            kinds=1 if config.gates == "free" else config.kinds or kinds,
            kind_dim=own,
            lengths=tuple(sorted({math.ceil((width - own) * (prefix + 1) / prefixes) for prefix in range(prefixes)})),
            gates=config.gates,
            encoder=("conv" if is_large_image else "mlp") if config.encoder == "auto" else config.encoder,
            decoder=config.decoder,
            threshold=config.threshold,
            bound=config.bound,
            epsilon=self.epsilon,
            projects=config.projects,
        )

    def _new_model(self, architecture: Architecture) -> NeuralVAE:
        return NeuralVAE(architecture)

    def _build(self, frame: Frame) -> None:
        config, architecture = self.config, self._architecture(frame.axes.shape[1])
        torch.manual_seed(derived_seed(config.seed, "networks"))
        self.frame, self.model = frame, self._new_model(architecture).to(self.samples.device)
        encoder = self.model.encoder
        encoder.mean.copy_(frame.mean.view(architecture.shape))
        encoder.scale.fill_(self.spread.radius / math.sqrt(architecture.size))
        self.model.decoder.kinds.mean.copy_(frame.mean)
        self.model.decoder.kinds.basis.copy_(frame.axes)
        coordinates = frame.split(evenly_spaced(self.samples, SPREAD_SAMPLES))[0]
        self.model.spreads.copy_(quarter_octaves(coordinates.double().square().mean(0)))

        capture = config.capture and not self.model.networks
        self.neighbours = Neighbours(self.samples, frame, architecture.kinds, config.seed, capture)
        learning = [*encoder.trunk.parameters(), *self.neighbours.parameters()]
        self.neighbour_optimizer = torch.optim.Adam(learning, fused=True)
        fit_type = TailFit if config.projects else self.fit_type
        self.fit = fit_type(config, self.model, self.samples, frame, self.margin_rule)
        self.refining = Refining(self.model, self.samples, config.capture) if config.projects else None
        self.finished: NeuralVAE | None = None

    def _streams(self, name: str, own_epoch: int, index: int) -> Iterator[torch.Generator]:
        """The random numbers of this step, and then of the epoch's later ones."""
        return (stream(self.config.seed, name, own_epoch, step) for step in itertools.count(index))

    def step(self, epoch: int, index: int) -> Tensor:
        phase, own_epoch = self.schedule[epoch]
        progress = phase.progress(own_epoch + index / self.steps_per_epoch)
        if phase.name == "remainder":
            assert self.box_task is not None
            return self.box_task.step(own_epoch, index)
        if self.refining and phase.name == "refining":
            streams = self._streams(phase.name, own_epoch, index)
            return self.refining.step(self.fit.kinds, progress, next(streams), upcoming=streams)
        if phase.name != "neighbours":
            return self.fit.step(phase, progress, (own_epoch, index))
        streams = self._streams("pairs", own_epoch, index)
        loss = self.neighbours.loss(self.model.encoder, next(streams), upcoming=streams)
        self.neighbour_optimizer.param_groups[0]["lr"] = NEIGHBOUR_RATE * phase.pace(progress)
        loss.backward()
        self.neighbour_optimizer.step()
        self.neighbour_optimizer.zero_grad()
        return loss

    def end_epoch(self, epoch: int) -> dict[str, float]:
        phase, own_epoch = self.schedule[epoch]
        following, phase_ends = self.schedule[min(epoch + 1, self.epochs - 1)][0], own_epoch + 1 == phase.end
        if phase.name == "remainder":
            assert self.box_task is not None
            figures = self.box_task.end_epoch(own_epoch)
            box_phase = self.box_task.phase(own_epoch)
            if self.margin_rule and box_phase.searching and own_epoch + 1 == box_phase.end:
                self.box_bits = self.box_task.validated_bits(self.margin_rule)
            if phase_ends:
                self.remainder, self.box_task = self._box(self.box_task.export()), None
            return {f"remainder_{name}": value for name, value in figures.items()}
        if phase.name == "neighbours":
            if phase_ends:
                self.fit.start(self._first_kinds(), searching=following.name != "fit")
            return {}
        figures = {} if phase.name == "refining" else self.fit.end_epoch(phase, following, self.steps_per_epoch)
        if phase.searching and phase_ends and self.config.remainder == "auto" and self.margin_rule:
            self._choose_remainder()
        if self.refining and phase.name == "fit" and phase_ends:
            self.refining.start()
        if epoch + 1 == self.epochs:
            self._finish()
        return figures

    def _box(self, exported: tuple[dict[str, Any], dict[str, Tensor]]) -> box.SpectrumVAE:
        return box.SpectrumVAE.from_weights(*exported).to(self.samples.device)

    def _first_kinds(self) -> Tensor:
        if self.given_kinds is not None:
            return self.given_kinds.to(self.samples.device)
        return self.neighbours.cluster(self.model.encoder, self.samples, self.config, self.config.seed)

    def _choose_remainder(self) -> None:
        assert isinstance(self.fit, TailFit) and self.margin_rule and self.remainder
        bits, doubt = self.fit.validated_bits(), DOUBT / math.sqrt(len(self.margin_rule.validation_rows))
        verdict = "dropped"
        if bits >= (1 - doubt) * self.box_bits or bits == math.inf:
            verdict = "kept, since so few samples cannot show so small a saving" if bits < self.box_bits else "kept"
        elif bits >= (finished := box_bits(self.remainder)):
            verdict = f"kept, since the finished box model certifies {finished:.1f}"
        if verdict != "dropped":
            self.fit.leave_hard_samples(self._first_kinds())
        self.observer.note(
            f"At the same share of the validation samples, the kinds certify {bits:.1f} bits, and the box model "
            f"{self.box_bits:.1f}. So the remainder is {verdict}."
        )

    def _finish(self) -> None:
        config, drops = self.config, isinstance(self.fit, TailFit) and self.fit.covers and self.remainder is not None
        epsilon_is_open = config.remainder == "none" and not config.epsilon
        whole = self.model.rebuilt(None if drops else self.remainder, self.epsilon)
        self.finished = finish(whole, self.samples, config, epsilon_is_open)
        if drops and self.remainder and not beats(self.finished, self.remainder, self.samples):
            self.observer.note("The kinds cannot hold every training sample in fewer bits, so the remainder stays.")
            self.finished = finish(self.model.rebuilt(self.remainder, self.epsilon), self.samples, config, False)
        self.finished = self.finished.rebuilt(self.finished.decoder.remainder, self.finished.epsilon, self.remainder)
        kinds = int(self.finished.in_use.any(1).sum())
        if kinds < whole.architecture.kinds:
            self.observer.note(
                f"{kinds} of {whole.architecture.kinds} kinds are left. The others were too rare for "
                "--min-dominant-ratio, or saved no bits."
            )
        if self.finished.epsilon != self.epsilon:
            self.observer.note(f"ε = {self.finished.epsilon:g}, the least that brings every training sample within ε/2")

    def export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        remainder = self._box(self.box_task.export()) if self.box_task else self.remainder
        model = self.finished or self.model.rebuilt(remainder, self.epsilon)
        return vars(model.architecture), model.state_dict()

    def state_dict(self) -> dict[str, Any]:
        return {
            "box_task": self.box_task and self.box_task.state_dict(),
            "remainder": self.remainder and (vars(self.remainder.architecture), self.remainder.state_dict()),
            "frame": vars(self.frame),
            "model": self.model.state_dict(),
            "neighbours": self.neighbours.state_dict(),
            "neighbour_optimizer": self.neighbour_optimizer.state_dict(),
            "fit": self.fit.state_dict(),
            "refining": self.refining and self.refining.state_dict(),
            "box_bits": self.box_bits,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["remainder"]:
            self.remainder, self.box_task = self._box(state["remainder"]), None
        elif self.box_task:
            self.box_task.load_state_dict(state["box_task"])
        self._build(Frame(**{name: tensor.to(self.samples.device) for name, tensor in state["frame"].items()}))
        self.model.load_state_dict(state["model"])
        self.neighbours.load_state_dict(state["neighbours"])
        self.neighbour_optimizer.load_state_dict(state["neighbour_optimizer"])
        self.fit.load_state_dict(state["fit"])
        if self.refining:
            self.refining.load_state_dict(state["refining"])
            self.box_bits = state["box_bits"]
