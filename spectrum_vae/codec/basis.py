"""The coordinates in which the linear code works: the model's transform, or a plain one."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spectrum_vae.autoencoder import Autoencoder, transform_of
from spectrum_vae.codec.mixture import widened
from spectrum_vae.codec.rounding import Candidates
from spectrum_vae.passes import joined
from spectrum_vae.subspace import BATCH, flat_batches, quarter_octaves, spread_of


@dataclass(frozen=True)
class Basis:
    """A `Space` of one component."""

    mean: Tensor  # float64 [D]
    axes: Tensor | None  # float64 [D, n], orthonormal; None for the samples' own values
    spreads: np.ndarray  # [1, n], in quarter octaves

    @classmethod
    def of(cls, model: Autoencoder) -> "Basis | None":
        transform = transform_of(model)
        if transform is None:
            return None
        return cls(
            transform.mean.detach().double(),
            transform.axes.detach().double(),
            transform.spreads.long().cpu().numpy()[None],
        )

    @classmethod
    def plain(cls, samples: Tensor) -> "Basis":
        """No rotation: each value's own mean and spread over these samples. A file must carry them."""
        mean = spread_of(samples).mean.double().cpu()
        squares = ((batch.cpu() - mean).square().sum(0, keepdim=True) for batch in flat_batches(samples, BATCH))
        variances = joined(squares, math.ceil(len(samples) / BATCH)).sum(0) / len(samples)
        return cls(mean, None, quarter_octaves(variances).numpy()[None])

    def pack(self) -> bytes:
        """A plain basis: D means as float32, then D spreads as int16."""
        return zlib.compress(self.mean.numpy().astype("<f4").tobytes() + self.spreads.astype("<i2").tobytes(), 9)

    @classmethod
    def unpack(cls, data: bytes, size: int) -> "Basis":
        raw = zlib.decompress(data)
        mean, spreads = np.frombuffer(raw, "<f4", size), np.frombuffer(raw, "<i2", size, offset=4 * size)
        return cls(torch.from_numpy(mean.astype(np.float64)), None, spreads.astype(np.int64)[None])

    def candidates(self, x: Tensor, epsilon: float, prices: Tensor) -> Candidates:
        only = x.new_zeros(len(x), dtype=torch.long)
        if self.axes is None:
            return Candidates(only, x - self.mean, x.new_zeros(len(x)))
        return Candidates(only, *projected(x - self.mean, self.axes))

    def join(self, components: Tensor, leading: Tensor, lengths: Tensor, exact: bool) -> Tensor:
        if self.axes is None:
            return self.mean + widened(leading, len(self.mean))
        return self.mean + leading @ self.axes[:, : leading.shape[1]].T


def projected(centred: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates [N, n] on orthonormal axes [D, n], and the squared norms [N] of what those miss."""
    coordinates = centred @ axes
    return coordinates, torch.addmm(centred, coordinates, axes.T, alpha=-1).square_().sum(1)
