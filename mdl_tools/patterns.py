"""Spiking patterns: which there are, how often each occurs, and how they relate to labels."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.dominance import dominant_ratio
from mdl_tools.errors import InputError, require
from mdl_tools.intervals import as_tensor

SATURATED_UNSEEN_MASS = 0.9  # with this share of samples alone on their pattern, the count is about N
BATCH = 4096  # spectra that are scanned at once, so that no copy of them all is made


@dataclass(frozen=True)
class Patterns:
    """The M distinct patterns among N spectra, commonest first."""

    masks: Tensor  # bool [M, d]
    counts: Tensor  # [M]
    index: Tensor  # [N], each sample's row of `masks`
    # [d], the range of each dimension's active values, which is (0, 0) where it never spikes.
    # None where the patterns were counted from bool masks.
    least: Tensor | None = None
    most: Tensor | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def dims(self, row: int) -> tuple[int, ...]:
        return tuple(self.masks[row].nonzero()[:, 0].tolist())

    def find(self, spectra: Tensor | np.ndarray) -> Tensor:
        """Each spectrum's row of `masks`, or -1 where its pattern is not among them."""
        spectra = _checked(spectra)
        wanted = self.masks.shape[1]
        require(spectra.shape[1] == wanted, f"the patterns have {wanted} dimensions, the spectra {spectra.shape[1]}")
        keys = np.concatenate([_keys(self.masks), _keys(spectra)])
        pooled = torch.from_numpy(np.unique(keys, return_inverse=True)[1])
        rows = torch.full((len(keys),), -1)
        rows[pooled[: len(self)]] = torch.arange(len(self))
        return rows[pooled[len(self) :]]


@dataclass(frozen=True)
class PatternSummary:
    """Exact statistics of the samples counted, but for `unseen_mass`, a Good-Turing estimate."""

    count: int
    dominant_ratio: float
    entropy_bits: float
    unseen_mass: float
    saturated: bool  # nearly every sample has its own pattern
    collapsed: bool  # every spectrum is dormant
    entropy_given_class_bits: float | None
    adjusted_mutual_information: float | None
    class_code_bits: float | None = None  # see the function of that name

    @property
    def warnings(self) -> list[str]:
        if self.collapsed:
            return ["The latents have collapsed: every spectrum is dormant."]
        if self.saturated:
            return [
                "The pattern count is saturated: nearly every sample has its own pattern, "
                "so the count tells the number of samples and little about the model."
            ]
        return []


def count_patterns(spectra: Tensor | np.ndarray) -> Patterns:
    """Group spectra [N, d], or their bool masks, by their set of spiking dimensions {k : z_k > 0}."""
    spectra = _checked(spectra)
    require(len(spectra), "need at least one spectrum, got none")
    _, first, index, counts = np.unique(_keys(spectra), return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    rows = order.argsort()[index]
    least, most = (None, None) if spectra.dtype == torch.bool else _active_range(spectra)
    masks = torch.cat([spectra[some].bool().cpu() for some in torch.from_numpy(first[order]).split(BATCH)])
    return Patterns(masks, torch.from_numpy(counts[order]), torch.from_numpy(rows), least, most)


def _keys(spectra: Tensor) -> np.ndarray:
    """[N]: each spectrum's pattern as one value, with a bit for each dimension. No value may be negative."""
    packed = np.empty((len(spectra), math.ceil(spectra.shape[1] / 8)), np.uint8)
    for start in range(0, len(spectra), BATCH):
        packed[start : start + BATCH] = np.packbits(spectra[start : start + BATCH].bool().cpu().numpy(), axis=1)
    return packed.view(f"V{packed.shape[1]}")[:, 0]


def _checked(spectra: Tensor | np.ndarray) -> Tensor:
    spectra = as_tensor(spectra, "spectra").detach()
    require(spectra.ndim == 2 and spectra.shape[1], f"need spectra [N, d], got {list(spectra.shape)}")
    if spectra.dtype == torch.bool:
        return spectra
    for number, batch in enumerate(spectra.split(BATCH)):
        valid = (batch >= 0) & batch.isfinite()
        if not valid.all():
            row, k = (~valid).nonzero()[0].tolist()
            raise InputError(
                f"spectrum {number * BATCH + row} has {batch[row, k]:g} in dimension {k}, but no spectrum is negative, "
                "infinite or NaN: give the values after the spiking step, or bool masks"
            )
    return spectra


def _active_range(spectra: Tensor) -> tuple[Tensor, Tensor]:
    most = spectra.amax(0)
    least = most.clone()
    for batch in spectra.split(BATCH):
        torch.minimum(least, batch.where(batch > 0, most).amin(0), out=least)
    return least.cpu(), most.cpu()


def entropy_bits(counts: Tensor) -> float:
    """H = -Σ p log₂ p of the observed frequencies."""
    shares = counts[counts > 0].double() / counts.sum()
    return float((shares * (1 / shares).log2()).sum())


def entropy_given_class_bits(index: Tensor, labels: Tensor) -> float:
    """H(pattern | class) = H(pattern, class) - H(class)."""
    pairs = (index * (int(labels.max()) + 1) + labels).unique(return_counts=True)[1]
    return max(0.0, entropy_bits(pairs) - entropy_bits(labels.bincount()))


def class_code_bits(patterns: Patterns, labels: Tensor) -> float:
    """A pattern's mean code length given its class, under independent gates at their observed rates.

        Σ_c (N_c / N) · Σ_k h_b(p[c, k]),   where p[c, k] is the share of class c in which dimension k spikes

    It is never less than H(pattern | class). Unlike that entropy and the count, it goes on rising once every sample
    has a pattern of its own. `labels` [N] are numbers from 0.
    """
    sizes = labels.bincount().double()[:, None]
    spikes = sizes.new_zeros(len(sizes), patterns.masks.shape[1])
    for rows, classes in zip(patterns.index.split(BATCH), labels.split(BATCH), strict=True):
        spikes.index_add_(0, classes, patterns.masks[rows].double())
    rates = spikes / sizes.clamp(min=1)
    gate_nats = torch.special.entr(rates) + torch.special.entr(1 - rates)
    return float((sizes * gate_nats).sum()) / len(labels) / math.log(2)


def summarize_patterns(
    patterns: Patterns, labels: Tensor | np.ndarray | None = None, p0: float = 0.99
) -> PatternSummary:
    """The patterns' count, dominant ratio and entropy and, given labels [N], how they go with the classes.

    The unseen mass is Good-Turing's: the number of patterns seen once, over N.
    """
    unseen = float((patterns.counts == 1).sum()) / len(patterns.index)
    given_class = agreement = code_bits = None
    if labels is not None:
        names = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
        samples = len(patterns.index)
        require(names.shape == (samples,), f"need a label for each of {samples} spectra, got {list(names.shape)}")
        classes = torch.from_numpy(np.unique(names, return_inverse=True)[1])
        given_class = entropy_given_class_bits(patterns.index, classes)
        agreement = _agreement(patterns, classes)
        code_bits = class_code_bits(patterns, classes)
    return PatternSummary(
        count=len(patterns),
        dominant_ratio=dominant_ratio(patterns.counts, p0).ratio,
        entropy_bits=entropy_bits(patterns.counts),
        unseen_mass=unseen,
        saturated=unseen >= SATURATED_UNSEEN_MASS,
        collapsed=not bool(patterns.masks.any()),
        entropy_given_class_bits=given_class,
        adjusted_mutual_information=agreement,
        class_code_bits=code_bits,
    )


def _agreement(patterns: Patterns, labels: Tensor) -> float:
    """Adjusted mutual information: 0 for chance, 1 where patterns and classes coincide."""
    import warnings

    from sklearn.metrics import adjusted_mutual_info_score

    with warnings.catch_warnings(action="ignore"):  # it takes many patterns for a regression target
        return float(adjusted_mutual_info_score(labels.numpy(), patterns.index.numpy()))
