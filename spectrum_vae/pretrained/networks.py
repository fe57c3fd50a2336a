"""What a user gives as an encoder and a decoder, as modules. That may be a sparse autoencoder of sae-lens or sparsify.

Neither library is imported. Their autoencoders are known by `W_dec`, `b_dec`, `encode` and `decode`.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from spectrum_core.data.values import rows_of_tokens
from spectrum_core.seeding import stream
from spectrum_vae.own_networks import TRIAL_SAMPLES, agree

Function = Callable[[Tensor], Tensor]
WIDE = 4096  # latents. A wider dictionary reads only the directions of the active ones, and gets no certificate
TRIAL_LATENTS = 16  # about so many are active where a dictionary is checked against its library
HALF_PRECISION = 0.02  # of the largest output: what a library's decoder in bfloat16 may differ by


class _Method(nn.Module):
    """A module's method, such as `model.decode`, as a module that can be copied and certified."""

    def __init__(self, owner: nn.Module, name: str) -> None:
        super().__init__()
        self.owner, self.name = owner, name

    def forward(self, inputs: Tensor) -> Tensor:
        return getattr(self.owner, self.name)(inputs)


class SparseEncoder(nn.Module):
    """A library's `encode`, in the type of its weights. sparsify's gives the active latents and their indices."""

    def __init__(self, sae: Any) -> None:
        super().__init__()
        self.sae = sae

    def forward(self, x: Tensor) -> Tensor:
        found = self.sae.encode(x.to(self.sae.W_dec))
        if not hasattr(found, "top_indices"):
            return found
        return found.top_acts.new_zeros(len(x), len(self.sae.W_dec)).scatter_(1, found.top_indices, found.top_acts)


class Dictionary(nn.Module):
    """z · directions + bias: a library's decoder without the encoder's weights, and in float32 at least."""

    def __init__(self, sae: Any) -> None:
        super().__init__()
        dtype = torch.promote_types(sae.W_dec.dtype, torch.float32)
        directions = sae.W_dec.detach().to(dtype)
        if getattr(getattr(sae, "cfg", None), "rescale_acts_by_decoder_norm", False):
            norms = directions.norm(dim=1, keepdim=True, dtype=torch.float64).to(dtype)  # alike on every machine
            directions = directions / norms.where(norms > 0, 1)
        self.directions = nn.Parameter(directions, requires_grad=False)
        self.bias = nn.Parameter(sae.b_dec.detach().to(dtype), requires_grad=False)

    def forward(self, latents: Tensor) -> Tensor:
        latents = latents.to_sparse() if len(self.directions) > WIDE else latents
        return latents.to(self.bias.dtype) @ self.directions + self.bias


def is_sparse_autoencoder(given: object) -> bool:
    return isinstance(given, nn.Module) and all(hasattr(given, name) for name in ("W_dec", "b_dec", "encode", "decode"))


@torch.no_grad()
def _decoder_of(sae: Any) -> nn.Module:
    """Its `Dictionary`, unless its `decode` does more than that."""
    config = getattr(sae, "cfg", None)
    is_transcoder = getattr(config, "transcode", False) or hasattr(config, "d_out")
    require(not is_transcoder, "this is a transcoder, which does not reconstruct its input; give a sparse autoencoder")
    require(
        getattr(sae, "W_skip", None) is None,
        "this sparse autoencoder has a skip connection, which no bit would count; the decoder must see z alone",
    )
    require(sae.W_dec is not None, "this sparse autoencoder was loaded without its decoder; load it whole")
    if "top_indices" in inspect.signature(sae.decode).parameters:
        return Dictionary(sae)
    with suppress(Exception):  # the checks of any decoder will name the cause
        dictionary = Dictionary(sae)
        draws = torch.rand(TRIAL_SAMPLES, len(sae.W_dec), generator=stream("dictionary"))
        latents = draws.where(draws > 1 - TRIAL_LATENTS / len(sae.W_dec), 0).to(sae.W_dec)
        found, expected = dictionary(latents), sae.decode(latents)
        if agree(found, expected, HALF_PRECISION) if expected.itemsize < 4 else agree(found, expected):
            return dictionary
    return _Method(sae, "decode")


def _as_module(given: Any, role: str, adapted: Callable[[Any], nn.Module]) -> Any:
    owner = getattr(given, "__self__", given)
    if is_sparse_autoencoder(owner) and (owner is given or given.__name__ == role):
        return adapted(owner)
    return _Method(owner, given.__name__) if owner is not given and isinstance(owner, nn.Module) else given


def as_modules(encoder: Function | None, decoder: Function | None) -> tuple[Function, nn.Module]:
    """The decoder is copied, so it must be a module. The encoder may stay a function."""
    if not callable(encoder):
        raise InputError(f"the encoder must be a module or a function, got a {type(encoder).__name__}")
    module = _as_module(decoder, "decode", _decoder_of)
    if not isinstance(module, nn.Module):
        raise InputError(f"the decoder must be a torch.nn.Module or a method of one, got a {type(module).__name__}")
    return _as_module(encoder, "encode", SparseEncoder), module


@torch.no_grad()
def require_whole_samples(encoder: Function, decoder: nn.Module, x: Tensor) -> None:
    """Refuse samples [N, tokens, values] for networks that take each token alone: ε would cover a whole sequence."""
    if x.ndim != 3:
        return
    by_token = isinstance(decoder, Dictionary) and x.shape[2] == len(decoder.bias)
    with suppress(Exception):  # networks of whole samples mostly fail on tokens
        by_token = by_token or agree(decoder(encoder(x[0].clone())), decoder(encoder(x[:1].clone()))[0])
    require(
        not by_token, f"the networks take each token alone, and the samples have three axes. {rows_of_tokens(x.shape)}"
    )
