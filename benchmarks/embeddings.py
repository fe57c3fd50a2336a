"""Do the kinds of embeddings agree with their classes on new samples, and do they hold those samples?

python benchmarks/embeddings.py text-docstrings.npz text-wordnet.npz cifar10-dinov2.npz --out embeddings

Each model has the default options, and as many kinds as there are classes. No model sees a label. It prints the two
tables of docs/results/vae.md, with the mean and the range over the seeds. Finished runs are used again.
"""

import argparse
import json
import statistics
from pathlib import Path

from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score

import spectrum_vae

TABLES = (
    {"k-means": ".3f", "trained gates": ".3f"},
    {"remainder, training": ".1%", "remainder, held out": ".1%", "held out within ε/2": ".1%", "certified bits": ".1f"},
)


def trained(data: Path, seed: int, out: Path) -> dict[str, float]:
    dataset = spectrum_vae.load_data(spectrum_vae.DataOptions(data=str(data)))
    train, test, count = dataset.train.samples, dataset.held_out.samples, len(dataset.classes)
    found = {"k-means": KMeans(count, n_init=10, random_state=seed).fit(train).predict(test)}

    config = spectrum_vae.VAEConfig(data=str(data), kinds=count, seed=seed, out=out, overwrite=True, device="cpu")
    model = spectrum_vae.load(spectrum_vae.train(config))
    found["trained gates"] = model.kinds_of(test)
    report = spectrum_vae.measure_autoencoder(model, dataset, controls=False)
    print(report, report.kinds, flush=True)
    assert report.compatible
    return {name: adjusted_mutual_info_score(dataset.held_out.labels, kinds) for name, kinds in found.items()} | {
        "remainder, training": report.remainder.train,
        "remainder, held out": report.remainder.held_out,
        "held out within ε/2": report.held_out.within_half_epsilon,
        "certified bits": report.bits.certified,
    }


def result(data: Path, seed: int, out: Path) -> dict[str, float]:
    file = out / f"{data.stem}-{seed}" / "result.json"
    if not file.exists():
        file.write_text(json.dumps(trained(data, seed, file.parent)))
    return json.loads(file.read_text())


def spread(values: list[float], form: str) -> str:
    return f"{statistics.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    results = {data.stem: [result(data, seed, options.out) for seed in options.seeds] for data in options.data}
    for columns in TABLES:
        print(f"\n| data | {' | '.join(columns)} |\n|{' --- |' * (1 + len(columns))}")
        for name, runs in results.items():
            cells = (spread([run[column] for run in runs], form) for column, form in columns.items())
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
