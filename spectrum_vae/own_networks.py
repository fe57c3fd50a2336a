"""Taking in a user's encoder and decoder: copies of them, checked on a few samples."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import InputError, require
from spectrum_core.factories import ModuleSource, own_module
from spectrum_core.seeding import derived_seed

Sources = Mapping[str, ModuleSource | None]  # for "encoder", "decoder" or both: those that are the user's
TRIAL_SAMPLES = 3  # on which the networks are checked
AGREEMENT = 1e-3  # of the largest output: far above what another device or batch size changes


def taken_in(source: ModuleSource | None, role: str, shape: tuple[int, ...], code_dim: int, seed: int = 0) -> nn.Module:
    """A copy of the user's module, in float32 and eval mode. A factory may ask for `shape` and `code_dim`."""
    return own_module(source, role, seed=derived_seed(seed, role), shape=shape, code_dim=code_dim).float().eval()


def run_checked(network: Any, inputs: Tensor, wanted: str, may_be_sparse: bool = True) -> Tensor:
    """The network's output, which must be one finite row for each input, and the same each time."""
    try:
        with torch.no_grad():
            first, second = network(inputs.clone()), network(inputs.clone())
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"{wanted}, but on {list(inputs.shape)} it fails with {cause}") from error
    require(
        isinstance(first, Tensor),
        f"{wanted}, but it returns a {type(first).__name__}; wrap it in a module that returns one tensor",
    )
    require(may_be_sparse or first.layout == torch.strided, f"{wanted}, but it returns a sparse tensor")
    first, second = first.to_dense(), second.to_dense()
    require(
        first.ndim > 1 and len(first) == len(inputs) and first.numel() and first.is_floating_point(),
        f"{wanted}, but on {list(inputs.shape)} it gives {list(first.shape)} of {first.dtype}",
    )
    require(first.isfinite().all(), f"{wanted}, but it gives NaN or infinity")
    require(agree(first, second), f"{wanted}, but it is random in eval mode; draw noise only `if self.training`")
    return first


def agree(found: Tensor, expected: Tensor, share: float = AGREEMENT) -> bool:
    return found.shape == expected.shape and bool((found - expected).abs().max() <= share * expected.abs().max())


def require_no_kept_state(encode: Callable[[Tensor], Tensor], decode: Callable[[Tensor], Tensor], x: Tensor) -> None:
    """Refuse a decoder that reads what encoding left behind, such as each sample's scale. No bit would count that.

    The codes of the samples x must decode alike before and after another batch is encoded.
    """

    def decoded() -> Tensor | None:
        try:
            return decode(codes.clone()).to_dense().clone()
        except Exception:  # as when what was kept has another batch's size
            return None

    with torch.no_grad():
        codes = encode(x.clone()).to_dense().clone()
        before, again = decoded(), decoded()
        if before is None or (again is not None and not agree(again, before)):
            return  # it fails or is random, which other checks name
        encode(torch.cat([x.flip(0), x[:1]]) / 2)
        after = decoded()
    require(
        after is not None and agree(after, before),
        "the decoder's output depends on what was last encoded, as when `encode` keeps a scale or a skip connection "
        "on the module. The decoder must see z alone: put that value into z, or do without it",
    )


def batch_of(shape: tuple[int, ...]) -> str:
    return f"[N, {', '.join(map(str, shape))}]"


def checked_codes(encoder: nn.Module, samples: Tensor) -> Tensor:
    return run_checked(encoder, samples, f"the encoder must map samples {batch_of(samples.shape[1:])} to codes [N, r]")


def checked_outputs(decoder: Any, codes: Tensor, shape: tuple[int, ...], hint: str = "") -> Tensor:
    wanted = f"the decoder must map codes {batch_of(codes.shape[1:])}{hint} to samples {batch_of(shape)}"
    outputs = run_checked(decoder, codes, wanted, may_be_sparse=False)
    # Another arrangement of as many values, such as channels last, would be compared with the wrong ones.
    sides = [[side for side in sizes if side > 1] for sizes in (outputs.shape[1:], shape)]
    fits = outputs[0].numel() == math.prod(shape) and (sides[0] == sides[1] or 1 in map(len, sides))
    require(fits, f"{wanted}, but it gives {batch_of(outputs.shape[1:])}")
    return outputs
