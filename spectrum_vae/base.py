"""What our families of Spectrum VAE share."""

import hashlib
import struct
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mdl_tools.errors import require
from spectrum_core.data import as_float
from spectrum_core.devices import full_precision
from spectrum_core.known_data import KnownData
from spectrum_core.matching.conform import by_column_names
from spectrum_vae.autoencoder import Transform, placement
from spectrum_vae.inputs import Values, as_samples, as_spectra

BATCH = 512  # samples that are encoded at a time
FINGERPRINT_BYTES = 16


class BaseVAE(nn.Module):
    """A Spectrum VAE that fulfils the `Autoencoder` contract: `decode(encode(x))` reconstructs x.

    A family sets `decoder`, and writes `_encode` and `fingerprint`. It may override `masks`, `remainder_dims` and
    `transform`.

    Arguments:
        shape: Of one sample: (C, H, W) or (F,).
        latent_dim: d.
        threshold, bound: a and b.
        epsilon: The ε that the model was trained for.
    """

    decoder: nn.Module
    known_data: KnownData | None = None  # what a loaded model knows of its training data
    stored_codec: dict[str, Any] | None = None  # the tables of the entropy code, from its checkpoint

    def __init__(self, shape: tuple[int, ...], latent_dim: int, threshold: float, bound: float, epsilon: float) -> None:
        super().__init__()
        self.shape, self.latent_dim = tuple(shape), latent_dim
        self.threshold, self.bound, self.epsilon = threshold, bound, epsilon

    def encode(self, x: Values) -> Tensor:
        """The spectra [N, d] of a tensor or an array of samples.

        Images are [N, C, H, W], [N, H, W, C] or [N, H, W], as uint8 or in [0, 1]. Features are [N, F].
        """
        x = by_column_names(self.known_data.schema, x) if self.known_data else x
        batches = as_samples(x, self.shape).split(BATCH)
        with full_precision():
            return torch.cat([self._encode(self._prepared(batch)) for batch in batches])

    def _prepared(self, batch: Tensor) -> Tensor:
        device, dtype = placement(self.decoder)
        samples = as_float(batch.to(device)).to(dtype)
        require(samples.isfinite().all(), "the samples hold NaN or infinity")
        return samples

    def _encode(self, x: Tensor) -> Tensor:
        """The spectra [B, d] of one checked batch [B, *shape], on the decoder's device and of its type."""
        raise NotImplementedError

    def decode(self, z: Values) -> Tensor:
        """The samples [N, *shape] that spectra [N, d] stand for. Pixels are not clipped to [0, 1].

        Each spectrum must lie in the box of one of the model's patterns: values in [a, b] on it, and 0 elsewhere.
        Nothing is promised of any other z. The mean of two spectra of different patterns is such a z, and decodes to
        nonsense. `blend_spectra` mixes spectra, and checks that they share a pattern.
        """
        return self.decoder(as_spectra(z, self.latent_dim).to(*placement(self.decoder)))

    def forward(self, x: Values) -> Tensor:
        return self.decode(self.encode(x))

    def fingerprint(self) -> bytes:
        raise NotImplementedError

    def _digest(self, structure: str, names: Iterable[str]) -> bytes:
        """A fingerprint of a, b, a text on the model's structure, and the named tensors of its `state_dict`.

        Name a fixed list of tensors. If all were hashed, one new buffer would orphan every coded file.
        """
        digest, tensors = hashlib.sha256(struct.pack("<2d", self.threshold, self.bound)), self.state_dict()
        digest.update(structure.encode())
        for name in sorted(names):
            digest.update(tensors[name].cpu().numpy().tobytes())
        return digest.digest()[:FINGERPRINT_BYTES]

    @property
    def masks(self) -> Tensor | None:
        """Bool [P, d]: all the patterns that the encoder can give. None with free gates."""
        return None

    @property
    def remainder_dims(self) -> Tensor | None:
        """Bool [d]: the dimensions of a remainder, which takes the samples that the other patterns miss. Or None."""
        return None

    def transform(self) -> Transform | None:
        """The mean, axes and spreads that the linear code uses. Or None."""
        return None
