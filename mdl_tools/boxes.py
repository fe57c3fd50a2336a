"""A pattern's box, and the private copy of the decoder that is measured on it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require, require_interval
from mdl_tools.intervals import Ends, PlainEnds, ends_at, plain_ends, require_latent_dim
from mdl_tools.precision import Widening, measuring

# A decoder's memory grows with its output, so a batch has about this many output values, within these sizes.
BATCH_VALUES, SMALLEST_BATCH, LARGEST_BATCH = 2**19, 8, 132

ONE_TENSOR = """\
the decoder must return one tensor, and it returned a {kind}. Wrap it in a module that picks the output:

    class Output(torch.nn.Module):
        def __init__(self, decoder):
            super().__init__()
            self.decoder = decoder

        def forward(self, z):
            return self.decoder(z){pick}"""


@dataclass(frozen=True)
class Box:
    """A decoder on the spectra with z_k in [a_k, b_k] for k in `dims`, and 0 elsewhere."""

    decoder: nn.Module
    dims: tuple[int, ...]
    latent_dim: int
    threshold: PlainEnds
    bound: PlainEnds

    @classmethod
    @measuring()
    def of(cls, decoder: nn.Module, pattern: Sequence[int], latent_dim: int, threshold: Ends, bound: Ends) -> "Box":
        """Work on a copy, on the CPU, in float64 and eval mode, so the user's module is untouched."""
        require_interval(threshold, bound)
        threshold, bound = plain_ends(threshold), plain_ends(bound)
        require_latent_dim(latent_dim, threshold=threshold, bound=bound)
        listed = pattern.tolist() if hasattr(pattern, "tolist") else list(pattern)
        whole_numbers = all(not isinstance(k, bool) and 0 <= k < latent_dim and k == int(k) for k in listed)
        require(
            whole_numbers and len({int(k) for k in listed}) == len(listed),
            f"a pattern lists distinct dimensions from 0 to {latent_dim - 1}, got {listed}",
        )
        return cls(private_copy(decoder), tuple(map(int, listed)), latent_dim, threshold, bound)

    @cached_property
    def low(self) -> Tensor:
        """a_k for k in P."""
        return ends_at(self.threshold, self.dims)

    @cached_property
    def high(self) -> Tensor:
        """b_k for k in P."""
        return ends_at(self.bound, self.dims)

    @property
    def width(self) -> Tensor:
        return self.high - self.low

    @cached_property
    def batch_size(self) -> int:
        """How many spectra to decode at once."""
        with torch.no_grad():
            outputs = self.decode(self.spectra(self.low.new_zeros(2, len(self.dims)))).shape[1]
        return min(max(BATCH_VALUES // max(outputs, 1), SMALLEST_BATCH), LARGEST_BATCH)

    def embed(self, values: Tensor) -> Tensor:
        """The spectra [N, d] with the values [N, |P|] on the pattern."""
        spectra = values.new_zeros(len(values), self.latent_dim)
        spectra[:, list(self.dims)] = values
        return spectra

    def spectra(self, offsets: Tensor) -> Tensor:
        """The spectra [N, d] at offsets [N, |P|] from the box's centre."""
        return self.embed((offsets + (self.low + self.high) / 2).clamp(self.low, self.high))

    def call(self, spectra: Tensor) -> Tensor:
        """What the decoder returns for spectra [N, d], which it may overwrite."""
        shape = list(spectra.shape)
        try:
            with Widening():
                output = self.decoder(spectra)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"the decoder fails on float64 spectra of shape {shape}, with {cause}") from error
        if not isinstance(output, Tensor):
            raise InputError(ONE_TENSOR.format(kind=type(output).__name__, pick=_how_to_pick(output)))
        require(
            shape[0] == 1 or (output.ndim and len(output) % shape[0] == 0),
            f"the decoder must return a row for each spectrum; for {shape} it gave the shape {list(output.shape)}",
        )
        return output

    def decode(self, spectra: Tensor) -> Tensor:
        """The outputs [N, D], flat and in float64."""
        output = self.call(spectra.clone())
        real = torch.view_as_real(output.resolve_conj()) if output.is_complex() else output
        return real.reshape(len(spectra), -1).double()

    def deviation(self, place: Tensor, step: Tensor) -> Tensor:
        """‖dec(z) - dec(z + step)‖ [N], with the pair slid across the box by `place` in [-1, 1]."""
        middle = place * (self.width - step.abs()) / 2
        outputs = self.decode(self.spectra(torch.cat([middle - step / 2, middle + step / 2])))
        first, second = outputs.chunk(2)
        return (first - second).norm(dim=1)


def private_copy(decoder: nn.Module) -> nn.Module:
    require(isinstance(decoder, nn.Module), f"the decoder must be a torch.nn.Module, got a {type(decoder).__name__}")
    # deepcopy refuses tensors with a history, such as the weight that `weight_norm` caches.
    cached = [t for module in decoder.modules() for t in vars(module).values() if isinstance(t, Tensor)]
    try:
        private = copy.deepcopy(decoder, {id(t): _as_double(t) for t in cached})
    except Exception as error:
        raise InputError(f"a copy of the decoder is measured, and copy.deepcopy fails on it: {error}") from error
    for module in private.modules():
        if isinstance(module, nn.RMSNorm) and module.eps is None:  # its default would shrink with the dtype
            wide = module.weight is not None and module.weight.dtype == torch.float64
            module.eps = torch.finfo(torch.float64 if wide else torch.float32).eps
    private.cpu().double().eval()
    for parameter in private.parameters():
        parameter.requires_grad = False
    return private


def _as_double(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True)


def _how_to_pick(output: object) -> str:
    """The code that takes the likeliest tensor out of a decoder's result."""
    if isinstance(output, torch.distributions.Distribution):
        return ".mean"
    if hasattr(output, "keys"):
        return f"[{next(iter(output.keys()), 'reconstruction')!r}]"
    return "[0]"
