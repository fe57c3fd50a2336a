"""Bits against ε: real files of the same held-out samples, for several models and for PCA."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from mdl_tools.observer import SILENT, Observer
from spectrum_core.data import Data, Split, as_float
from spectrum_core.data.values import rows_of_tokens
from spectrum_core.matching.held_out import Splits, splits_of
from spectrum_core.pages import Block
from spectrum_core.pages.writer import HasPage
from spectrum_vae.autoencoder import Autoencoder, require_autoencoder, shape_of
from spectrum_vae.codec import Codec, compress, decompress
from spectrum_vae.codec.fitting import Fitting
from spectrum_vae.codec.tables import Tables, digest_of
from spectrum_vae.file_bits import codec_for, interval_around, seeded_part
from spectrum_vae.options import require_epsilon
from spectrum_vae.own.samples import Given, as_own_dataset
from spectrum_vae.page.rates import curve_blocks
from spectrum_vae.pretrained.coding import OwnNetworks, own_codec
from spectrum_vae.pretrained.networks import Function, is_sparse_autoencoder
from spectrum_vae.results import PCA, CurvePoint, CurveResult
from spectrum_vae.subspace import flat_batches
from spectrum_vae.trained import TrainedVAE

SHOWN = 10  # samples in the strip
BATCH = 1024
LEAST_ERROR = 1e-5  # of the peak, for each value: an exact sample counts as 100 dB


@dataclass(frozen=True, repr=False)
class Curves(CurveResult, HasPage):
    page_title = "Bits against ε"

    def blocks(self) -> list[Block]:
        return curve_blocks(self)

    def __repr__(self) -> str:
        rows = (f"{name}: {', '.join(f'{each:,.2f}' for each in bits)}" for name, bits in self.bits.items())
        return f"Curves(bits at ε = {', '.join(f'{epsilon:g}' for epsilon in self.epsilons)}; {'; '.join(rows)})"


def rate_distortion(
    models: Mapping[str, Autoencoder | Codec | nn.Module | tuple[Function, Function]],
    train: Given,
    test: Given | None = None,
    *,
    epsilons: Sequence[float],
    observer: Observer | None = None,
) -> Curves:
    """Write and read a file of the test samples, for each model and each ε. PCA is always added, as "pca".

    Arguments:
        models: By name. Each is a pair (encoder, decoder) as for `fit_codec`, a sparse autoencoder of sae-lens
            or sparsify, a codec, or a model.
        train: The samples that PCA, and each model without tables of its own, are fitted to.
        test: Without it, a seeded fifth of `train` is held out. Samples that copy one of `train`, or that a loaded
            model was trained on, are left out.
    """
    _require_request(list(models), epsilons)
    dataset, given_shape = as_own_dataset(train, test)
    splits = splits_of(dataset)
    known = [data for model in models.values() if (data := getattr(model, "known_data", None))]
    held_out, notes = _new_to_all([splits, *(data.splits_as_given(splits.dataset) for data in known)])

    training, codecs = splits.dataset.train, dict[str, Codec]()

    @cache  # so that a model which cannot take the samples is refused before the work
    def shared() -> tuple[Fitting, Tables]:
        fitting = Fitting.of(training.samples)
        return fitting, fitting.plain()

    def codec_of(model: Any) -> Codec:
        pair = (model, model) if is_sparse_autoencoder(model) else model
        if isinstance(pair, tuple | list):
            require(len(pair) == 2, "give a pair (encoder, decoder)")
            return own_codec(OwnNetworks(pair[0], pair[1], given_shape, training.samples), *shared(), given_shape)
        is_by_token = len(given_shape) == 2 and shape_of(model) == given_shape[1:]
        require(not is_by_token, f"it takes one token, and the samples have three axes. {rows_of_tokens(given_shape)}")
        if isinstance(model, Codec):
            return model
        require_autoencoder(model)
        return codec_for(model, training)

    for name, model in models.items():
        try:
            codecs[name] = codec_of(model)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return _curves(codecs, Codec(shared()[1]).pca(), held_out, epsilons, notes, observer or SILENT)


def curves_of_runs(
    runs: Sequence[TrainedVAE], data: Data | None, epsilons: Sequence[float], samples: int, observer: Observer
) -> Curves:
    """`rate_distortion` for checkpoints of the same data, on at most so many of the samples that none has seen."""
    _require_request([run.path for run in runs], epsilons)
    all_splits = [run.data.splits(data) for run in runs]
    for run, splits in zip(runs, all_splits, strict=True):
        require(
            splits.digest == all_splits[0].digest,
            f"{runs[0].path} and {run.path} were trained on different data, so their bits do not compare",
        )
    held_out, notes = _new_to_all(all_splits)
    if len(held_out) > samples:
        notes += (f"These are a seeded {samples:,} of the {len(held_out):,} held-out samples; --samples takes more.",)
    codecs = {run.path: codec_for(run.model, own.dataset.train) for run, own in zip(runs, all_splits, strict=True)}
    return _curves(codecs, codecs[runs[0].path].pca(), seeded_part(held_out, samples), epsilons, notes, observer)


def _require_request(names: list[str], epsilons: Sequence[float]) -> None:
    require(len(epsilons), "give at least one ε")
    for epsilon in epsilons:
        require_epsilon(epsilon)
    require(PCA not in names, f'"{PCA}" is the name of the curve that is always added; give the model another')
    require(len(set(names)) == len(names), "a model is named twice")


def _new_to_all(all_splits: Sequence[Splits]) -> tuple[Split, tuple[str, ...]]:
    """The held-out samples of the first that all the others hold out too, and the notes on them."""
    first, notes = all_splits[0].held_out, all_splits[0].dataset.notes
    is_new = torch.stack([torch.isin(first.digests, own.held_out.digests) & own.has_new for own in all_splits]).all(0)
    require(is_new.any(), "no held-out sample is new to every model; give other samples")
    if not is_new.all():
        notes += (f"{int((~is_new).sum()):,} held-out samples are left out, since a model has seen them.",)
    return first[is_new].samples, notes


def _curves(
    codecs: Mapping[str, Codec],
    pca: Codec,
    held_out: Split,
    epsilons: Sequence[float],
    notes: tuple[str, ...],
    observer: Observer,
) -> Curves:
    codecs, epsilons = {**codecs, PCA: pca}, [float(epsilon) for epsilon in epsilons]
    parts, peak = iter(observer.parts(*[1] * (len(codecs) * len(epsilons)))), _peak(held_out.samples)
    points, decoded, plain_bits = [], {}, dict[tuple[bytes, float], float]()
    for name, codec in codecs.items():
        plain = codec.without_networks()
        plain_digest = digest_of(plain.tables)  # models of the same data mostly share these tables
        for epsilon in epsilons:
            coded = compress(codec, held_out, epsilon, observer=next(parts))
            if not (codec.has_latents or codec.has_sharpener):
                plain_bits[plain_digest, epsilon] = coded.bits_each
            elif (plain_digest, epsilon) not in plain_bits:
                plain_bits[plain_digest, epsilon] = compress(plain, held_out, epsilon).bits_each
            output = decompress(codec, coded.data).samples.view(held_out.samples.shape)
            errors = _errors(output, held_out.samples)
            shares = (errors / (peak * math.sqrt(output[0].numel()))).clamp(min=LEAST_ERROR)
            low, high = interval_around(coded.bits_each, coded.sample_bits)
            point = CurvePoint(
                model=name,
                epsilon=epsilon,
                bits=coded.bits_each,
                bits_low=low,
                bits_high=high,
                bits_without_networks=plain_bits[plain_digest, epsilon],
                mean_psnr=float(-20 * shares.log10().mean()),
                worst_error=float(errors.max()),
                weight_bytes=codec.weight_bytes,
                table_bytes=codec.table_bytes,
            )
            if split := coded.parts:
                point = replace(point, pattern_bits=split.pattern, value_bits=split.values)
                point = replace(point, residual_bits=split.residual, latents=split.latents)
            points.append(point)
            decoded[name, epsilon] = output[:SHOWN].clone()
    bits = {name: [point.bits for point in points if point.model == name] for name in codecs}
    return Curves(epsilons, len(held_out), bits, points, notes, as_float(held_out.samples[:SHOWN]).cpu(), decoded)


def _errors(output: Tensor, samples: Tensor) -> Tensor:
    pairs = zip(output.flatten(1).split(BATCH), flat_batches(samples, BATCH), strict=True)
    return torch.cat([(decoded.double() - x.cpu()).norm(dim=1) for decoded, x in pairs])


def _peak(samples: Tensor) -> float:
    """For the PSNR: 1 for images, and otherwise the range of all the values."""
    if samples.ndim == 4:
        return 1.0
    ends = torch.stack([torch.stack(batch.aminmax()) for batch in flat_batches(samples, BATCH)])
    return float(ends.max() - ends.min()) or 1.0
