"""A classifier's generalization bounds, on matched subsamples of its training and test sets.

`mdl_tools.generalization` has the formulas of Theorems 2, 3 and 5. This module finds what goes into them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mdl_tools.error_bounds import shares_differ
from mdl_tools.errors import require
from mdl_tools.generalization import GapBounds, gap_bounds, is_vacuous
from mdl_tools.observer import Observer
from mdl_tools.patterns import count_patterns, entropy_given_class_bits
from multiview.absence import present_at
from multiview.classifier import ENCODING_BATCH, Classifier
from multiview.mdl import MDL, fit_mdl, shuffled_within_class
from spectrum_core.data import Split
from spectrum_core.seeding import stream

MOST_SAMPLES = 10_000  # in each subsample
ERROR_DRAWS = 16  # the theorems are about the error of one draw, averaged over draws


@dataclass(frozen=True)
class Encoded:
    mu: Tensor  # [N, K, d]
    sigma: Tensor  # [N, K, d]
    labels: Tensor  # [N]
    present: Tensor | None = None  # bool [N, K], or None where every sample has every view

    @classmethod
    def of(cls, model: Classifier, views: Split, observer: Observer | None = None) -> "Encoded":
        """Of labelled samples' views, which lie on the model's device."""
        mu, sigma = model.encode_unchecked(views.views, observer, views.present)
        return cls(mu, sigma, views.required_labels, views.present)

    def __getitem__(self, rows: Tensor) -> "Encoded":
        return Encoded(self.mu[rows], self.sigma[rows], self.labels[rows], present_at(self.present, rows))

    def narrowed(self, rows: Tensor) -> "Encoded":
        """`self[rows]` for ascending `rows`, in this object's own memory, which it must not use again."""
        for values in (self.mu, self.sigma):
            for places, batch in zip(values.split(ENCODING_BATCH), rows.split(ENCODING_BATCH), strict=False):
                places[: len(batch)] = values[batch]  # no later row lies among these places
        return Encoded(self.mu[: len(rows)], self.sigma[: len(rows)], self.labels[rows], present_at(self.present, rows))

    @property
    def cells(self) -> Tensor:
        """`present`, written out."""
        return torch.ones_like(self.mu[..., 0], dtype=torch.bool) if self.present is None else self.present


@dataclass(frozen=True)
class Lossy:
    """A decomposition (equations 17 and 37): the bound for the perturbed encoder, plus the measured distortion."""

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
    square_root: float | None  # Theorem 2
    fast_rate: float | None  # Theorem 3
    tail: float | None  # Theorem 5
    lossy: Lossy | None  # None for a head on patterns
    predicted_class: Trivial
    vacuous: dict[str, bool]
    test_share: float = 1.0  # those n samples' share of the test set. The bounds say nothing of the rest
    gap: float = 0.0  # the one that they bound: `held_out_error` less `train_error`
    withheld: str | None = None  # why every bound is None, where the theorems do not apply


def matched_pool(train: Encoded, test: Encoded) -> Encoded:
    """n training samples, then n test samples with the same class counts, which makes the theorems' h_C zero."""
    class_count = int(train.labels.max().maximum(test.labels.max())) + 1
    in_both = train.labels.bincount(minlength=class_count).minimum(test.labels.bincount(minlength=class_count))
    require(in_both.any(), "the bounds need a class that has both training and test samples")
    counts = (in_both * min(1.0, MOST_SAMPLES / int(in_both.sum()))).round().long()
    if not counts.any():  # with very many classes, each one's share rounds to 0
        counts[in_both.nonzero()[:MOST_SAMPLES, 0]] = 1
    first, second = _subsample(train, counts, "train"), _subsample(test, counts, "test")
    cells = torch.cat([first.cells, second.cells])
    return Encoded(
        torch.cat([first.mu, second.mu]),
        torch.cat([first.sigma, second.sigma]),
        torch.cat([first.labels, second.labels]),
        None if cells.all() else cells,
    )


def _subsample(split: Encoded, counts: Tensor, name: str) -> Encoded:
    """Seeded random samples, `counts[c]` of class c."""
    order = torch.randperm(len(split.labels), generator=stream("matched", name)).to(split.labels.device)
    labels = split.labels[order]
    return split[torch.cat([order[labels == c][:count] for c, count in enumerate(counts.tolist())])]


def why_inapplicable(model: Classifier, train_labels: Tensor, test_labels: Tensor) -> str | None:
    """The theorems assume that both splits are drawn alike. Where they are not, the gap can pass any of the bounds."""
    if model.config.label_noise:
        return "the training labels are wrong on purpose, so the two splits are not drawn alike"
    train, test = (labels.bincount(minlength=len(model.classes)) for labels in (train_labels, test_labels))
    if not shares_differ(train, test):
        return None
    in_train, in_test = train / train.sum(), test / test.sum()
    most = int((in_train - in_test).abs().argmax())
    return (
        f"the two splits are not drawn alike: the class {model.classes[most]} is {in_train[most]:.1%} of the training "
        f"samples, and {in_test[most]:.1%} of the test samples"
    )


def pattern_nats(index: Tensor, labels: Tensor) -> float:
    """N · H(pattern | class): the MDL of deterministic patterns under their pooled frequencies."""
    return len(index) * entropy_given_class_bits(index.cpu(), labels.cpu()) * math.log(2)


def latent_mdl(model: Classifier, pool: Encoded, components: int, observer: Observer | None = None) -> MDL:
    """The MDL of what the head sees: whole latents, or their patterns alone.

    The head also sees which views a sample has, and that set could tell training samples from held-out ones. So it is
    coded too, under its pooled frequencies in each class, and then the latents of those views.
    """
    config, present = model.config, pool.present
    if config.head == "patterns":
        return _pattern_mdl(pool.mu >= config.threshold, pool.labels, present)
    interval = (config.threshold, config.bound) if config.latent == "spectrum" else None
    mdl = fit_mdl(pool.mu, pool.sigma, pool.labels, interval, components, observer, present)
    if present is None:
        return mdl
    presence = _pattern_mdl(present[..., None], pool.labels)
    return replace(mdl, joint=mdl.joint + presence.joint, marginal=mdl.marginal + presence.marginal)


def _pattern_mdl(gates: Tensor, labels: Tensor, present: Tensor | None = None) -> MDL:
    """Of gates [N, K, d]. An absent view is a pattern of its own, and not the dormant one."""
    if present is not None:
        gates = torch.cat([gates & present[..., None], present[..., None]], 2)
    joint = pattern_nats(count_patterns(gates.flatten(1)).index, labels)
    marginal = sum(pattern_nats(count_patterns(view).index, labels) for view in gates.unbind(1))
    shuffled = shuffled_within_class(gates, labels, stream("shuffle"), present)
    by_chance = pattern_nats(count_patterns(shuffled.flatten(1)).index, labels.sort().values)
    return MDL(joint, marginal, by_chance - joint)


class _Bounded(NamedTuple):
    train_error: float
    held_out_error: float
    gaps: GapBounds

    @property
    def gap(self) -> float:
        return self.held_out_error - self.train_error


def _bounded(predictions: Tensor, labels: Tensor, nats: float, class_count: int) -> _Bounded:
    """For `predictions` [..., 2n] of a pool's `labels`, made from latents whose MDL is at most `nats`."""
    train_error, held_out_error = (float(half.double().mean()) for half in (predictions != labels).chunk(2, -1))
    return _Bounded(train_error, held_out_error, gap_bounds(max(nats, 0.0), len(labels) // 2, class_count, train_error))


def _one_draw(model: Classifier, pool: Encoded, nats: float) -> _Bounded:
    predictions = model.head.drawn_labels(pool.mu, pool.sigma, ERROR_DRAWS, pool.present)
    return _bounded(predictions, pool.labels, nats, len(model.classes))


def lossy_bounds(model: Classifier, pool: Encoded, gap: float, components: int, observer: Observer | None) -> Lossy:
    """Equations 17 and 37, for the encoder that adds noise of variance s / 2 + f to u.

    That perturbation is the paper's, fixed in advance. Tuned, it would return the observed `gap`.
    """
    added = model.config.scale_for(pool.mu.shape[1]) / 2 + model.config.variance_floor
    noisy = replace(pool, sigma=(pool.sigma**2 + added).sqrt())
    perturbed = _one_draw(model, noisy, latent_mdl(model, noisy, components, observer).joint)
    distortion, fast_rate = gap - perturbed.gap, perturbed.gaps.fast_rate
    return Lossy(
        square_root=perturbed.gaps.square_root + distortion,
        fast_rate=None if fast_rate is None else fast_rate + distortion,
        distortion=distortion,
    )


def _trivial(model: Classifier, pool: Encoded) -> Trivial:
    (predicted,) = model.head.drawn_labels(pool.mu, torch.zeros_like(pool.sigma), 1, pool.present)
    found = _bounded(predicted, pool.labels, pattern_nats(predicted, pool.labels), len(model.classes))
    return Trivial(found.train_error, found.held_out_error, found.gaps.tail)


def measure_bounds(
    model: Classifier,
    pool: Encoded,
    mdl: MDL,
    components: int,
    test_samples: int | None = None,
    observer: Observer | None = None,
    withheld: str | None = None,
) -> Bounds:
    """For a `matched_pool` and its MDL. `test_samples` is the size of the test set that the pool was taken from.

    With a reason from `why_inapplicable` as `withheld`, only the errors are given.
    """
    n, own, trivial = len(pool.labels) // 2, _one_draw(model, pool, mdl.joint), _trivial(model, pool)
    gaps: dict[str, float | None] = dict.fromkeys(vars(own.gaps)) if withheld else dict(vars(own.gaps))
    lossy = None
    if withheld:
        trivial = replace(trivial, tail=None)
    elif model.config.head == "latents":
        lossy = lossy_bounds(model, pool, own.gap, components, observer)

    guessing_error = 1 - int(pool.labels.bincount().max()) / (2 * n)
    if lossy:
        gaps |= {"lossy_square_root": lossy.square_root, "lossy_fast_rate": lossy.fast_rate}
    vacuous = {name: is_vacuous(gap, own.train_error, guessing_error) for name, gap in gaps.items()}
    vacuous["predicted_class"] = is_vacuous(trivial.tail, trivial.train_error, guessing_error)
    return Bounds(
        n=n,
        train_error=own.train_error,
        held_out_error=own.held_out_error,
        square_root=gaps["square_root"],
        fast_rate=gaps["fast_rate"],
        tail=gaps["tail"],
        lossy=lossy,
        predicted_class=trivial,
        vacuous=vacuous,
        test_share=n / (test_samples or n),
        gap=own.gap,
        withheld=withheld,
    )
