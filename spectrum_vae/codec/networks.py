"""An encoder and a decoder as the codec runs them: on flat samples and flat latents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from spectrum_vae.autoencoder import Autoencoder, evaluating, in_float64, placement
from spectrum_vae.neural.model import NeuralVAE
from spectrum_vae.reconstruction import decode


@dataclass(frozen=True)
class Networks:
    encoder: Callable[[Tensor], Tensor]  # from flat samples, of the decoder's type and on its device, to flat latents
    decoder: nn.Module  # from flat latents
    weight_bytes: int

    @classmethod
    def of(cls, model: Autoencoder, shape: tuple[int, ...]) -> "Networks":
        """The latent is the spectrum or, for a model with kinds, the kind as a pattern and then the encoder's values.

        That leaves out such a model's shared dimensions and its remainder, which are PCA and would carry any decoder.
        """
        neural = model if isinstance(model, NeuralVAE) else None

        def encoder(flat: Tensor) -> Tensor:
            x = flat.unflatten(1, shape).clone()  # it may write into its input
            with evaluating(model):
                if neural is None:
                    return model.encode(x).to_dense()
                kinds, values = neural.code_of(x)
            return torch.cat([nn.functional.one_hot(kinds, neural.architecture.kinds).to(values), values], 1)

        if neural is None:
            return cls(encoder, model.decoder, bytes_of(model if isinstance(model, nn.Module) else model.decoder))
        return cls(encoder, _ByKind(neural), bytes_of(neural.encoder, neural.decoder.kinds))

    @cached_property
    def _exact(self) -> nn.Module:
        return in_float64(self.decoder)

    @cached_property
    def _quick(self) -> nn.Module:
        return in_float64(self.decoder).float()

    def encode(self, x: Tensor) -> Tensor:
        latents = self.encoder(x.to(*placement(self.decoder)))
        require(latents.isfinite().all(), "the encoder gives NaN or infinity for some samples")
        return latents.to(x)

    def decode(self, latents: Tensor, exact: bool = False) -> Tensor:
        """If `exact`, in float64, where every machine rounds alike to far less than any ε."""
        return decode(self._exact if exact else self._quick, latents).to(latents)


class _ByKind(nn.Module):
    def __init__(self, model: NeuralVAE) -> None:
        super().__init__()
        self.kinds, self.count = model.decoder.kinds, model.architecture.kinds

    def forward(self, latents: Tensor) -> Tensor:
        if "reflections" not in vars(self.kinds):  # only private copies are run, and their weights never change
            vars(self.kinds)["reflections"] = cache(self.kinds.reflections)
        return self.kinds.from_code(latents[:, self.count :], latents[:, : self.count].argmax(1))


def bytes_of(*modules: nn.Module) -> int:
    tensors = {t for module in modules for t in (*module.parameters(), *module.buffers())}
    return sum(tensor.nbytes for tensor in tensors)
