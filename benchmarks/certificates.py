"""The slack of certificates for decoders that were trained with no thought of them.

python benchmarks/certificates.py --usps usps.npz --mnist mnist.npz

Each decoder is half of a plain autoencoder: squared error, Adam, and a latent of 12 dimensions that a
sigmoid keeps in [1, 3]. The table is that of docs/results/vae.md.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import mdl_tools
from mdl_tools.boxes import Box
from mdl_tools.certificates.proofs import prove

LATENT_DIM, THRESHOLD, BOUND, TOLERANCE = 12, 1.0, 3.0, 3.0
BATCH = 64


def mlp(*hidden: int, sigmoid: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([LATENT_DIM, *hidden]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], 16 * 16), nn.Sigmoid() if sigmoid else nn.Identity())


def dcgan(norm: Callable[[int], nn.Module]) -> nn.Module:
    """Transposed convolutions from 1×1 through 7×7 and 14×14 to 28×28."""
    return nn.Sequential(
        nn.Unflatten(1, (LATENT_DIM, 1, 1)),
        *(nn.ConvTranspose2d(LATENT_DIM, 64, 7, bias=False), norm(64), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1, bias=False), norm(32), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1), nn.Sigmoid()),
    )


@dataclass(frozen=True)
class Case:
    name: str
    data: str
    steps: int
    decoder: Callable[[], nn.Module]


CASES = [
    Case("ReLU 128", "usps", 3000, lambda: mlp(128)),
    Case("ReLU 128, 256", "usps", 3000, lambda: mlp(128, 256)),
    Case("ReLU 64, 128, 256, then a sigmoid", "usps", 3000, lambda: mlp(64, 128, 256, sigmoid=True)),
    Case("DCGAN with BatchNorm", "mnist", 1500, lambda: dcgan(nn.BatchNorm2d)),
    Case("DCGAN with GroupNorm", "mnist", 1500, lambda: dcgan(lambda channels: nn.GroupNorm(8, channels))),
]


def load_images(path: Path) -> Tensor:
    """The training images, flat and in [0, 1]."""
    images = torch.from_numpy(np.load(path)["x_train"]).flatten(1)
    return images.float() if images.is_floating_point() else images / 255


def train(case: Case, images: Tensor, seed: int) -> tuple[nn.Module, float]:
    """The decoder, and its mean L2 error on the first 2,000 images."""
    torch.manual_seed(seed)
    encoder = nn.Sequential(nn.Linear(images.shape[1], 128), nn.ReLU(), nn.Linear(128, LATENT_DIM), nn.Sigmoid())
    decoder = case.decoder()

    def squared_errors(x: Tensor) -> Tensor:
        spectra = THRESHOLD + (BOUND - THRESHOLD) * encoder(x)
        return (decoder(spectra).flatten(1) - x).square().sum(1)

    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)
    for rows in torch.randint(len(images), (case.steps, BATCH)):
        optimizer.zero_grad()
        squared_errors(images[rows]).mean().backward()
        optimizer.step()
    decoder.eval()
    with torch.no_grad():
        return decoder, float(squared_errors(images[:2000]).sqrt().mean())


def table_row(case: Case, decoder: nn.Module, error: float) -> str:
    start = time.process_time()
    found = mdl_tools.complexity(
        decoder, range(LATENT_DIM), latent_dim=LATENT_DIM, threshold=THRESHOLD, bound=BOUND, tolerance=TOLERANCE
    )
    seconds = time.process_time() - start
    assert found.certified, found.refusal
    untuned = prove(Box.of(decoder, range(LATENT_DIM), LATENT_DIM, THRESHOLD, BOUND), effort=0).grid(TOLERANCE)
    bits = " | ".join(f"{b:.1f}" for b in (untuned.bits, found.certified.bits, found.estimated_bits))
    return f"| {case.data.upper()} | {case.name} | {error:.2f} | {bits} | {found.slack:,.2f} | {seconds:.1f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--usps", type=Path, help="an .npz with x_train, of 16×16 images")
    parser.add_argument("--mnist", type=Path, help="an .npz with x_train, of 28×28 images")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| data | decoder | mean error | bits without tuning | certified bits | estimated bits | slack | CPU time |")
    print("| --- " * 8 + "|")
    for case in CASES:
        if path := getattr(arguments, case.data):
            print(table_row(case, *train(case, load_images(path), arguments.seed)), flush=True)


if __name__ == "__main__":
    main()
