"""From trained kinds to a compatible model: fewer patterns, and every sample covered."""

import bisect

import torch
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.dominance import dominant_ratio
from mdl_tools.patterns import count_patterns
from spectrum_core.data import as_float
from spectrum_vae.box import codebook
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.routing import Route
from spectrum_vae.tolerance import PASSING, epsilon_covering

BATCH = 1024
# A rung splits a kind by difficulty, which makes its patterns mean less. So it must save much:
LEAST_SAVING, MOST_SHARE = 12, 0.7  # this many bits, and all but this share of those of the rung above it
REACH_STEP = 0.97  # by which the kinds' reach shrinks, each time that the remainder is too rare


def routes(model: NeuralVAE, samples: Tensor, limit: float) -> Route:
    found = [model.route(as_float(x), limit) for x in samples.split(BATCH)]
    return Route(*map(torch.cat, zip(*found, strict=True)))


def drop_idle_rungs(model: NeuralVAE) -> None:
    """Keep a rung, in all kinds alike, only if on average it is much cheaper than the next one kept."""
    bits = model.bits[model.in_use[:, -1]].mean(0).tolist()
    above = bits[-1]
    for rung in reversed(range(len(bits) - 1)):
        if bits[rung] <= min(above - LEAST_SAVING, MOST_SHARE * above):
            above = bits[rung]
        else:
            model.in_use[:, rung] = False


def merge_rare(model: NeuralVAE, samples: Tensor, criteria: Criteria) -> NeuralVAE:
    """Take the rarest pattern out of use, and route its samples again, until δ ≥ Γ₂ and no pattern is empty."""
    spiking = _spiking(model, samples)
    while (masks := model.masks) is not None and len(masks) > 1:
        seen = count_patterns(spiking)
        rows = seen.find(masks)
        counts = seen.counts[rows] * (rows >= 0)
        if counts.all() and dominant_ratio(counts, criteria.p0).ratio >= criteria.min_dominant_ratio:
            break
        dropped = _to_drop(model, counts)
        if dropped is None:
            model.reach *= REACH_STEP
            spiking = _spiking(model, samples)
            continue
        model = _without(model, dropped)
        if counts[dropped]:
            moved = (seen.index == rows[dropped]).nonzero()[:, 0]
            spiking[moved] = _spiking(model, samples[moved])
    return model


def _spiking(model: NeuralVAE, samples: Tensor) -> Tensor:
    return torch.cat([(model.encode(as_float(x)) > 0).cpu() for x in samples.split(BATCH)])


def _to_drop(model: NeuralVAE, counts: Tensor) -> int | None:
    """The rarest of `model.masks`. But a ladder's widest box covers the most, so it is filled up from below.

    None where the rarest is the remainder's only box. That one must stay, and take more samples from the kinds.
    """
    kinds = model.in_use.nonzero()[:, 0].tolist()
    ladders = kinds + [-1] * (len(counts) - len(kinds))  # the remainder's patterns are one more ladder
    rarest = int(counts.argmin())
    if ladders[rarest] in ladders[rarest + 1 :]:
        return rarest
    if ladders[rarest] in ladders[:rarest]:
        return rarest - 1
    return rarest if rarest < len(kinds) else None


def _without(model: NeuralVAE, row: int) -> NeuralVAE:
    in_use = model.in_use.nonzero()
    if row < len(in_use):
        model.in_use[tuple(in_use[row])] = False
        return model
    assert model.decoder.remainder is not None
    return model.rebuilt(codebook.without_box(model.decoder.remainder, row - len(in_use)), model.epsilon)


def cover(model: NeuralVAE, samples: Tensor) -> bool:
    """Widen the boxes that come nearest to the samples past ε/2, by the least factor that brings those within it.

    Returns whether any box was widened. Samples that no factor brings in are left out.
    """
    found = routes(model, samples, model.limit)
    missed = found.errors > model.limit
    half_ranges, widened = model.decoder.kinds.half_ranges, False
    for kind, rung in torch.stack([found.kinds, found.rungs], 1)[missed].unique(dim=0).tolist():
        own = samples[missed & (found.kinds == kind) & (found.rungs == rung)]
        box = half_ranges[kind, rung]
        factor = _least_widening(model, own, box)
        box *= factor
        widened = widened or factor > 1
    return widened


def _least_widening(model: NeuralVAE, samples: Tensor, box: Tensor) -> float:
    before, limit = box.clone(), PASSING * model.limit  # inside the encoder's own limit, so that it passes there

    def within(factor: float) -> int:
        box.copy_(before * factor)
        return int((routes(model, samples, limit).errors <= limit).sum())

    factors = codebook.WIDENINGS
    least = factors[bisect.bisect_left(factors, within(factors[-1]), hi=len(factors) - 1, key=within)]
    box.copy_(before)
    return least


def least_epsilon(model: NeuralVAE, samples: Tensor) -> float:
    """The least ε, rounded up, at which some pattern passes for every sample."""
    return epsilon_covering(float(routes(model, samples, 0.0).errors.max()))


@torch.no_grad()
def finish(model: NeuralVAE, samples: Tensor, criteria: Criteria, epsilon_is_open: bool) -> NeuralVAE:
    """A remainder covers every sample. Without one, the boxes are widened or, where ε is open, ε is."""
    drop_idle_rungs(model)
    model = merge_rare(model, samples, criteria)
    # Covering moves samples between patterns, and merging can uncover them, so the two take turns.
    while model.decoder.remainder is None:
        if epsilon_is_open:
            model = model.rebuilt(None, least_epsilon(model, samples))
        elif not cover(model, samples):
            break
        patterns = int(model.in_use.sum())
        model = merge_rare(model, samples, criteria)
        if int(model.in_use.sum()) == patterns:
            break
    return model
