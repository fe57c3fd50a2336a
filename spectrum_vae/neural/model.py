"""The neural Spectrum VAE."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from spectrum_core.checkpoint import Checkpoint, restore_weights
from spectrum_vae.autoencoder import Transform
from spectrum_vae.base import BaseVAE
from spectrum_vae.box.model import Architecture as BoxArchitecture
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.gates import in_block
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.neural.decoder import Decoder, Kinds
from spectrum_vae.neural.encoder import Encoder, Encoding
from spectrum_vae.neural.routing import Route, Targets, place, route
from spectrum_vae.spiking import from_unit, spike
from spectrum_vae.tolerance import PASSING

# The tensors that a coded file's fingerprint covers, beside the decoder network's. To add one would orphan every file.
FINGERPRINTED = (
    *("in_use", "axes", "spreads"),
    *(f"decoder.kinds.{name}" for name in ("mean", "basis", "half_ranges", "centres", "mirrors")),
)


class NeuralVAE(BaseVAE):
    """`decode(encode(x))` reconstructs x. `encoder` is the network, and `decoder` the module to give to `mdl_tools`.

    A sample takes the cheapest pattern of a kind that brings it within ε/2. Failing that it goes to the
    remainder or, where there is none, to the pattern with its least error.
    """

    encoder: Any  # an `Encoder`, or another module that gives an `Encoding`
    decoder: Decoder
    bits: Tensor  # [M, J]: what each kind's prefixes were trained for. Only routing reads them
    in_use: Tensor  # bool [M, J]: false for a pattern that was merged away
    reach: Tensor  # the share of ε/2 up to which a kind keeps a sample: 1, unless the remainder would be too rare
    axes: Tensor  # [n, n]: the data's principal axes in the basis, for the entropy coder
    spreads: Tensor  # [n]: the standard deviation along each, as a whole number of quarter octaves

    def __init__(self, architecture: Architecture, parts: tuple[nn.Module, Kinds] | None = None) -> None:
        arch = architecture
        super().__init__(arch.shape, sum(arch.parts), arch.threshold, arch.bound, arch.epsilon)
        self.architecture = architecture
        encoder, kinds = parts or (Encoder(architecture), Kinds(architecture))
        self.encoder, self.decoder = encoder, Decoder(architecture, kinds)
        self.control = SpectrumVAE(BoxArchitecture(**arch.control)) if arch.control else None
        self.register_buffer("bits", torch.zeros(architecture.kinds, architecture.prefixes))
        self.register_buffer("in_use", torch.ones_like(self.bits, dtype=torch.bool))
        self.register_buffer("reach", torch.ones(()))
        self.register_buffer("axes", torch.eye(architecture.span))
        self.register_buffer("spreads", torch.zeros(architecture.span, dtype=torch.long))

    @classmethod
    def from_weights(cls, architecture: dict[str, Any], weights: dict[str, Tensor], **networks: Any) -> Self:
        with torch.random.fork_rng(devices=[]):  # the layers draw a start, which is thrown away
            model = cls(Architecture(**architecture), **networks)
        restore_weights(model, weights)
        return model.eval().requires_grad_(False)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "NeuralVAE":
        return cls.from_weights(checkpoint.architecture, checkpoint.weights)

    def rebuilt(self, remainder: SpectrumVAE | None, epsilon: float, control: SpectrumVAE | None = None) -> "NeuralVAE":
        """A copy with this remainder and this control, for this ε."""
        described = {"remainder": remainder, "control": control}
        architectures: dict[str, Any] = {role: box and vars(box.architecture) for role, box in described.items()}
        architecture = replace(self.architecture, epsilon=epsilon, **architectures)
        boxes = {"decoder.remainder.": remainder, "control.": control}
        weights = {name: w for name, w in self.state_dict().items() if not name.startswith(tuple(boxes))}
        for prefix, box in boxes.items():
            weights |= box.state_dict(prefix=prefix) if box else {}
        return self.from_weights(vars(architecture), weights, **self.networks).to(self.bits.device)

    @property
    def box(self) -> SpectrumVAE | None:
        """The box model of the same data and ε, which has no network. None where training made none."""
        return self.control or self.decoder.remainder

    @property
    def networks(self) -> dict[str, nn.Module]:
        """The user's own `encoder` and `decoder`, where the model has them."""
        return {}

    @property
    def limit(self) -> float:
        """The error up to which a sample passes in a kind."""
        return PASSING * float(self.reach) * self.epsilon / 2

    @property
    def prices(self) -> Tensor:
        """[M, J]: each pattern's bits, or infinity where it is not in use."""
        return self.bits.where(self.in_use, math.inf)

    def _targets(self, x: Tensor) -> Targets:
        basis = self.decoder.kinds.basis

        def project(centred: Tensor) -> tuple[Tensor, Tensor]:
            coordinates = centred @ basis
            return coordinates, (centred - coordinates @ basis.T).square().sum(1)

        return Targets.of(x, self.decoder.kinds, project)

    def _encoding(self, x: Tensor) -> Encoding:
        encoding = self.encoder(x)
        finite = encoding.scores.isfinite().all() & encoding.values.isfinite().all()
        require(finite, "the encoder gives NaN or infinity for a sample; check the sample's range, and the weights")
        return encoding

    def code_of(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What the encoder network says of float samples: the kinds [N], and each sample's values [N, r] in its kind.

        The values are in the data's units, and no box clips them. `decoder.kinds.from_code` is the way back.
        """
        scores, values = self._encoding(x)
        in_use = self.in_use.any(1)
        kinds = scores.masked_fill(~in_use & in_use.any(), -math.inf).argmax(1)
        return kinds, values.take_along_dim(kinds[:, None, None], 1)[:, 0]

    def kinds_of(self, x: Tensor) -> Tensor:
        """The gates' favourite [N] among the kinds in use. A sample has one even where the remainder takes it."""
        return self.code_of(x)[0]

    @torch.no_grad()
    def route(self, x: Tensor, limit: float) -> Route:
        """The kind and the prefix of each float sample, with no regard to the remainder."""
        kinds = self.decoder.kinds
        return route(kinds, self._targets(x), self._encoding(x), kinds.half_ranges, self.prices, limit)

    def _encode(self, x: Tensor) -> Tensor:
        """Writes u at a or above on the chosen pattern, and 0 off it. The spectrum is spike(u)."""
        kinds, own = self.decoder.kinds, self.architecture.kind_dim
        targets, encoding = self._targets(x), self._encoding(x)
        chosen = route(kinds, targets, encoding, kinds.half_ranges, self.prices, self.limit)
        placed = place(kinds, targets, encoding.values, chosen.kinds, kinds.half_ranges)

        block = placed.u.take_along_dim(chosen.prefixes[:, None, None], 1)
        blocks = in_block(block, chosen.kinds, self.architecture.kinds)
        unit = placed.shared / kinds.half_ranges[chosen.kinds, chosen.prefixes, own:]
        shared = from_unit(unit, self.threshold, self.bound).clamp(min=self.threshold)
        u = torch.cat([blocks, shared * kinds.on_prefix[chosen.prefixes, own:]], 1)
        z = spike(u, self.threshold, self.bound)
        if self.decoder.remainder is None:
            return z

        left_over = chosen.errors > self.limit
        rest = z.new_zeros(len(z), self.decoder.remainder.latent_dim)
        if left_over.any():
            rest[left_over] = self.decoder.remainder.encode(x[left_over])
        return torch.cat([z * ~left_over[:, None], rest], 1)

    @property
    def masks(self) -> Tensor | None:
        """The kinds' patterns, in the order of `in_use`, and then the remainder's."""
        arch, remainder = self.architecture, self.decoder.remainder
        if arch.gates == "free":
            return None
        kinds, prefixes = self.in_use.cpu().nonzero().unbind(1)
        blocks = nn.functional.one_hot(kinds, arch.kinds).repeat_interleave(arch.kind_dim, 1)
        masks = torch.cat([blocks, self.decoder.kinds.on_prefix.cpu()[prefixes, arch.kind_dim :]], 1)
        if remainder is not None and remainder.masks is not None:
            masks = torch.block_diag(masks, remainder.masks.cpu())
        return masks.bool()

    @property
    def remainder_dims(self) -> Tensor | None:
        if self.decoder.remainder is None:
            return None
        return torch.arange(self.latent_dim) >= self.latent_dim - self.decoder.remainder.latent_dim

    def transform(self) -> Transform:
        kinds = self.decoder.kinds
        return Transform(kinds.mean, kinds.basis.double() @ self.axes.double(), self.spreads)

    def fingerprint(self) -> bytes:
        kinds, remainder = self.decoder.kinds, self.decoder.remainder
        structure = f"{self.architecture.lengths} {remainder.fingerprint().hex() if remainder else ''}"
        networks = [name for name in kinds.state_dict() if name.startswith(("path.", "refiner."))]
        return self._digest(structure, [*FINGERPRINTED, *(f"decoder.kinds.{name}" for name in networks)])
