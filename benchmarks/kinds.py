"""Does a shorter description go with patterns that are classes?

python benchmarks/kinds.py --data mnist.npz --epsilon 8 --out kinds/mnist
python benchmarks/kinds.py --plot kinds.png --out kinds

Trains the box, then neural models (`--values network`, which keeps the kinds as they are given) with M
learned kinds, and two controls with as many kinds as there are
classes: random kinds, and the true classes. All share the box as their remainder. Only the last control sees a
label in training. Finished runs are used again. With `--plot`, it draws every result under `--out`.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import torch
from matplotlib import colormaps
from torch import Tensor

import spectrum_vae
from mdl_tools import count_patterns, summarize_patterns
from mdl_tools.observer import Observer
from spectrum_core.data import Dataset
from spectrum_core.pages.drawing import literal, panels
from spectrum_core.run_loop import run, training_data
from spectrum_core.seeding import stream
from spectrum_core.store import Store
from spectrum_vae.autoencoder import on_remainder
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.reconstruction import describe, reconstruct

RESULT = "result.json"
CONTROLS = {"random kinds": ("X", "C3"), "true classes": ("*", "C2"), "the box": ("s", "grey")}


def figures(path: Path, dataset: Dataset) -> dict[str, float]:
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
    rows = [{"arm": "the box", "kinds": 0, **figures(box_path, dataset)}]
    print(rows[-1], flush=True)
    for arm, count, kinds in arms:
        rows.append({"arm": arm, "kinds": count, **figures(train(f"{arm} {count}", count, kinds), dataset)})
        print(rows[-1], flush=True)
    (options.out / RESULT).write_text(json.dumps({"title": options.title or options.data, "rows": rows}))


def plot(out: Path, file: Path) -> None:
    results = [json.loads(path.read_text()) for path in sorted(out.rglob(RESULT))]
    figure, axes = panels(len(results), size=(3.7, 3.4))
    for axis, result in zip(axes, results, strict=True):
        learned = [row for row in result["rows"] if row["arm"] == "learned"]
        codes, agreements = ([row[key] for row in learned] for key in ("mean_code", "ami"))
        axis.plot(codes, agreements, color="lightgrey", linewidth=1)
        for rank, row in enumerate(learned, 1):
            shade = colormaps["Blues"](0.2 + 0.8 * rank / len(learned))
            axis.plot(row["mean_code"], row["ami"], "o", color=shade, label=f"M = {row['kinds']}")
        for row in result["rows"]:
            if row["arm"] in CONTROLS:
                marker, colour = CONTROLS[row["arm"]]
                axis.plot(row["mean_code"], row["ami"], marker, color=colour, markersize=8, label=row["arm"])
        axis.set(title=literal(result["title"]), xlabel="held-out mean code, bits (estimate)")
        axis.margins(0.1)
        axis.set_ylim(bottom=0)
    axes[0].set_ylabel("AMI of patterns with classes")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", default="digits")
    parser.add_argument("--title")
    parser.add_argument("--epsilon", type=float)
    parser.add_argument("--train-size", type=int)
    parser.add_argument("--kinds", type=int, nargs="+", default=[2, 5, 10, 20, 40])
    parser.add_argument("--epochs", type=int, default=12, help="of each neural model; the box takes its default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if options.plot:
        plot(options.out, options.plot)
    else:
        experiment(options)


if __name__ == "__main__":
    main()
