"""The seeded noise with which a classifier is tested. It is the same on every device and in every call."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from spectrum_core.seeding import stream

# torch draws normal numbers in groups of 16. So one draw can be cut into runs with no change in its numbers, as long as
# every run but the last holds whole groups, and the last holds at least one.
NORMAL_GROUP = 16
RUN_SAMPLES = 2**12 * NORMAL_GROUP  # whose noise is held at once


def whole_noises(shape: torch.Size, count: int) -> Iterator[Tensor]:
    """`count` draws of standard normal numbers, on the CPU."""
    generator = stream("test draws")
    return (torch.randn(shape, generator=generator) for _ in range(count))


def noises_by_run(shape: torch.Size, count: int) -> Iterator[tuple[slice, Iterator[Tensor]]]:
    """Runs of the samples, each with its rows of every one of `whole_noises`. Take all of a run's before the next."""
    starts = range(0, max(1, shape[0] - NORMAL_GROUP + 1), RUN_SAMPLES)
    runs = [slice(start, stop) for start, stop in pairwise([*starts, shape[0]])]
    if len(runs) == 1:
        yield runs[0], whole_noises(shape, count)
        return

    def noise(run: slice, generator: torch.Generator) -> Tensor:
        return torch.randn(run.stop - run.start, *shape[1:], generator=generator)

    generators = [stream("test draws")]
    while len(generators) < count:  # each draw starts where the one before it ends
        generators.append(generators[-1].clone_state())
        for run in runs:
            noise(run, generators[-1])
    for run in runs:
        yield run, map(noise, [run] * count, generators)
