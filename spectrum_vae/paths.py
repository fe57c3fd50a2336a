"""The networks that may run beside a decoder's affine map, and the estimates of their slope for a loss."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from mdl_tools.certificates import MaxMin, register_rule

WIDTH = 32  # channels of the seed image, which two transposed convolutions each double in size
HIDDEN = 256  # units in each hidden layer of the MLP
PATH_UNITS = 6  # a path works in units of ε/2 over this, which keeps its inputs of the order of 1
FIRST_BALANCE = 0.1  # λ: at first the affine part, with its many dimensions, should pay little for the path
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


class ConvNorm(nn.Module):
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


class MLPPath(nn.Module):
    """Coefficients [N, k] to flat samples. MaxMin keeps the product of the layers' norms tight."""

    unit: Tensor

    def __init__(self, inputs: int, shape: tuple[int, ...], unit: float) -> None:
        super().__init__()
        self.register_buffer("unit", torch.tensor(unit))
        self.layers = nn.ModuleList(
            [nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, math.prod(shape))]
        )
        self.sort = MaxMin()
        for layer in self.layers:
            nn.init.orthogonal_(layer.get_parameter("weight"), gain=LAST_GAIN if layer is self.layers[-1] else 1.0)
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, coefficients: Tensor) -> Tensor:
        first, second, last = self.layers
        return last(self.sort(second(self.sort(first(coefficients / self.unit))))) * self.unit


class MLPNorm(nn.Module):
    """An estimate from below of an `MLPPath`'s Lipschitz bound, by running power iteration. For the loss only."""

    def __init__(self, path: MLPPath) -> None:
        super().__init__()
        for index, layer in enumerate(path.layers):
            self.register_buffer(f"probe{index}", torch.randn(PROBES, cast(int, layer.in_features)))

    def forward(self, path: MLPPath) -> Tensor:
        product = path.unit.new_ones(())
        for probe, layer in zip(self.buffers(), path.layers, strict=True):
            weight = layer.get_parameter("weight")
            image = nn.functional.normalize(probe) @ weight.T
            probe.copy_((image @ weight).detach())
            product = product * image.norm(dim=1).max()
        return product


Path = MLPPath | ConvPath
PATHS: dict[str, type[Path]] = {"mlp": MLPPath, "conv": ConvPath}


def norm_estimate(path: Path) -> nn.Module:
    return MLPNorm(path) if isinstance(path, MLPPath) else ConvNorm(path)


class BalancedSum(nn.Module):
    """x + y, written so that its certificate is ‖x + y‖² ≤ (1 + λ)‖x‖² + (1 + 1/λ)‖y‖², with λ learned.

    `weighted` scales x and y by the roots of those factors, and the module undoes that and adds them.
    Since 1/(1 + λ) + 1/(1 + 1/λ) = 1, the module's own norm is exactly 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_balance = nn.Parameter(torch.tensor(math.log(FIRST_BALANCE)))

    def factors(self) -> tuple[Tensor, Tensor]:
        return 1 + self.log_balance.exp(), 1 + (-self.log_balance).exp()

    def weighted(self, x: Tensor, y: Tensor) -> Tensor:
        on_x, on_y = self.factors()
        return torch.cat([x * on_x.sqrt(), y * on_y.sqrt()], 1)

    def forward(self, both: Tensor) -> Tensor:
        (x, y), (on_x, on_y) = both.chunk(2, 1), self.factors()
        return x / on_x.sqrt() + y / on_y.sqrt()


register_rule(BalancedSum, lambda module, shape: 1.0)
