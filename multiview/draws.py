"""The random numbers with which a classifier is tested. They are the same on every device and in every call.

A sample's numbers never depend on its neighbours in a file. The rows of the model's own data draw theirs in turn,
in the order that they had in training. Any other sample draws from a generator that is seeded by its content.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from spectrum_core.matching.copies import NEW, Identified
from spectrum_core.matching.schema import Role, Rows
from spectrum_core.seeding import derived_seed, stream

# torch draws normal numbers in groups of 16. So one draw can be cut into runs with no change in its numbers, as long as
# every run but the last holds whole groups, and the last holds at least one.
NORMAL_GROUP = 16
RUN_SAMPLES, RUN_VALUES = 2**12, 2**20  # the most samples, and about the most numbers, of a draw that are held at once
SEED_BITS = 2**56 - 1


class Turns(NamedTuple):
    """Some of the `total` samples that draw from one generator, one after another."""

    samples: Tensor  # [n]: their numbers in the batch at hand
    turns: Tensor  # [n], rising: when each draws
    total: int

    @classmethod
    def of_all(cls, total: int) -> "Turns":
        return cls(torch.arange(total), torch.arange(total), total)

    def between(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """The samples whose turn lies in this range, and their turns counted from its start."""
        first, last = torch.searchsorted(self.turns, torch.tensor([start, stop])).tolist()
        return self.samples[first:last], self.turns[first:last] - start


@dataclass(frozen=True)
class Seeds:
    """What each of N samples draws from."""

    digests: Tensor  # int64 [N]
    places: Tensor  # [N]: among `rows`, or `NEW`
    rows: Rows | None = None  # of the model's own data

    @classmethod
    def of(cls, samples: Identified, rows: Rows | None) -> "Seeds":
        return cls(samples.digests, samples.places, rows)

    def __getitem__(self, samples: Tensor) -> "Seeds":
        return Seeds(self.digests[samples], self.places[samples], self.rows)

    def in_turn(self, *roles: Role) -> Turns:
        """The samples that had one of these roles in training, among all rows that did."""
        if self.rows is None:
            return Turns.of_all(0)
        samples, queue = self.rows.have(self.places, *roles).nonzero()[:, 0], self.rows.places_of(*roles)
        turns, order = torch.searchsorted(queue, self.places[samples]).sort(stable=True)
        return Turns(samples[order], turns, len(queue))

    def by_content(
        self, draw: Callable[[torch.Generator], Tensor], batch: int, *key: object
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of the new samples, each with what `draw` gives from a generator of that sample's own."""
        new, generator = (self.places == NEW).nonzero()[:, 0], torch.Generator()
        for samples in new.split(batch) if len(new) else ():
            seeds = (self.digests[samples] & SEED_BITS) ^ derived_seed(*key)
            yield samples, torch.stack([draw(generator.manual_seed(seed)) for seed in seeds.tolist()])


def noises_by_run(
    shape: torch.Size, count: int, seeds: Seeds | None, widest: int
) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Runs of the samples [N, K, d], each with its `count` draws. Without `seeds`, all draw in turn.

    `widest` is the most numbers that the caller holds for a sample, which sets the length of a run.
    """
    size = NORMAL_GROUP * max(1, min(RUN_SAMPLES, RUN_VALUES // widest) // NORMAL_GROUP)
    if seeds is None:
        yield from _noises_in_turn(Turns.of_all(shape[0]), shape[1:], count, size)
        return
    for role in (Role.TRAINED, Role.VALIDATED, Role.HELD_OUT, Role.UNUSED):
        yield from _noises_in_turn(seeds.in_turn(role), shape[1:], count, size)
    for samples, noise in seeds.by_content(lambda own: torch.randn(count, *shape[1:], generator=own), size, "noise"):
        yield samples, list(noise.unbind(1))


def _noises_in_turn(turns: Turns, shape: torch.Size, count: int, size: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
    if not len(turns.samples):
        return
    runs = list(pairwise([*range(0, max(1, turns.total - NORMAL_GROUP + 1), size), turns.total]))
    generators = [stream("test draws")] * (count if len(runs) == 1 else 1)
    while len(generators) < count:  # each draw starts where the one before it ends
        generators.append(generators[-1].clone_state())
        for start, stop in runs:
            torch.randn(stop - start, *shape, generator=generators[-1])
    for start, stop in runs:
        samples, own = turns.between(start, stop)
        noises = [torch.randn(stop - start, *shape, generator=generator)[own] for generator in generators]
        if len(samples):
            yield samples, noises
