"""From one trained box to a model that covers every sample, with cheaper patterns nested in it."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.levels import separable_levels
from spectrum_vae.base import BATCH
from spectrum_vae.box.model import Projection, SpectrumVAE
from spectrum_vae.merging import common_patterns
from spectrum_vae.passes import evenly_spaced, in_batches, joined
from spectrum_vae.tolerance import PASSING

PROBE_SAMPLES = 2048  # a search over factors tries each on this many samples, and not on all
WIDENINGS = [1.0] + [1 + 1e-4 * 1.3**k for k in range(45)]  # up to 11 times; fine near 1, where most runs end
SHRINKINGS = [k / 256 for k in range(1, 257)]  # the scales that a nested box may have
LEAST_SAVING = 1  # bits: naming one more pattern costs about as much


def _projections(model: SpectrumVAE, samples: Tensor) -> Iterator[Projection]:
    return (model.project(batch) for batch in in_batches(samples, BATCH))


def with_boxes(model: SpectrumVAE, lengths: list[int], scales: list[float]) -> SpectrumVAE:
    """The model with the last box scaled by each of `scales`, on prefixes of these lengths."""
    made = SpectrumVAE(replace(model.architecture, lengths=tuple(lengths))).to(model.axes.device)
    weights = model.state_dict()
    weights["decoder.centres"] = model.decoder.centres[-1:].expand(len(scales), -1)
    weights["decoder.half_ranges"] = model.decoder.half_ranges[-1] * model.axes.new_tensor(scales)[:, None]
    made.load_state_dict(weights)
    return made


def without_box(model: SpectrumVAE, row: int) -> SpectrumVAE:
    """The model with one of its boxes left out."""
    kept = [box for box in range(len(model.architecture.lengths)) if box != row]
    lengths = tuple(model.architecture.lengths[box] for box in kept)
    made = SpectrumVAE(replace(model.architecture, lengths=lengths)).to(model.axes.device)
    weights = model.state_dict()
    made.load_state_dict(weights | {name: weights[name][kept] for name in ("decoder.centres", "decoder.half_ranges")})
    return made


def cover(model: SpectrumVAE, samples: Tensor) -> SpectrumVAE:
    """Widen a one-box model by the least factor that brings within ε/2 every sample that can be."""
    limit = PASSING**2 * model.epsilon / 2  # inside the encoder's own limit, so that the widest box passes there
    errors = _errors_by_box(model, samples)[:, 0]
    hardest = errors.topk(min(PROBE_SAMPLES, len(samples))).indices
    probe, half_range = model.project(samples[hardest]), model.decoder.half_ranges.clone()
    misses = []
    for factor in WIDENINGS:
        model.decoder.half_ranges.copy_(half_range * factor)
        misses.append(int((model.error_on(probe, 0) > limit).sum()))
        if not misses[-1]:
            break
    model.decoder.half_ranges.copy_(half_range * WIDENINGS[misses.index(min(misses))])
    return model


def add_nested_patterns(model: SpectrumVAE, samples: Tensor, most: int, criteria: Criteria) -> SpectrumVAE:
    """Nested patterns, each a shrunk prefix of the model's box, that take equal shares of the samples.

    A pattern is merged into the one above it if it saves less than a bit, or is too rare for Γ₂.
    """
    probe = model.project(evenly_spaced(samples, PROBE_SAMPLES)[:])
    lengths = sorted({math.ceil(model.latent_dim * (box + 1) / most) for box in range(most)})
    scales = [_least_scale(model, probe, n, (m + 1) / len(lengths)) for m, n in enumerate(lengths[:-1])] + [1.0]
    weights = (model.decoder.half_ranges[0].cpu().double() * 2 / model.epsilon) ** 2
    bits = [separable_levels(weights[:n] * s**2).log2().sum() for n, s in zip(lengths, scales, strict=True)]
    kept = [len(lengths) - 1]
    for box in reversed(range(len(lengths) - 1)):
        if bits[box] <= bits[kept[0]] - LEAST_SAVING:
            kept.insert(0, box)
    lengths, scales = [lengths[box] for box in kept], [scales[box] for box in kept]

    errors = _errors_by_box(with_boxes(model, lengths, scales), samples)
    # As in `SpectrumVAE.route`, a sample takes the first box that passes, or else the one with its least error.
    kept = common_patterns(errors.clamp(min=PASSING * model.epsilon / 2), criteria, keep_last=True)
    return with_boxes(model, [lengths[box] for box in kept], [scales[box] for box in kept])


def _errors_by_box(model: SpectrumVAE, samples: Tensor) -> Tensor:
    """Each sample's error in each box, [N, boxes]."""
    boxes = range(len(model.architecture.lengths))
    batches = (torch.stack([model.error_on(p, box) for box in boxes], 1) for p in _projections(model, samples))
    return joined(batches, len(samples))


def _least_scale(model: SpectrumVAE, probe: Projection, length: int, share: float) -> float:
    """The least scale at which the box's first `length` dimensions bring this share of the probe within ε/2."""
    nested = with_boxes(model, [length], [1.0])

    def enough(scale: float) -> bool:
        nested.decoder.half_ranges.copy_(model.decoder.half_ranges * scale)
        return float((nested.error_on(probe, 0) <= model.epsilon / 2).float().mean()) >= share

    return SHRINKINGS[bisect.bisect_left(SHRINKINGS, True, hi=len(SHRINKINGS) - 1, key=enough)]
