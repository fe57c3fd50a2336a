"""The kinds' boxes while they are trained: their basis, their half-ranges and their certified bits."""

import math

import torch
from torch import Tensor, nn

from spectrum_vae.neural.decoder import Kinds
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.paths import PATH_UNITS, Path, norm_estimate
from spectrum_vae.penalties import best_levels, certified_bits
from spectrum_vae.rotation import mixed_octaves, rotated
from spectrum_vae.subspace import Frame

START_SAMPLES = 4096  # of each kind, for its principal axes
START_SPREADS = 2  # the widest box starts at this many RMS coordinates, and the prefixes at even shares of that
SLOPE_RESERVE = 1.03  # power iteration estimates the path's slope from below, and the certificate from above
BUDGET = 0.999  # a box spends this share of its grid's budget, so that rounding cannot cost it a level


def mirrors_to_front(axes: Tensor) -> Tensor:
    """The normals [r, n] of the reflections that bring orthonormal axes [n, r] to the front.

    A QR factorization is made of just those.
    """
    return torch.geqrf(axes)[0].tril(-1).T + torch.eye(*axes.T.shape, device=axes.device)


class Boxes(nn.Module):
    """A box with half-ranges h is certified by any levels with Σ_k g_k (h_k / Q_k)² < t².

    The gains g are 1 for an affine decoder. Beside a path of slope L they are 1 + λ, and (1 + 1/λ)L² more for
    a kind's own dimensions. At first the levels are real numbers, which follow the half-ranges. `fix_levels` makes
    them whole. From then on the bits are settled, and each box is as large as its grid allows.
    """

    in_use: Tensor  # bool [M]
    levels: Tensor  # Q, [M, J, n], once they are fixed

    def __init__(self, decoder: Kinds, frame: Frame) -> None:
        super().__init__()
        arch = decoder.architecture
        self.frame, self.tolerance, self.fixed = frame, arch.epsilon / 2, False
        self.rotation = nn.Parameter(mixed_octaves(arch.span, arch.span))
        # ln h has a part that all kinds share, so that the many weak dimensions learn from all samples.
        self.common_log_ranges = nn.Parameter(torch.zeros(arch.prefixes, arch.width))
        self.log_ranges = nn.Parameter(torch.zeros(arch.kinds, arch.prefixes, arch.width))
        self.path_norm = norm_estimate(decoder.path) if isinstance(decoder.path, Path) else None
        self.register_buffer("in_use", torch.ones(arch.kinds, dtype=torch.bool))
        self.register_buffer("levels", torch.ones_like(self.log_ranges))

    def project(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        coordinates = centred @ self.frame.axes
        return rotated(coordinates, self.rotation), centred.square().sum(1) - coordinates.square().sum(1)

    @torch.no_grad()
    def start(self, model: NeuralVAE, samples: Tensor, kinds: Tensor) -> None:
        """A kind starts as the PCA of its samples: its centre, its axes and its ranges."""
        decoder, arch = model.decoder.kinds, model.architecture
        self.in_use.copy_(kinds.bincount(minlength=arch.kinds) > 0)
        basis = self.frame.axes @ self.rotation
        shares = torch.arange(1, arch.prefixes + 1, device=kinds.device)[:, None] / arch.prefixes
        for kind in self.in_use.nonzero()[:, 0].tolist():
            rows = (kinds == kind).nonzero()[:, 0]
            members = samples[rows[:: math.ceil(len(rows) / START_SAMPLES)]]
            self.log_ranges[kind] = (shares * self._start_kind(model, kind, members, basis)).log()
        if isinstance(decoder.path, Path):
            decoder.path.unit.fill_(self.tolerance / PATH_UNITS)

    def _start_kind(self, model: NeuralVAE, kind: int, samples: Tensor, basis: Tensor) -> Tensor:
        """Sets the kind's centre and axes, and returns the half-ranges of its widest box."""
        decoder, arch = model.decoder.kinds, model.architecture
        members = self.frame.centred(samples) @ basis
        decoder.centres[kind] = members.mean(0)
        members -= decoder.centres[kind]
        axes = torch.linalg.eigh(members.T.double() @ members.double())[1].flip(1)
        decoder.mirrors[kind] = mirrors_to_front(axes[:, : arch.kind_dim])

        spread = decoder.turned(members, torch.full_like(members[:, 0], kind).long(), inverse=True).square().mean(0)
        return START_SPREADS * spread.sqrt() + 1e-3 * self.tolerance / math.sqrt(arch.width)

    def _gains(self, decoder: Kinds) -> Tensor:
        """g [J, n], in units of 1 / t², and 0 off a prefix."""
        gains = decoder.on_prefix / self.tolerance**2
        if self.path_norm is None or decoder.sum is None:
            return gains
        on_affine, on_path = decoder.sum.factors()
        own = torch.arange(gains.shape[1], device=gains.device) < decoder.architecture.kind_dim
        return gains * (on_affine + own * on_path * (SLOPE_RESERVE * self.path_norm(decoder.path)) ** 2)

    def ranges_and_bits(self, decoder: Kinds, scale: float = 1.0) -> tuple[Tensor, Tensor]:
        """The half-ranges [M, J, n], times `scale` while the levels are real, and each box's certified bits [M, J]."""
        half_ranges = scale * (self.common_log_ranges + self.log_ranges).exp()
        weights = self._gains(decoder) * half_ranges**2
        if self.fixed:
            spent = (weights / self.levels**2).sum(2, keepdim=True)
            return half_ranges * (BUDGET / spent).sqrt(), self.levels.log2().sum(2)
        bits = torch.vmap(certified_bits, (0, None))(weights.flatten(0, 1), False)
        return half_ranges, bits.view(weights.shape[:2])

    @torch.no_grad()
    def fix_levels(self, decoder: Kinds) -> None:
        weights = self._gains(decoder) * self.ranges_and_bits(decoder)[0] ** 2
        self.levels.copy_(torch.stack([best_levels(w, True)[0] for w in weights.flatten(0, 1)]).view_as(weights))
        self.fixed = True

    @torch.no_grad()
    def write(self, model: NeuralVAE) -> None:
        """Give the model the basis and the boxes as they stand."""
        decoder = model.decoder.kinds
        half_ranges, bits = self.ranges_and_bits(decoder)
        decoder.basis.copy_(self.frame.axes @ self.rotation)
        decoder.half_ranges.copy_(half_ranges)
        model.axes.copy_(self.rotation.T)
        model.bits.copy_(bits)
        model.in_use.copy_(self.in_use[:, None])

    def get_extra_state(self) -> bool:
        return self.fixed

    def set_extra_state(self, state: bool) -> None:
        self.fixed = state
