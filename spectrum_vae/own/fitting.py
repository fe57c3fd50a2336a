"""Training the kinds' boxes around a user's networks. Those stay in eval mode, in which they will be measured."""

import math

import torch
from torch import Tensor, nn

from spectrum_core.data import as_float
from spectrum_core.seeding import stream
from spectrum_vae.losses import squared_slopes
from spectrum_vae.neural.boxes import START_SPREADS, Boxes
from spectrum_vae.neural.decoder import Kinds
from spectrum_vae.neural.fitting import CENTRE_RATE, DIRECT_RATE, NETWORK_RATE, Groups, KindsFit
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.own.model import OwnEncoder, OwnKinds, OwnVAE
from spectrum_vae.phases import Phase
from spectrum_vae.subspace import Frame

BATCH = 256
LEAST_RANGE = 1e-3  # in standard deviations of the code: for a value that a kind's samples all share
RIDGE = 1e-3  # for each sample, on standardized codes
SLOPE_MEMORY = 0.95  # of the running mean of the squared slopes, which so covers some 20 points of each box
RAMP = 0.1  # of a phase: Adam's first steps are as large as its rate, and would shake a trained network


@torch.no_grad()
def codes_of(encoder: OwnEncoder, samples: Tensor) -> Tensor:
    return torch.cat([encoder.code(as_float(x)) for x in samples.split(BATCH)])


def least_squares(codes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight [T, k] and the bias [T] of the ridge regression from codes [N, k] to targets [N, T]."""
    centred = (codes - codes.mean(0)).double()
    gram = centred.T @ centred + RIDGE * len(codes) * torch.eye(codes.shape[1], device=codes.device)
    weight = torch.linalg.solve(gram, centred.T @ targets.double()).T.to(codes)
    return weight, targets.mean(0) - weight @ codes.mean(0)


class OwnBoxes(Boxes):
    """Before the user's decoder, a block's gains are (1 + 1/λ)‖∂dec/∂c_k‖², averaged over points of the kind's box.

    That stands in for the certificate, which must hold at every point, and so is higher.
    """

    slopes: Tensor  # [M, r]: the running mean of those squared norms

    def __init__(self, decoder: Kinds, frame: Frame) -> None:
        super().__init__(decoder, frame)
        self.register_buffer("slopes", torch.zeros(decoder.architecture.kinds, decoder.architecture.kind_dim))
        self.drawn: Tensor | None = None  # this step's, with their gradient

    def _start_kind(self, model: NeuralVAE, kind: int, samples: Tensor, basis: Tensor) -> Tensor:
        """The block starts around the kind's codes. Before our decoder, `direct` starts as the best map from them."""
        decoder, encoder, size = model.decoder.kinds, model.encoder, model.architecture.kind_dim
        codes = codes_of(encoder, samples)
        if isinstance(decoder, OwnKinds):
            encoder.space.centres[kind] = codes.mean(0)
            decoded = torch.cat([decoder.path(some) for some in codes.split(BATCH)])
            left = as_float(samples).flatten(1) - decoded + self.frame.mean
            own_ranges = START_SPREADS * codes.std(0, correction=0) + LEAST_RANGE
            return torch.cat([own_ranges, super()._start_kind(model, kind, left, basis)])

        half_ranges = super()._start_kind(model, kind, samples, basis)
        kinds = torch.full((len(samples),), kind, device=samples.device)
        wanted = decoder.turned(self.frame.centred(samples) @ basis - decoder.centres[kind], kinds, inverse=True)
        block = slice(kind * size, (kind + 1) * size)
        weight, bias = least_squares(codes, wanted[:, :size] / encoder.scale)
        encoder.direct.weight[block], encoder.direct.bias[block] = weight, bias
        return half_ranges

    def draw_slopes(self, decoder: OwnKinds, generator: torch.Generator) -> None:
        """Measure the slopes at a new point of each kind's box."""
        centres = decoder.path.space.centres.detach()
        reach = self.ranges_and_bits(decoder)[0][:, -1, : centres.shape[1]].detach()

        def decode(codes: Tensor) -> Tensor:
            return decoder.path(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])

        self.drawn = squared_slopes(decode, centres - reach, centres + reach, generator)
        self.slopes.lerp_(self.drawn.detach(), 1 - SLOPE_MEMORY if self.slopes.any() else 1.0)

    def _gains(self, decoder: Kinds) -> Tensor:
        if not isinstance(decoder, OwnKinds):
            return super()._gains(decoder)
        assert decoder.sum is not None
        # The running mean gives the value, which keeps the boxes steady, and this step's points give the gradient.
        slopes = self.slopes.clone() if self.drawn is None else self.slopes + (self.drawn - self.drawn.detach())
        on_shared, on_path = decoder.sum.factors()
        shared = on_shared.expand(len(slopes), decoder.architecture.span)
        return torch.cat([on_path * slopes, shared], 1)[:, None] / self.tolerance**2


class OwnFit(KindsFit):
    """The user's networks rest while the first boxes settle, and then learn along with them."""

    boxes_type = OwnBoxes
    boxes: OwnBoxes
    model: OwnVAE

    def _encoder_groups(self) -> Groups:
        """The first group holds the networks on both sides of the code."""
        encoder = self.model.encoder
        networks = nn.ModuleList([encoder.network, *self.model.networks.values()])
        direct = [] if encoder.direct is None else list(encoder.direct.parameters())
        return [
            (list(networks.parameters()), NETWORK_RATE),
            ([*encoder.trunk.parameters(), *encoder.gates.parameters()], NETWORK_RATE),
            (direct, DIRECT_RATE / math.sqrt(encoder.space.size)),
            ([encoder.space.centres], CENTRE_RATE),
        ]

    def _path_parameters(self) -> list[Tensor]:
        if not isinstance(self.decoder, OwnKinds):
            return super()._path_parameters()
        assert self.decoder.sum is not None
        return list(self.decoder.sum.parameters())

    def step(self, phase: Phase, progress: float, key: tuple[int, int]) -> Tensor:
        resting = phase.name == "values"
        self.rates[0] = 0.0 if resting else NETWORK_RATE * min(1.0, progress / RAMP)
        if isinstance(self.decoder, OwnKinds):
            with torch.set_grad_enabled(not resting):
                self.boxes.draw_slopes(self.decoder, stream(self.config.seed, "slopes", phase.name, *key))
        loss = super().step(phase, progress, key)
        self.boxes.drawn = None
        return loss
