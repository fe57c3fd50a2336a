"""The network that all kinds share in an MLP or convolutional decoder, and the bound on its slope."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from mdl_tools.certificates import MaxMin, register_rule
from spectrum_vae.box.conv_path import ConvPath, PathNorm

HIDDEN = 256
LAST_GAIN = 0.05  # the path starts nearly silent, so training starts from the affine model
PROBES = 4  # vectors in each power iteration
FIRST_BALANCE = 0.1  # λ: at first the affine part, with its many dimensions, should pay little for the path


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
    return MLPNorm(path) if isinstance(path, MLPPath) else PathNorm(path)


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
