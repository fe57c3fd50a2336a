"""Training the kinds' boxes for the tail of the errors, where the decoder is affine and the values come by projection.

The loss is in bits, and errors are in units of ε/2.
"""

import bisect
import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spectrum_core.devices import captured
from spectrum_core.seeding import stream
from spectrum_vae.margin import HIGHEST, SMOOTH_STANDARD_ERRORS, MarginRule, difficulty_weights
from spectrum_vae.neural import fitting
from spectrum_vae.neural.boxes import Boxes, mirrors_to_front
from spectrum_vae.neural.first_kinds import are_few_rows
from spectrum_vae.neural.fitting import expected_code, steer_miss_price
from spectrum_vae.neural.hard_kinds import Components, hard_components, hardness_weights
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.options import VAEConfig
from spectrum_vae.passes import evenly_spaced, in_batches, joined, read_onto, table_beside
from spectrum_vae.penalties import BITS_FLOOR, description_bits, hinge
from spectrum_vae.phases import BETAS, RANGE_RATE, Phase
from spectrum_vae.subspace import BATCH, Frame

TYPICAL, TAIL, HARDEST = 128, 384, 320  # samples of each sort in a step, shared evenly among the kinds
TEMPERATURE = 0.06  # τ: about how far the errors fall over each factor e in the share of samples past them
STEEPEST = 2.0  # in units of τ past ε/2: from there on a sample's weight grows in a line, so that no outlier decides
FLATTER = 1.5  # tail samples are drawn at this many times τ, since their errors are those of the last epoch
ELASTICITY = 2.5  # γ at the margin: about how much ln(bits) falls as the errors rise
STIFFNESS, MOST_STRAIN = 10.0, 0.25  # γ grows by exp(10 · (q - margin)), until the two are this far apart
MARGIN_GAIN = 0.6  # the share of validation's verdict by which an epoch moves the margin
HINGE_SHARE = 0.03  # of the box model's weight, at which the hinge would widen the boxes before their axes could turn
CONTESTED = 0.06  # the share of the samples, from the worst down, that try every kind after each epoch
FIRST_SPREADS = 0.9  # a half-range starts at this many standard deviations
FLOOR = 2.0  # in equal shares of (ε/2)² among the dimensions: about the variance up to which one level is enough
# Adam's rates, in units of ε/2 and for a whole normal. Higher ones overshoot, and harm unseen samples.
CENTRE_RATE, MIRROR_RATE = 5e-5, 1e-3
SCALES = [2 ** (k / 64) for k in range(-384, 129)]  # on the first boxes, from 1/64 to 4
SAMPLES_PER_AXIS = 2  # beside a remainder, a kind has a shape of its own along one axis for so many samples
CACHED_ROWS = 256  # errors are found for so many samples at a time


class Points(NamedTuple):
    """Samples in the basis. The leading axes are [M, k], for k samples of each kind."""

    coordinates: Tensor  # [..., n]
    missed: Tensor  # the squared norm that the basis misses


class Members(NamedTuple):
    """The rows that one kind draws from in an epoch, on the CPU."""

    own: Tensor  # those whose kind it is, and which train it
    validating: Tensor  # those whose kind it is, and which do not; or, if there is none, its own
    near: Tensor  # those that it serves best
    priorities: Tensor  # of the near ones
    worst: Tensor  # the near ones with the largest errors


class Draw(NamedTuple):
    """The samples of one step, and their weights."""

    typical: Points
    tail: Points
    hardest: Points
    steering: Points  # validation samples where a remainder takes the hard ones, and otherwise the typical samples
    kind_shares: Tensor  # [M], of all samples
    tail_weights: Tensor  # [M, k], with which a sum over the tail samples estimates a mean over all
    counted: Tensor  # bool [M, k]: false for those of the hardest that only fill the batch up


def tail_terms(errors: Tensor) -> Tensor:
    """exp((e - 1) / τ), continued in a line past `STEEPEST`."""
    excess = (errors - 1) / TEMPERATURE
    return excess.clamp(max=STEEPEST).exp() * (1 + (excess - STEEPEST).relu())


def soft_worst(mean_of_terms: Tensor) -> Tensor:
    """q = τ ln mean exp(e / τ). It rises and falls with a high quantile of the errors, and is smooth."""
    return 1 + TEMPERATURE * mean_of_terms.log()


class TailFit:
    """Lowers  bits + (bits + 5) · (γ · q + hinge) + the typical samples' expected code.

    The bits are the certified bits of the kinds' widest boxes, and q is the `soft_worst` error. Thousands of samples
    share in q, so the ranges that it shapes suit unseen samples far better than those of a hinge on the worst few.
    γ rises with q, past a margin that the validation samples steer. Only the hinge moves the kinds' centres and axes,
    to bring in the last training samples. The expected code shapes the narrower boxes.

    Where `covers` is false, a remainder takes the hard samples. Then only the expected code is left, in which a miss
    has a price. The price follows `kind_share` of the validation samples, which then never train the boxes: a kind of a
    few hundred wide samples holds far more of those than of new ones.
    """

    def __init__(
        self, config: VAEConfig, model: NeuralVAE, samples: Tensor, frame: Frame, margin_rule: MarginRule | None
    ) -> None:
        self.config, self.model, self.samples, self.margin_rule = config, model, samples, margin_rule
        self.decoder, self.tolerance, self.device = model.decoder.kinds, model.epsilon / 2, samples.device
        self.boxes = Boxes(self.decoder, frame).to(self.device)
        self.boxes.rotation.requires_grad_(False)  # learned, it would fit the hardest samples and no others
        self.covers = margin_rule is not None and config.remainder != "box"

        self.kinds = torch.zeros(0, dtype=torch.long, device=self.device)  # [N]: as the gates should give them
        self.nearest = self.kinds  # [N]: the kind whose widest box serves each sample best, as far as is known
        self.errors = self.kinds.float()  # [N]: in that box, at the end of the last epoch
        self.margin, self.held = torch.zeros((), device=self.device), torch.zeros((), device=self.device)
        self.log_miss_price = torch.tensor(math.log(fitting.FIRST_MISS_PRICE), device=self.device)

        groups = [
            (self.decoder.centres, CENTRE_RATE * self.tolerance),
            (self.decoder.mirrors, MIRROR_RATE / math.sqrt(model.architecture.width)),
            (self.boxes.common_log_ranges, RANGE_RATE),
            (self.boxes.log_ranges, RANGE_RATE / 2),
        ]
        self.rates = [rate for _, rate in groups]
        self.optimizer = torch.optim.Adam([{"params": [weight]} for weight, _ in groups], betas=BETAS, fused=True)
        self._step_loss = captured(self.loss, self.device, config.capture)
        self._members: list[Members] = []

    # The samples, and their errors

    @cached_property
    def _basis(self) -> Frame:
        frame = self.boxes.frame
        return Frame(frame.mean, frame.axes @ self.boxes.rotation)

    @cached_property
    def _table(self) -> Points:
        """Every epoch needs every sample's coordinates, so they are found once."""
        table = table_beside(self.samples, self._basis.axes.shape[1], self._basis.axes.dtype, self.device)
        missed = self._basis.split(self.samples, into=table)[1]
        return Points(read_onto(table, self.device), missed)

    def _points(self, rows: Tensor) -> Points:
        return Points(*(table[rows.flatten()].unflatten(0, rows.shape) for table in self._table))

    def _trains(self, searching: bool) -> Tensor:
        """Bool [N]."""
        trains = torch.ones(len(self.samples), dtype=torch.bool, device=self.device)
        if self.margin_rule and (searching or not self.covers):
            trains[self.margin_rule.validation_rows] = False
        return trains

    def _in_own_axes(self, points: Points, reflections: tuple[Tensor, Tensor], kinds: slice = slice(None)) -> Tensor:
        centred = points.coordinates - self.decoder.centres[kinds, None]
        return centred - centred @ reflections[0][kinds].mT @ reflections[1][kinds]

    def _errors(self, wanted: Tensor, missed: Tensor, half_ranges: Tensor) -> Tensor:
        """Of the coefficients `wanted` [..., n], once they are clipped to ± `half_ranges`."""
        squares = (wanted.abs() - half_ranges).relu().square().sum(-1) + missed
        return (squares / self.tolerance**2).clamp(min=1e-12).sqrt()

    @torch.no_grad()
    def _errors_by_kind(self, rows_of_kinds: list[Tensor], scale: float = 1.0) -> list[Tensor]:
        """For each kind, the errors of its rows in its widest box, when that is `scale` times as large."""
        widest = scale * self.boxes.ranges_and_bits(self.decoder)[0][:, -1]
        reflections = self.decoder.reflections(inverse=True)

        def in_kind(kind: int, rows: Tensor) -> Tensor:
            points = self._points(rows[None])
            wanted = self._in_own_axes(points, reflections, slice(kind, kind + 1))
            return self._errors(wanted, points.missed, widest[kind])[0]

        return [
            joined((in_kind(kind, some) for some in rows.split(CACHED_ROWS)), len(rows))
            if len(rows) and self.boxes.in_use[kind]
            else torch.full((len(rows),), math.inf, device=self.device)
            for kind, rows in enumerate(rows_of_kinds)
        ]

    def _in_each_kind(self, rows: Tensor, scale: float = 1.0) -> Tensor:
        """The errors [M, len(rows)]."""
        return torch.stack(self._errors_by_kind([rows] * len(self.boxes.in_use), scale))

    def _find_errors(self) -> None:
        rows_of_kinds = [(self.nearest == kind).nonzero()[:, 0] for kind in range(len(self.boxes.in_use))]
        self.errors = torch.empty(len(self.nearest), device=self.device)
        self.errors[torch.cat(rows_of_kinds)] = torch.cat(self._errors_by_kind(rows_of_kinds))
        contested = self.errors > 1
        contested[self.errors.topk(math.ceil(CONTESTED * len(self.errors))).indices] = True
        if self.margin_rule:  # these steer the margin, so more of them get their best chance
            rows = self.margin_rule.validation_rows
            contested[rows[self.errors[rows].topk(math.ceil(3 * CONTESTED * len(rows))).indices]] = True
        self.errors[contested], self.nearest[contested] = self._in_each_kind(contested.nonzero()[:, 0]).min(0)

    def _certified(self, bits: Tensor) -> Tensor:
        return description_bits(bits[:, -1].masked_fill(~self.boxes.in_use, -math.inf))

    @torch.no_grad()
    def validated_bits(self) -> float:
        """The widest boxes' certified bits, at the size at which they hold the share of validation that is aimed at."""
        assert self.margin_rule is not None
        rule = self.margin_rule
        scale = rule.least_scale(lambda scale: self._in_each_kind(rule.validation_rows, scale).amin(0))
        return math.inf if scale is None else float(self._certified(self.boxes.ranges_and_bits(self.decoder, scale)[1]))

    @torch.no_grad()
    def leave_hard_samples(self, kinds: Tensor) -> None:
        """From here on a remainder takes them. All starts afresh from the first `kinds`, which were bent to them."""
        self.covers = False
        for weight in (self.decoder.centres, self.decoder.mirrors, self.boxes.common_log_ranges):
            weight.zero_()
        self.start(kinds)
        self.optimizer.state.clear()  # its moments are of another loss

    # The start

    def _own_axes(self, samples: int) -> int:
        """Along how many leading axes a kind with so many samples differs in shape from the others."""
        leading = self.model.architecture.leading
        return leading if self.covers else min(leading, samples // SAMPLES_PER_AXIS)

    def _components(self, trains: Tensor) -> Components:
        """Of the kinds as they are or, where they must cover the hard samples, once they are fitted to those."""
        arch, table = self.model.architecture, self._table.coordinates
        points = joined((some[:, : arch.leading] for some in in_batches(table, BATCH)), len(table))
        if not self.covers:
            points, kinds = points[trains], self.kinds[trains]
            own_axes = list(map(self._own_axes, kinds.bincount(minlength=arch.kinds).tolist()))
            return Components.of(points, torch.ones_like(points[:, 0]), kinds, arch.kinds, own_axes)
        by_axis = difficulty_weights(evenly_spaced(table, BATCH)[:].square().mean(0))
        weights = hardness_weights(joined((some.square() @ by_axis for some in in_batches(table, BATCH)), len(table)))
        if are_few_rows(self.samples):
            return Components.of(points[trains], weights[trains], self.kinds[trains], arch.kinds)
        frame, floor = self._basis.leading(arch.leading), FLOOR * self.tolerance**2 / arch.width
        options: dict[str, Any] = {"count": arch.kinds, "floor": floor, "generator": stream(self.config.seed, "hard")}
        components = hard_components(self.samples, frame, points, weights, self.kinds, trains, **options)
        self.kinds = components.costs(points, floor).argmin(1)
        return components

    @torch.no_grad()
    def start(self, kinds: Tensor, searching: bool = True) -> None:
        """Each kind starts from its mean and its principal axes, within the basis's leading ones."""
        arch, decoder, boxes = self.model.architecture, self.decoder, self.boxes
        self.kinds = kinds
        found = self._components(self._trains(searching))
        self.nearest = self.kinds.clone()
        boxes.in_use.copy_(found.in_use)
        decoder.centres[:, : arch.leading] = found.centres
        for kind, axes in enumerate(found.axes):
            decoder.mirrors[kind, :, : arch.leading] = mirrors_to_front(axes[:, : arch.kind_dim])

        rows = evenly_spaced(torch.arange(len(kinds), device=self.device), BATCH)
        centred = self._points(rows).coordinates - decoder.centres[self.kinds[rows]]
        variances = decoder.turned(centred, self.kinds[rows], inverse=True).square().mean(0).repeat(arch.kinds, 1)
        variances[:, : arch.kind_dim] = found.variances[:, : arch.kind_dim]
        equal_share = self.tolerance / math.sqrt(arch.width)  # about the half-range of a dimension with one level
        widest = (FIRST_SPREADS * variances.sqrt()).clamp(min=equal_share / 100)[:, None]
        steps = torch.arange(1, arch.prefixes + 1, device=self.device)[:, None] / arch.prefixes
        boxes.log_ranges.copy_(torch.lerp(widest.clamp(max=equal_share), widest, steps**2).log())
        if self.covers:
            self._find_errors()
            self._steer_margin(searching, gain=None)
        else:
            boxes.common_log_ranges.add_(math.log(self._least_scale()))

    @cached_property
    def _aimed_share(self) -> float:
        """Of n validation samples, so that the kinds hold p = `kind_share` of new ones: p + 2 √(p (1 - p) / n).

        It lies at most halfway from p to 1.
        """
        share, count = self.config.kind_share, len(self.margin_rule.validation_rows) if self.margin_rule else 0
        standard_error = math.sqrt(share * (1 - share) / count) if count else 0.0
        return min(share + SMOOTH_STANDARD_ERRORS * standard_error, (1 + share) / 2)

    def _least_scale(self) -> float:
        """On the widest boxes, at which they hold the aimed share of the validation samples, or else of all."""
        trains = self._trains(searching=True)
        some = evenly_spaced((trains if trains.all() else ~trains).nonzero()[:, 0], BATCH)
        rows_of_kinds = [some[self.kinds[some] == kind] for kind in range(len(self.boxes.in_use))]

        def holds(scale: float) -> bool:
            errors = torch.cat(self._errors_by_kind(rows_of_kinds, scale))
            return float((errors <= 1).float().mean()) >= self._aimed_share

        return SCALES[bisect.bisect_left(SCALES, True, hi=len(SCALES) - 1, key=holds)]

    # A step

    def _find_members(self, searching: bool) -> list[Members]:
        """After the search the validation samples join the hinge. They stay out of q, so that the margin holds."""
        trains, in_q, errors = self._trains(searching).cpu(), self._trains(True).cpu(), self.errors.cpu()
        kinds, nearest, members = self.kinds.cpu(), self.nearest.cpu(), []
        for kind, in_use in enumerate(self.boxes.in_use.tolist()):
            own = ((kinds == kind) & trains & in_use).nonzero()[:, 0]
            validating = ((kinds == kind) & ~trains & in_use).nonzero()[:, 0]
            near = ((nearest == kind) & trains & self.covers).nonzero()[:, 0]
            worst = near[errors[near].topk(min(HARDEST, len(near))).indices]
            near = near[in_q[near]]
            priorities = tail_terms(errors[near]) ** (1 / FLATTER)
            members.append(Members(own, validating if len(validating) else own, near, priorities, worst))
        return members

    def _draw(self, phase: Phase, key: tuple[int, int]) -> Draw:
        self._members = self._members or self._find_members(phase.searching)
        generator = stream(self.config.seed, "tail", *key)
        few, some, many = (math.ceil(size / len(self._members)) for size in (TYPICAL, HARDEST, TAIL))

        def at_random(rows: Tensor) -> Tensor:
            return _padded(rows[torch.randint(len(rows), (few,), generator=generator)] if len(rows) else rows, few)

        typical, tail, hardest, steering, weights = [], [], [], [], []
        for own, validating, near, priorities, worst in self._members:
            typical.append(at_random(own))
            steering.append(typical[-1] if self.covers else at_random(validating))
            places = torch.multinomial(priorities, many, True, generator=generator) if len(near) else near
            tail.append(_padded(near[places], many))
            weights.append(_padded(priorities.sum() / priorities[places] / many, many))
            hardest.append(_padded(worst[:some], some))
        own_counts, _, near_counts, _, worst_counts = torch.tensor([list(map(len, parts)) for parts in self._members]).T
        typical_points, tail_points, hardest_points, steering_points = (
            self._points(torch.stack(rows).to(self.device)) for rows in (typical, tail, hardest, steering)
        )
        return Draw(
            typical_points,
            tail_points,
            hardest_points,
            steering_points,
            kind_shares=(own_counts / own_counts.sum()).to(self.device),
            tail_weights=(torch.stack(weights) / near_counts.sum().clamp(min=1)).to(self.device),
            counted=(torch.arange(some) < worst_counts[:, None]).to(self.device),
        )

    def loss(
        self, draw: Draw, margin: Tensor, hinge_weight: Tensor, miss_price: Tensor, covers: bool
    ) -> tuple[Tensor, Tensor]:
        """The loss of one step, and the share of its steering samples that their own kind holds."""
        half_ranges, bits = self.boxes.ranges_and_bits(self.decoder)
        reflections = self.decoder.reflections(inverse=True)
        fixed = reflections[0].detach(), reflections[1].detach()

        def mean(of_typical: Tensor) -> Tensor:
            return draw.kind_shares @ of_typical.float().mean(1)

        typical, ranges = self._in_own_axes(draw.typical, fixed).detach(), half_ranges * self.decoder.on_prefix
        errors = self._errors(typical[:, :, None], draw.typical.missed[:, :, None], ranges[:, None])  # [M, k, J]
        if not covers:
            steering = self._errors(self._in_own_axes(draw.steering, fixed), draw.steering.missed, ranges[:, -1:])
            return mean(expected_code(bits[:, None], errors, miss_price)), mean(steering <= 1)
        held = mean(errors[:, :, -1] <= 1)
        # The widest boxes answer to the tail alone.
        narrower_bits, errors = (torch.cat([t[..., :-1], t[..., -1:].detach()], -1) for t in (bits, errors))
        code = mean(expected_code(narrower_bits[:, None], errors, torch.zeros_like(miss_price)))

        widest, certified = half_ranges[:, -1:], self._certified(bits)
        tail = self._errors(self._in_own_axes(draw.tail, fixed).detach(), draw.tail.missed, widest)
        q = soft_worst((draw.tail_weights * tail_terms(tail)).sum())
        elasticity = ELASTICITY * (STIFFNESS * (q.detach() - margin).clamp(-MOST_STRAIN, MOST_STRAIN)).exp()
        hardest = self._errors(self._in_own_axes(draw.hardest, reflections), draw.hardest.missed, widest)
        worst = HINGE_SHARE * hinge_weight * hinge(hardest.square() * draw.counted, HIGHEST**3)
        return certified + (certified.detach() + BITS_FLOOR) * (elasticity * q + worst) + code, held

    def step(self, phase: Phase, progress: float, key: tuple[int, int]) -> Tensor:
        """`key` is the step's epoch and index, from which its samples are drawn."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * phase.pace(progress)
        if phase.name == "fit" and progress >= fitting.FIX_AFTER and not self.boxes.fixed:
            self.boxes.fix_levels(self.decoder)
        # As a tensor, the weight can change without the captured step being compiled again.
        hinge_weight = torch.full((), phase.hinge_weight(progress), device=self.device)
        self.optimizer.zero_grad()
        draw, miss_price = self._draw(phase, key), self.log_miss_price.exp()
        loss, held = self._step_loss(draw, self.margin, hinge_weight, miss_price, self.covers)
        loss.backward()
        assert self.boxes.log_ranges.grad is not None
        for gradient, members in zip(self.boxes.log_ranges.grad, self._members, strict=True):
            weak = gradient[:, self._own_axes(len(members.own)) :]
            weak.copy_(
                weak.mean(1, keepdim=True)
            )  # the kind has too few samples to learn more than one factor on these
        self.optimizer.step()
        if not (self.covers or self.boxes.fixed):
            steer_miss_price(self.log_miss_price, self._aimed_share - held)
        self.held += held
        return loss

    # An epoch

    def _steer_margin(self, searching: bool, gain: float | None) -> None:
        """Lower the margin by as much as the errors' reach lies past ε/2. With no `gain`, set it afresh."""
        assert self.margin_rule is not None
        rule, now = self.margin_rule, soft_worst(tail_terms(self.errors[self._trains(searching)]).mean())
        if len(rule.validation_rows):
            room = 1 - rule.reach(self.errors[rule.validation_rows])
        else:  # the training samples are all that there is to go by
            room = 1 - float(self.errors.topk(1 + int((1 - rule.coverage) * len(self.errors))).values[-1])
        moved = now + room if gain is None else self.margin + gain * room
        self.margin = moved.clamp(now - MOST_STRAIN, now + MOST_STRAIN)

    @torch.no_grad()
    def end_epoch(self, phase: Phase, following: Phase, steps: int) -> dict[str, float]:
        """Writes the boxes into the model, and returns figures for the history."""
        self.boxes.write(self.model)
        figures = {"kind_bits": float(self._certified(self.model.bits)), "within_own_kind": float(self.held) / steps}
        self.held.zero_()
        self._members = []
        if not (self.covers and self.margin_rule):
            return figures
        self._find_errors()
        figures["worst_error"] = float(self.errors.max()) * self.tolerance
        if phase.searching:
            self._steer_margin(searching=True, gain=MARGIN_GAIN)
            if len(rows := self.margin_rule.validation_rows):
                figures["validation_within"] = float((self.errors[rows] <= 1).float().mean())
        return figures

    def state_dict(self) -> dict[str, Any]:
        names = "kinds", "nearest", "errors", "margin", "held", "log_miss_price"
        return {
            "boxes": self.boxes.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "covers": self.covers,
            "tensors": {name: getattr(self, name) for name in names},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.boxes.load_state_dict(state["boxes"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.covers = state["covers"]
        for name, tensor in state["tensors"].items():
            setattr(self, name, tensor.to(self.device))


def _padded(values: Tensor, size: int) -> Tensor:
    """With zeros, so that a step always has one shape."""
    return torch.nn.functional.pad(values, (0, size - len(values)))
