"""The codec: fitted tables, and the networks that they were fitted to.

A component is either plain, or goes through the networks. With A the principal axes, a sample decodes to

    plain                   mean + A (centre + rotation · v)
    through the networks    decoder(centre + synthesis · u) + A (centre + rotation · v)

where u and v are whole numbers of one step. Each sample takes the component that passes in the fewest bits.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from spectrum_vae.autoencoder import Autoencoder, placement, shape_of
from spectrum_vae.codec.basis import projected
from spectrum_vae.codec.latents import Layout
from spectrum_vae.codec.mixture import Mixture, widened
from spectrum_vae.codec.networks import Networks
from spectrum_vae.codec.rounding import Candidates
from spectrum_vae.codec.sharpener import Sharpener
from spectrum_vae.codec.tables import Tables, digest_of, only, part, restored

# The likeliest components that are tried on a sample: so many plain ones, and so many through the networks.
CANDIDATES, CANDIDATES_IF_WIDE = (3, 2), (2, 1)
WIDE = 1024  # values in a sample. Past that, a try is dear, and gains a smaller share of the bits
SELDOM, RETRY = 0.15, 8  # networks that win under this share of wide samples are tried on two batches in so many
NOISE = 0.01  # of ε²: about the variance under which an axis is not coded
NO_SPREAD = -1000  # of the columns that a plain component does not have


@dataclass(frozen=True, repr=False, eq=False)
class Codec:
    """What `compress` and `decompress` need for the entropy code."""

    tables: Tables
    networks: Networks | None = None
    decoder_fingerprint: bytes = b""
    given_shape: tuple[int, ...] | None = None  # of a sample as the user has it, where that is not `shape`

    @classmethod
    def of(cls, model: Autoencoder) -> "Codec | None":
        """The one that was fitted when the model's training ended. None if there is none, or the model has changed."""
        record, shape = getattr(model, "stored_codec", None), shape_of(model)
        tables = record and restored(record, model.fingerprint())
        return cls(tables, Networks.of(model, shape), model.fingerprint()) if tables and shape else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tables["mean"].shape)

    @property
    def has_latents(self) -> bool:
        return "patterns" in self.tables or self.is_sparse

    @property
    def is_sparse(self) -> bool:
        """Whether it writes a sparse autoencoder's code, which `sparse.py` describes."""
        return "sparse.gains" in self.tables

    @property
    def has_sharpener(self) -> bool:
        return "sharpener.radius" in self.tables

    @property
    def weight_bytes(self) -> int:
        """Of the networks that it runs."""
        own = self.networks.weight_bytes if self.networks and self.has_latents else 0
        return own + sum(tensor.nbytes for tensor in only(self.tables, "sharpener").values())

    @property
    def table_bytes(self) -> int:
        return sum(tensor.nbytes for name, tensor in self.tables.items() if not name.startswith("sharpener."))

    def without_sharpener(self) -> "Codec":
        return replace(self, tables={k: tensor for k, tensor in self.tables.items() if not k.startswith("sharpener.")})

    def without_networks(self) -> "Codec":
        """The control: the same plain components, and the same rounding."""
        return replace(self, tables=only(self.tables, "mean", "axes", "plain"))

    def without_mixture(self) -> "Codec":
        """Of the plain components only the first is left, which is PCA."""
        first = {name: tensor[:1] for name, tensor in only(self.tables, "plain").items()}
        return replace(self, tables=self.tables | first)

    def pca(self) -> "Codec":
        return self.without_networks().without_mixture()

    def fingerprint(self) -> bytes:
        return digest_of(self.tables, self.decoder_fingerprint)

    def __repr__(self) -> str:
        through = len(self.tables.get("patterns", ()))
        if self.is_sparse:
            return f"Codec(of a sparse autoencoder with {len(self.tables['sparse.gains']):,} latents)"
        return f"Codec({len(self.tables['plain.centres'])} plain components, {through} through the networks)"


class CodecSpace:
    """A codec's `Space`, on its decoder's device. The plain components come first."""

    def __init__(self, codec: Codec) -> None:
        device = placement(codec.networks.decoder)[0] if codec.networks else torch.device("cpu")
        tables = {
            name: tensor.to(device, torch.float64 if tensor.is_floating_point() else None)
            for name, tensor in codec.tables.items()
        }
        self.mean, self.axes = tables["mean"].flatten(), tables["axes"]
        self.plain = Mixture(**part("plain", tables))
        self.networks = codec.networks if codec.has_latents else None
        spreads = self.plain.spreads
        if self.networks:
            self.layout, self.patterns = Layout(**part("layout", tables)), tables["patterns"]
            self.latent, self.residual = Mixture(**part("latent", tables)), Mixture(**part("residual", tables))
            self.width = self.latent.centres.shape[1]
            spreads = torch.nn.functional.pad(spreads, (0, self.width), value=NO_SPREAD)
            spreads = torch.cat([spreads, torch.cat([self.latent.spreads, self.residual.spreads], 1)])
        self.spreads: np.ndarray = spreads.cpu().numpy()
        self.sharpener, self.batches = None, 0
        if codec.has_sharpener:
            with torch.random.fork_rng(devices=[]):  # the layers draw a start, which is thrown away
                self.sharpener = Sharpener(codec.shape)
            self.sharpener.load_state_dict(part("sharpener", codec.tables))
            self.sharpener.to(device).requires_grad_(False)

    def candidates(self, x: Tensor, epsilon: float, prices: Tensor) -> Candidates:
        noise, first = NOISE * epsilon**2, len(self.plain)
        plain_count, network_count = CANDIDATES_IF_WIDE if x.shape[1] > WIDE else CANDIDATES
        points, missed = projected(x - self.mean, self.axes)
        components, rows = _likeliest(self.plain.bits(points, noise) + prices[:, :first], plain_count)
        coordinates = widened(self.plain.coordinates(points[rows], components), self.spreads.shape[1])
        plain = Candidates(components, coordinates, missed[rows])
        if not self.networks or self._rests(x, prices):
            return plain

        latents = self.networks.encode(x)
        patterns = self.layout.patterns(latents)
        values = self.layout.values(latents, patterns)
        decoded = self.networks.decode(self.layout.latents(values, patterns))
        points, missed = projected(x - decoded.nan_to_num(0, 0, 0), self.axes)
        bits = self.latent.bits(values, noise) + prices[:, first:]
        components, rows = _likeliest(bits.where(self.patterns == patterns[:, None], math.inf), network_count)
        # A pattern with fewer components than are tried gets its best one again.
        components = components.where(self.patterns[components] == patterns[rows], components[rows])
        parts = self.latent.coordinates(values[rows], components), self.residual.coordinates(points[rows], components)
        through = Candidates(first + components, torch.cat(parts, 1), missed[rows])
        return Candidates(*map(torch.cat, zip(plain, through, strict=True)))

    def _rests(self, x: Tensor, prices: Tensor) -> bool:
        """Whether to spare this batch the networks: on wide samples, those that seldom win get only a few batches."""
        self.batches += 1
        share = float((2 ** -prices.amax(0)[len(self.plain) :]).sum())
        return x.shape[1] > WIDE and share < SELDOM and self.batches % RETRY not in (1, 2)

    def join(self, components: Tensor, leading: Tensor, lengths: Tensor, exact: bool) -> Tensor:
        flat, through = self.mean.repeat(len(leading), 1), components >= len(self.plain)
        self._add(flat, ~through, self.plain, leading[~through, : self.axes.shape[1]], components[~through])
        if self.networks and through.any():
            own, coordinates = components[through] - len(self.plain), leading[through]
            values = self.latent.points(coordinates[:, : self.width], own)
            flat[through] = self.networks.decode(self.layout.latents(values, self.patterns[own]), exact)
            self._add(flat, through, self.residual, coordinates[:, self.width :], own)
        return self.sharpener.sharpened(flat, lengths) if self.sharpener else flat

    def _add(self, flat: Tensor, rows: Tensor, mixture: Mixture, leading: Tensor, components: Tensor) -> None:
        points = mixture.points(leading, components)
        flat.index_add_(0, rows.nonzero()[:, 0], points @ self.axes[:, : points.shape[1]].T)


def _likeliest(bits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The components with the fewest bits [N, K], each sample's best first; and the sample of each."""
    components = bits.topk(min(count, bits.shape[1]), largest=False).indices
    return components.T.flatten(), torch.arange(len(bits), device=bits.device).repeat(components.shape[1])
