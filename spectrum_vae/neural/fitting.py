"""Training the encoder and the kinds' boxes together, for a short code. The loss is in bits."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spectrum_core.data import as_float
from spectrum_core.devices import captured, captures
from spectrum_core.seeding import stream
from spectrum_vae.margin import MarginRule
from spectrum_vae.neural.boxes import Boxes
from spectrum_vae.neural.finishing import routes
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.routing import Placement, Targets, place
from spectrum_vae.options import VAEConfig
from spectrum_vae.passes import Reader
from spectrum_vae.penalties import BITS_FLOOR, description_bits, gate_penalty, loss_terms
from spectrum_vae.phases import BASIS_RATE, BETAS, PATH_RATE, RANGE_RATE, Phase
from spectrum_vae.rotation import orthonormalize
from spectrum_vae.subspace import Frame

TYPICAL = 256  # samples in a step
HARDEST, WORST = 48, 12  # for each kind, on average: the samples that an epoch watches, and that a step's hinge takes
NEAR_MARGIN = 0.95  # of the margin: a sample past this in its own kind may be covered by another
FIX_AFTER = 0.3  # of the last phase: the levels become whole
FIRST_MISS_PRICE, PRICE_RATE = 100.0, 0.5  # in bits; and how fast its logarithm follows the share that misses
SOFTNESS = 0.03  # the width of the sigmoid that stands for "this sample misses"
ERROR_WEIGHT = 0.3  # on the squared error of a kind's own dimensions, as a share of the bits
GATE_WEIGHT = 0.3  # on the gates' cross-entropy, as a share of the bits
MOST_LOG_PRICE = 12.0  # of a miss: where no box can hold the share that is asked for, the price must stop rising

# Adam's rates, beside the box's. That of the centres is in units of ε/2.
NETWORK_RATE, CENTRE_RATE = 3e-4, 2e-3
OWN_RANGE_RATE = 0.005  # slower than the ranges that all kinds share, since a kind has fewer samples to learn from
FIRST_PACE = 3.0  # on the encoder's rates, while it learns alone
MIRROR_RATE, DIRECT_RATE = 0.01, 0.01  # for a whole vector

Groups = list[tuple[Sequence[Tensor], float]]  # parameters, and their rate


class LossTerms(NamedTuple):
    code: Tensor  # the expected code length of the typical samples
    error: Tensor  # their error, from which the encoder and the kinds' axes learn on every sample
    gates: Tensor  # the cross-entropy against the kinds or, for free gates, their penalty
    worst: Tensor  # without a remainder: the certified bits, and a hinge on the hardest samples

    @property
    def total(self) -> Tensor:
        return self.code + self.error + self.gates + self.worst


def expected_code(bits: Tensor, errors: Tensor, miss_price: Tensor) -> Tensor:
    """Each sample's bits in a code that takes its first prefix that passes, from both [..., J].

        b_1 + Σ_j miss_j · (b_{j+1} - b_j),        miss_j = sigmoid((e_j - 1) / softness)

    A sample that the last prefix misses pays `miss_price` more.
    """
    misses = torch.sigmoid((errors - 1) / SOFTNESS)
    steps = torch.cat([bits.diff(), miss_price.expand_as(bits[..., :1])], -1)
    # A wider prefix that costs no more is no reason to miss the one below it.
    gradient = (steps.detach().clamp(min=1) * (misses - misses.detach())).sum(-1)
    return bits[..., 0] + (misses.detach() * steps).sum(-1) + gradient


def steer_miss_price(log_price: Tensor, shortfall: Tensor) -> None:
    """Raise it, in place, while the kinds hold a smaller share of the samples than they should."""
    log_price.add_(PRICE_RATE * shortfall).clamp_(0, MOST_LOG_PRICE)


class InKinds(NamedTuple):
    x: Tensor  # float samples
    kinds: Tensor  # the kind in which each is placed


class Hinge(NamedTuple):
    """What the hinge on the hardest samples needs. Its numbers are tensors, which a captured step lets change."""

    hardest: InKinds
    is_filler: Tensor  # bool: the samples that only keep the batch's shape fixed
    counted: Tensor  # bool, from the worst sample down: the ranks that the hinge takes
    margin: Tensor
    weight: Tensor


class KindsFit:
    """One step takes typical samples, each in its own kind, and lowers their expected code length.

    With a remainder, a sample that its kind misses pays a price, which rises and falls until the kinds
    hold `kind_share` of the samples. Without one, the widest boxes are trained as the box is: for their
    certified bits, with a hinge on the hardest samples.
    """

    boxes_type = Boxes

    def __init__(
        self, config: VAEConfig, model: NeuralVAE, samples: Tensor, frame: Frame, margin_rule: MarginRule | None
    ) -> None:
        self.config, self.model, self.samples, self.margin_rule = config, model, samples, margin_rule
        self.decoder, self.tolerance = model.decoder.kinds, model.epsilon / 2
        self.boxes = self.boxes_type(self.decoder, frame).to(samples.device)
        self.kinds = torch.zeros(len(samples), dtype=torch.long, device=samples.device)  # of each sample
        self.typical_reader, self.hardest_reader = Reader(samples), Reader(samples)
        self.log_miss_price = torch.tensor(math.log(FIRST_MISS_PRICE), device=samples.device)
        self.hardest = self.kinds.new_zeros(2, 0)  # rows, and the kinds that come nearest to them
        self.held = self.log_miss_price.new_zeros(())  # the sum, over this epoch's steps, of the share within ε/2

        arch = model.architecture
        groups: Groups = [
            *self._encoder_groups(),
            ([self.decoder.centres], CENTRE_RATE * self.tolerance),
            ([self.decoder.mirrors], MIRROR_RATE / math.sqrt(arch.width)),
            ([self.boxes.rotation], BASIS_RATE / math.sqrt(arch.width)),
            ([self.boxes.common_log_ranges], RANGE_RATE),
            ([self.boxes.log_ranges], OWN_RANGE_RATE),
            (self._path_parameters(), PATH_RATE),
        ]
        self.rates = [rate for _, rate in groups]
        self.optimizer = torch.optim.Adam([{"params": group} for group, _ in groups], betas=BETAS, fused=True)
        capture = config.capture and not model.networks  # a user's code need not compile to one graph
        self.fills_up = captures(samples.device, capture)
        self._step_loss = captured(self._total_loss, samples.device, capture)

    def _encoder_groups(self) -> Groups:
        encoder = self.model.encoder
        network = [*encoder.trunk.parameters(), *encoder.gates.parameters(), *encoder.values.parameters()]
        return [
            (network, NETWORK_RATE),
            ([encoder.direct.weight], DIRECT_RATE / math.sqrt(self.model.architecture.size)),
            ([encoder.direct.bias], CENTRE_RATE * self.tolerance / float(encoder.scale)),
        ]

    def _path_parameters(self) -> list[Tensor]:
        return [p for part in (self.decoder.path, self.decoder.sum) if part for p in part.parameters()]

    def start(self, kinds: Tensor, searching: bool = True) -> None:
        self.kinds = kinds
        self.boxes.start(self.model, self.samples, kinds)

    def _rows(self, phase: Phase) -> Tensor:
        if self.margin_rule and phase.name != "fit":
            return self.margin_rule.fit_rows
        return torch.arange(len(self.samples), device=self.samples.device)

    def _typical(self, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> InKinds:
        return InKinds(as_float(self.typical_reader.take(rows, upcoming)), self.kinds[rows])

    def _hinge(self, weight: float | None) -> Hinge | None:
        """A small kind has fewer hardest samples. For a captured step they are filled up, always to one shape."""
        if self.margin_rule is None or weight is None:
            return None
        device, found = self.samples.device, self.hardest.shape[1]
        size = HARDEST * self.model.architecture.kinds if self.fills_up else found
        places = torch.arange(size, device=device)
        rows, kinds = self.hardest[:, places.clamp(max=found - 1)]
        ranks = places[: math.ceil(size * WORST / HARDEST)]
        return Hinge(
            hardest=InKinds(as_float(self.hardest_reader.take(rows)), kinds),
            is_filler=places >= found,
            counted=ranks < math.ceil(found * WORST / HARDEST),
            margin=torch.full((), self.margin_rule.margin, device=device),
            weight=torch.full((), weight, device=device),
        )

    def _place(self, batch: InKinds, half_ranges: Tensor) -> tuple[Placement, Tensor]:
        """The samples in their kinds, and the gates' scores."""
        encoding, targets = self.model.encoder(batch.x), Targets.of(batch.x, self.decoder, self.boxes.project)
        return place(self.decoder, targets, encoding.values, batch.kinds, half_ranges), encoding.scores

    def loss(self, rows: Tensor, hinge_weight: float | None) -> tuple[LossTerms, Tensor]:
        """The terms for the typical samples `rows`, and the share of those that their kinds hold.

        Without a `hinge_weight`, the hardest samples are left out.
        """
        return self._terms(self._typical(rows), self._hinge(hinge_weight))

    def _total_loss(self, typical: InKinds, hinge: Hinge | None, encoder_alone: bool) -> tuple[Tensor, Tensor]:
        """The part of a step that is captured."""
        terms, held = self._terms(typical, hinge)
        return terms.error + terms.gates if encoder_alone else terms.total, held

    def _terms(self, typical: InKinds, hinge: Hinge | None) -> tuple[LossTerms, Tensor]:
        half_ranges, bits = self.boxes.ranges_and_bits(self.decoder)
        kinds = typical.kinds
        placed, scores = self._place(typical, half_ranges)
        errors = (placed.squared_errors / self.tolerance**2).clamp(min=1e-12).sqrt()
        scale = bits[kinds, -1].detach().mean() + BITS_FLOOR  # so that one weight suits any ε

        if self.config.gates == "free":
            gates = gate_penalty(placed.u[:, -1], self.config)
        else:
            gates = GATE_WEIGHT * scale * nn.functional.cross_entropy(scores, kinds)
        error = ERROR_WEIGHT * scale * placed.squared_own_errors.mean() / self.tolerance**2
        if hinge is None:
            code = expected_code(bits[kinds], errors, self.log_miss_price.exp()).mean()
            worst = torch.zeros_like(code)
        else:  # the widest boxes answer to the worst samples alone
            widest = torch.cat([bits[kinds, :-1], bits[kinds, -1:].detach()], 1)
            code = expected_code(widest, errors, torch.zeros_like(scale)).mean()
            worst = self._worst_case(half_ranges, bits, hinge)
        return LossTerms(code, error, gates, worst), (errors[:, -1] <= 1).float().mean()

    def _worst_case(self, half_ranges: Tensor, bits: Tensor, hinge: Hinge) -> Tensor:
        with torch.no_grad():
            squares = self._place(hinge.hardest, half_ranges)[0].squared_errors[:, -1]
        ranked = squares.masked_fill(hinge.is_filler, -math.inf).topk(len(hinge.counted)).indices
        worst = InKinds(hinge.hardest.x[ranked], hinge.hardest.kinds[ranked])
        squares = self._place(worst, half_ranges)[0].squared_errors[:, -1] / self.tolerance**2
        squares = squares.where(hinge.counted, 0)
        certified = description_bits(bits[:, -1].masked_fill(~self.boxes.in_use, -math.inf))
        return loss_terms(certified, torch.zeros_like(certified), squares, hinge.margin, hinge.weight).total

    def step(self, phase: Phase, progress: float, key: tuple[int, int]) -> Tensor:
        """`key` is the step's epoch and index, from which its samples are drawn."""
        pace = phase.pace(progress) * (FIRST_PACE if phase.name == "values" else 1)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * pace
        pool, (epoch, index) = self._rows(phase), key
        draws = (self._drawn(pool, epoch, step) for step in itertools.count(index))
        typical = self._typical(next(draws), upcoming=draws)
        self.optimizer.zero_grad()
        if phase.name == "values":
            return self._step_encoder(typical)
        if phase.name == "fit" and progress >= FIX_AFTER and not self.boxes.fixed:
            self.boxes.fix_levels(self.decoder)
        loss = self._step_all(typical, phase.hinge_weight(progress))
        if index % 2:  # the steps are tangent, so the basis drifts slowly
            orthonormalize(self.boxes.rotation)
        return loss

    def _drawn(self, pool: Tensor, epoch: int, index: int) -> Tensor:
        drawn = torch.randint(len(pool), (TYPICAL,), generator=stream(self.config.seed, "typical", epoch, index))
        return pool[drawn.to(pool.device, non_blocking=True)]

    def _step_encoder(self, typical: InKinds) -> Tensor:
        loss, _ = self._step_loss(typical, None, encoder_alone=True)
        loss.backward(inputs=[p for p in self.model.encoder.parameters() if p.requires_grad])
        self.optimizer.step()
        return loss

    def _step_all(self, typical: InKinds, hinge_weight: float) -> Tensor:
        loss, held = self._step_loss(typical, self._hinge(hinge_weight), encoder_alone=False)
        loss.backward()
        self.optimizer.step()
        if not self.boxes.fixed:
            steer_miss_price(self.log_miss_price, self.config.kind_share - held)
        self.held += held
        return loss

    @torch.no_grad()
    def end_epoch(self, phase: Phase, following: Phase, steps: int) -> dict[str, float]:
        """Writes the boxes into the model, and returns figures for the history."""
        orthonormalize(self.boxes.rotation)
        self.boxes.write(self.model)
        if phase.name == "values":
            if self.margin_rule and following != phase:
                self._find_hardest(following)
            return {}
        widest = self.model.bits[self.boxes.in_use, -1]
        figures = {"kind_bits": float(description_bits(widest)), "within_own_kind": float(self.held) / steps}
        self.held.zero_()
        if self.margin_rule:
            errors = self._find_hardest(following)
            figures["worst_error"] = float(errors.max()) * self.tolerance
            figures |= self.margin_rule.after_epoch(errors, phase.searching)
            figures["margin"] = self.margin_rule.margin * self.tolerance
        return figures

    @torch.no_grad()
    def _find_hardest(self, phase: Phase) -> Tensor:
        """Each kind's hardest samples, for the next epoch. Returns every sample's error, in units of ε/2."""
        assert self.margin_rule is not None
        self.model.in_use[:, :-1] = False  # only the widest boxes matter here
        found = routes(self.model, self.samples, NEAR_MARGIN * self.margin_rule.margin * self.tolerance)
        self.model.in_use.copy_(self.boxes.in_use[:, None])
        pool = self._rows(phase)
        ranked = pool[found.errors[pool].argsort(descending=True, stable=True)]
        # Every kind needs its own hardest samples, or nothing would stop its box from shrinking.
        rows = torch.cat([ranked[found.kinds[ranked] == kind][:HARDEST] for kind in range(len(self.boxes.in_use))])
        self.hardest = torch.stack([rows, found.kinds[rows]])
        return found.errors / self.tolerance

    def state_dict(self) -> dict[str, Any]:
        return {
            "boxes": self.boxes.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "margin_rule": self.margin_rule and self.margin_rule.state_dict(),
            "tensors": {name: getattr(self, name) for name in ("kinds", "log_miss_price", "hardest", "held")},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.boxes.load_state_dict(state["boxes"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.margin_rule:
            self.margin_rule.load_state_dict(state["margin_rule"])
        for name, tensor in state["tensors"].items():
            setattr(self, name, tensor.to(self.samples.device))
