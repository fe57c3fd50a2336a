"""Running any `Autoencoder` over many samples: their spectra, their errors, and the decoder's certificate."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from mdl_tools.description import Description, description_length
from mdl_tools.errors import require
from mdl_tools.observer import SILENT, Observer, as_progress
from mdl_tools.patterns import Patterns
from mdl_tools.precision import Widening
from spectrum_core.data import as_float
from spectrum_vae.autoencoder import Autoencoder, placement
from spectrum_vae.own_networks import TRIAL_SAMPLES, require_no_kept_state
from spectrum_vae.passes import in_batches, joined, table_beside

BATCH = 1024


@torch.no_grad()
def decode(decoder: nn.Module, spectra: Tensor) -> Tensor:
    """The flat samples [N, D] that spectra decode to, on the decoder's device."""
    device, dtype = placement(decoder)
    with Widening() if dtype == torch.float64 else nullcontext():  # a float64 copy may still name float32 in its code
        output = decoder(spectra.to(device, dtype, copy=True))  # and any decoder may write into its input
    require(
        isinstance(output, Tensor),
        f"the decoder returned a {type(output).__name__}; wrap it in a module that returns one tensor",
    )
    return output.flatten(1)


def errors_of(decoder: nn.Module, spectra: Tensor, samples: Tensor) -> Tensor:
    """‖x - dec(z)‖₂ [N], on the CPU. The paper calls it the MSE, but needs the triangle inequality of it."""
    return errors_by_batch(decoder, spectra.split(BATCH), samples)


def errors_by_batch(decoder: nn.Module, spectra: Iterable[Tensor], samples: Tensor) -> Tensor:
    """`errors_of`, for spectra that come `BATCH` at a time."""

    def in_batch(z: Tensor, x: Tensor) -> Tensor:
        output = decode(decoder, z)
        require(
            output.shape == x.shape,
            f"the decoder gives {output.shape[1]} values a sample, and the data has {x.shape[1]}",
        )
        return (output - as_float(x.to(output.device))).norm(dim=1).cpu()

    pairs = zip(spectra, in_batches(samples, BATCH), strict=True)
    return joined((in_batch(z, x.flatten(1)) for z, x in pairs), len(samples))


@torch.no_grad()
def reconstruct(
    model: Autoencoder, samples: Tensor, decoder: nn.Module | None = None, observer: Observer = SILENT
) -> tuple[Tensor, Tensor]:
    """The spectra [N, d] and the L2 errors [N], on the CPU. `decoder` may be a more precise copy of the model's."""
    device, dtype = placement(model.decoder)
    spectra, errors = torch.empty(0), torch.empty(0)
    for number, stored in enumerate(in_batches(samples, BATCH)):
        start, batch = number * BATCH, as_float(stored.to(device))
        z = model.encode(batch.to(dtype)).to_dense()
        require(
            z.ndim == 2 and len(z) == len(batch),
            f"`encode` must give spectra [N, d], and gave {list(z.shape)} for {len(batch)} samples",
        )
        if not start:
            require_no_kept_state(model.encode, partial(decode, model.decoder), batch[:TRIAL_SAMPLES].to(dtype))
        found = errors_of(model.decoder if decoder is None else decoder, z, batch)
        if not start:  # the spectra can be the largest thing in memory, so they are never joined from parts
            spectra, errors = table_beside(samples, z.shape[1], z.dtype), found.new_empty(len(samples))
        spectra[start : start + BATCH], errors[start : start + BATCH] = z, found
        observer.advance(start + len(batch), len(samples), {})
    return spectra, errors


def describe(
    model: Autoencoder, patterns: Patterns, epsilon: float, search: bool = True, observer: Observer = SILENT
) -> Description:
    """The description length at a total error ε: each box is quantized to a tolerance of ε/2."""
    return description_length(
        model.decoder,
        patterns,
        threshold=model.threshold,
        bound=model.bound,
        tolerance=epsilon / 2,
        search=search,
        progress=as_progress(observer),
    )
