"""From trained kinds to a compatible model: fewer patterns, and every sample covered."""

import bisect
import math

import torch
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.levels import separable_levels, total_bits
from spectrum_core.data import as_float
from spectrum_core.data.lazy import part_of
from spectrum_vae import base
from spectrum_vae.box import codebook
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.merging import are_common
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.neural.routing import Route
from spectrum_vae.passes import in_batches
from spectrum_vae.tolerance import PASSING, epsilon_covering

BATCH = 1024
# A prefix splits a kind by difficulty, which makes its patterns mean less. So it must save much:
LEAST_SAVING, MOST_SHARE = 12, 0.7  # these bits (half, where a model projects), and 30% of the next prefix's
# By this the kinds' reach shrinks, each time that the remainder is too rare. The errors of wide samples lie so close
# together that a step of 3% could move a tenth of them.
REACH_STEP = 0.995


def routes(model: NeuralVAE, samples: Tensor, limit: float) -> Route:
    kinds = model.bits.new_empty(len(samples), dtype=torch.long)
    found = Route(kinds, torch.empty_like(kinds), model.bits.new_empty(len(samples)))
    for number, x in enumerate(in_batches(samples, BATCH)):
        for whole, own in zip(found, model.route(as_float(x), limit), strict=True):
            whole[number * BATCH : (number + 1) * BATCH] = own
    return found


def drop_idle_prefixes(model: NeuralVAE) -> None:
    """Keep a prefix, in all kinds alike, only if on average it is much cheaper than the next one kept."""
    bits = model.bits[model.in_use[:, -1]].mean(0).tolist()
    above, least_saving = bits[-1], LEAST_SAVING // 2 if model.architecture.projects else LEAST_SAVING
    for prefix in reversed(range(len(bits) - 1)):
        if bits[prefix] <= min(above - least_saving, MOST_SHARE * above):
            above = bits[prefix]
        else:
            model.in_use[:, prefix] = False


def merge_rare(model: NeuralVAE, samples: Tensor, criteria: Criteria) -> NeuralVAE:
    """Take the rarest pattern out of use, and route its samples again, until δ ≥ Γ₂ and no pattern is empty."""
    if model.masks is None:
        return model
    homes = _Homes(samples)
    homes.find(model, torch.ones(len(samples), dtype=torch.bool))
    while len(numbers := _pattern_numbers(model)) > 1:
        counts = homes.numbers.bincount(minlength=int(numbers.max()) + 1)[numbers]
        if are_common(counts, criteria):
            break
        dropped = _to_drop(model, counts)
        if dropped is None:
            model.reach *= REACH_STEP
            # A sample that still passes where it is stays there, and so does one in the remainder.
            homes.find(model, (homes.errors > model.limit) & (homes.numbers < model.in_use.numel()))
            continue
        kinds = int(model.in_use.any(1).sum())
        model = _without(model, dropped)
        if int(model.in_use.any(1).sum()) < kinds:  # any sample's favourite kinds may now be others
            homes.errors.fill_(math.inf)
        homes.find(model, homes.numbers == numbers[dropped])
    return model


def _pattern_numbers(model: NeuralVAE) -> Tensor:
    """For each of `model.masks`, a number that it keeps while others are dropped.

    Prefix j of kind m has mJ + j. A box of the remainder has MJ plus its length.
    """
    numbers, remainder = model.in_use.flatten().nonzero()[:, 0], model.decoder.remainder
    if remainder is not None:
        numbers = torch.cat([numbers, model.in_use.numel() + remainder.decoder.lengths])
    return numbers.cpu()


class _Homes:
    """Each sample's pattern, by its number, and its error in the kinds. That is far less to hold than its spectrum."""

    def __init__(self, samples: Tensor) -> None:
        self.samples = samples
        self.numbers, self.errors = torch.zeros(len(samples), dtype=torch.long), torch.zeros(len(samples))

    def find(self, model: NeuralVAE, chosen: Tensor) -> None:
        """Route the samples where `chosen` [N] is true, as `encode` does."""
        if not chosen.any():
            return
        rows, remainder = chosen.nonzero()[:, 0], model.decoder.remainder
        samples = self.samples if chosen.all() else part_of(self.samples, rows)
        for some, x in zip(rows.split(base.BATCH), map(as_float, in_batches(samples, base.BATCH)), strict=True):
            found = model.route(x, model.limit)
            numbers, left_over = found.kinds * model.architecture.prefixes + found.prefixes, found.errors > model.limit
            if remainder is not None and left_over.any():
                boxes = remainder.route(remainder.project(x[left_over]))
                numbers[left_over] = model.in_use.numel() + remainder.decoder.lengths[boxes]
            self.numbers[some], self.errors[some] = numbers.cpu(), found.errors.cpu()


def _to_drop(model: NeuralVAE, counts: Tensor) -> int | None:
    """The rarest of `model.masks`. But the widest of nested boxes covers the most, so the next one joins it.

    None where the rarest is the remainder's only box. That one must stay, and take more samples from the kinds.
    """
    kinds = model.in_use.nonzero()[:, 0].tolist()
    owners = kinds + [-1] * (len(counts) - len(kinds))  # the remainder's patterns are nested too
    rarest = int(counts.argmin())
    if owners[rarest] in owners[rarest + 1 :]:
        return rarest
    if owners[rarest] in owners[:rarest]:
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
    for kind, prefix in torch.stack([found.kinds, found.prefixes], 1)[missed].unique(dim=0).tolist():
        own = part_of(samples, missed & (found.kinds == kind) & (found.prefixes == prefix))
        box = half_ranges[kind, prefix]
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


def _least_bits(half_ranges: Tensor, epsilon: float) -> Tensor:
    """The certified bits [P] of boxes [P, n] in an orthonormal basis."""
    weights = (half_ranges.cpu().double() * 2 / epsilon) ** 2
    return torch.stack([separable_levels(box).log2().sum() for box in weights])


def box_bits(box: SpectrumVAE) -> float:
    assert box.masks is not None
    return total_bits(_least_bits(box.decoder.half_ranges * box.masks, box.epsilon))


@torch.no_grad()
def beats(model: NeuralVAE, box: SpectrumVAE, samples: Tensor) -> bool:
    """Whether affine kinds with no remainder hold every sample, in fewer certified bits than this box model."""
    kinds = model.decoder.kinds
    bits = total_bits(_least_bits((kinds.half_ranges * kinds.on_prefix)[model.in_use], model.epsilon))
    return bits < box_bits(box) and bool(routes(model, samples, model.limit).errors.max() <= model.limit)


@torch.no_grad()
def finish(model: NeuralVAE, samples: Tensor, criteria: Criteria, epsilon_is_open: bool) -> NeuralVAE:
    """A remainder covers every sample. Without one, the boxes are widened or, where ε is open, ε is."""
    drop_idle_prefixes(model)
    if model.architecture.projects and model.decoder.remainder:  # a pattern dearer than the remainder saves nothing
        model.in_use &= model.bits < box_bits(model.decoder.remainder)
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
