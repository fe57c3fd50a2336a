"""The numbers and the plots of docs/results/codec.md: real files, in which every test sample is within ε.

python benchmarks/bits.py mlp --data mnist.npz --out mlp
python benchmarks/bits.py runs run/ckpt.pt --data cifar10.npz --epsilons 3 4.5 6 --images 1000 --peers --out plots
python benchmarks/bits.py speed run/ckpt.pt --data cifar10.npz --epsilon 6
python benchmarks/bits.py networks --data usps.npz --out networks
"""

import io
import math
import time
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image
from torch import Tensor, nn
from tyro.conf import Positional

import spectrum_vae
from spectrum_core.data import as_float
from spectrum_core.pages import number
from spectrum_core.pages.drawing import sample_rows
from spectrum_vae.page.rates import bits_against_epsilon
from spectrum_vae.subspace import principal_frame

MLP_EPOCHS, MLP_BATCH, MLP_RATE, MLP_LATENT = 20, 256, 3e-3, 16
CODE = 8  # values, in the networks that are given to `train`


def splits(data: str) -> tuple[Tensor, Tensor]:
    dataset = spectrum_vae.load_data(spectrum_vae.DataOptions(data=data)).with_test_split()
    return dataset.train.samples, dataset.held_out.samples


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def print_curves(curves: spectrum_vae.Curves) -> None:
    rows = [
        [
            point.model,
            f"{point.epsilon:g}",
            f"{point.bits:.1f} ± {point.bits_high - point.bits:.1f}",
            f"{point.bits_without_networks:.1f}",
            f"{point.mean_psnr:.2f}",
            f"{point.worst_error:.5f}",
            f"{point.weight_bytes / 1e6:.1f} + {point.table_bytes / 1e6:.1f}",
        ]
        for point in curves.points
    ]
    print(f"{curves.samples:,} samples.", *curves.notes)
    print_table(["model", "ε", "bits", "no networks", "PSNR", "worst error", "MB of weights and tables"], rows)


def mlp_pair(shape: tuple[int, ...], latent: int) -> tuple[nn.Module, nn.Module]:
    size = math.prod(shape)
    inward = nn.Linear(size, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, latent)
    outward = nn.Linear(latent, 256), nn.ReLU(), nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, size)
    return nn.Sequential(nn.Flatten(), *inward), nn.Sequential(*outward, nn.Sigmoid(), nn.Unflatten(1, shape))


def trained_mlp(x: Tensor, seed: int, weights: Path) -> tuple[nn.Module, nn.Module]:
    """Trained for the squared error alone, unless the file `weights` holds it already."""
    torch.manual_seed(seed)
    pair = mlp_pair(tuple(x.shape[1:]), MLP_LATENT)
    model, steps = nn.Sequential(*pair), len(x) // MLP_BATCH
    if weights.exists():
        model.load_state_dict(torch.load(weights))
        return pair
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, MLP_RATE, total_steps=MLP_EPOCHS * steps)
    for _ in range(MLP_EPOCHS):
        for rows in torch.randperm(len(x))[: steps * MLP_BATCH].view(steps, MLP_BATCH):
            with torch.autocast("cpu", torch.bfloat16):
                decoded = model(x[rows])
            optimizer.zero_grad()
            ((decoded.float() - x[rows]).square().sum() / MLP_BATCH).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.state_dict(), weights)
    return pair


def linear_pair(train: Tensor) -> tuple[nn.Module, nn.Module]:
    """The best linear autoencoder with as many latent values: a projection on the principal axes."""
    frame = principal_frame(train).leading(MLP_LATENT)
    inward, outward = nn.Linear(len(frame.mean), MLP_LATENT), nn.Linear(MLP_LATENT, len(frame.mean))
    inward.load_state_dict({"weight": frame.axes.T, "bias": -frame.mean @ frame.axes})
    outward.load_state_dict({"weight": frame.axes, "bias": frame.mean})
    return nn.Sequential(nn.Flatten(), inward), outward


def mlp(data: str, out: Path, seeds: tuple[int, ...] = (0, 1, 2), epsilons: tuple[float, ...] = (3, 4, 5)) -> None:
    """A plain MLP autoencoder, through `fit_codec`."""
    out.mkdir(exist_ok=True)
    train, test = splits(data)
    models = {f"MLP, seed {seed}": trained_mlp(as_float(train), seed, out / f"mlp{seed}.pt") for seed in seeds}
    models["Linear"] = linear_pair(train)
    curves = spectrum_vae.rate_distortion(models, train, test, epsilons=epsilons)
    print_curves(curves)
    alone = spectrum_vae.fit_codec(*models[f"MLP, seed {seeds[0]}"], train).without_mixture()
    print(f"Seed {seeds[0]}, no mixture:", *(f"{checked_bits(alone, test, e, 'entropy'):.1f}" for e in epsilons))
    bits_against_epsilon(curves).savefig(out / "curve.png", dpi=130)


def pillow_bits(images: Tensor, image_format: str, epsilons: tuple[float, ...]) -> list[float]:
    """The lowest passing quality for each image, headers included. NaN where some image passes at none."""
    least = np.full((len(images), len(epsilons)), np.nan)
    eight_bit = (as_float(images) * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    for row, pixels in zip(least, eight_bit, strict=True):
        image = Image.fromarray(pixels)
        for quality in range(101):
            image.save(file := io.BytesIO(), image_format, quality=quality)
            decoded = np.asarray(Image.open(file).convert(image.mode))
            error = np.linalg.norm((decoded / 255 - pixels / 255).ravel())
            row[np.isnan(row) & (error <= np.array(epsilons))] = 8 * len(file.getvalue())
            if not np.isnan(row).any():
                break
    return least.mean(0).tolist()


def checked_bits(model: spectrum_vae.Codec | spectrum_vae.Autoencoder, x: Tensor, epsilon: float, code: str) -> float:
    coded = spectrum_vae.compress(model, x, epsilon, code=code)
    assert (spectrum_vae.decompress(model, coded.data).samples - as_float(x)).flatten(1).norm(dim=1).max() <= epsilon
    return coded.bits_each


def runs(
    checkpoints: Positional[tuple[Path, ...]],
    data: str,
    epsilons: tuple[float, ...],
    images: int = 10_000,
    peers: bool = False,
    out: Path | None = None,
) -> None:
    """Each checkpoint's file of the first test images, and the same with one part after another switched off.

    Args:
        peers: Add JPEG and WebP.
        out: A folder, for a strip of what the first checkpoint's files decode to.
    """
    test, rows = splits(data)[1][:images], dict[str, list[float]]()
    for path in checkpoints:
        codec = spectrum_vae.Codec.of(model := spectrum_vae.load(path))
        assert codec, f"{path} has no tables"
        unsharpened = codec.without_sharpener()
        ways = {f"{path}": codec, f"{path}, no sharpener": unsharpened}
        ways[f"{path}, no sharpener and no mixture"] = unsharpened.without_mixture()
        if path == checkpoints[-1]:  # these are the same for every model of the data
            ways |= {"No networks": codec.without_networks(), "PCA": codec.pca()}
        rows |= {name: [checked_bits(way, test, e, "entropy") for e in epsilons] for name, way in ways.items()}
    rows["The linear code"] = [checked_bits(model, test, epsilon, "linear") for epsilon in epsilons]
    rows |= {name: pillow_bits(test, name, epsilons) for name in ("WebP", "JPEG") if peers}
    header = ["bits an image", *(f"ε = {epsilon:g}" for epsilon in epsilons)]
    print_table(header, [[name, *(f"{each:,.1f}" for each in bits)] for name, bits in rows.items()])
    if out:
        out.mkdir(exist_ok=True)
        model, strip = spectrum_vae.load(checkpoints[0]), {"given": as_float(test[:10])}
        for epsilon, bits in zip(epsilons, rows[f"{checkpoints[0]}"], strict=True):
            decoded = spectrum_vae.decompress(model, spectrum_vae.compress(model, test[:256], epsilon).data)
            strip[f"ε = {epsilon:g}\n{bits:,.0f} bits"] = decoded.samples[:10]
        sample_rows(strip).savefig(out / "decoded.png", dpi=110)


def speed(checkpoint: Positional[Path], data: str, epsilon: float) -> None:
    """The CPU seconds that the whole test split takes."""
    model, test, rows = spectrum_vae.load(checkpoint), splits(data)[1], []
    for code in ("linear", "entropy"):
        start = time.process_time()
        coded = spectrum_vae.compress(model, test, epsilon, code=code)
        middle = time.process_time()
        decoded = spectrum_vae.decompress(model, coded.data).samples
        seconds = f"{middle - start:.1f}", f"{time.process_time() - middle:.1f}"
        worst = (decoded - as_float(test)).flatten(1).norm(dim=1).max()
        rows.append([code, f"{coded.bits_each:.1f}", f"{worst:.5f}", *seconds])
    print_table(["code", "bits", "worst error", "compress", "decompress"], rows)


class Attending(nn.Module):
    """Self-attention among 16 tokens of 32 values."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True, norm_first=True)

    def forward(self, flat: Tensor) -> Tensor:
        return self.layer(flat.unflatten(1, (16, 32))).flatten(1)


def usps_pairs() -> dict[str, tuple[nn.Module, nn.Module]]:
    def pair(inward: list[nn.Module], outward: list[nn.Module]) -> tuple[nn.Module, nn.Module]:
        return nn.Sequential(*inward), nn.Sequential(*outward, nn.Flatten(), nn.Unflatten(1, (1, 16, 16)))

    def normalized(channels: int) -> list[nn.Module]:
        return [nn.GroupNorm(4, channels), nn.ReLU()]

    dead = pair([nn.Flatten(), nn.Linear(256, CODE)], [nn.Linear(CODE, 256)])
    for parameter in dead[1].parameters():
        nn.init.zeros_(parameter)
    down = [nn.Conv2d(1, 16, 4, 2, 1), *normalized(16), nn.Conv2d(16, 32, 4, 2, 1), *normalized(32), nn.Flatten()]
    up = [*normalized(32), nn.ConvTranspose2d(32, 16, 4, 2, 1), *normalized(16), nn.ConvTranspose2d(16, 1, 4, 2, 1)]
    return {
        "dead": (dead[0].requires_grad_(False), dead[1].requires_grad_(False)),
        "linear": pair([nn.Flatten(), nn.Linear(256, CODE)], [nn.Linear(CODE, 256)]),
        "mlp": pair(
            [nn.Flatten(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, CODE)],
            [nn.Linear(CODE, 256), nn.ReLU(), nn.Linear(256, 256)],
        ),
        "groupnorm": pair([*down, nn.Linear(512, CODE)], [nn.Linear(CODE, 512), nn.Unflatten(1, (32, 4, 4)), *up]),
        "attention": pair(
            [nn.Flatten(), nn.Linear(256, 512), Attending(), nn.Linear(512, CODE)],
            [nn.Linear(CODE, 512), Attending(), nn.Linear(512, 256)],
        ),
    }


def networks(data: str, out: Path, epsilon: float = 6, finer: tuple[float, ...] = (3, 4), seed: int = 0) -> None:
    """Several pairs of networks for USPS, each given to `train`, in the order of their ranking.

    Args:
        finer: More ε, for the files alone.
    """
    torch.manual_seed(seed)
    reports, files, test = [], {}, splits(data)[1]
    for name, pair in {"box": None, **usps_pairs()}.items():
        own = {"encoder": pair[0], "decoder": pair[1]} if pair else {}
        model = "neural" if pair else "box"
        config = spectrum_vae.VAEConfig(data=data, model=model, epsilon=epsilon, seed=seed, out=out / name, resume=True)
        path = spectrum_vae.train(config, **own)  # type: ignore[arg-type]
        reports.append(spectrum_vae.measure(path, **own))  # type: ignore[arg-type]
        files[str(path)] = [checked_bits(spectrum_vae.load(path, **own), test, e, "entropy") for e in finer]
    rows = [
        [
            Path(report.path).parent.name,
            number(report.file and report.file.own_error),
            *map(number, (report.bits.certified, report.held_out.mean_code, report.file_bits, *files[report.path])),
        ]
        for report in spectrum_vae.rank(reports).reports
    ]
    in_files = [f"file at ε = {each:g}" for each in (epsilon, *finer)]
    print_table(["networks", "own error", "certified bits", "held-out mean code", *in_files], rows)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({task.__name__: task for task in (mlp, runs, speed, networks)})
