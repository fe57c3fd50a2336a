"""Does a shorter description go with patterns that are classes?

python benchmarks/kinds.py --data mnist.npz --epsilon 8 --out kinds/mnist

Trains the box, then neural models (`--values network`, which keeps the kinds as they are given) with M
learned kinds, and two controls with as many kinds as there are
classes: random kinds, and the true classes. All share the box as their remainder. Only the last control sees a
label in training. Finished runs are used again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

import spectrum_vae
from mdl_tools import count_patterns, summarize_patterns
from mdl_tools.observer import Observer
from spectrum_core.data import Dataset
from spectrum_core.run_loop import run, training_data
from spectrum_core.seeding import stream
from spectrum_core.store import Store
from spectrum_vae.autoencoder import on_remainder
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.reconstruction import describe, reconstruct


def numbers(path: Path, dataset: Dataset) -> dict[str, float]:
    """As `measure` defines them, without its searches."""
    model = spectrum_vae.load(path)
    patterns = count_patterns(reconstruct(model, dataset.train.samples)[0])
    code_lengths = describe(model, patterns, model.epsilon, search=False).code_lengths
    spectra, errors = reconstruct(model, dataset.held_out.samples)
    rows, within = patterns.find(spectra), errors <= model.epsilon / 2
    return {
        "patterns": len(patterns),
        "ami": summarize_patterns(patterns, dataset.train.labels).adjusted_mutual_information,
        "mean_code": float(code_lengths[rows[within & (rows >= 0)]].mean()),
        "within": float(within.float().mean()),
        "remainder": float(on_remainder(model, spectra).float().mean()),
    }


def experiment(options: argparse.Namespace) -> None:
    shared = {name: getattr(options, name) for name in ("data", "epsilon", "train_size", "seed")}
    box_config = spectrum_vae.VAEConfig(model="box", out=options.out / "box", resume=True, device="cpu", **shared)
    dataset = training_data(spectrum_vae.load_data(box_config), box_config)
    box_path = spectrum_vae.train(box_config)

    def train(name: str, count: int, kinds: Tensor | None) -> Path:
        config = replace(
            box_config, model="neural", values="network", kinds=count, epochs=options.epochs, out=options.out / name
        )
        given = {"remainder": spectrum_vae.load(box_path), "kinds": kinds}
        cpu, silent = torch.device("cpu"), Observer()
        store = Store(config, kind="vae")
        return run(lambda data: NeuralTask(config, data.train, cpu, silent, **given), store, silent, None, cpu)

    labels, classes = dataset.train.labels, len(dataset.classes)
    by_chance = torch.randint(classes, labels.shape, generator=stream(options.seed, "random kinds"))
    arms = [("learned", count, None) for count in options.kinds]
    arms += [("random kinds", classes, by_chance), ("true classes", classes, labels)]
    print("the box model", numbers(box_path, dataset), flush=True)
    for arm, count, kinds in arms:
        print(arm, count, numbers(train(f"{arm} {count}", count, kinds), dataset), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", default="digits")
    parser.add_argument("--epsilon", type=float)
    parser.add_argument("--train-size", type=int)
    parser.add_argument("--kinds", type=int, nargs="+", default=[2, 5, 10, 20, 40])
    parser.add_argument("--epochs", type=int, default=12, help="of each neural model; the box takes its default")
    parser.add_argument("--seed", type=int, default=0)
    experiment(parser.parse_args())


if __name__ == "__main__":
    main()
