"""The box's objective: the certified bits of one box, and a hinge on the samples that it misses.

With an orthonormal basis, a box of half-ranges h is certified by any levels with
Σ (h_k / Q_k)² < t². A dimension with Q_k = 1 costs no bits, yet still absorbs error, so the best
boxes have many such dimensions.
"""

import torch
from torch import Tensor, nn

from spectrum_vae.options import VAEConfig
from spectrum_vae.paths import ConvNorm, ConvPath
from spectrum_vae.penalties import certified_bits, gate_penalty
from spectrum_vae.rotation import mixed_octaves, orthonormalize, rotated
from spectrum_vae.spiking import from_unit

START_SAMPLES, START_SPREADS = 8192, 2  # the box starts at this many RMS coordinates of so many samples


class BoxFit(nn.Module):
    """A basis inside the frame, and a box in that basis: the frame's axes times `rotation`, and centre ± half-range."""

    def __init__(self, coordinates: Tensor, latent_dim: int, config: VAEConfig) -> None:
        super().__init__()
        self.config = config
        self.path: ConvPath | None = None
        self.path_norm: ConvNorm | None = None
        rotation = mixed_octaves(coordinates.shape[1], latent_dim)
        self.rotation = nn.Parameter(rotation.to(coordinates.device))
        spread = (coordinates[:START_SAMPLES] @ self.rotation.detach()).square().mean(0).sqrt()
        # The small terms give a range to an axis along which no sample varies.
        self.log_half_range = nn.Parameter((START_SPREADS * spread + 1e-6 * spread.max() + 1e-12).log())
        self.centre = nn.Parameter(torch.zeros_like(spread))

    def rotate(self, coordinates: Tensor) -> Tensor:
        return rotated(coordinates, self.rotation)

    def orthonormalize(self) -> None:
        orthonormalize(self.rotation)

    def squared_errors(self, coordinates: Tensor, missed: Tensor, centred: Tensor | None, axes: Tensor) -> Tensor:
        """‖y - c‖² + ‖what the basis misses‖², where c is a sample's coefficients y, clipped to the box.

        The samples come from `Frame.split`. Only a convolutional path needs their pixels, `centred`.
        """
        y, half_range = self.rotate(coordinates), self.log_half_range.exp()
        c = y.clamp(self.centre - half_range, self.centre + half_range)
        if self.path is not None and centred is not None:
            image = self.path(c)  # it counts only outside the basis's span: take what is left, less its part inside
            missed = (centred - image).square().sum(1) - (y - self.rotate(image @ axes)).square().sum(1)
        elif y.shape != coordinates.shape:  # the basis spans only a part of the frame
            missed = missed + (coordinates - y @ self.rotation.T).square().sum(1)
        return missed + (y - c).square().sum(1)

    def bits(self, tolerance: float, whole: bool) -> Tensor:
        """With w_k = (h_k / t)² (1 + L²), where L bounds the path's slope: its deviation adds in squares."""
        weights = (self.log_half_range.exp() / tolerance) ** 2
        if self.path_norm is not None:
            weights = weights * (1 + self.path_norm(self.path) ** 2)
        return certified_bits(weights, whole)

    def gate_penalty(self, coordinates: Tensor) -> Tensor:
        unit = (self.rotate(coordinates) - self.centre) / self.log_half_range.exp()
        return gate_penalty(from_unit(unit, self.config.threshold, self.config.bound), self.config)
