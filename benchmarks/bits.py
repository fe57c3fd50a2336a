"""Bits an image against ε, when every test image must be within ε.

python benchmarks/bits.py run/ckpt.pt --data cifar10 --plot codec.png

Our figure is a file's size. JPEG and WebP take the lowest passing quality for each image, headers
included. PCA takes the coarsest passing step for each, and is charged ideal code lengths under a
Student-t model that is fixed on the training set.
"""

import argparse
import io
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import stats
from torch import Tensor

import spectrum_vae
from spectrum_core.data import as_float
from spectrum_core.pages.drawing import panels
from spectrum_vae.subspace import principal_frame

STEPS = 32  # PCA's, a quarter of an octave apart
FREEDOM = 5  # the Student-t's degrees of freedom
FIT_SAMPLES = 10_000  # that its scales are fitted to


def pillow_bits(images: Tensor, kind: str, epsilons: list[float]) -> list[float]:
    """NaN where some image passes at no quality."""
    least = np.full((len(images), len(epsilons)), np.nan)
    eight_bit = (as_float(images) * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    for row, pixels in zip(least, eight_bit, strict=True):
        image = Image.fromarray(pixels)
        for quality in range(101):
            image.save(file := io.BytesIO(), kind, quality=quality)
            decoded = np.asarray(Image.open(file).convert(image.mode))
            error = np.linalg.norm((decoded / 255 - pixels / 255).ravel())
            row[np.isnan(row) & (error <= np.array(epsilons))] = 8 * len(file.getvalue())
            if not np.isnan(row).any():
                break
    return least.mean(0).tolist()


def pca_bits(train: Tensor, test: Tensor, epsilons: list[float]) -> list[float]:
    frame = principal_frame(train)
    deviations = frame.split(train[:FIT_SAMPLES])[0].std(0).numpy()
    scales = deviations * math.sqrt((FREEDOM - 2) / FREEDOM)  # those of a Student-t with these deviations
    y, results = frame.split(test)[0].numpy(), []
    for epsilon in epsilons:
        bits, chosen = np.full(len(y), np.nan), np.zeros(len(y), int)
        for index in range(STEPS):
            step = 2 * epsilon * 2 ** (-index / 4)
            cells = np.abs(np.round(y / step)).astype(int)
            rows = np.isnan(bits) & (np.linalg.norm(np.abs(y) - cells * step, axis=1) <= epsilon)
            edges = (np.arange(cells[rows].max(initial=0) + 2)[:, None] - 0.5) * step / scales
            table = -np.log2(-np.diff(stats.t.sf(edges, FREEDOM), axis=0))  # each cell's bits, on each axis
            bits[rows], chosen[rows] = np.take_along_axis(table, cells[rows], 0).sum(1), index
        step_bits = stats.entropy(np.bincount(chosen), base=2)
        results.append(float(bits.mean() + step_bits))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[3, 4.5, 6, 9, 12])
    parser.add_argument("--images", type=int, default=2000, help="how many test images every codec gets")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    model, epsilons = spectrum_vae.load(options.checkpoint), options.epsilons
    dataset = spectrum_vae.load_data(spectrum_vae.DataOptions(data=options.data)).with_test_split()
    test, ours = dataset.held_out.samples[: options.images], []
    for epsilon in epsilons:
        coded = spectrum_vae.compress(model, test, epsilon)
        errors = torch.linalg.vector_norm(
            spectrum_vae.decompress(model, coded.data).samples - as_float(test), dim=(1, 2, 3)
        )
        ours.append(coded.bits_each if errors.max() <= epsilon else math.nan)
    rows = {kind: pillow_bits(test, kind, epsilons) for kind in ("JPEG", "WebP")}
    rows |= {"PCA, entropy coded": pca_bits(dataset.train.samples, test, epsilons), "spectrum-mdl": ours}

    print("| codec | " + " | ".join(f"ε = {e:g}" for e in epsilons) + " |\n" + "| --- " * (len(epsilons) + 1) + "|")
    figure, (axis,) = panels(size=(5.5, 3.6))
    for name, bits in rows.items():
        print(f"| {name} | " + " | ".join(f"{b:,.1f}" for b in bits) + " |")
        axis.semilogy(epsilons, bits, "o-", label=name, markersize=4)
    axis.set(xlabel="ε", ylabel="bits an image")
    axis.legend(frameon=False)
    if options.plot:
        figure.savefig(options.plot, dpi=130)


if __name__ == "__main__":
    main()
