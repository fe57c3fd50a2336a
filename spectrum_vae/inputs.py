"""Samples and spectra as a program passes them: tensors or arrays, of any real type."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from mdl_tools.intervals import as_tensor
from spectrum_core.data import LazyView
from spectrum_core.data.readers.objects import as_array
from spectrum_core.data.values import rows_of_tokens

Values = Tensor | np.ndarray


def as_samples(given: Values, shape: tuple[int, ...] | None) -> Tensor:
    """Images [N, C, H, W], uint8 or float, or float features [N, F], with no value changed.

    uint8 images run from 0 to 255. Features of a whole-number type are the numbers that they are.

    Arguments:
        shape: Of one sample, where the model states it. Images may then also be [N, H, W] or [N, H, W, C].
    """
    given = as_array(given) if isinstance(given, np.ndarray) else given
    eight_bit = isinstance(given, np.ndarray) and given.dtype == np.uint8
    samples = _arranged(torch.from_numpy(np.array(given)) if eight_bit else as_tensor(given, "the samples"), shape)
    require(not samples.is_complex(), f"the samples must hold real numbers, got {samples.dtype}")
    if samples.is_floating_point() or (samples.ndim == 4 and samples.dtype == torch.uint8):
        return samples
    require(
        samples.ndim == 2 or samples.dtype == torch.bool,
        f"images must be uint8, or floats in [0, 1], got {samples.dtype}",
    )
    return samples.double()


def as_unread_samples(given: LazyView, shape: tuple[int, ...] | None) -> Tensor:
    """`as_samples`, done to each batch as it is read."""
    first = as_samples(given[:1], shape)

    def read(rows: np.ndarray) -> Tensor:
        return as_samples(given.read(rows), shape)

    return cast(Tensor, replace(given, read=read, sample_shape=tuple(first.shape[1:]), dtype=first.dtype))


def _arranged(samples: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    found = tuple(samples.shape[1:])
    if shape is None:
        fault = f"need images [N, C, H, W] or features [N, F], got {list(samples.shape)}"
        require(len(found) in (1, 3), f"{fault}. {rows_of_tokens(found)}" if len(found) == 2 else fault)
        return samples
    if found == shape:
        return samples
    if (1, *found) == shape and len(shape) == 3:
        return samples[:, None]
    if found == (*shape[1:], shape[0]):
        return samples.movedim(-1, 1).contiguous()
    fault = f"the model takes samples of shape [N, {', '.join(map(str, shape))}], got {list(samples.shape)}"
    raise InputError(f"{fault}. {rows_of_tokens(found)}" if len(found) == 2 and len(shape) == 1 else fault)


def as_spectra(given: Values, latent_dim: int | None) -> Tensor:
    """Float spectra [N, d]."""
    spectra = as_tensor(given, "the spectra")
    require(
        spectra.ndim == 2 and latent_dim in (None, spectra.shape[1]),
        f"need spectra [N, {latent_dim or 'd'}], got {list(spectra.shape)}",
    )
    return spectra if spectra.is_floating_point() else spectra.float()
