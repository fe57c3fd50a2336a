"""The decoder: from a spectrum to its kind's box, or to the remainder's."""

import torch
from torch import Tensor, nn

from spectrum_vae.box import model as box
from spectrum_vae.gates import in_block
from spectrum_vae.neural.architecture import Architecture
from spectrum_vae.paths import HIDDEN, PATHS, BalancedSum
from spectrum_vae.spiking import folded, to_unit

PATH_INPUTS = 64  # the path sees this many leading coordinates: enough to tell the kinds and their values apart
REFINER_GROWTH = 4  # its last hidden layer has at most this many units for each value of a sample


class Refiner(nn.Module):
    """The decoder network of a model that projects: what a kind's affine map misses of a sample, from its values.

    A certificate would charge more for the network's slope than it saves, so no spectrum passes through it.
    """

    units: Tensor  # of a value, and of the output: the network sees and gives numbers of the order of 1

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        wide = min(2 * HIDDEN, REFINER_GROWTH * architecture.size)
        self.register_buffer("units", torch.ones(2))
        self.first = nn.Linear(architecture.kind_dim, HIDDEN)
        # Each kind reads its values in its own way, since they lie along its own axes.
        self.own = nn.Linear(architecture.kinds * architecture.kind_dim, HIDDEN, bias=False)
        self.offsets = nn.Parameter(torch.randn(architecture.kinds, HIDDEN) / 2)
        self.rest = nn.Sequential(nn.SiLU(), nn.Linear(HIDDEN, wide), nn.SiLU(), nn.Linear(wide, architecture.size))
        for parameter in self.rest[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, values: Tensor, kinds: Tensor) -> Tensor:
        values = values / self.units[0]
        hidden = self.first(values) + self.own(in_block(values[:, None], kinds, len(self.offsets)))
        return self.rest(hidden + self.offsets[kinds]) * self.units[1]


class Kinds(nn.Module):
    """x̂ = mean + B(o_m + R_m c) + path(o_m + R_m c_own), for the kind m.

    c holds n coefficients: the r of the kind's block (c_own), then the shared ones. Each lies within the
    half-range that the pattern gives it. B is an orthonormal basis, and o_m is the kind's centre in it.
    R_m is a product of r reflections. Those can bring any r orthonormal axes to the front, and they leave the
    shared axes orthogonal to them. So the affine part keeps distances, and its certificate is exact.
    """

    mean: Tensor  # [D]
    basis: Tensor  # B, [D, n]
    half_ranges: Tensor  # [M, J, n]
    on_prefix: Tensor  # bool [J, n]: the coefficients that each prefix has

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        kinds, own, width, span = architecture.kinds, architecture.kind_dim, architecture.width, architecture.span
        on_prefix = torch.arange(width) < own + torch.tensor(architecture.lengths)[:, None]
        self.register_buffer("on_prefix", on_prefix, persistent=False)
        self.register_buffer("mean", torch.zeros(architecture.size))
        self.register_buffer("basis", torch.eye(architecture.size, span))
        self.register_buffer("half_ranges", torch.ones(kinds, architecture.prefixes, width))
        self.centres = nn.Parameter(torch.zeros(kinds, span))
        self.mirrors = nn.Parameter(torch.eye(own, span).repeat(kinds, 1, 1))  # V, [M, r, n]: their normals
        path = PATHS.get(architecture.decoder)
        self.path: nn.Module | None = path(min(width, PATH_INPUTS), architecture.shape, 1.0) if path else None
        self.sum = BalancedSum() if path else None
        self.refiner = Refiner(architecture) if architecture.projects else None

    def reflections(self, inverse: bool = False) -> tuple[Tensor, Tensor]:
        """F and G [M, r, n], with which a row c turns into c - (c Fᵀ) G. That is R_m c, or R_mᵀ c.

        The reflections multiply out to R = I - Vᵀ S⁻¹ V, where S is the upper triangle of VVᵀ with its diagonal halved.
        """
        gram = self.mirrors @ self.mirrors.mT
        triangle = gram.triu() - torch.diag_embed(gram.diagonal(dim1=1, dim2=2)) / 2
        solved = torch.linalg.solve_triangular(triangle, self.mirrors, upper=True)
        return (self.mirrors, solved) if inverse else (solved, self.mirrors)

    def turned(self, rows: Tensor, kinds: Tensor, inverse: bool = False) -> Tensor:
        """R_m c, or R_mᵀ c, for each row c [N, n] and its kind m [N]."""
        first, second = self.reflections(inverse)
        # One product serves all kinds, and each row keeps its own kind's part of it.
        own = kinds[:, None] == torch.arange(len(self.mirrors), device=kinds.device)
        along = (rows @ first.flatten(0, 1).T) * own.repeat_interleave(self.architecture.kind_dim, 1)
        return rows - along @ second.flatten(0, 1)

    def bend(self, own: Tensor, kinds: Tensor) -> Tensor:
        """What the path adds [N, D], given the coefficients of each kind's block [N, r]."""
        assert self.path is not None
        padded = nn.functional.pad(own, (0, self.architecture.lengths[-1]))
        return self.path((self.centres[kinds] + self.turned(padded, kinds))[:, :PATH_INPUTS])

    def share_out(self, wanted: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """What the blocks `own` [N, J, r] miss of the coefficients `wanted`, squared [N, J]; and the shared ones."""
        wanted_own, shared = wanted.split([self.architecture.kind_dim, self.architecture.lengths[-1]], 1)
        return (wanted_own[:, None] - own).square().sum(2), shared

    def coefficients(self, blocks: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        """c [N, n] and the kinds [N], from these two parts of spectra."""
        arch = self.architecture
        if arch.gates == "free":
            kinds = torch.zeros(len(blocks), dtype=torch.long, device=blocks.device)
            return folded(blocks, 0.0, self.half_ranges[0], arch.threshold, arch.bound), kinds
        blocks = blocks.unflatten(1, (arch.kinds, arch.kind_dim))
        kinds = (blocks > 0).sum(2).argmax(1)
        spiking = arch.kind_dim + (shared > 0).sum(1, keepdim=True)
        prefixes = (spiking - self.on_prefix.sum(1)).abs().argmin(1)
        values = torch.cat([blocks.sum(1), shared], 1)  # the other kinds' blocks are 0
        half_ranges = self.half_ranges[kinds, prefixes] * self.on_prefix[prefixes]
        return half_ranges * to_unit(values, arch.threshold, arch.bound), kinds

    def forward(self, blocks: Tensor, shared: Tensor) -> Tensor:
        return self._decoded(*self.coefficients(blocks, shared))

    def from_code(self, values: Tensor, kinds: Tensor, clipped: bool = True) -> Tensor:
        """The samples [N, *shape] that the encoder network's values [N, r] stand for, in these kinds [N].

        No box clips the values, no shared dimension takes part, and nothing certifies it. A coded file starts here.
        A refiner's pixels are `clipped` to [0, 1].
        """
        decoded = self._decoded(nn.functional.pad(values, (0, self.architecture.lengths[-1])), kinds)
        if self.refiner is None:
            return decoded
        refined = decoded + self.refiner(values, kinds).view_as(decoded)
        return refined.clamp(0, 1) if clipped and refined.ndim == 4 else refined

    def _decoded(self, c: Tensor, kinds: Tensor) -> Tensor:
        flat = (self.centres[kinds] + self.turned(c[:, -self.architecture.span :], kinds)) @ self.basis.T
        if self.sum is not None:
            flat = self.sum(self.sum.weighted(flat, self.bend(c[:, : self.architecture.kind_dim], kinds)))
        return (flat + self.mean).unflatten(1, self.architecture.shape)


class Decoder(nn.Module):
    """Sees the spectrum alone. Its pattern says which kind decodes it, or that the remainder does."""

    def __init__(self, architecture: Architecture, kinds: Kinds) -> None:
        super().__init__()
        self.parts, self.kinds = architecture.parts, kinds
        remainder = architecture.remainder
        self.remainder = box.SpectrumVAE(box.Architecture(**remainder)) if remainder else None

    def forward(self, z: Tensor) -> Tensor:
        blocks, shared, rest = z.split(self.parts, 1)
        if self.remainder is None:
            return self.kinds(blocks, shared)
        left_over = rest[:, 0] > 0  # each of the remainder's patterns has its first dimension
        # A certificate is made on one box, and need not follow the part that is silent there.
        if not left_over.any():
            return self.kinds(blocks, shared)
        decoded = self.remainder.decoder(rest)
        if left_over.all():
            return decoded
        return torch.where(left_over.view(-1, *[1] * (decoded.ndim - 1)), decoded, self.kinds(blocks, shared))
