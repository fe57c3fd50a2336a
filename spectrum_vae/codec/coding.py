"""Compressing and decompressing samples."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require, require_choice, require_positive
from spectrum_core.data import as_float
from spectrum_core.data.dataset import require_size
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.codec import container, entropy
from spectrum_vae.codec.fidelity import Fidelity, as_eight_bit
from spectrum_vae.codec.fixed import FixedCode
from spectrum_vae.codec.lattice import BATCH, Lattice


@dataclass(frozen=True)
class FixedLength:
    covered: int  # samples within ε/2, which the theory's code holds
    escaped: int  # the others, which take the entropy code
    bits_each: float | None  # of a covered sample, counted from the bytes
    certified_bits: float


@dataclass(frozen=True)
class Compressed:
    data: bytes
    samples: int
    epsilon: float
    eight_bit: bool  # whether the samples are within ε as 8-bit pixels too
    fixed_length: FixedLength | None

    @property
    def bits_each(self) -> float:
        """Of the whole file, header included."""
        return 8 * len(self.data) / self.samples


@dataclass(frozen=True)
class Decompressed:
    samples: Tensor  # float32 [N, C, H, W] in [0, 1], or [N, F]
    epsilon: float
    eight_bit: bool
    layout: str

    def array(self) -> np.ndarray:
        """In the shape of the source's array."""
        samples = self.samples.numpy()
        return (
            samples[:, 0] if self.layout == "NHW" else np.moveaxis(samples, 1, -1) if self.layout == "NHWC" else samples
        )


@torch.no_grad()
def compress(
    model: SpectrumVAE,
    samples: Tensor,
    epsilon: float | None = None,
    *,
    code: str = "entropy",
    layout: str = "NCHW",
) -> Compressed:
    """Code samples so that each decodes to within ε, whatever they are.

    Arguments:
        samples: Images [N, C, H, W], uint8 or in [0, 1], or features [N, F].
        epsilon: By default, the one that the model was trained for.
        code: "entropy", or "fixed" for the theory's fixed-length code.
        layout: NCHW, NHWC or NHW: how `Decompressed.array` will arrange images.
    """
    require_positive(epsilon=epsilon)
    require_choice("code", code, ("entropy", "fixed"))
    require_choice("layout", layout, ("NCHW", "NHWC", "NHW", "NF"))
    shape, epsilon = model.architecture.shape, epsilon or model.epsilon
    require(
        len(samples) and samples.shape[1:] == shape,
        f"need samples of shape {list(shape)}, got {list(samples.shape)}",
    )
    require_size(samples.numel(), "the data")
    images = eight_bit = len(shape) == 3
    for batch in samples.flatten(1).split(BATCH) if samples.dtype != torch.uint8 else ():
        require(batch.isfinite().all(), "the samples hold NaN or infinity")
        require(not images or 0 <= batch.min() <= batch.max() <= 1, "images must be uint8, or in [0, 1]")
        eight_bit = eight_bit and float((as_eight_bit(batch) - batch).norm(dim=1).max()) <= epsilon / 2
    fidelity = Fidelity(epsilon, images, eight_bit)

    sections, summary, escaped = [], None, samples
    if code == "fixed":
        fixed = FixedCode.certified(model, epsilon)
        indices, covered = _covered(fixed, samples, fidelity)
        sections = [fixed.table(), entropy.encode_list(~covered), fixed.pack(indices)]
        escaped, each = (
            samples[torch.from_numpy(~covered)],
            8 * len(sections[2]) / len(indices) if indices else None,
        )
        summary = FixedLength(len(indices), len(escaped), each, math.log2(fixed.starts[-1]))
    sections += Lattice(model, fidelity).encode(escaped)
    header = container.Header(epsilon, len(samples), layout if images else "NF", code == "fixed", eight_bit)
    return Compressed(container.pack(model, header, sections), len(samples), epsilon, eight_bit, summary)


@torch.no_grad()
def decompress(model: SpectrumVAE, data: bytes) -> Decompressed:
    """Refuses a file that is cut short, altered, or made with another checkpoint."""
    header, sections = container.unpack(model, data)
    fidelity = Fidelity(header.epsilon, len(model.architecture.shape) == 3, header.eight_bit)
    output = torch.empty(header.samples, len(model.decoder.mean))
    escaped = torch.ones(header.samples, dtype=torch.bool)
    if header.fixed_length:
        fixed = FixedCode.from_table(model, next(sections))
        escaped = torch.from_numpy(entropy.decode_list(next(sections), header.samples) > 0)
        rows, decode = (~escaped).nonzero()[:, 0], _exact_decoder(fixed)
        indices = list(fixed.unpack(next(sections), len(rows)))
        for start in range(0, len(rows), BATCH):
            output[rows[start : start + BATCH]] = fidelity.output(decode(indices[start : start + BATCH])).cpu()
    output[escaped] = Lattice(model, fidelity).decode(sections, int(escaped.sum()))
    return Decompressed(output.view(-1, *model.architecture.shape), header.epsilon, header.eight_bit, header.layout)


def _exact_decoder(fixed: FixedCode) -> Callable[[Sequence[int]], Tensor]:
    decoder = copy.deepcopy(fixed.model.decoder).double()
    return lambda indices: decoder(fixed.spectra(indices).to(decoder.mean.device)).flatten(1)


def _covered(fixed: FixedCode, samples: Tensor, fidelity: Fidelity) -> tuple[list[int], np.ndarray]:
    """The indices of the samples that the code holds, and which those are."""
    model, decode, indices, covered = fixed.model, _exact_decoder(fixed), [], []
    for batch in samples.split(BATCH):
        x = as_float(batch.to(model.axes.device))
        spectra = model.encode(x)
        found = fixed.indices(spectra)
        holds = (model.decode(spectra) - x).flatten(1).norm(dim=1) <= fidelity.epsilon / 2
        holds &= fidelity.squared_errors(decode(found), x.flatten(1).double()) <= fidelity.limit
        covered += holds.tolist()
        indices += [index for index, held in zip(found, holds.tolist(), strict=True) if held]
    return indices, np.array(covered)
