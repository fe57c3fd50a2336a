"""Speed and memory, as ratios measured in one run: python benchmarks/speed.py [--device cuda].

The images are random, of CIFAR-10's shape: the time of a step does not depend on their values.
"""

import argparse
import functools
import itertools
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import multiview
import spectrum_vae
from mdl_tools import dominant_ratio
from mdl_tools.observer import Observer
from multiview.task import ClassifierTask
from spectrum_core.data import Dataset, Split
from spectrum_core.devices import pick_device
from spectrum_vae.neural.encoder import FEATURES, mlp_trunk
from spectrum_vae.neural.fitting import TYPICAL
from spectrum_vae.neural.training import NeuralTask

BATCH, DIM, CLASSES, COMPONENTS = 128, 64, 10, 5
VAE_DIM = 1043  # what CIFAR-10 needs at ε = 12
EPOCH_STEPS = 391  # 50,000 samples
COLUMNS = ["K", "step", "over standard", "plain loop", "speed-up", "epoch (s)", "encoders looped", "encoders batched"]
COLUMNS += ["regularizer", "enumerating", "regularizer's share", "regularizer (MB)", "step (MB)"]


def milliseconds(device: torch.device, *works: Callable[[], object], repeats: int = 5) -> list[float]:
    """The best of several timings of each, taken in turn, so that a busy machine slows them alike."""
    best, calls = [float("inf")] * len(works), 20 if device.type == "cuda" else 1
    for _, (index, work) in itertools.product(range(repeats + 1), enumerate(works)):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        best[index] = min(best[index], 1000 * (time.perf_counter() - start) / calls)
    return best


def peak_megabytes(device: torch.device, work: Callable[[], object]) -> float:
    """What `work` allocates in tensors, at its peak."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))) / 1e6


def plain_step(images: Tensor, labels: Tensor, views: int) -> Callable[[], None]:
    """The paper's CNN4 encoders as anyone would write them: an eager loop, with no regularizer."""

    def block(inputs: int, outputs: int, size: int) -> list[nn.Module]:
        convolutions = [nn.Conv2d(n, outputs, size, padding=size // 2) for n in (inputs, outputs)]
        return [*convolutions, nn.LeakyReLU(0.1), nn.MaxPool2d(2)]

    def cnn4() -> nn.Module:
        dense = nn.Linear(1024, 256), nn.LeakyReLU(0.1), nn.Linear(256, 2 * DIM)
        return nn.Sequential(*block(3, 8, 5), *block(8, 16, 3), nn.Flatten(), *dense)

    *encoders, head = modules = nn.ModuleList([*(cnn4() for _ in range(views)), nn.Linear(views * DIM, CLASSES)])
    optimizer = torch.optim.Adam(modules.to(images.device).parameters())

    def step() -> None:
        outputs = [encoder(images).chunk(2, 1) for encoder in encoders]
        latents = [mu + nn.functional.softplus(raw - 5) * torch.randn_like(mu) for mu, raw in outputs]
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(torch.cat(latents, 1)), labels).backward()
        optimizer.step()

    return step


def enumerating_step(prior: multiview.GPMPrior, mu: Tensor, sigma: Tensor, labels: Tensor) -> None:
    """Lossy D_est and its gradient, with every joint component written out. It has no update."""
    views = mu.shape[1]
    joints = torch.tensor(list(itertools.product(range(COMPONENTS), repeat=views)), device=mu.device)
    means, variances = (t[labels][:, torch.arange(views), joints] for t in (prior.means, prior.variances))
    distance = (mu[:, None] - means).square().sum((2, 3)) / (views * DIM) ** 0.5
    ratio, log_alpha = (sigma[:, None] ** 2 + 0.5) / (variances + 0.5), prior.weights.flatten(1)[labels].log()
    kl = distance + (ratio - 1 - ratio.log()).sum((2, 3)) / 2
    (-(log_alpha - kl).logsumexp(1) - (log_alpha - distance / 2).logsumexp(1)).mean().backward()


def step_row(views: int, device: torch.device) -> str:
    split = Split((torch.randint(256, (2 * BATCH, 3, 32, 32), dtype=torch.uint8),), torch.arange(2 * BATCH) % CLASSES)
    dataset = Dataset("random", split, None, tuple(map(str, range(CLASSES))), ("",), "NCHW")
    config = multiview.MultiviewConfig(data="random", out=Path(), views=",".join(["heavy"] * views), validation=0)
    task, standard = (ClassifierTask(c, dataset, device) for c in (config, replace(config, recipe="standard")))
    batch, model = task.data[torch.arange(BATCH)], task.model
    mu, sigma = (t.requires_grad_() for t in model.encode(batch.views))

    def encoders(batched: bool) -> None:
        sum(t.sum() for t in model(batch.views, batched)).backward()

    def regularizer() -> None:
        penalty, statistics = model.regularizer.assess(mu, sigma, batch.required_labels)
        penalty.mean().backward()
        model.regularizer.move(statistics)

    works = {
        "step": functools.partial(task.step, 0, 0),
        "standard": functools.partial(standard.step, 0, 0),
        "plain": plain_step(batch.views[0] / 255, batch.required_labels, views),
        "looped": functools.partial(encoders, False),
        "regularizer": regularizer,
    }
    if views <= 8:
        works["batched"] = functools.partial(encoders, True)
    if views <= 4:
        works["enumerating"] = functools.partial(enumerating_step, model.regularizer, mu, sigma, batch.required_labels)
    ms = dict(zip(works, milliseconds(device, *works.values(), repeats=max(2, 40 // views)), strict=True))
    held = sum(buffer.nbytes for buffer in model.regularizer.buffers()) / 1e6
    cells = [
        str(views),
        f"{ms['step']:.0f}",
        f"{ms['step'] / ms['standard']:.3f}",
        f"{ms['plain']:.0f}",
        f"{ms['plain'] / ms['step']:.2f}",
        f"{ms['step'] * EPOCH_STEPS / 1000:.1f}",
        *(f"{ms[name]:.1f}" if name in ms else "" for name in ("looped", "batched", "regularizer", "enumerating")),
        f"{ms['regularizer'] / ms['looped']:.1%}",
        f"{held + peak_megabytes(device, regularizer):.0f}",
        f"{peak_megabytes(device, works['step']):.0f}",
    ]
    return "| " + " | ".join(cells) + " |"


def plain_autoencoder_step(images: Tensor, code: int) -> Callable[[], None]:
    """The neural VAE's encoder trunk and a linear decoder, on the squared error: no kinds, boxes or bits."""
    shape = tuple(images.shape[1:])
    network = nn.Sequential(mlp_trunk(shape), nn.Linear(FEATURES, code), nn.Linear(code, images[0].numel()))
    optimizer = torch.optim.Adam(network.to(images.device).parameters())

    def step() -> None:
        x = images / 255
        optimizer.zero_grad()
        nn.functional.mse_loss(network(x), x.flatten(1)).backward()
        optimizer.step()

    return step


def neural_row(device: torch.device) -> None:
    """A step of the phase in which the encoder and the kinds' boxes learn together, with `--values network`."""
    images = torch.randint(256, (8 * TYPICAL, 3, 32, 32), dtype=torch.uint8)
    config = spectrum_vae.VAEConfig(
        data="random", out=Path(), values="network", kinds=12, epsilon=12, latent_dim=VAE_DIM
    )
    task = NeuralTask(config, Split((images,), None), device, Observer())
    task.fit.start(torch.arange(len(images), device=device) % config.kinds)
    epoch = [phase.name for phase, _ in task.schedule].index("search")

    def two_steps() -> None:  # every second one also restores the basis's orthonormality
        task.step(epoch, 0)
        task.step(epoch, 1)

    both, plain = milliseconds(device, two_steps, plain_autoencoder_step(images[:TYPICAL].to(device), VAE_DIM))
    print(
        f"The neural VAE's step, on {TYPICAL} images with {config.kinds} kinds and {VAE_DIM:,} dimensions: "
        f"{both / 2:.0f} ms, or {both / 2 / plain:.1f} times a plain autoencoder's {plain:.0f} ms. "
        f"It allocates {peak_megabytes(device, two_steps):.0f} MB"
    )


def measure_rows(device: torch.device) -> None:
    """`measure` on 2,000 and on 20,000 training samples of 16×16, with a fifth as many held out."""
    rng, times = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        for size in (2_000, 20_000):
            x, y = rng.integers(256, size=(size * 6 // 5, 16, 16), dtype=np.uint8), rng.integers(10, size=size * 6 // 5)
            np.savez(
                data := f"{folder}/{size}.npz", x_train=x[:size], y_train=y[:size], x_test=x[size:], y_test=y[size:]
            )
            run = {"data": data, "out": Path(folder), "overwrite": True, "epochs": 1, "device": str(device)}
            configs = spectrum_vae.VAEConfig(**run, model="box"), multiview.MultiviewConfig(**run, views="light,heavy")
            for package, config in zip((spectrum_vae, multiview), configs, strict=True):
                work = functools.partial(package.measure, package.train(config), device=str(device))
                times[package.__name__, size] = (
                    milliseconds(torch.device("cpu"), work, repeats=int(size < 10**4))[0] / 1000
                )
    for name in ("spectrum_vae", "multiview"):
        few, many = times[name, 2_000], times[name, 20_000]
        print(f"{name}.measure: {few:.1f} s on 2,000 samples, {many:.1f} s on 20,000: {many / few:.1f} times")


def dominance_row() -> None:
    spreads = [np.full(m, 50_000 // m) for m in (2, 100, 5_000, 50_000)] + [np.arange(1, 316), np.arange(150, 350)]
    works = [functools.partial(dominant_ratio, counts) for counts in spreads]
    print(
        f"dominant_ratio on 50,000 samples: at most {max(milliseconds(torch.device('cpu'), *works, repeats=0)):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--views", type=int, nargs="*", default=[1, 2, 4, 8, 32])
    options = parser.parse_args()
    device = pick_device(options.device)
    torch.manual_seed(0)
    print(f"torch {torch.__version__} on {device}, {torch.get_num_threads()} threads. Times are in ms.\n")
    print("| " + " | ".join(COLUMNS) + " |\n" + "| --- " * len(COLUMNS) + "|")
    for views in options.views:
        torch.compiler.reset()
        print(step_row(views, device), flush=True)
    print()
    neural_row(device)
    measure_rows(device)
    dominance_row()


if __name__ == "__main__":
    main()
