"""What a page draws of a measurement. It is no part of the JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mdl_tools.description import Description, certified_curve
from mdl_tools.observer import Observer, as_progress
from mdl_tools.patterns import Patterns
from spectrum_core.data import Dataset, as_float
from spectrum_vae.autoencoder import Autoencoder, on_remainder
from spectrum_vae.portraits import Portrait, mean_samples, portray
from spectrum_vae.profiles import Profiles, profiles_of
from spectrum_vae.reconstruction import decode

CURVE_FACTORS = (0.5, 0.75, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0)  # of ε; close near 1, where the held-out share moves
EXAMPLES = 6
DRAWN_PATTERNS = 128  # the commonest get a mean sample and a count of their classes
PORTRAITS = 32  # the commonest get a portrait, which costs a decoding for each of their dimensions
REMAINDER_PORTRAITS = 4  # and so do this many of the remainder's, however rare


@dataclass(frozen=True)
class Encoded:
    """A split, as a model sees it."""

    samples: Tensor
    spectra: Tensor  # [N, d]
    errors: Tensor  # float64 [N], against the user's own values


@dataclass(frozen=True)
class Evidence:
    """Patterns are in the order of `patterns`. Of those past the first 128, only that holds anything."""

    patterns: Patterns
    originals: Tensor  # the worst training samples, then the first ones
    reconstructed: Tensor
    quantized: Tensor | None
    bits_by_epsilon: dict[float, float | None]
    held_out_errors: Tensor = field(default_factory=lambda: torch.zeros(0))
    means: Tensor = field(default_factory=lambda: torch.zeros(0))  # each pattern's mean sample
    remainder: tuple[bool, ...] = ()  # whether each pattern is the remainder's
    by_class: Tensor | None = None  # [patterns, C]: training samples of each pattern and class
    classes: tuple[str, ...] = ()  # their names
    portraits: dict[int, Portrait] = field(default_factory=dict)
    history: Sequence[dict[str, float]] = ()  # the training's, with a row an epoch
    profiles: Profiles | None = None  # in place of the portraits, where the samples are not images


def gather(
    model: Autoencoder,
    dataset: Dataset,
    train: Encoded,
    held_out: Encoded,
    patterns: Patterns,
    kinds: Tensor | None,
    description: Description,
    epsilon: float,
    history: Sequence[dict[str, float]],
    observer: Observer,
) -> Evidence:
    def shown(spectra: Tensor) -> Tensor:
        return decode(model.decoder, spectra).cpu().float().unflatten(1, train.samples.shape[1:])

    worst = train.errors.argsort(descending=True)[:EXAMPLES]
    rows = torch.cat([worst, torch.arange(len(worst))])
    quantized = shown(description.quantize(train.spectra[rows], patterns.index[rows])) if description.grid else None

    drawn = min(len(patterns), DRAWN_PATTERNS)
    means = mean_samples(train.samples, patterns.index, drawn)
    remainder = on_remainder(model, patterns.masks[:drawn])
    portraits, profiles = {}, None
    if train.samples.ndim == 4:
        for row in sorted({*range(min(drawn, PORTRAITS)), *remainder.nonzero()[:REMAINDER_PORTRAITS, 0].tolist()}):
            members = (patterns.index == row).nonzero()[:, 0]
            portraits[row] = portray(model, train.samples, train.spectra, train.errors, members, means[row])
    elif kinds is None:
        names = [f"Pattern {row}" for row in range(min(drawn, PORTRAITS))]
        profiles = profiles_of(dataset, patterns.index, names, "pattern")
    else:
        profiles = profiles_of(dataset, kinds, [f"Kind {kind}" for kind in range(int(kinds.max()) + 1)], "kind")
    return Evidence(
        patterns,
        originals=as_float(train.samples[rows]),
        reconstructed=shown(train.spectra[rows]),
        quantized=quantized,
        bits_by_epsilon=_bits_by_epsilon(model, patterns, description, epsilon, observer),
        held_out_errors=held_out.errors,
        means=means,
        remainder=tuple(remainder.tolist()),
        by_class=_by_class(patterns, dataset, drawn),
        classes=dataset.classes,
        portraits=portraits,
        history=history,
        profiles=profiles,
    )


def _by_class(patterns: Patterns, dataset: Dataset, count: int) -> Tensor | None:
    labels, classes = dataset.train.labels, len(dataset.classes)
    if labels is None:
        return None
    cells = (patterns.index * classes + labels)[patterns.index < count]
    return cells.bincount(minlength=count * classes).view(count, classes)


def _bits_by_epsilon(
    model: Autoencoder, patterns: Patterns, description: Description, epsilon: float, observer: Observer
) -> dict[float, float | None]:
    if description.grid is None:
        observer.advance(1, 1, {})
        return {factor * epsilon: None for factor in CURVE_FACTORS}
    others = [factor * epsilon for factor in CURVE_FACTORS if factor != 1]
    curve = certified_curve(
        model.decoder,
        patterns,
        threshold=model.threshold,
        bound=model.bound,
        tolerances=[other / 2 for other in others],
        progress=as_progress(observer),
    )
    return dict(sorted([(epsilon, description.bits.certified), *zip(others, curve, strict=True)]))
