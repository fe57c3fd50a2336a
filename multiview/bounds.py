"""A classifier's generalization bounds, on matched subsamples of its training and test sets."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.generalization import GapBounds, gap_bounds, is_vacuous
from mdl_tools.patterns import count_patterns, entropy_given_class_bits
from multiview.classifier import Classifier
from multiview.mdl import MDL, fit_mdl, shuffled_within_class
from spectrum_core.seeding import stream

MOST_SAMPLES = 10_000  # in each subsample
ERROR_DRAWS = 16


@dataclass(frozen=True)
class Encoded:
    mu: Tensor
    sigma: Tensor
    labels: Tensor

    def __getitem__(self, rows: Tensor) -> "Encoded":
        return Encoded(self.mu[rows], self.sigma[rows], self.labels[rows])


@dataclass(frozen=True)
class Lossy:
    """A decomposition: the bound for the perturbed encoder, plus the measured distortion."""

    square_root: float
    fast_rate: float | None
    distortion: float  # how much the perturbation lowers the gap; already part of the two above


@dataclass(frozen=True)
class Trivial:
    """The bound that any classifier gets, by calling its predicted class the pattern."""

    train_error: float
    held_out_error: float
    tail: float | None


@dataclass(frozen=True)
class Bounds:
    """Gaps, for the classifier that takes one draw, on n training and n held-out samples."""

    n: int
    train_error: float
    held_out_error: float
    square_root: float
    fast_rate: float | None
    tail: float | None
    lossy: Lossy | None  # None for a head on patterns
    predicted_class: Trivial
    vacuous: dict[str, bool]


def matched_pool(train: Encoded, test: Encoded) -> Encoded:
    """n training samples, then n test samples with the same class counts, which makes h_C zero."""
    classes = int(train.labels.max().maximum(test.labels.max())) + 1
    counts = train.labels.bincount(minlength=classes).minimum(test.labels.bincount(minlength=classes))
    counts = (counts * min(1.0, MOST_SAMPLES / int(counts.sum()))).round().long()
    halves = []
    for name, split in (("train", train), ("test", test)):
        order = torch.randperm(len(split.labels), generator=stream("matched", name)).to(split.labels.device)
        halves.append(split[torch.cat([order[split.labels[order] == c][:n] for c, n in enumerate(counts.tolist())])])
    return Encoded(*(torch.cat([getattr(half, name) for half in halves]) for name in ("mu", "sigma", "labels")))


def pattern_nats(index: Tensor, labels: Tensor) -> float:
    """N · H(pattern | class): the MDL of deterministic patterns under their pooled frequencies."""
    return len(index) * entropy_given_class_bits(index.cpu(), labels.cpu()) * math.log(2)


def latent_mdl(model: Classifier, pool: Encoded, components: int) -> MDL:
    config = model.config
    if config.head == "latents":
        interval = (config.threshold, config.bound) if config.latent == "spectrum" else None
        return fit_mdl(pool.mu, pool.sigma, pool.labels, interval, components)
    gates, labels = (pool.mu >= config.threshold).cpu(), pool.labels.cpu()
    own = sum(pattern_nats(count_patterns(view).index, labels) for view in gates.unbind(1))
    shuffled = shuffled_within_class(gates, labels, stream("shuffle"))
    joint = pattern_nats(count_patterns(gates.flatten(1)).index, labels)
    return MDL(joint, own, pattern_nats(count_patterns(shuffled.flatten(1)).index, labels.sort().values) - joint)


def measure_bounds(model: Classifier, pool: Encoded, mdl: MDL, components: int) -> Bounds:
    n, config = len(pool.labels) // 2, model.config

    def bounded(predictions: Tensor, nats: float) -> tuple[float, float, GapBounds]:
        train, held_out = (float(half.double().mean()) for half in (predictions != pool.labels).chunk(2, -1))
        return train, held_out, gap_bounds(max(nats, 0.0), n, len(model.classes), train)

    def one_draw(latents: Encoded) -> Tensor:
        return model.draws(latents.mu, latents.sigma, ERROR_DRAWS).argmax(-1)

    train_error, held_out_error, gaps = bounded(one_draw(pool), mdl.joint)
    lossy = None
    if config.head == "latents":
        # The perturbation is the paper's, fixed in advance. Tuned, it would return the observed gap.
        added = config.scale_for(pool.mu.shape[1]) / 2 + config.variance_floor
        noisy = Encoded(pool.mu, (pool.sigma**2 + added).sqrt(), pool.labels)
        noisy_train, noisy_held_out, own = bounded(one_draw(noisy), latent_mdl(model, noisy, components).joint)
        distortion = (held_out_error - train_error) - (noisy_held_out - noisy_train)
        lossy = Lossy(
            own.square_root + distortion,
            None if own.fast_rate is None else own.fast_rate + distortion,
            distortion,
        )
    predicted = model.draws(pool.mu, 0 * pool.sigma, 1)[0].argmax(-1)
    *errors, by_class = bounded(predicted, pattern_nats(predicted, pool.labels))

    guessing = 1 - int(pool.labels.bincount().max()) / (2 * n)
    named = vars(gaps) | ({"lossy_square_root": lossy.square_root, "lossy_fast_rate": lossy.fast_rate} if lossy else {})
    vacuous = {name: is_vacuous(gap, train_error, guessing) for name, gap in named.items()}
    vacuous["predicted_class"] = is_vacuous(by_class.tail, errors[0], guessing)
    trivial = Trivial(errors[0], errors[1], by_class.tail)
    return Bounds(n, train_error, held_out_error, gaps.square_root, gaps.fast_rate, gaps.tail, lossy, trivial, vacuous)
