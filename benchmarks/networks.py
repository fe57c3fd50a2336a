"""What the networks do for the certified bits. The tables are those of docs/results/vae.md.

python benchmarks/networks.py control --data mnist.npz --epsilon 8
python benchmarks/networks.py caution run --encoder MODULE:FACTORY --decoder MODULE:FACTORY

`control` trains the default model's boxes with no network: k-means on the principal axes gives the first kinds, and
each sample may take any kind. `caution` takes a run with your own decoder, and splits the bits of each kind's block
into those of the network's mean slope, those of its worst case, and the proof's caution.
"""

import argparse
import statistics

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

import mdl_tools
import spectrum_vae
from mdl_tools.levels import separable_levels, total_bits
from mdl_tools.observer import Observer
from spectrum_vae.losses import squared_slopes
from spectrum_vae.neural.finishing import cover, routes
from spectrum_vae.neural.first_kinds import NEIGHBOUR_AXES, POOL
from spectrum_vae.neural.training import NeuralTask
from spectrum_vae.passes import evenly_spaced

SLOPE_POINTS = 32


@torch.no_grad()
def k_means(task: NeuralTask) -> Tensor:
    points = task.frame.leading(NEIGHBOUR_AXES).split(task.samples)[0]
    found = KMeans(task.model.architecture.kinds, random_state=task.config.seed).fit(evenly_spaced(points, POOL))
    return torch.from_numpy(found.predict(points)).long()


def control(options: argparse.Namespace) -> None:
    given = {name: getattr(options, name) for name in ("data", "epsilon", "seed")}
    config = spectrum_vae.VAEConfig(out="", remainder="none", **given)
    data = spectrum_vae.load_data(config)
    task = NeuralTask(config, data.train, torch.device("cpu"), Observer())
    task.fit.start(k_means(task))
    for epoch, (phase, _) in enumerate(task.schedule):
        if phase.name in ("search", "fit"):
            for index in range(task.steps_per_epoch):
                task.step(epoch, index)
            task.end_epoch(epoch)

    model, tolerance = task.model.requires_grad_(False), task.epsilon / 2
    model.in_use[:, :-1] = False  # the narrower boxes add next to nothing to the certified bits
    cover(model, data.train.samples)
    boxes = model.decoder.kinds.half_ranges[model.in_use].double() / tolerance
    bits = total_bits([float(separable_levels(box**2).log2().sum()) for box in boxes])
    train, test = (routes(model, split.samples, model.limit).errors <= tolerance for split in (data.train, data.test))
    print(f"{bits:.2f} bits; within ε/2: {train.float().mean():.3%} of training, {test.float().mean():.2%} of test")


class OnBlock(nn.Module):
    """The user's decoder on one kind's block alone, with the block's [a, b] at [1, 3]."""

    def __init__(self, model: spectrum_vae.NeuralVAE, kind: int) -> None:
        super().__init__()
        self.path = model.decoder.kinds.path
        self.register_buffer("centre", self.path.space.centres[kind].clone())
        self.register_buffer("half_range", model.decoder.kinds.half_ranges[kind, -1, : len(self.centre)].clone())

    def forward(self, z: Tensor) -> Tensor:
        codes = self.centre + self.half_range * (z - 2)
        return self.path(codes.flatten(0, -2)).unflatten(0, z.shape[:-1])


def caution(options: argparse.Namespace) -> None:
    model = spectrum_vae.load(options.run, encoder=options.encoder, decoder=options.decoder)
    size, rows = model.architecture.kind_dim, []
    # The shares of the tolerance that the network and the shared dimensions have add up to 1.
    tolerance = model.epsilon / 2 / float(model.decoder.kinds.sum.factors()[1])
    for kind in model.in_use.any(1).nonzero()[:, 0].tolist():
        block, corner = OnBlock(model, kind), torch.ones(SLOPE_POINTS, size)
        slopes = squared_slopes(block, corner, 3 * corner, torch.Generator().manual_seed(0)).mean(0)
        by_mean_slope = float(separable_levels(slopes.double() / tolerance**2).log2().sum())
        found = mdl_tools.complexity(block, range(size), latent_dim=size, threshold=1.0, bound=3.0, tolerance=tolerance)
        assert found.certified, found.refusal
        rows.append((by_mean_slope, found.estimated_bits, found.certified.bits))
        print(f"kind {kind}: " + ", ".join(f"{bits:.1f}" for bits in rows[-1]), flush=True)
    means = map(statistics.mean, zip(*rows, strict=True))
    print("mean bits by the mean slope {:.1f}, by the search {:.1f}, and certified {:.1f}".format(*means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("control"), commands.add_parser("caution")
    first.add_argument("--data", required=True)
    first.add_argument("--epsilon", type=float, required=True)
    first.add_argument("--seed", type=int, default=0)
    first.set_defaults(command=control)
    second.add_argument("run")
    second.add_argument("--encoder")
    second.add_argument("--decoder", required=True)
    second.set_defaults(command=caution)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
