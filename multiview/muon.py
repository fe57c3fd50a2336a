"""Muon (Jordan et al., 2024) for convolution kernels: momentum, with every direction of the step made equally long.

torch's own takes matrices alone and computes in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ADAM_RMS = 0.2  # the usual size of an entry of Adam's step. Matching it lets both share one learning rate
QUINTIC = (3.4445, -4.775, 2.0315)  # the authors' coefficients
ITERATIONS = 5  # bring every singular value over a hundredth of the norm to within about 0.3 of 1
LEAST_NORM = 1e-7


def orthogonalized(matrices: Tensor) -> Tensor:
    """About U·Vᵀ for each U·S·Vᵀ in [n, rows, columns], by the iteration X ← aX + (bA + cA²)·X with A = X·Xᵀ."""
    a, b, c = QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + LEAST_NORM)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Each kernel is a matrix with a row for each output channel. The weight decay is decoupled, as in AdamW."""

    def __init__(self, kernels: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)  # the views' kernels of one layer go through the iteration together
        for kernel in group["params"]:
            by_shape[kernel.shape].append(kernel)
        for kernels in by_shape.values():
            steps = orthogonalized(torch.stack([self._nesterov(kernel).flatten(1) for kernel in kernels]))
            length = ADAM_RMS * max(steps.shape[1:]) ** 0.5
            for kernel, step in zip(kernels, steps, strict=True):
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(step.view_as(kernel), alpha=group["lr"] * length)

    def _nesterov(self, kernel: nn.Parameter) -> Tensor:
        assert kernel.grad is not None
        momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
        return kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM)
