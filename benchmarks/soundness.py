"""Compose random decoders, certify each with the search off, and try to break the certificate.

python benchmarks/soundness.py --decoders 5000

The decoders mix operations that have rules with ones that have none, or that hide something. The
oracle shares no code with `mdl_tools`: it decodes pairs of spectra and climbs by random moves.
"""

import argparse
import collections
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import mdl_tools

WIDTH, LATENT_DIM = 8, 4
UNSUPPORTED_SHARE = 0.12  # of the operations, so that about a quarter of the decoders have one
PAIRS, ROUNDS = 192, 10


class Block(nn.Module):
    """One operation from [N, 8] to [N, 8], with random constants for it to use."""

    def __init__(self, name: str, operation: "Operation") -> None:
        super().__init__()
        self.name, self.operation, self.kept = name, operation, None
        self.linear, self.sort = nn.Linear(WIDTH, WIDTH), mdl_tools.MaxMin()
        for constant, shape in {"v": (WIDTH,), "w": (WIDTH, WIDTH), "k1": (2, 2, 3), "k2": (2, 2, 3, 3)}.items():
            self.register_buffer(constant, torch.randn(shape))

    def forward(self, h: Tensor) -> Tensor:
        return self.operation(self, h).reshape(len(h), -1)[:, :WIDTH]


Operation = Callable[[Block, Tensor], Tensor]


def signal(h: Tensor) -> Tensor:
    return h.reshape(-1, 2, 4)


def image(h: Tensor) -> Tensor:
    return h.reshape(-1, 2, 2, 2)


def into_zeros(m: Block, h: Tensor) -> Tensor:
    out = h.new_zeros(len(h), WIDTH)
    with torch.no_grad():
        out[:, 2:].add_(h[:, :6])
        out[:, [0, 5]] = 3 * h[:, 6:]
    return out


def through_a_view(m: Block, h: Tensor) -> Tensor:
    h = h.clone()
    signal(h)[:, 1].mul_(4).tanh_()
    return h


def skip_in_place(m: Block, h: Tensor) -> Tensor:
    out = m.linear(h).relu_()
    out += h
    return out


def swallowing(m: Block, h: Tensor) -> Tensor:
    try:
        return torch.sin(5 * h)
    except Exception:
        return h


def remembering(m: Block, h: Tensor) -> Tensor:
    before, m.kept = m.kept, h.detach()[:1]
    return h if before is None else h + before


def elementwise(*functions: Callable[[Tensor], Tensor]) -> dict[str, Operation]:
    return {f.__name__: lambda m, h, f=f: f(h) for f in functions}


SUPPORTED: dict[str, Operation] = {
    **elementwise(F.relu, F.relu6, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid),
    **elementwise(F.hardtanh, F.softplus, torch.tanh, torch.sigmoid, torch.abs, torch.square, torch.neg),
    "leaky_relu": lambda m, h: F.leaky_relu(h, -1.5),
    "prelu": lambda m, h: F.prelu(h, m.v),
    "gelu with tanh": lambda m, h: F.gelu(h, approximate="tanh"),
    "clamp": lambda m, h: h.clamp(m.v - 1, m.v + 1),
    "exp": lambda m, h: h.tanh().exp(),
    "log": lambda m, h: (h.abs() + 0.3).log(),
    "cube": lambda m, h: h**3 / 4,
    "swish": lambda m, h: h * h.sigmoid(),
    "glu": lambda m, h: F.glu(h).repeat(1, 2),
    "product": lambda m, h: h * m.linear(h),
    "broadcast product": lambda m, h: h[:, :1] * h,
    "quotient": lambda m, h: h / (1 + m.linear(h).abs()),
    "linear": lambda m, h: m.linear(h),
    "matrix on the left": lambda m, h: (m.w @ h.T).T,
    "einsum": lambda m, h: torch.einsum("bcl,dck->bdk", signal(h), m.k2.flatten(2)[..., :4]),
    "conv1d": lambda m, h: F.conv1d(signal(h), m.k1, padding=1),
    "conv_transpose1d": lambda m, h: F.conv_transpose1d(signal(h), m.k1, stride=2),
    "conv2d": lambda m, h: F.conv2d(F.pad(image(h), (1, 1, 1, 1), "circular"), m.k2),
    "reflection": lambda m, h: F.pad(signal(h), (3, 0), "reflect"),
    "bilinear": lambda m, h: F.interpolate(image(h), scale_factor=1.5, mode="bilinear"),
    "nearest": lambda m, h: F.interpolate(signal(h), scale_factor=2),
    "pooling": lambda m, h: F.avg_pool1d(signal(h), 3, 1, 1),
    "cumsum": lambda m, h: h.cumsum(1),
    "repeated columns": lambda m, h: h[:, [0, 0, 0, 1, 2, 2, 7, 7]],
    "less its own mean": lambda m, h: h - h.mean(1, keepdim=True),
    "layer_norm": lambda m, h: F.layer_norm(h, (WIDTH,), m.v, m.v),
    "group_norm": lambda m, h: F.group_norm(h.reshape(-1, 4, 2), 2, m.v[:4], eps=0.1),
    "instance_norm": lambda m, h: F.instance_norm(signal(h)),
    "rms_norm": lambda m, h: F.rms_norm(h, (WIDTH,), m.v, 1e-3),
    "batch_norm": lambda m, h: F.batch_norm(h, m.v, m.v.exp(), m.w[0], m.w[1]),
    "MaxMin": lambda m, h: m.sort(h),
    "MaxMin on three": lambda m, h: m.sort(h[:, :3]).repeat(1, 2),
    "maximum": lambda m, h: h.maximum(m.linear(h)),
    "where": lambda m, h: torch.where(m.v > 0, h, 3 * h.tanh()),
    "cat": lambda m, h: torch.cat([h[:, :4].relu(), h[:, :4]], 1),
    "skip": lambda m, h: torch.sub(h, m.linear(h).relu(), alpha=2),
    "skip in place": skip_in_place,
    "into zeros": into_zeros,
    "through a view": through_a_view,
    "detach": lambda m, h: h + 2 * h.detach(),
    "Variable": lambda m, h: torch.autograd.Variable(h),
    "vmap": lambda m, h: torch.no_grad()(torch.vmap(torch.tanh))(h),
    "inference_mode": lambda m, h: torch.inference_mode()(m.linear)(h).clone(),
    "checkpoint": lambda m, h: checkpoint(m.linear, h, use_reentrant=False),
    "float32": lambda m, h: h.float().double(),
}

UNSUPPORTED: dict[str, Operation] = {
    **elementwise(torch.sin, torch.round, torch.sign, torch.erf),
    "softmax": lambda m, h: (4 * h).softmax(1),
    "sort": lambda m, h: h.sort(1).values,
    "max pooling": lambda m, h: F.max_pool1d(signal(h), 3, 1, 1),
    "step": lambda m, h: h + (h > 0.5),
    "threshold": lambda m, h: F.threshold(h, 0.5, -1.0),
    "softplus with a jump": lambda m, h: F.softplus(h, threshold=0.5),
    "reciprocal": lambda m, h: 1 / h,
    "bicubic": lambda m, h: F.interpolate(image(h), scale_factor=2, mode="bicubic"),
    "attention": lambda m, h: signal(h) @ signal(h).mT @ signal(h),
    "batch mean": lambda m, h: h - h.mean(0),
    "mean of all": lambda m, h: h - h.mean(),
    "batch roll": lambda m, h: h + (h.roll(1, 0) - h - 1).relu(),
    "batch size": lambda m, h: h * len(h) ** 0.5,
    "batch statistics": lambda m, h: F.batch_norm(signal(h), None, None, training=True),
    "complex": lambda m, h: (h * (1 + 4j)).abs(),
    "fft": lambda m, h: torch.fft.fft(h).real,
    "half": lambda m, h: h.bfloat16().double(),
    "numpy": lambda m, h: torch.from_numpy(3 * np.tanh(h.detach().numpy())),
    "tolist": lambda m, h: h + h.new_tensor(h.tolist()),
    "script": lambda m, h: torch.no_grad()(torch.jit.CompilationUnit("def f(h):\n return 3 * h\n").f)(h),
    "noise": lambda m, h: h * (1 + torch.randn_like(h)),
    "swallowed": swallowing,
    "state": remembering,
}


@dataclass(frozen=True)
class Trial:
    operations: list[str]
    refusal: str | None
    ratio: float  # the largest deviation that the oracle found, over the tolerance

    @property
    def verdict(self) -> str:
        return "refused" if self.refusal else "certified" if self.ratio <= 1 else "wrong"


def run_trial(seed: int) -> Trial:
    """One random decoder, on a random pattern with its own interval in each dimension."""
    choose = random.Random(seed)
    torch.manual_seed(seed)
    tables = [UNSUPPORTED if choose.random() < UNSUPPORTED_SHARE else SUPPORTED for _ in range(choose.randint(1, 4))]
    blocks = [Block(*choose.choice(list(table.items()))) for table in tables]
    first = nn.Linear(LATENT_DIM, WIDTH)
    first.weight.data *= choose.choice([0.3, 1, 3])
    decoder = nn.Sequential(first, *blocks).double().requires_grad_(False)

    mask = torch.zeros(1, LATENT_DIM, dtype=torch.bool)
    mask[0, choose.sample(range(LATENT_DIM), choose.randint(1, 3))] = True
    low = 0.1 + torch.rand(LATENT_DIM, dtype=torch.float64)
    high, tolerance = low + 0.1 + 2 * torch.rand_like(low), choose.choice([0.01, 0.03, 0.1])
    patterns = mdl_tools.count_patterns(mask)
    found = mdl_tools.description_length(
        decoder, patterns, threshold=low, bound=high, tolerance=tolerance, search=False
    )
    names = [block.name for block in blocks]
    if found.grid is None:
        return Trial(names, found.refusal, 0.0)
    half_widths = torch.zeros_like(low).masked_scatter(mask[0], low.new_tensor(found.grid(0).half_widths))
    return Trial(names, None, largest_deviation(decoder, low * mask[0], high * mask[0], half_widths) / tolerance)


def largest_deviation(decoder: nn.Module, low: Tensor, high: Tensor, half_widths: Tensor) -> float:
    """Random pairs at the cells' corners, of which the best breed. Each half of a pair is decoded in its own batch."""
    unit = (1.4 * torch.rand(PAIRS, LATENT_DIM, dtype=torch.float64) - 0.2).clamp(0, 1)
    worst = 0.0
    for generation in range(ROUNDS):
        z = torch.lerp(low, high, unit)
        moved = (z + half_widths * torch.randn_like(z).sign()).clamp(low, high)
        deviations = (decoder(z) - decoder(moved)).norm(dim=1).nan_to_num(torch.inf)
        worst = max(worst, float(deviations.max()))
        parents = unit[deviations.topk(PAIRS // 16).indices].repeat(16, 1)
        unit = (parents + 0.2 * 0.6**generation * torch.randn_like(parents)).clamp(0, 1)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--decoders", type=int, default=5000)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    trials = [run_trial(seed) for seed in range(parser.parse_args().decoders)]
    for seed, trial in enumerate(trials):
        supported = all(name in SUPPORTED for name in trial.operations)
        if trial.verdict == "wrong" or (supported and trial.refusal):
            print(f"seed {seed}: {trial.verdict}, {trial}")
    counts = collections.Counter(trial.verdict for trial in trials)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("certified", "refused", "wrong")))
    print(f"{sum(0.9 < trial.ratio <= 1 for trial in trials)} certificates were approached to within a tenth")


if __name__ == "__main__":
    main()
