"""The contract for an autoencoder. Measuring, reports and the codec ask for nothing else."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from mdl_tools.boxes import private_copy
from mdl_tools.errors import require
from spectrum_core.devices import full_precision
from spectrum_vae.options import require_epsilon


@runtime_checkable
class Autoencoder(Protocol):
    """An encoder of samples into spectra, and a decoder that sees the spectrum alone (Zhang and Liu, section 3).

    An implementation promises that nothing is random, and that no sample's result depends on the rest of its batch.

    It may also have any of the following, as `BaseVAE` describes them. Whatever it lacks is done without.

        epsilon         without it, each call must give an ε
        shape           without it, a coded file states the samples' shape
        masks           without them, the fixed-length code takes its patterns from the samples
        remainder_dims  without them, the remainder's share is 0
        transform()     without it, the entropy code works on the samples' own values
    """

    @property
    def decoder(self) -> nn.Module:
        """Spectra [N, d] to samples [N, ...]. This is the module that gets a certificate."""

    @property
    def threshold(self) -> Any:
        """a > 0: a number, or one for each dimension."""

    @property
    def bound(self) -> Any:
        """b > a: a number, or one for each dimension."""

    def encode(self, x: Tensor) -> Tensor:
        """The spectra [N, d] of float samples on the decoder's device. Each value is 0, or lies in [a, b]."""

    def fingerprint(self) -> bytes:
        """Bytes that differ whenever the decoder, a or b does. A coded file opens only under the same ones."""


class Transform(NamedTuple):
    """The coordinates in which the entropy code works."""

    mean: Tensor  # [D]
    axes: Tensor  # float64 [D, n], orthonormal, by falling spread
    spreads: Tensor  # whole numbers [n]: round(4 log₂ σ), for the standard deviation σ along each axis


def require_autoencoder(model: object) -> None:
    missing = [name for name in ("encode", "decoder", "threshold", "bound", "fingerprint") if not hasattr(model, name)]
    require(not missing, f"the model, a {type(model).__name__}, is no Autoencoder: it lacks {', '.join(missing)}")


def epsilon_for(model: Autoencoder, given: float | None) -> float:
    """The ε that is given, or else the one that the model was trained for."""
    epsilon = getattr(model, "epsilon", None) if given is None else given
    require(epsilon is not None, "the model has no ε of its own; give epsilon")
    assert epsilon is not None
    require_epsilon(epsilon)
    return epsilon


def shape_of(model: Autoencoder) -> tuple[int, ...] | None:
    shape = getattr(model, "shape", None)
    return None if shape is None else tuple(shape)


def masks_of(model: Autoencoder) -> Tensor | None:
    masks = getattr(model, "masks", None)
    return None if masks is None else masks.cpu()


def transform_of(model: Autoencoder) -> Transform | None:
    parts = model.transform() if hasattr(model, "transform") else None
    return None if parts is None else Transform(*parts)


def on_remainder(model: Autoencoder, spectra: Tensor) -> Tensor:
    """Bool [N]: which spectra, or masks, [N, d] spike in a dimension of the model's remainder."""
    dims = getattr(model, "remainder_dims", None)
    if dims is None:
        return torch.zeros(len(spectra), dtype=torch.bool)
    return (spectra[:, dims.to(spectra.device)] > 0).any(1).cpu()


def placement(decoder: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The device and the type of a decoder's weights, which its inputs must have."""
    weights = (t for t in itertools.chain(decoder.parameters(), decoder.buffers()) if t.is_floating_point())
    first = next(weights, torch.zeros(0))
    return first.device, first.dtype


def in_float64(decoder: nn.Module) -> nn.Module:
    """A copy of a decoder that rounds far less than any ε, and so does alike on every machine."""
    return private_copy(decoder).to(placement(decoder)[0])


@contextmanager
def evaluating(model: Autoencoder) -> Iterator[None]:
    """No gradients, dropout, batch statistics or TF32, as in a certificate. The model is left as it was."""
    owners = [part for part in (model, *getattr(model, "__dict__", {}).values()) if isinstance(part, nn.Module)]
    with in_eval_mode(*owners, model.decoder), torch.no_grad(), full_precision():
        yield


@contextmanager
def in_eval_mode(*owners: nn.Module) -> Iterator[None]:
    """Afterwards each layer has the mode that it had before."""
    modes = {module: module.training for owner in owners for module in owner.modules()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, training in modes.items():
            module.training = training
