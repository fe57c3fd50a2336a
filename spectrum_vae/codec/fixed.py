"""The theory's fixed-length code: an index into the union of the certified grids."""

import bisect
import itertools
import json
import zlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.grids import Grid
from mdl_tools.patterns import count_patterns
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.measurement import describe

BLOCK = 256  # indices that share one number, so that a fraction of a bit is not rounded up for each


class FixedCode:
    def __init__(self, model: SpectrumVAE, levels: Sequence[Sequence[int]]) -> None:
        """`levels` holds the Q_k of each of the model's patterns, shortest first."""
        self.model = model
        self.grids = [Grid(tuple(range(len(q))), tuple(q), model.threshold, model.bound) for q in levels]
        self.starts = [0, *itertools.accumulate(grid.points for grid in self.grids)]
        self.radices = [[(k, q) for k, q in enumerate(grid.levels) if q > 1] for grid in self.grids]

    @classmethod
    def certified(cls, model: SpectrumVAE, epsilon: float) -> "FixedCode":
        require(
            model.architecture.gates == "codebook",
            "the fixed-length code needs codebook gates; use --code entropy",
        )
        patterns = count_patterns(torch.arange(model.latent_dim) < model.decoder.lengths.cpu()[:, None])
        description = describe(model, patterns, epsilon, search=False)
        require(description.grid, f"no fixed-length code, since there is no certificate: {description.refusal}")
        assert description.grid
        return cls(model, sorted((description.grid(row).levels for row in range(len(patterns))), key=len))

    def table(self) -> bytes:
        """The file carries its grids: a search for them might end elsewhere on another machine."""
        return zlib.compress(json.dumps([grid.levels for grid in self.grids]).encode(), 9)

    @classmethod
    def from_table(cls, model: SpectrumVAE, table: bytes) -> "FixedCode":
        return cls(model, json.loads(zlib.decompress(table)))

    def indices(self, spectra: Tensor) -> list[int]:
        rows = torch.searchsorted(self.model.decoder.lengths, (spectra > 0).sum(1)).cpu()
        indices = [0] * len(spectra)
        for row, grid in enumerate(self.grids):
            members = (rows == row).nonzero()[:, 0]
            for sample, cells in zip(members.tolist(), grid.cells(spectra[members]).tolist(), strict=True):
                index = 0
                for k, levels in reversed(self.radices[row]):
                    index = index * levels + cells[k]
                indices[sample] = self.starts[row] + index
        return indices

    def spectra(self, indices: Sequence[int]) -> Tensor:
        """The float64 grid points [N, d]."""
        spectra = torch.zeros(len(indices), self.model.latent_dim, dtype=torch.float64)
        for sample, index in enumerate(indices):
            row = bisect.bisect_right(self.starts, index) - 1
            cells, rest = [0] * len(self.grids[row].dims), index - self.starts[row]
            for k, levels in self.radices[row]:
                rest, cells[k] = divmod(rest, levels)
            spectra[sample] = self.grids[row].midpoints(torch.tensor([cells]), self.model.latent_dim)[0]
        return spectra

    def _block_bytes(self, count: int) -> int:
        return ((self.starts[-1] ** count - 1).bit_length() + 7) // 8

    def pack(self, indices: Sequence[int]) -> bytes:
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
