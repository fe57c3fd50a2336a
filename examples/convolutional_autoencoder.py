"""A plain convolutional autoencoder for 28×28 images becomes a Spectrum VAE, and is ranked beside other runs.

    python examples/convolutional_autoencoder.py --data mnist.npz --out run-conv --rivals run-box run-neural

Later commands need the two networks again. In the folder that holds examples/:

    spectrum-mdl measure run-conv --encoder examples.convolutional_autoencoder:encoder \
        --decoder examples.convolutional_autoencoder:decoder
"""

import argparse

import torch
from torch import nn

import spectrum_vae


def encoder() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 7 * 7, 10),
    )


def decoder() -> nn.Module:
    return nn.Sequential(
        nn.Linear(10, 16 * 7 * 7),
        nn.ReLU(),
        nn.Unflatten(1, (16, 7, 7)),
        nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        nn.Sigmoid(),
    )


def main(rivals: list[str], **options):
    """All that it takes. `options` are those of `train-vae`."""
    config = spectrum_vae.VAEConfig(model="neural", **options)
    path = spectrum_vae.train(config, encoder=encoder(), decoder=decoder())
    report = spectrum_vae.measure(path, encoder=encoder(), decoder=decoder())
    return spectrum_vae.rank([report, *map(spectrum_vae.measure, rivals)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="MNIST, as an .npz file or an image folder")
    parser.add_argument("--out", default="run-conv")
    parser.add_argument("--rivals", nargs="*", default=[], help="other runs, on the same data and at the same ε")
    parser.add_argument("--epsilon", type=float, default=8.0)
    parser.add_argument("--epochs", type=int, default=40)
    arguments = parser.parse_args()
    torch.manual_seed(0)  # of the networks' first weights
    ranking = main(**vars(arguments))
    ranking.write_page(f"{arguments.out}/ranking.html")
    print(ranking)
