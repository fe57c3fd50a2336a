"""The coordinates in which the entropy code works: the model's transform, or a plain one."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spectrum_vae.autoencoder import Autoencoder, transform_of
from spectrum_vae.passes import joined
from spectrum_vae.subspace import BATCH, flat_batches, mean_and_radius, quarter_octaves


@dataclass(frozen=True)
class Basis:
    mean: Tensor  # float64 [D]
    axes: Tensor | None  # float64 [D, n], orthonormal; None for the samples' own values
    spreads: np.ndarray  # [n], in quarter octaves

    @classmethod
    def of(cls, model: Autoencoder) -> "Basis | None":
        transform = transform_of(model)
        if transform is None:
            return None
        return cls(
            transform.mean.detach().double(), transform.axes.detach().double(), transform.spreads.long().cpu().numpy()
        )

    @classmethod
    def plain(cls, samples: Tensor) -> "Basis":
        """No rotation: each value's own mean and spread over these samples. A file must carry them."""
        mean = mean_and_radius(samples)[0].double().cpu()
        squares = ((batch.cpu() - mean).square().sum(0, keepdim=True) for batch in flat_batches(samples, BATCH))
        variances = joined(squares, math.ceil(len(samples) / BATCH)).sum(0) / len(samples)
        return cls(mean, None, quarter_octaves(variances).numpy())

    def pack(self) -> bytes:
        """A plain basis: D means as float32, then D spreads as int16."""
        return zlib.compress(self.mean.numpy().astype("<f4").tobytes() + self.spreads.astype("<i2").tobytes(), 9)

    @classmethod
    def unpack(cls, data: bytes, size: int) -> "Basis":
        raw = zlib.decompress(data)
        mean, spreads = np.frombuffer(raw, "<f4", size), np.frombuffer(raw, "<i2", size, offset=4 * size)
        return cls(torch.from_numpy(mean.astype(np.float64)), None, spreads.astype(np.int64))

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates [N, n] of flat samples, and the squared norms [N] of what the axes miss."""
        centred = x - self.mean
        if self.axes is None:
            return centred, centred.new_zeros(len(x))
        coordinates = centred @ self.axes
        return coordinates, (centred - coordinates @ self.axes.T).square().sum(1)

    def join(self, leading: Tensor) -> Tensor:
        """The flat samples [N, D] whose first coordinates are `leading`, and whose others are 0."""
        used = leading.shape[1]
        if self.axes is None:
            return self.mean + torch.nn.functional.pad(leading, (0, len(self.mean) - used))
        return self.mean + leading @ self.axes[:, :used].T
