"""Fitting a codec's tables to training samples. No ε is needed: the tables serve every one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.precision import measuring
from spectrum_core.data import as_float
from spectrum_core.devices import full_precision
from spectrum_core.seeding import stream
from spectrum_vae.autoencoder import Autoencoder, transform_of
from spectrum_vae.base import BaseVAE
from spectrum_vae.box.model import SpectrumVAE
from spectrum_vae.codec.codec import Codec
from spectrum_vae.codec.latents import fit_latents, is_sparse_code
from spectrum_vae.codec.mixture import Mixture, cluster, mixture_of
from spectrum_vae.codec.networks import Networks
from spectrum_vae.codec.sharpener import rounded_at_random, train_sharpener
from spectrum_vae.codec.sparse import fit_moves
from spectrum_vae.codec.tables import Tables, named, part
from spectrum_vae.passes import evenly_spaced, in_batches, joined, subsample
from spectrum_vae.subspace import Frame, flat_batches, principal_frame, spread_of

AXES = 1024  # the principal axes that are kept, unless a model needs more
TURNED = 128  # each component has its own axes in the span of so many
MOST_COMPONENTS, SAMPLES_EACH = 64, 50  # with too few, any second mixture would seem to be a gain by the networks
MOST_VALUES = 2**26  # of the latents, or the images, that are held at once
SPARSE_SAMPLES = 2**15  # that a sparse autoencoder's tables are fitted to
SHARPENED_IMAGES, SHARPENED_SIDE = 4096, 12  # a sharpener needs so many training images, with sides of so many pixels
SYMMETRY_SAMPLES, SYMMETRY_AXES, SYMMETRY_SLACK = 8192, 16, 2
BATCH = 512


@dataclass(frozen=True)
class Fitting:
    """What the stages of a fit share. All of it is on the CPU."""

    samples: Tensor
    frame: Frame
    components: int

    @classmethod
    def of(cls, samples: Tensor, components: int | None = None, axes: int = AXES) -> "Fitting":
        samples = subsample(samples).to(torch.device("cpu"))
        components = components or max(1, min(MOST_COMPONENTS, len(samples) // SAMPLES_EACH))
        with torch.random.fork_rng(devices=[]):  # the axes of wide samples come from a random sketch
            torch.default_generator.manual_seed(0)
            return cls(samples, principal_frame(samples).leading(max(AXES, axes)), components)

    def _coordinates(self, samples: Tensor, mirrored: bool = False) -> Tensor:
        batches = (as_float(x.flip(-1) if mirrored else x).float().flatten(1) for x in in_batches(samples, BATCH))
        return joined(((x - self.frame.mean) @ self.frame.axes for x in batches), len(samples))

    def _is_symmetric(self) -> bool:
        """Whether these are images whose mirror images could pass for more of them, as photographs can and digits not.

        The mirror images of half of them must match the other half's second moments about as well as that half does.
        """
        some = evenly_spaced(self.samples, SYMMETRY_SAMPLES)
        if some.ndim < 4 or len(some) < SYMMETRY_SAMPLES // 8:
            return False
        own, mirrored = (self._coordinates(some, mirrored)[:, :SYMMETRY_AXES] for mirrored in (False, True))
        deviations = own.std(0)
        some_rows, other_rows = torch.randperm(len(own), generator=stream("halves")).chunk(2)
        halves = (half / deviations for half in (own[some_rows], own[other_rows], mirrored[other_rows]))
        first, second, second_mirrored = (half.T @ half / len(half) for half in halves)
        return bool((second_mirrored - first).norm() < SYMMETRY_SLACK * (second - first).norm())

    def plain(self) -> Tables:
        """The tables of the codec with no network. Its first component is PCA, which is the best at a large ε."""
        coordinates = self._coordinates(self.samples)
        if self._is_symmetric():
            coordinates = torch.cat([coordinates, self._coordinates(self.samples, mirrored=True)])
        labels = cluster(coordinates, self.components)
        parts = [mixture_of(coordinates, torch.zeros_like(labels), TURNED)]
        if labels.any():
            parts.append(mixture_of(coordinates, labels, TURNED))
        mean = self.frame.mean.view(self.samples.shape[1:])
        return {"mean": mean, "axes": self.frame.axes.contiguous(), **named("plain", Mixture.of_all(parts))}

    def through(self, networks: Networks, may_be_sparse: bool = True) -> Tables:
        """The tables of the latents, and of the residuals that the decoder leaves. None for a dead decoder."""
        latent_dim = networks.encode(next(flat_batches(self.samples[:2], 2))).shape[1]
        samples = evenly_spaced(self.samples, max(2, MOST_VALUES // latent_dim))
        latents = joined((networks.encode(x.float()) for x in flat_batches(samples, BATCH)), len(samples))
        if may_be_sparse and is_sparse_code(latents, networks.decode):
            return self._sparse(networks)
        fitted = fit_latents(latents, networks.decode, self.components)
        pairs = zip(flat_batches(samples, BATCH), latents.split(BATCH), strict=True)
        residuals = joined(((x.float() - networks.decode(z)) @ self.frame.axes for x, z in pairs), len(samples))
        require(residuals.isfinite().all(), "the decoder gives NaN or infinity for some training samples")
        if fitted is None:
            return {}
        layout, mixture, patterns, labels = fitted
        residual = mixture_of(residuals, labels, TURNED)
        return {
            **named("layout", layout),
            **named("latent", mixture),
            "patterns": patterns,
            **named("residual", residual),
        }

    def _sparse(self, networks: Networks) -> Tables:
        """The tables of a sparse autoencoder's latents, and a codec with no network for its residuals."""
        samples = evenly_spaced(self.samples, SPARSE_SAMPLES)
        moves, residuals = fit_moves(networks, samples, spread_of(samples).radius)
        leftover = Fitting.of(residuals, self.components).plain()
        return named("sparse", moves) | {f"leftover.{name}": tensor for name, tensor in leftover.items()}

    def sharpener(self, tables: Tables) -> Tables:
        """Trained on what the plain components make of the samples. None unless those are many images."""
        shape = self.samples.shape[1:]
        if len(shape) < 3 or min(shape[1:]) < SHARPENED_SIDE or len(self.samples) < SHARPENED_IMAGES:
            return {}
        samples = evenly_spaced(self.samples, MOST_VALUES // math.prod(shape))
        images = joined((x.float() for x in flat_batches(samples, BATCH)), len(samples))
        mixture, coordinates = Mixture(**part("plain", tables)), self._coordinates(images)
        radius = float((images - self.frame.mean).square().sum(1).mean().sqrt())
        if not radius:
            return {}
        labels = mixture.bits(coordinates, (radius / 30) ** 2).argmin(1)
        rounded, lengths = rounded_at_random(mixture.coordinates(coordinates, labels), radius)
        decoded = torch.addmm(self.frame.mean, mixture.points(rounded, labels), self.frame.axes.T)
        sharpener = train_sharpener(decoded.unflatten(1, shape), lengths, images.unflatten(1, shape), radius)
        return {f"sharpener.{name}": tensor for name, tensor in sharpener.state_dict().items()}


def fit_to_model(model: Autoencoder, samples: Tensor, sharpens: bool = False) -> Codec:
    """A codec through a model's networks. It keeps at least as many axes as the model does."""
    transform = transform_of(model)
    networks = Networks.of(model, tuple(samples.shape[1:]))
    with measuring(), full_precision():
        fitting = Fitting.of(samples, axes=transform.axes.shape[1] if transform else AXES)
        tables = fitting.plain()
        if has_networks(model):
            tables |= fitting.through(networks, may_be_sparse=not isinstance(model, BaseVAE))
        if sharpens:
            tables |= fitting.sharpener(tables)
    return Codec(tables, networks, model.fingerprint())


def has_networks(model: Autoencoder) -> bool:
    """The box model has none, unless its decoder has a convolutional path."""
    return not isinstance(model, SpectrumVAE) or model.architecture.conv
