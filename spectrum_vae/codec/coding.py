"""Compressing and decompressing samples, with a codec or with any `Autoencoder`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require, require_choice
from mdl_tools.observer import SILENT, Observer
from mdl_tools.precision import measuring
from spectrum_core.data import LazyView, Split, as_dataset, as_float
from spectrum_core.data.lazy import part_of, require_size
from spectrum_core.devices import full_precision
from spectrum_core.samples import Samples
from spectrum_vae.autoencoder import Autoencoder, epsilon_for, require_autoencoder, shape_of
from spectrum_vae.codec import container, entropy
from spectrum_vae.codec.basis import Basis
from spectrum_vae.codec.codec import Codec, CodecSpace
from spectrum_vae.codec.container import Header, Supplement
from spectrum_vae.codec.fidelity import Fidelity
from spectrum_vae.codec.fixed import FixedLength, read_fixed, write_fixed
from spectrum_vae.codec.lattice import Lattice
from spectrum_vae.codec.sparse import SparseLattice
from spectrum_vae.inputs import Values, as_samples, as_unread_samples
from spectrum_vae.options import require_epsilon
from spectrum_vae.results import SparseParts

NO_TABLES = (
    "The model has no fitted tables for the entropy code, so the linear code is used, and the networks play no part. "
    "Training fits them when it ends; a checkpoint of an earlier release, or an unfinished one, has none."
)
OTHER_MODEL = "the coded file was made with another checkpoint or codec; give that one"


@dataclass(frozen=True)
class Compressed:
    data: bytes = field(repr=False)
    samples: int
    epsilon: float
    eight_bit: bool  # whether the samples are within ε as 8-bit pixels too
    code: str  # the one that was used
    fixed_length: FixedLength | None
    sample_bits: np.ndarray = field(repr=False, compare=False)  # [N]: each one's part. Empty but for the entropy code
    parts: SparseParts | None = None  # only a sparse autoencoder's file has them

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
    model: Autoencoder | Codec,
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
        model: A model, or what `fit_codec` gave.
        samples: A tensor or an array of images [N, C, H, W], uint8 or in [0, 1], or of features [N, F]; or `Samples`.
            The columns of a DataFrame go by name, and come back in its order.
        epsilon: By default, the one that the model was trained for.
        code: "entropy" goes through the networks, and "linear" uses the model's principal axes alone. A model with
            no fitted tables gets the second in place of the first. "fixed" is the theory's fixed-length code.
        layout: NCHW, NHWC or NHW: how `Decompressed.array` will arrange images.
        order: For features, which come in the model's order: your column j is the model's column order[j].
            `decompress` then returns the columns in your order.
        observer: Hears of the progress.
    """
    require_choice("code", code, container.CODES)
    require_choice("layout", layout, ("NCHW", "NHWC", "NHW", "NF"))
    observer = observer or SILENT
    shape: tuple[int, ...] | None
    if isinstance(model, Codec):
        require(code == "entropy", f"a codec writes the entropy code; the {code} code needs a model")
        require(epsilon is not None, "a codec has no ε of its own; give epsilon")
        require_epsilon(epsilon)
        shape, samples = model.shape, _in_own_shape(samples, model)
    else:
        require_autoencoder(model)
        shape, epsilon = shape_of(model), epsilon_for(model, epsilon)
        if hasattr(samples, "columns") and (known := getattr(model, "known_data", None)):
            selection = known.select(samples)
            samples, order = selection.rows.samples, selection.of.order
    assert epsilon is not None
    values, rounding = _values(samples, shape)
    require(layout != "NHW" or values.ndim == 2 or values.shape[1] == 1, "the layout NHW needs images of one channel")
    entropy.range_coder()  # where it is missing, say so before the search
    fidelity = Fidelity.of(values, rounding, epsilon)
    job = _Job(values, fidelity, fidelity.limits(rounding), layout, _column_order(order, values))

    if isinstance(model, Codec):
        return _write_entropy(model, job, observer)
    if code == "entropy":
        if codec := Codec.of(model):
            return _write_entropy(codec, job, observer)
        observer.note(NO_TABLES)
    return _write_from_model(model, job, code == "fixed", observer)


@dataclass(frozen=True)
class _Job:
    """Checked samples, and what their file must say of them."""

    values: Tensor
    fidelity: Fidelity
    limits: Tensor  # [N], on the squared errors
    layout: str
    order: list[int] | None

    def packed(self, fingerprint: bytes, code: str, told: Supplement | None, sections: list[bytes]) -> bytes:
        epsilon, layout = self.fidelity.epsilon, self.layout if self.fidelity.images else "NF"
        made_with = container.fingerprint(fingerprint)
        header = Header(made_with, epsilon, len(self.values), layout, code, self.fidelity.eight_bit, told)
        return container.pack(header, sections)


def _write_entropy(codec: Codec, job: _Job, observer: Observer) -> Compressed:
    with measuring(), full_precision():
        if codec.is_sparse:
            sections, parts = SparseLattice(codec, job.fidelity).encode(job.values, job.limits, observer)
        else:
            lattice = Lattice(CodecSpace(codec), job.fidelity, linear=False)
            sections, parts = lattice.encode(job.values, job.limits, observer), None
    told = Supplement(codec.shape, None, False, job.order) if job.order else None
    data = job.packed(codec.fingerprint(), "entropy", told, [section.data for section in sections])
    bits = np.sum([section.bits for section in sections], 0)
    return Compressed(data, len(job.values), job.fidelity.epsilon, job.fidelity.eight_bit, "entropy", None, bits, parts)


def _write_from_model(model: Autoencoder, job: _Job, fixed_length: bool, observer: Observer) -> Compressed:
    """The linear code; or the fixed-length code, and the linear one for the samples that escape it."""
    on_fixed, on_linear = observer.parts(4 * fixed_length, 1)
    values, limits, fixed = job.values, job.limits, None
    if fixed_length:
        fixed = write_fixed(model, values, job.fidelity, limits, on_fixed)
        values, limits = part_of(values, fixed.escaped), limits[fixed.escaped]
    sections, latent_dim = ([*fixed.sections], fixed.latent_dim) if fixed else ([], None)

    basis = Basis.of(model)
    if is_plain := basis is None and len(values) > 0:
        basis = Basis.plain(values)
        sections.append(basis.pack())
    if basis and len(values):
        sections += [section.data for section in Lattice(basis, job.fidelity, True).encode(values, limits, on_linear)]
    on_linear.advance(1, 1, {})

    needs_telling = shape_of(model) is None or latent_dim or is_plain or job.order
    told = Supplement(tuple(job.values.shape[1:]), latent_dim, is_plain, job.order) if needs_telling else None
    code = "fixed" if fixed else "linear"
    data = job.packed(model.fingerprint(), code, told, sections)
    summary = fixed.summary if fixed else None
    return Compressed(data, len(job.values), job.fidelity.epsilon, job.fidelity.eight_bit, code, summary, np.zeros(0))


def _in_own_shape(samples: Values | Samples, codec: Codec) -> Values | Samples:
    """Samples in the shape that `fit_codec` was given, as the images or the features that the codec holds."""
    if isinstance(samples, Samples) or tuple(np.shape(samples)[1:]) != codec.given_shape:
        return samples
    values = samples if isinstance(samples, Tensor) else torch.from_numpy(np.array(samples))
    return (as_float(values) if len(codec.shape) == 1 else values).reshape(len(values), *codec.shape)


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


def decompress(model: Autoencoder | Codec, data: bytes, *, observer: Observer | None = None) -> Decompressed:
    """Refuses a file that is cut short, altered, or made with another checkpoint or codec."""
    if not isinstance(model, Codec):
        require_autoencoder(model)
    header, sections = container.unpack(data)
    maker = Codec.of(model) if header.code == "entropy" and not isinstance(model, Codec) else model
    if maker is None or container.fingerprint(maker.fingerprint()) != header.made_with:
        raise InputError(OTHER_MODEL)
    shape = tuple(header.supplement.shape) if header.supplement else getattr(maker, "shape", None)
    if shape is None:
        raise InputError("the coded file was made with a model that has a `shape`, and this one has none")
    require_size(header.samples * math.prod(shape), f"the coded file, with {header.samples:,} samples,")

    fidelity, layout = Fidelity(header.epsilon, len(shape) == 3, header.eight_bit), header.layout
    if isinstance(maker, Codec):
        with measuring(), full_precision():
            lattice = SparseLattice(maker, fidelity) if maker.is_sparse else Lattice(CodecSpace(maker), fidelity, False)
            output = lattice.decode(sections, header.samples, observer or SILENT)
        if maker.given_shape:
            shape, layout = maker.given_shape, "NF"
    else:
        output = _read_with_model(maker, header, sections, fidelity, math.prod(shape), observer or SILENT)
    if header.supplement and header.supplement.order:
        output = output[:, header.supplement.order]
    return Decompressed(output.view(-1, *shape), header.epsilon, header.eight_bit, layout)


def _read_with_model(
    model: Autoencoder, header: Header, sections: Iterator[bytes], fidelity: Fidelity, size: int, observer: Observer
) -> Tensor:
    """The inverse of `_write_from_model`."""
    on_fixed, on_linear = observer.parts(4 * (header.code == "fixed"), 1)
    output, escaped = torch.empty(header.samples, size), torch.ones(header.samples, dtype=torch.bool)
    told = header.supplement
    if header.code == "fixed":
        escaped = read_fixed(model, sections, told.latent_dim if told else None, fidelity, output, on_fixed)
    if escaped.any():
        basis = Basis.unpack(next(sections), size) if told and told.transform else Basis.of(model)
        if basis is None:
            raise InputError("the coded file was made with a model that has a `transform`, and this one has none")
        output[escaped] = Lattice(basis, fidelity, linear=True).decode(sections, int(escaped.sum()), on_linear)
    on_linear.advance(1, 1, {})
    return output
