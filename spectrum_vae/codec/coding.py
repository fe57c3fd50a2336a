"""Compressing and decompressing samples, with any `Autoencoder`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require, require_choice
from mdl_tools.observer import SILENT, Observer
from spectrum_core.data import LazyView, Split, as_dataset, as_float
from spectrum_core.data.lazy import part_of, require_size
from spectrum_core.samples import Samples
from spectrum_vae.autoencoder import Autoencoder, epsilon_for, evaluating, in_float64, require_autoencoder, shape_of
from spectrum_vae.codec import container, entropy
from spectrum_vae.codec.basis import Basis
from spectrum_vae.codec.fidelity import MARGIN, Fidelity, as_eight_bit
from spectrum_vae.codec.fixed import FixedCode
from spectrum_vae.codec.lattice import BATCH, Lattice
from spectrum_vae.inputs import Values, as_samples, as_unread_samples
from spectrum_vae.reconstruction import decode, reconstruct
from spectrum_vae.subspace import flat_batches
from spectrum_vae.tolerance import ROUNDING_REMEDY


@dataclass(frozen=True)
class FixedLength:
    covered: int  # samples within ε/2, which the theory's code holds
    escaped: int  # the others, which take the entropy code
    bits_each: float | None  # of a covered sample, counted from the bytes
    certified_bits: float


@dataclass(frozen=True)
class Compressed:
    data: bytes = field(repr=False)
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
        if self.layout == "NHW":
            return samples[:, 0]
        return np.moveaxis(samples, 1, -1) if self.layout == "NHWC" else samples


def compress(
    model: Autoencoder,
    samples: Values | Samples,
    epsilon: float | None = None,
    *,
    code: str = "entropy",
    layout: str = "NCHW",
    order: Sequence[int] | None = None,
    observer: Observer | None = None,
) -> Compressed:
    """Code samples so that each decodes to within ε of the very values given, whatever they are.

    The output is float32. Values that float32 cannot hold to within ε are refused.

    Arguments:
        samples: A tensor or an array of images [N, C, H, W], uint8 or in [0, 1], or of features [N, F]; or `Samples`.
        epsilon: By default, the one that the model was trained for.
        code: "entropy", or "fixed" for the theory's fixed-length code.
        layout: NCHW, NHWC or NHW: how `Decompressed.array` will arrange images.
        order: For features, which come in the model's order: your column j is the model's column order[j].
            `decompress` then returns the columns in your order.
        observer: Hears of the progress.
    """
    require_autoencoder(model)
    require_choice("code", code, ("entropy", "fixed"))
    require_choice("layout", layout, ("NCHW", "NHWC", "NHW", "NF"))
    epsilon = epsilon_for(model, epsilon)
    values, rounding = _values(samples, shape_of(model))
    require(layout != "NHW" or values.ndim == 2 or values.shape[1] == 1, "the layout NHW needs images of one channel")
    order = _column_order(order, values)
    entropy.range_coder()  # where it is missing, say so before the search
    fidelity = _fidelity(values, rounding, epsilon)
    limits, fixed_length = fidelity.limits(rounding), code == "fixed"
    on_spectra, on_grids, on_lattice = (observer or SILENT).parts(2 * fixed_length, 2 * fixed_length, 1)

    fixed = _FixedPart([], torch.ones(len(values), dtype=torch.bool), None, None)
    if fixed_length:
        with evaluating(model):
            spectra, errors = reconstruct(model, values, observer=on_spectra)
        grids = FixedCode.certified(model, epsilon, spectra, on_grids)
        fixed = _write_fixed(grids, values, spectra, errors <= epsilon / 2, fidelity, limits)
    rest = part_of(values, fixed.escaped) if fixed_length else values
    sections, plain = _write_entropy(model, rest, fidelity, limits[fixed.escaped], on_lattice)

    self_described = shape_of(model) is not None and fixed.latent_dim is None and not plain and order is None
    told = container.Supplement(tuple(values.shape[1:]), fixed.latent_dim, plain, order)
    supplement = None if self_described else told
    layout = layout if fidelity.images else "NF"
    header = container.Header(epsilon, len(values), layout, fixed_length, fidelity.eight_bit, supplement)
    data = container.pack(model, header, fixed.sections + sections)
    return Compressed(data, len(values), epsilon, fidelity.eight_bit, fixed.summary)


def _values(samples: Values | Samples, shape: tuple[int, ...] | None) -> tuple[Tensor, Tensor]:
    """The samples, unread if they were, and how far [N] each lies from the user's own values."""
    rounding = None
    if isinstance(samples, Samples):
        split = samples if isinstance(samples, Split) else as_dataset(samples).train
        samples, rounding = split.samples, split.rounding
    values = as_unread_samples(samples, shape) if isinstance(samples, LazyView) else as_samples(samples, shape).detach()
    require(len(values), "there are no samples to compress")
    require_size(values.numel(), "the data")  # `decompress` holds them all
    return values, torch.zeros(len(values), dtype=torch.float64) if rounding is None else rounding.cpu()


def _column_order(order: Sequence[int] | None, values: Tensor) -> list[int] | None:
    """None where the columns are in the model's order already."""
    if order is None:
        return None
    given, own = [int(column) for column in order], list(range(values.shape[1]))
    require(values.ndim == 2, "`order` is for the columns of features, and these samples are images")
    require(sorted(given) == own, f"`order` must name each column from 0 to {len(own) - 1} once")
    return None if given == own else given


def _fidelity(values: Tensor, rounding: Tensor, epsilon: float) -> Fidelity:
    """What can be promised of these samples."""
    images = eight_bit = values.ndim == 4
    lost = float(rounding.max())
    for batch in flat_batches(values, BATCH) if values.dtype != torch.uint8 else ():
        require(batch.isfinite().all(), "the samples hold NaN or infinity")
        require(not images or 0 <= batch.min() <= batch.max() <= 1, "images must be uint8, or in [0, 1]")
        lost = max(lost, float((batch - batch.float()).norm(dim=1).max()))
        eight_bit = eight_bit and float((as_eight_bit(batch) - batch).norm(dim=1).max()) <= epsilon / 2
    require(
        lost < epsilon * MARGIN,
        f"ε = {epsilon:g} is too small: the output is float32, and rounding to that moves a sample by {lost:.4g}; "
        + ROUNDING_REMEDY,
    )
    return Fidelity(epsilon, images, eight_bit and lost < epsilon / 4)


class _FixedPart(NamedTuple):
    sections: list[bytes]
    escaped: Tensor  # bool [N]
    latent_dim: int | None  # where the sections hold the patterns' masks
    summary: FixedLength | None


def _write_fixed(
    fixed: FixedCode, values: Tensor, spectra: Tensor, within: Tensor, fidelity: Fidelity, limits: Tensor
) -> _FixedPart:
    """Code the samples that are `within` ε/2 on a known pattern. The certificate is not trusted: each is decoded."""
    decoder, indices = in_float64(fixed.model.decoder), []
    escaped = torch.ones_like(within)
    for rows in _batches(within & fixed.knows(spectra)):
        found = fixed.indices(spectra[rows])
        output = decode(decoder, fixed.spectra(found))
        x = as_float(values[rows].to(output.device)).flatten(1).double()
        holds = fidelity.squared_errors(output, x).cpu() <= limits[rows]
        escaped[rows] = ~holds
        indices += [index for index, held in zip(found, holds.tolist(), strict=True) if held]

    masks, packed = [fixed.packed_masks()] if fixed.needs_masks else [], fixed.pack(indices)
    bits_each = 8 * len(packed) / len(indices) if indices else None
    return _FixedPart(
        sections=[fixed.table(), *masks, entropy.encode_list(escaped.numpy()), packed],
        escaped=escaped,
        latent_dim=spectra.shape[1] if masks else None,
        summary=FixedLength(len(indices), int(escaped.sum()), bits_each, fixed.bits),
    )


def _write_entropy(
    model: Autoencoder, values: Tensor, fidelity: Fidelity, limits: Tensor, observer: Observer
) -> tuple[list[bytes], bool]:
    """The sections, and whether they begin with a plain transform."""
    if not len(values):
        observer.advance(1, 1, {})
        return [], False
    own = Basis.of(model)
    basis = own or Basis.plain(values)
    sections = Lattice(basis, fidelity).encode(values, limits, observer)
    return (sections, False) if own else ([basis.pack(), *sections], True)


def _batches(chosen: Tensor) -> Iterator[Tensor]:
    """The rows at which `chosen` [N] is true, a batch at a time."""
    return (rows for rows in chosen.nonzero()[:, 0].split(BATCH) if len(rows))


def decompress(model: Autoencoder, data: bytes, *, observer: Observer | None = None) -> Decompressed:
    """Refuses a file that is cut short, altered, or made with another checkpoint."""
    require_autoencoder(model)
    header, sections = container.unpack(model, data)
    shape = container.sample_shape(model, header)
    fidelity = Fidelity(header.epsilon, len(shape) == 3, header.eight_bit)
    on_fixed, on_lattice = (observer or SILENT).parts(4 * header.fixed_length, 1)
    output = torch.empty(header.samples, math.prod(shape))
    escaped = torch.ones(header.samples, dtype=torch.bool)
    if header.fixed_length:
        escaped = _read_fixed(model, header, sections, fidelity, output, on_fixed)
    if escaped.any():
        plain = header.supplement is not None and header.supplement.transform
        basis = Basis.unpack(next(sections), output.shape[1]) if plain else Basis.of(model)
        require(basis, "the coded file was made with a model that has a `transform`, and this one has none")
        assert basis
        output[escaped] = Lattice(basis, fidelity).decode(sections, int(escaped.sum()), on_lattice)
    else:
        on_lattice.advance(1, 1, {})
    if header.supplement and header.supplement.order:
        output = output[:, header.supplement.order]
    return Decompressed(output.view(-1, *shape), header.epsilon, header.eight_bit, header.layout)


def _read_fixed(
    model: Autoencoder,
    header: container.Header,
    sections: Iterator[bytes],
    fidelity: Fidelity,
    output: Tensor,
    observer: Observer,
) -> Tensor:
    """Write the samples of the fixed-length code into `output`, and return which others escaped."""
    table, masked_dims = next(sections), header.supplement.latent_dim if header.supplement else None
    fixed = FixedCode.from_table(model, table, next(sections) if masked_dims else None, masked_dims or 0)
    escaped = torch.from_numpy(entropy.decode_list(next(sections), header.samples) > 0)
    indices = list(fixed.unpack(next(sections), int((~escaped).sum())))
    decoder, done = in_float64(model.decoder), 0
    for rows in _batches(~escaped):
        output[rows] = fidelity.output(decode(decoder, fixed.spectra(indices[done : done + len(rows)]))).cpu()
        done += len(rows)
        observer.advance(done, len(indices), {})
    return escaped
