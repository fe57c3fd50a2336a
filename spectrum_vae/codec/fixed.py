"""The theory's fixed-length code: an index into the union of the certified grids (Zhang and Liu, section 3).

The grids lie end to end, and within one the cell numbers are the digits of a number whose radices are the levels:

    index = Σ_{m′ < m} |P_m′| + Σ_k cell_k · ∏_{j < k} Q_j

So an index takes log₂ Σ_m |P_m| bits, which is the certified description length.
"""

import bisect
import itertools
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.grids import Grid
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import count_patterns
from spectrum_core.data import as_float
from spectrum_vae.autoencoder import Autoencoder, evaluating, in_float64, masks_of
from spectrum_vae.codec import entropy
from spectrum_vae.codec.fidelity import Fidelity
from spectrum_vae.reconstruction import BATCH, decode, describe, reconstruct

BLOCK = 256  # indices that share one number, so that a fraction of a bit is not rounded up for each


@dataclass(frozen=True)
class FixedLength:
    covered: int  # samples within ε/2, which the theory's code holds
    escaped: int  # the others, which take the linear code
    bits_each: float | None  # of a covered sample, counted from the bytes
    certified_bits: float


class FixedPart(NamedTuple):
    sections: list[bytes]
    escaped: Tensor  # bool [N]
    latent_dim: int | None  # where the sections hold the patterns' masks
    summary: FixedLength


class FixedCode:
    """A code on the model's patterns `masks` [M, d], where `levels` holds each one's Q_k.

    Without `masks`, each pattern is a prefix of the latent's dimensions, as the box's are.
    """

    def __init__(self, model: Autoencoder, levels: Sequence[Sequence[int]], masks: Tensor | None = None) -> None:
        self.model = model
        self.masks = _prefixes(model, [len(q) for q in levels]) if masks is None else masks
        self.grids = [
            Grid(tuple(mask.nonzero()[:, 0].tolist()), tuple(q), model.threshold, model.bound)
            for mask, q in zip(self.masks, levels, strict=True)
        ]
        self.starts = [0, *itertools.accumulate(grid.points for grid in self.grids)]
        # Most dimensions have one level, and so no digit.
        self.radices = [[(k, q) for k, q in enumerate(grid.levels) if q > 1] for grid in self.grids]
        self._rows = {_key(mask): row for row, mask in enumerate(self.masks)}

    @classmethod
    def certified(
        cls, model: Autoencoder, epsilon: float, spectra: Tensor | None = None, observer: Observer = SILENT
    ) -> "FixedCode":
        """The code on the model's own patterns or, where it lists none, on those of `spectra`."""
        masks = masks_of(model)
        given = spectra if masks is None else masks
        require(given is not None, "the model lists no patterns, so the fixed-length code needs spectra")
        assert given is not None
        patterns = count_patterns(given)
        description = describe(model, patterns, epsilon, search=False, observer=observer)
        require(description.grid, f"no fixed-length code, since there is no certificate: {description.refusal}")
        assert description.grid
        order = patterns.masks.sum(1).argsort(stable=True)
        return cls(model, [description.grid(row).levels for row in order.tolist()], patterns.masks[order])

    @property
    def bits(self) -> float:
        return math.log2(self.starts[-1])

    @property
    def needs_masks(self) -> bool:
        """Whether a file must carry the masks, since the model and the number of levels do not tell them."""
        lengths = [len(grid.dims) for grid in self.grids]
        return masks_of(self.model) is None or not self.masks.equal(_prefixes(self.model, lengths))

    def table(self) -> bytes:
        """The file carries its levels: a search for them might end elsewhere on another machine."""
        return zlib.compress(json.dumps([grid.levels for grid in self.grids]).encode(), 9)

    def packed_masks(self) -> bytes:
        return zlib.compress(np.packbits(self.masks.numpy()).tobytes(), 9)

    @classmethod
    def from_table(
        cls, model: Autoencoder, table: bytes, packed_masks: bytes | None = None, latent_dim: int = 0
    ) -> "FixedCode":
        levels = json.loads(zlib.decompress(table))
        if packed_masks is None:
            return cls(model, levels)
        bits = np.unpackbits(np.frombuffer(zlib.decompress(packed_masks), np.uint8), count=len(levels) * latent_dim)
        return cls(model, levels, torch.from_numpy(bits.reshape(len(levels), latent_dim) > 0))

    def knows(self, spectra: Tensor) -> Tensor:
        """Bool [N]: which spectra have one of the code's patterns."""
        masks = (mask for batch in spectra.split(BATCH) for mask in batch.cpu() > 0)
        return torch.tensor([_key(mask) in self._rows for mask in masks], dtype=torch.bool)

    def indices(self, spectra: Tensor) -> list[int]:
        """The index of the grid point nearest to each spectrum [N, d]. The code must know their patterns."""
        indices = [0] * len(spectra)
        for row, members in _groups([self._rows[_key(mask)] for mask in spectra.cpu() > 0]).items():
            for sample, cells in zip(members, self.grids[row].cells(spectra[members]).tolist(), strict=True):
                index = 0
                for k, levels in reversed(self.radices[row]):
                    index = index * levels + cells[k]
                indices[sample] = self.starts[row] + index
        return indices

    def spectra(self, indices: Sequence[int]) -> Tensor:
        """The float64 grid points [N, d]."""
        latent_dim = self.masks.shape[1]
        spectra = torch.zeros(len(indices), latent_dim, dtype=torch.float64)
        for row, members in _groups([bisect.bisect_right(self.starts, index) - 1 for index in indices]).items():
            cells = np.zeros((len(members), len(self.grids[row].dims)), np.int64)
            for sample, digits in zip(members, cells, strict=True):
                rest = indices[sample] - self.starts[row]
                for k, levels in self.radices[row]:
                    rest, digits[k] = divmod(rest, levels)
            spectra[members] = self.grids[row].midpoints(torch.from_numpy(cells), latent_dim)
        return spectra

    def _block_bytes(self, count: int) -> int:
        largest = self.starts[-1] ** count - 1
        return (largest.bit_length() + 7) // 8

    def pack(self, indices: Sequence[int]) -> bytes:
        """Each block of indices as the digits of one number, in the radix Σ_m |P_m|."""
        blocks = []
        for start in range(0, len(indices), BLOCK):
            number, block = 0, indices[start : start + BLOCK]
            for index in reversed(block):
                number = number * self.starts[-1] + index
            blocks.append(number.to_bytes(self._block_bytes(len(block)), "little"))
        return b"".join(blocks)

    def unpack(self, data: bytes, count: int) -> Iterator[int]:
        size = self._block_bytes(BLOCK)
        for block, start in enumerate(range(0, count, BLOCK)):
            number = int.from_bytes(data[block * size : (block + 1) * size], "little")
            for _ in range(min(BLOCK, count - start)):
                number, index = divmod(number, self.starts[-1])
                yield index


def write_fixed(
    model: Autoencoder, samples: Tensor, fidelity: Fidelity, limits: Tensor, observer: Observer
) -> FixedPart:
    """Code the samples that are within ε/2 on a known pattern. The certificate is not trusted: each is decoded."""
    on_spectra, on_grids = observer.parts(1, 1)
    with evaluating(model):
        spectra, errors = reconstruct(model, samples, observer=on_spectra)
    code = FixedCode.certified(model, fidelity.epsilon, spectra, on_grids)
    decoder, indices = in_float64(model.decoder), []
    escaped = torch.ones(len(samples), dtype=torch.bool)
    for rows in _batches((errors <= fidelity.epsilon / 2) & code.knows(spectra)):
        found = code.indices(spectra[rows])
        output = decode(decoder, code.spectra(found))
        x = as_float(samples[rows].to(output.device)).flatten(1).double()
        holds = fidelity.squared_errors(output, x).cpu() <= limits[rows]
        escaped[rows] = ~holds
        indices += [index for index, held in zip(found, holds.tolist(), strict=True) if held]

    masks, packed = [code.packed_masks()] if code.needs_masks else [], code.pack(indices)
    bits_each = 8 * len(packed) / len(indices) if indices else None
    return FixedPart(
        sections=[code.table(), *masks, entropy.encode_list(escaped.numpy()).data, packed],
        escaped=escaped,
        latent_dim=spectra.shape[1] if masks else None,
        summary=FixedLength(len(indices), int(escaped.sum()), bits_each, code.bits),
    )


def read_fixed(
    model: Autoencoder,
    sections: Iterator[bytes],
    latent_dim: int | None,
    fidelity: Fidelity,
    output: Tensor,
    observer: Observer,
) -> Tensor:
    """Write the samples that the code holds into `output` [N, D], and return which others escaped."""
    table = next(sections)
    code = FixedCode.from_table(model, table, next(sections) if latent_dim else None, latent_dim or 0)
    escaped = torch.from_numpy(entropy.decode_list(next(sections), len(output)) > 0)
    indices = list(code.unpack(next(sections), int((~escaped).sum())))
    decoder, done = in_float64(model.decoder), 0
    for rows in _batches(~escaped):
        output[rows] = fidelity.output(decode(decoder, code.spectra(indices[done : done + len(rows)]))).cpu()
        done += len(rows)
        observer.advance(done, len(indices), {})
    return escaped


def _batches(chosen: Tensor) -> Iterator[Tensor]:
    """The rows at which `chosen` [N] is true, a batch at a time."""
    return (rows for rows in chosen.nonzero()[:, 0].split(BATCH) if len(rows))


def _prefixes(model: Autoencoder, lengths: list[int]) -> Tensor:
    own = masks_of(model)
    require(own is not None, "the coded file was made with a model that has `masks`, and this one has none")
    assert own is not None
    return torch.arange(own.shape[1]) < torch.tensor(lengths)[:, None]


def _key(mask: Tensor) -> bytes:
    return mask.numpy().tobytes()


def _groups(rows: list[int]) -> dict[int, list[int]]:
    """The places at which each row occurs."""
    groups = defaultdict(list)
    for place, row in enumerate(rows):
        groups[row].append(place)
    return groups
