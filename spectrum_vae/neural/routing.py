"""Placing samples in their kinds' boxes, and choosing a pattern for each. Training and `encode` share this."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spectrum_vae.neural.decoder import Kinds
from spectrum_vae.neural.encoder import Encoding
from spectrum_vae.spiking import from_unit, spike, to_unit

COMPARED_KINDS = 3  # so many of the gates' favourites compete for a sample; the others only catch what those miss
MISS_COST = 1e9  # in bits: any pattern that passes is cheaper than any that does not

# From centred samples [N, D] to their coordinates in the basis [N, n], and the squared norms [N] that it misses.
Projector = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Targets:
    """Samples to reconstruct. Without a path their coordinates are the same in every kind, and are found once."""

    centred: Tensor
    project: Projector
    projected: tuple[Tensor, Tensor] | None

    @classmethod
    def of(cls, x: Tensor, decoder: Kinds, project: Projector) -> "Targets":
        centred = x.flatten(1) - decoder.mean
        if decoder.path is None:
            return cls(centred[:, :0], project, project(centred))
        return cls(centred, project, None)

    def __getitem__(self, rows: Tensor) -> "Targets":
        projected = self.projected and (self.projected[0][rows], self.projected[1][rows])
        return Targets(self.centred[rows], self.project, projected)


class Placement(NamedTuple):
    """Samples in all J boxes of one kind each."""

    u: Tensor  # [N, J, r]: the kind's block, before the spiking step
    shared: Tensor  # [N, n - r]: the coefficients that the shared dimensions should have
    squared_errors: Tensor  # [N, J]
    squared_own_errors: Tensor  # [N]: with the widest box's block alone, and no shared dimension


def place(decoder: Kinds, targets: Targets, values: Tensor, kinds: Tensor, half_ranges: Tensor) -> Placement:
    """Spike the encoder's `values` [N, M, r] for these `kinds` [N], and give the shared dimensions what is left.

    The errors are those of the decoder, found in the kind's own axes. They depend on the encoder only
    through `spike`, so that is the way its gradient takes. A model that projects takes each sample's own coordinates
    in place of the `values`: for an affine decoder, none are better.
    """
    arch = decoder.architecture
    threshold, bound = arch.threshold, arch.bound
    own_ranges, shared_ranges = (half_ranges * decoder.on_prefix)[kinds].split([arch.kind_dim, arch.lengths[-1]], 2)

    def in_own_axes(coordinates: Tensor) -> Tensor:
        centred = coordinates - decoder.centres[kinds]
        if not arch.projects:
            return decoder.turned(centred, kinds, inverse=True)
        first, second = decoder.reflections(inverse=True)
        for kind in kinds.unique().tolist():  # with large blocks, this is far less work than `turned`
            centred[kinds == kind] -= centred[kinds == kind] @ first[kind].T @ second[kind]
        return centred

    wanted = in_own_axes(targets.projected[0]) if arch.projects and targets.projected else None
    chosen = values.take_along_dim(kinds[:, None, None], 1) if wanted is None else wanted[:, None, : arch.kind_dim]
    u = from_unit(chosen / own_ranges, threshold, bound)
    if arch.gates == "codebook":  # the whole block spikes, whatever its values
        u = u.clamp(min=threshold)
    z = spike(u, threshold, bound)
    own = own_ranges * to_unit(z + threshold * (z == 0), threshold, bound)  # a silent dimension decodes as a does

    # A decoder with a path has one prefix.
    coordinates, missed = targets.projected or targets.project(targets.centred - decoder.bend(own[:, 0], kinds))
    missed_by_block, shared = decoder.share_out(in_own_axes(coordinates) if wanted is None else wanted, own)
    beside_shared = missed[:, None] + missed_by_block
    clipped = (shared.abs()[:, None] - shared_ranges).relu().square().sum(2)
    return Placement(u, shared, beside_shared + clipped, beside_shared[:, -1] + shared.square().sum(1))


class Route(NamedTuple):
    kinds: Tensor  # [N]
    prefixes: Tensor  # [N]
    errors: Tensor  # [N]; infinite where no pattern is in use


@torch.no_grad()
def route(
    decoder: Kinds, targets: Targets, encoding: Encoding, half_ranges: Tensor, prices: Tensor, limit: float
) -> Route:
    """For each sample, the cheapest pattern whose error is at most `limit` or, failing that, the one with the least.

    A pattern costs its bits, `prices` [M, J], plus the gates' surprise at its kind, -log₂ softmax(scores). So sure
    gates decide, and unsure ones give way to a shorter code. A pattern at an infinite price is not in use.
    """
    in_use = prices.isfinite()
    scores = encoding.scores.masked_fill(~in_use.any(1), -math.inf)
    surprise = (-scores.log_softmax(1) / math.log(2)).double().clamp(max=MISS_COST / 2)
    best_cost = surprise.new_full((len(scores),), math.inf)
    first = scores.new_zeros(len(scores), dtype=torch.long)
    best = Route(first, first.clone(), scores.new_full((len(scores),), math.inf))

    favourites = scores.argsort(dim=1, descending=True, stable=True)[:, : int(in_use.any(1).sum())]
    for rank, ranked in enumerate(favourites.unbind(1)):
        surprises = surprise.take_along_dim(ranked[:, None], 1)
        could_win = surprises[:, 0] < best_cost if rank < COMPARED_KINDS else best_cost >= MISS_COST
        rows = could_win.nonzero()[:, 0]
        if not len(rows):
            break
        kinds = ranked[rows]
        placed = place(decoder, targets[rows], encoding.values[rows], kinds, half_ranges)
        errors = placed.squared_errors.clamp(min=0).sqrt()
        missing = MISS_COST * (1 + errors.double() / decoder.architecture.epsilon)
        costs = torch.where(errors <= limit, prices[kinds] + surprises[rows], missing)
        cost, prefixes = costs.masked_fill(~in_use[kinds], math.inf).min(1)

        wins = cost < best_cost[rows]
        best_cost[rows[wins]] = cost[wins]
        for into, found in zip(best, (kinds, prefixes, errors.take_along_dim(prefixes[:, None], 1)[:, 0]), strict=True):
            into[rows[wins]] = found[wins]
    return best
