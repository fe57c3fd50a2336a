"""The convolutional path that may run beside the decoder's affine one."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from mdl_tools.certificates import MaxMin, register_rule
from mdl_tools.certificates.norms import remembering

WIDTH = 32  # channels of the seed image, which two transposed convolutions each double in size
LAST_GAIN = 0.05  # the path starts near 0, so it barely disturbs the trained box beside it
PROBES = 4  # vectors of power iteration for each layer: a step of training can change which direction is strongest


class ConvPath(nn.Module):
    """Coefficients [N, d] to flat images. MaxMin keeps the product of the layers' norms tight."""

    unit: Tensor

    def __init__(self, latent_dim: int, shape: tuple[int, ...], unit: float) -> None:
        super().__init__()
        self.shape, self.seed_shape = shape, (WIDTH, math.ceil(shape[1] / 4), math.ceil(shape[2] / 4))
        self.register_buffer("unit", torch.tensor(unit))
        self.expand = nn.Linear(latent_dim, math.prod(self.seed_shape))
        self.middle = nn.ConvTranspose2d(WIDTH, WIDTH // 2, 4, stride=2, padding=1)
        self.last = nn.ConvTranspose2d(WIDTH // 2, shape[0], 4, stride=2, padding=1)
        self.sort = MaxMin()
        for layer in (self.expand, self.middle, self.last):
            nn.init.orthogonal_(layer.weight, gain=LAST_GAIN if layer is self.last else 1.0)
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, coefficients: Tensor) -> Tensor:
        # Channels come last in memory, which halves the convolutions' time.
        seed = self.expand(coefficients / self.unit).unflatten(1, (*self.seed_shape[1:], WIDTH))
        hidden = self.sort(seed.permute(0, 3, 1, 2))
        images = self.last(self.sort(self.middle(hidden)))
        return images[:, :, : self.shape[1], : self.shape[2]].flatten(1) * self.unit


class PathNorm(nn.Module):
    """An estimate from below of a path's Lipschitz bound, by running power iteration. For the loss only."""

    def __init__(self, path: ConvPath) -> None:
        super().__init__()
        channels, height, width = path.seed_shape
        shapes = [(path.expand.in_features,), path.seed_shape, (channels // 2, 2 * height, 2 * width)]
        for index, shape in enumerate(shapes):
            self.register_buffer(f"probe{index}", torch.randn(PROBES, *shape))

    def forward(self, path: ConvPath) -> Tensor:
        """∏ max ‖Wv‖ over the layers, for unit probes v. Each call also takes a step, v ← WᵀWv."""
        functional = nn.functional
        product = path.unit.new_ones(())
        for probe, layer in zip(self.buffers(), (path.expand, path.middle, path.last), strict=True):
            start = functional.normalize(probe.flatten(1)).view_as(probe)
            weight = cast(Tensor, layer.weight)
            if layer is path.expand:
                image = start @ weight.T
                probe.copy_((image @ weight).detach())
            else:
                image = functional.conv_transpose2d(start, weight, stride=2, padding=1)
                probe.copy_(functional.conv2d(image, weight, stride=2, padding=1).detach())
            product = product * image.flatten(1).norm(dim=1).max()
        return product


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
