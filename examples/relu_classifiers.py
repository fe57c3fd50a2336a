"""Twelve ordinary ReLU classifiers, trained in their own loop, and then compared by their patterns.

    python examples/relu_classifiers.py --data usps --out relu

The training knows nothing of spectrum-mdl. The runs are saved, so that the command can read them too:

    spectrum-mdl compare relu --out relu/comparison
"""

import argparse
import itertools
from pathlib import Path

import torch
from torch import Tensor, nn

import spectrum_studies
from spectrum_core.data import as_float
from spectrum_vae import DataOptions, load_data

WIDTHS = (8, 16, 32)  # of the last hidden layer. A much wider one gives every sample a pattern of its own
WEIGHT_DECAYS = (0.0, 0.003)
TRAINING_SHARES = (0.25, 1.0)
BATCH_SIZE = 64

Labelled = tuple[Tensor, Tensor]  # samples and labels


def train(samples: Tensor, labels: Tensor, width: int, weight_decay: float, steps: int) -> nn.Sequential:
    torch.manual_seed(0)
    hidden = [nn.Linear(samples.shape[1], 128), nn.ReLU(), nn.Linear(128, width), nn.ReLU()]
    network = nn.Sequential(*hidden, nn.Linear(width, int(labels.max()) + 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3, weight_decay=weight_decay)
    for rows in torch.randint(len(samples), (steps, BATCH_SIZE)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(samples[rows]), labels[rows]).backward()
        optimizer.step()
    return network.eval()


@torch.no_grad()
def record(name: str, network: nn.Sequential, seen: Labelled, unseen: Labelled, options: dict) -> spectrum_studies.Run:
    last_hidden_layer = network[:-1]
    norms = [layer.weight.norm() for layer in network if isinstance(layer, nn.Linear)]
    return spectrum_studies.run_record(
        name,
        {"last ReLU layer": last_hidden_layer(seen[0])},
        train_labels=seen[1],
        train_predictions=network(seen[0]),
        test_labels=unseen[1],
        test_predictions=network(unseen[0]),
        options=options,
        measures={"product of norms": torch.stack(norms).prod()},
    )


def main(data: str, out: Path, steps: int) -> spectrum_studies.Comparison:
    dataset = load_data(DataOptions(data=data)).with_test_split()
    (samples, labels), unseen = ((as_float(s.samples).flatten(1), s.labels) for s in (dataset.train, dataset.test))
    shuffled = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    records = []
    for width, weight_decay, share in itertools.product(WIDTHS, WEIGHT_DECAYS, TRAINING_SHARES):
        rows = shuffled[: round(share * len(samples))]
        seen, name = (samples[rows], labels[rows]), f"width{width}-decay{weight_decay:g}-samples{len(rows)}"
        network = train(*seen, width, weight_decay, steps)
        options = {"width": width, "weight_decay": weight_decay, "samples": len(rows)}
        records.append(record(name, network, seen, unseen, options))
        spectrum_studies.save_record(records[-1], out / name)
    return spectrum_studies.compare(records)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="digits")
    parser.add_argument("--out", type=Path, default=Path("relu"))
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    comparison = main(**vars(arguments))
    comparison.write_page(arguments.out / "comparison.html")
    print(*comparison.verdict, sep="\n")
