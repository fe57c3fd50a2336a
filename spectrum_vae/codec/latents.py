"""Coordinates for a network's latents, in which a unit moves the decoded sample by about a unit.

A latent has no scale of its own. So each component of a mixture is whitened by the decoder's mean JᵀJ over its members,
and then turned to its principal axes. One step then serves all dimensions.

    latents                         pattern                     values
    dense                           there is one                a mixture
    a few patterns of zeros         each component has one      a mixture for each pattern
    sparse, or very wide            a 0 is coded as a value     on their own axes, scaled

A sparse autoencoder that was trained elsewhere takes the code of `sparse.py` instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.patterns import count_patterns
from spectrum_vae.codec.mixture import Mixture, cluster, members, moments, widened
from spectrum_vae.own_networks import agree
from spectrum_vae.subspace import quarter_octaves

MOST_PATTERNS, COVERED = 64, 0.95  # latents have a few patterns if so many hold this share of them
LEAST_MEMBERS = 8  # of a pattern
SPARSE_SHARE = 0.3  # latents with a smaller share of values that are not 0 are sparse
WIDEST = 2048  # wider latents are not turned
MOST_ENTRIES = 2**22  # in all components' matrices
PROBES = 128  # about so many decodings measure a component's JᵀJ
PROBE_LENGTH = 0.25  # each moves a latent by this share of a standard deviation
NULL = 1e-10  # of the largest variance: an axis with less is dropped
BATCH = 512

Decode = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layout:
    """How a latent [d] is taken apart into its pattern, and the w values that vary on that."""

    constants: Tensor  # [P, d]: for each pattern, a latent that has it. It supplies the values that do not vary
    dims: Tensor  # [P, w]: those that vary. A pattern with fewer is filled up with d
    low: Tensor  # [d]: the least value other than 0 that training saw. A spectrum so stays in its box
    high: Tensor  # [d]: and the largest

    def patterns(self, latents: Tensor) -> Tensor:
        """The nearest to each latent's own [N]."""
        return torch.cdist((latents != 0).float(), (self.constants != 0).float()).argmin(1)

    def values(self, latents: Tensor, patterns: Tensor) -> Tensor:
        return widened(latents, len(self.low) + 1).gather(1, self.dims[patterns])

    def latents(self, values: Tensor, patterns: Tensor) -> Tensor:
        constants = widened(self.constants[patterns], len(self.low) + 1)
        latents = constants.scatter_(1, self.dims[patterns], values)[:, :-1]
        return latents.clamp(self.low, self.high) * (latents != 0)


def fit_latents(latents: Tensor, decode: Decode, components: int) -> tuple[Layout, Mixture, Tensor, Tensor] | None:
    """The layout, a mixture of about so many components, their patterns [K], and each latent's component [N].

    None if the decoder's output does not depend on the latents' values.
    """
    constants = _common_patterns(latents)
    is_sparse = constants is None and _is_mostly_silent(latents)
    layout = _layout(latents, latents[:1] if constants is None else constants)
    width, patterns = layout.dims.shape[1], layout.patterns(latents)
    if not width:
        return None
    values, labels = layout.values(latents, patterns), torch.zeros_like(patterns)
    components = min(components, MOST_ENTRIES // width**2)

    parts: list[Mixture] = []
    owners: list[int] = []
    for pattern, rows in members(patterns):

        def decode_values(some: Tensor, pattern: int = pattern) -> Tensor:
            return decode(layout.latents(some, torch.full((len(some),), pattern)))

        own, own_labels = values[rows], torch.zeros_like(rows)
        if is_sparse or width > WIDEST:
            part = _scaled(own, decode_values, is_sparse)
        else:
            part = _whitened(own, own_labels, decode_values)
            if (count := round(components * len(rows) / len(latents))) > 1:
                own_labels = cluster(part.coordinates(own, own_labels), count)
                part = _whitened(own, own_labels, decode_values)
        labels[rows] = len(owners) + own_labels
        parts.append(part)
        owners += [pattern] * len(part)
    mixture = Mixture.of_all(parts)
    return (layout, mixture, torch.tensor(owners), labels) if mixture.analysis.any() else None


def is_sparse_code(latents: Tensor, decode: Decode) -> bool:
    """Whether these are a sparse autoencoder's: many patterns, sparse or overcomplete, and an affine decoder."""
    first, second = latents[:PROBES], latents[-PROBES:].flip(0)
    origin = decode(torch.zeros_like(latents[:1]))
    summed, apart = decode(first + second) - origin, decode(first) + decode(second) - 2 * origin
    if not (apart.any() and agree(summed, apart)):
        return False
    return (latents.shape[1] > origin.shape[1] or _is_mostly_silent(latents)) and _common_patterns(latents) is None


def _is_mostly_silent(latents: Tensor) -> bool:
    return int(latents.count_nonzero()) < SPARSE_SHARE * int(latents.any(0).sum()) * len(latents)


def _common_patterns(latents: Tensor) -> Tensor | None:
    """A latent [P, d] of each common pattern, if those hold nearly all latents."""
    patterns = count_patterns(latents != 0)
    common = int((patterns.counts[:MOST_PATTERNS] >= LEAST_MEMBERS).sum())
    if patterns.counts[:common].sum() < COVERED * len(latents):
        return None
    return torch.stack([latents[rows[0]] for pattern, rows in members(patterns.index) if pattern < common])


def _layout(latents: Tensor, constants: Tensor) -> Layout:
    silent, size = latents == 0, latents.shape[1]
    low = latents.masked_fill(silent, math.inf).amin(0).nan_to_num(posinf=0)
    high = latents.masked_fill(silent, -math.inf).amax(0).nan_to_num(neginf=0)
    patterns = Layout(constants, torch.zeros(0), low, high).patterns(latents)
    varies = torch.stack([(latents[rows] != constants[pattern]).any(0) for pattern, rows in members(patterns)])
    if len(constants) > 1:
        varies &= constants != 0
    dims = torch.where(varies, torch.arange(size), size).sort(1).values
    return Layout(constants, dims[:, : int(varies.sum(1).max())].clone(), low, high)


def _changes(points: Tensor, moves: Tensor, decode: Decode) -> Tensor:
    """[points, moves, D]: how far each move takes the decoded sample, from each point."""
    moved = torch.cat([points[:, None], points[:, None] + moves.to(points)], 1)
    decoded = torch.cat([decode(batch) for batch in moved.flatten(0, 1).split(BATCH)]).unflatten(0, moved.shape[:2])
    return (decoded[:, 1:] - decoded[:, :1]).nan_to_num(0, 0, 0)


def _whitened(values: Tensor, labels: Tensor, decode: Decode) -> Mixture:
    """With a component's covariance LLᵀ, and LᵀJᵀJL = VΛVᵀ, its coordinates are Λ^½ Vᵀ L⁻¹ (z - centre).

    Differences stand for J, so the decoder need not have a derivative.
    """
    centres, covariances = moments(values.double(), labels)
    width, parts = values.shape[1], []
    for (_, rows), centre, covariance in zip(members(labels), centres, covariances, strict=True):
        # In units of each value's own deviation, so that one in small units is not taken for a constant.
        deviations = covariance.diagonal().sqrt()
        units = deviations.where(deviations > 0, math.inf)
        roots, inverse_roots, axes = _roots(covariance / units / units[:, None])
        factor, inverse = deviations[:, None] * axes * roots, axes * inverse_roots / units[:, None]

        changes = _changes(values[rows[: max(1, PROBES // width)]], PROBE_LENGTH * factor.T, decode) / PROBE_LENGTH
        gram = (changes @ changes.mT).mean(0).double()
        roots, inverse_roots, axes = _roots(gram)
        analysis, synthesis = inverse @ axes * roots, (factor @ axes * inverse_roots).T
        spreads = quarter_octaves(roots.square())
        parts.append(Mixture(centre[None].float(), analysis[None].float(), spreads[None], synthesis[None].float()))
    return Mixture.of_all(parts)


def _roots(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The roots of the eigenvalues, falling; their inverses; and the eigenvectors. Both are 0 for a null eigenvalue."""
    values, vectors = (part.flip(-1) for part in torch.linalg.eigh(matrix))
    is_kept = values > NULL * values[0].abs()
    return values.sqrt().where(is_kept, 0), values.rsqrt().where(is_kept, 0), vectors


def _scaled(values: Tensor, decode: Decode, is_sparse: bool) -> Mixture:
    """One component on the latents' own axes. A sparse one is centred on 0, so that a silent dimension stays silent."""
    centre = torch.zeros_like(values[0]) if is_sparse else values.mean(0)
    squares = (values - centre).square().sum(0)
    moves = ((squares / (values != centre).sum(0).clamp(min=1)).sqrt() * values.sum(0).sign()).to(values)
    lengths = [
        _changes(values[:1], moves * (torch.arange(len(moves)) == dims[:, None]), decode)[0].norm(dim=1)
        for dims in torch.arange(len(moves)).split(BATCH)
    ]
    gains = (torch.cat(lengths) / moves.abs()).nan_to_num(0, 0, 0)
    spreads = quarter_octaves(gains.double().square() * squares / len(values))
    return Mixture(centre[None], gains[None], spreads[None], (1 / gains).nan_to_num(0, 0, 0)[None])
