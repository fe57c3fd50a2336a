"""The box, as a model: an orthonormal basis, and for each pattern a box of coefficients in it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.certificates import register_rule
from mdl_tools.certificates.norms import remembering
from spectrum_core.checkpoint import Checkpoint, restore_weights
from spectrum_vae.autoencoder import Transform
from spectrum_vae.base import BaseVAE
from spectrum_vae.inputs import Values, as_samples
from spectrum_vae.paths import ConvPath
from spectrum_vae.spiking import folded, from_unit, spike, to_unit
from spectrum_vae.tolerance import PASSING

# The tensors that a coded file's fingerprint covers. To add one would orphan every file.
FINGERPRINTED = "axes", "spreads", "decoder.mean", "decoder.centres", "decoder.half_ranges", "decoder.synthesis.basis"
FINGERPRINTED_PATH = (
    "decoder.path.unit",
    *(f"decoder.path.{layer}.{part}" for layer in ("expand", "middle", "last") for part in ("weight", "bias")),
)


@dataclass(frozen=True)
class Architecture:
    shape: tuple[int, ...]  # of one sample
    latent_dim: int
    lengths: tuple[int, ...]  # pattern m is the first lengths[m] dimensions; with free gates, (d,)
    gates: str
    conv: bool
    threshold: float
    bound: float
    epsilon: float


class Synthesis(nn.Module):
    """Bc + (I - BBᵀ)g, from coefficients c [N, d] and a flat image g side by side.

    Keeping g out of the basis's span makes the two paths' deviations add in squares.
    """

    basis: Tensor

    def __init__(self, size: int, latent_dim: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(size, latent_dim))

    def forward(self, both: Tensor) -> Tensor:
        coefficients, image = both.split(self.basis.shape[::-1], dim=1)
        return image + (coefficients - image @ self.basis) @ self.basis.T


@remembering
def _synthesis_norm(basis: Tensor) -> float:
    """MMᵀ = BBᵀ + (I - BBᵀ)² has the eigenvalues s + (1 - s)², with s those of BBᵀ."""
    s = torch.linalg.eigvalsh(basis.T @ basis)
    return math.sqrt(max(1.0, float((s + (1 - s) ** 2).max())))


register_rule(Synthesis, lambda module, _: _synthesis_norm(module.basis))


class Decoder(nn.Module):
    """x̂ = mean + Bc, with c = centre + half_range · (z - (a + b) / 2) / ((b - a) / 2).

    With a codebook, the pattern picks the centre and the half-range, and c is 0 off the pattern.
    With free gates there is one of each, and a silent dimension decodes as a does: a jump there
    would be a cliff in the loss that no gate could cross.
    """

    mean: Tensor
    centres: Tensor
    half_ranges: Tensor
    lengths: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = arch = architecture
        self.register_buffer("mean", torch.zeros(math.prod(arch.shape)))
        self.register_buffer("centres", torch.zeros(len(arch.lengths), arch.latent_dim))
        self.register_buffer("half_ranges", torch.ones(len(arch.lengths), arch.latent_dim))
        self.register_buffer("lengths", torch.tensor(arch.lengths), persistent=False)
        self.synthesis = Synthesis(len(self.mean), arch.latent_dim)
        self.path = ConvPath(arch.latent_dim, arch.shape, 1.0) if arch.conv else None

    @property
    def basis(self) -> Tensor:
        return self.synthesis.basis

    def coefficients(self, z: Tensor) -> Tensor:
        """c [N, d]."""
        threshold, bound = self.architecture.threshold, self.architecture.bound
        if self.architecture.gates == "free":
            return folded(z, self.centres, self.half_ranges, threshold, bound)
        unit = to_unit(z, threshold, bound)
        spiking = z > 0
        # The box's own patterns are nested prefixes, so their lengths tell them apart.
        rows = (spiking.sum(1, keepdim=True) - self.lengths).abs().argmin(1)
        return (self.centres[rows] + self.half_ranges[rows] * unit) * spiking

    def forward(self, z: Tensor) -> Tensor:
        c = self.coefficients(z)
        flat = c @ self.basis.T if self.path is None else self.synthesis(torch.cat([c, self.path(c)], 1))
        return (flat + self.mean).unflatten(1, self.architecture.shape)


@dataclass(frozen=True)
class Projection:
    """Samples split into their coordinates in the basis, and what the basis misses."""

    coordinates: Tensor  # [N, d]
    residual: Tensor  # [N, D], or [N, 0] where no convolutional path needs it
    missed: Tensor  # [N], the residual's squared norm

    def __getitem__(self, rows: Tensor) -> "Projection":
        return Projection(self.coordinates[rows], self.residual[rows], self.missed[rows])


class SpectrumVAE(BaseVAE):
    """The box. `decode(encode(x))` reconstructs x, and `decoder` is the module to give to `mdl_tools`.

    The encoder projects a sample onto the basis, and clips it to a box. A codebook sends each sample to the
    shortest pattern that brings it within ε/2 or, failing that, to the one with the least error.
    """

    decoder: Decoder
    axes: Tensor  # [d, d]: the principal axes of the coordinates, for the entropy coder
    spreads: Tensor  # [d]: the standard deviation along each, as a whole number of quarter octaves

    def __init__(self, architecture: Architecture) -> None:
        arch = architecture
        super().__init__(arch.shape, arch.latent_dim, arch.threshold, arch.bound, arch.epsilon)
        self.architecture = architecture
        self.decoder = Decoder(architecture)
        self.register_buffer("axes", torch.eye(self.latent_dim))
        self.register_buffer("spreads", torch.zeros(self.latent_dim, dtype=torch.long))
        self.requires_grad_(False)

    @classmethod
    def from_weights(cls, architecture: dict[str, Any], weights: dict[str, Tensor]) -> "SpectrumVAE":
        model = cls(Architecture(**architecture))
        restore_weights(model, weights)
        return model.eval()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "SpectrumVAE":
        return cls.from_weights(checkpoint.architecture, checkpoint.weights)

    def project(self, x: Values) -> Projection:
        """Samples, in any form that `encode` takes, split by the basis."""
        return self._project(self._prepared(as_samples(x, self.shape)))

    def _project(self, x: Tensor) -> Projection:
        centred = x.flatten(1) - self.decoder.mean
        coordinates = centred @ self.decoder.basis
        residual = centred - coordinates @ self.decoder.basis.T
        return Projection(
            coordinates, residual if self.architecture.conv else residual[:, :0], residual.square().sum(1)
        )

    def onto(self, projection: Projection, rows: Tensor | int) -> Tensor:
        """The spectra [N, d] nearest to the samples in the boxes `rows`."""
        decoder = self.decoder
        unit = (projection.coordinates - decoder.centres[rows]) / decoder.half_ranges[rows]
        u = from_unit(unit, self.threshold, self.bound)
        if self.architecture.gates == "codebook":
            on_pattern = torch.arange(self.latent_dim, device=u.device) < decoder.lengths[rows, None]
            u = u.clamp(min=self.threshold) * on_pattern
        return spike(u, self.threshold, self.bound)

    def error_on(self, projection: Projection, row: Tensor | int) -> Tensor:
        """The L2 errors [N] in one box, or in one each, with no decoding where the decoder is affine."""
        decoder = self.decoder
        c = decoder.coefficients(self.onto(projection, row))
        missed = projection.missed
        if decoder.path is not None:  # the path's image counts only outside the basis's span
            left = projection.residual - decoder.path(c)
            missed = left.square().sum(1) - (left @ decoder.basis).square().sum(1)
        return (missed + (projection.coordinates - c).square().sum(1)).clamp(min=0).sqrt()

    def _encode(self, x: Tensor) -> Tensor:
        projection = self._project(x)
        return self.onto(projection, self.route(projection))

    @torch.no_grad()
    def route(self, projection: Projection) -> Tensor:
        """For each sample, the first box that passes, or else the best."""
        boxes, limit = len(self.architecture.lengths), PASSING * self.epsilon / 2
        errors = projection.missed.new_full((len(projection.missed), boxes), math.inf)
        if self.architecture.conv and boxes > 1:
            return self._route_with_path(projection, errors, limit)
        waiting = torch.arange(len(errors), device=errors.device)
        for box in range(boxes if boxes > 1 else 0):  # one box leaves no choice
            errors[waiting, box] = self.error_on(projection[waiting], box)
            waiting = waiting[errors[waiting, box] > limit]
        return errors.argmin(1)

    def _route_with_path(self, projection: Projection, errors: Tensor, limit: float) -> Tensor:
        """The same choice, with few runs of the path. `errors` [N, boxes] start infinite.

        A box's clipping error is a floor under its error. Boxes whose floor is past ε/2 cannot pass, so they come
        last, and one is tried only if it could still be the best.
        """
        floors = torch.stack([self._clipping_error(projection.coordinates, box) for box in range(errors.shape[1])], 1)
        for boxes in (floors > self.epsilon / 2).int().argsort(dim=1, stable=True).unbind(1):
            best = errors.amin(1)
            could_win = (best > limit) & (floors.take_along_dim(boxes[:, None], 1)[:, 0] <= best)
            tried = could_win.nonzero()[:, 0]
            if len(tried):
                errors[tried, boxes[tried]] = self.error_on(projection[tried], boxes[tried])
        return errors.argmin(1)

    def _clipping_error(self, coordinates: Tensor, row: int) -> Tensor:
        """The distances [N] from a box of the codebook, within the basis's span."""
        length = self.architecture.lengths[row]
        on_pattern, off_pattern = coordinates[:, :length], coordinates[:, length:]
        beyond = (on_pattern - self.decoder.centres[row, :length]).abs() - self.decoder.half_ranges[row, :length]
        return beyond.relu().norm(dim=1).hypot(off_pattern.norm(dim=1))

    def fingerprint(self) -> bytes:
        names = FINGERPRINTED + (FINGERPRINTED_PATH if self.architecture.conv else ())
        return self._digest(str(self.architecture.lengths), names)

    @property
    def masks(self) -> Tensor | None:
        if self.architecture.gates == "free":
            return None
        return torch.arange(self.latent_dim, device=self.axes.device) < self.decoder.lengths[:, None]

    def transform(self) -> Transform:
        return Transform(self.decoder.mean, self.decoder.basis.double() @ self.axes.double(), self.spreads)
