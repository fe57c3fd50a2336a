"""The entropy code of a sparse autoencoder: each sample as a pattern, its values, and a residual.

    x̂ = decoder(ẑ) + the residual, which a mixture of its own codes to within ε

A latent's *move* is its value times the length of its direction in the decoder. One step serves all the moves in a
file: a shorter move is left out, and the others are rounded to it. The pattern is coded as independent gates, each at
its rate in training. Every sample goes through the networks, so the file can be longer than the control's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mdl_tools.observer import SILENT, Observer
from spectrum_core.data import as_float
from spectrum_core.data.lazy import spread_over
from spectrum_vae.codec import entropy
from spectrum_vae.codec.codec import Codec, CodecSpace
from spectrum_vae.codec.entropy import Scales, Section
from spectrum_vae.codec.fidelity import Fidelity
from spectrum_vae.codec.lattice import BATCH, Lattice
from spectrum_vae.codec.networks import Networks
from spectrum_vae.codec.tables import part
from spectrum_vae.results import SparseParts
from spectrum_vae.subspace import flat_batches, quarter_octaves

STEPS = 32  # that a file can take. They fall by half an octave, from twice the samples' RMS distance from their mean
UNIFORM = 12**0.5  # a step, in deviations of its rounding error
FITTED_STEPS = 1, 2, 4  # in usual steps: the residuals that the mixture is fitted to have each of these in turn
UNSEEN = 0.5  # is added to each latent's count, so that one which training never saw has a code


@dataclass(frozen=True)
class Moves:
    """What training saw of each latent's moves, among those that each step keeps."""

    lengths: Tensor  # [STEPS], of the steps
    usual: Tensor  # the step whose rounding error is about the decoder's own error, in each value
    gains: Tensor  # [d]: the move of a latent of 1
    rates: Tensor  # [STEPS, d]: the share of samples that keep it
    centres: Tensor  # [STEPS, d]: its mean move
    scales: Tensor  # whole numbers [STEPS, d]: 2 log₂(σ / step), for the deviation σ of its moves


def fit_moves(networks: Networks, samples: Tensor, radius: float) -> tuple[Moves, Tensor]:
    """The tables, and residuals [N, D] such as files will have. It is one pass, and keeps no latents."""
    first = as_float(samples[spread_over(len(samples), BATCH)]).flatten(1).float()
    latents = networks.encode(first)
    gains, size = _gains(networks, latents), latents.shape[1]
    lengths = 2 * radius * 2 ** (-torch.arange(STEPS) / 2)
    own_error = (first - networks.decode(latents)).square().mean().sqrt()
    usual = (lengths > UNIFORM * own_error).sum().clamp(max=STEPS - 1)

    # Row g holds the count, the sum and the sum of squares of the moves that step g is the coarsest to keep.
    sums = torch.zeros(STEPS + 1, size, 3, dtype=torch.float64)
    residuals = torch.empty(len(samples), first.shape[1])
    for number, (x, residual) in enumerate(zip(flat_batches(samples, BATCH), residuals.split(BATCH), strict=True)):
        latents = networks.encode(x.float())
        rows, dims = latents.nonzero(as_tuple=True)
        moves = latents[rows, dims] * gains[dims]
        coarsest = STEPS - torch.bucketize(moves.abs(), lengths.flip(0), right=True)
        sums.index_put_((coarsest, dims), moves.double()[:, None] ** torch.arange(3), accumulate=True)
        turns = torch.tensor(FITTED_STEPS)[(number * BATCH + rows) % len(FITTED_STEPS)]
        length = lengths[usual] * turns
        latents[rows, dims] = torch.where(moves.abs() >= length, (moves / length).round() * length / gains[dims], 0)
        residual.copy_(x - networks.decode(latents))

    kept = sums.cumsum(0)[:STEPS]
    pooled = kept.sum(1, keepdim=True)
    smoothed = kept + pooled / pooled[..., :1].clamp(min=1)  # as by one more move, like those of all the latents
    centres, squares = (smoothed[..., 1:] / smoothed[..., :1].clamp(min=1)).unbind(2)
    scales = quarter_octaves((squares - centres.square()) / lengths[:, None].square()) // 2
    rates = (kept[..., 0] + UNSEEN) / (len(samples) + 2 * UNSEEN)
    return Moves(lengths, usual, gains, rates.float(), centres.float(), scales.short()), residuals


def _gains(networks: Networks, latents: Tensor) -> Tensor:
    """The decoder is affine. Each probe is as large as the latents are, so that the bias does not drown it."""
    dims, probe = torch.arange(latents.shape[1]), latents.abs().max()
    origin = networks.decode(torch.zeros_like(latents[:1]))
    gains = torch.empty(len(dims))
    for some in dims.split(BATCH):
        gains[some] = (networks.decode(probe * (dims == some[:, None])) - origin).norm(dim=1) / probe
    return gains


class SparseLattice:
    """Writes and reads the sections: the step, the patterns, the values, and those of the residuals' `Lattice`."""

    def __init__(self, codec: Codec, fidelity: Fidelity) -> None:
        assert codec.networks
        self.networks, self.moves = codec.networks, Moves(**part("sparse", codec.tables))
        self.residuals = Lattice(CodecSpace(Codec(part("leftover", codec.tables))), fidelity, linear=False)
        self.gate = entropy.range_coder().model.Bernoulli(perfect=False)

    def encode(self, samples: Tensor, limits: Tensor, observer: Observer) -> tuple[list[Section], SparseParts]:
        """The step is the one that codes a batch of the samples in fewer bits than its two neighbours do."""
        rows = spread_over(len(samples), BATCH)
        some = as_float(samples[rows]).flatten(1)
        moves = self._moves_of(some)

        @cache
        def bits_at(step: int) -> float:
            return sum(section.bits.sum() for section in self._write(step, [moves], some, limits[rows], SILENT)[0])

        step = int(self.moves.usual)
        while (best := min(step, max(step - 1, 0), min(step + 1, STEPS - 1), key=bits_at)) != step:
            step = best
        return self._write(step, map(self._moves_of, flat_batches(samples, BATCH)), samples, limits, observer)

    def _moves_of(self, x: Tensor) -> Tensor:
        return self.networks.encode(x.cpu().float()) * self.moves.gains

    def _write(
        self, step: int, batches: Iterable[Tensor], samples: Tensor, limits: Tensor, observer: Observer
    ) -> tuple[list[Section], SparseParts]:
        """`batches` are the samples' moves [BATCH, d]. Only the active ones are held."""
        encoder, length, rates = entropy.range_coder().queue.RangeEncoder(), self.moves.lengths[step], self._rates(step)
        found, values = [], []
        for number, moves in enumerate(batches):
            is_kept = moves.abs() >= length
            encoder.encode(is_kept.int().numpy().ravel(), self.gate, np.tile(rates, len(moves)))
            rows, dims = is_kept.nonzero(as_tuple=True)
            found.append(torch.stack([number * BATCH + rows, dims]))
            values.append(((moves[rows, dims] - self.moves.centres[step, dims]) / length).round())
        places, cells = torch.cat(found, 1), torch.cat(values).clamp(-(2**31), 2**31).long()

        def by_sample(bits: np.ndarray) -> np.ndarray:
            return np.bincount(places[0].numpy(), bits, len(samples))

        pattern_bits = by_sample(np.log2((1 - rates) / rates)[places[1].numpy()]) - np.log2(1 - rates).sum()
        patterns = Section(bytes([step]) + encoder.get_compressed().astype("<u4").tobytes(), pattern_bits)
        data, value_bits = entropy.encode_table([entropy.compact(cells.numpy()[:, None])], self._scales(step, places))
        residuals = self.residuals.encode(samples, limits, observer, self._decoded(step, places, cells, len(samples)))
        totals = pattern_bits.sum(), value_bits.sum(), sum(section.bits.sum() for section in residuals), len(cells)
        parts = SparseParts(*(float(total) / len(samples) for total in totals))
        return [patterns, Section(data, by_sample(value_bits)), *residuals], parts

    def decode(self, sections: Iterator[bytes], count: int, observer: Observer) -> Tensor:
        """The output [N, D], on the CPU."""
        data = next(sections)
        step, words = data[0], np.frombuffer(data, "<u4", offset=1).astype(np.uint32)
        decoder, rates, found = entropy.range_coder().queue.RangeDecoder(words), self._rates(step), []
        for batch in torch.arange(count).split(BATCH):
            is_kept = torch.from_numpy(decoder.decode(self.gate, np.tile(rates, len(batch))))
            rows, dims = is_kept.view(len(batch), -1).nonzero(as_tuple=True)
            found.append(torch.stack([batch[rows], dims]))
        places = torch.cat(found, 1)
        cells = torch.from_numpy(entropy.decode_table(next(sections), self._scales(step, places)).sum(1))
        return self.residuals.decode(sections, count, observer, self._decoded(step, places, cells, count))

    def _rates(self, step: int) -> np.ndarray:
        return self.moves.rates[step].double().numpy()

    def _scales(self, step: int, places: Tensor) -> Scales:
        return Scales.even(places.shape[1], 1)._replace(rows=self.moves.scales[step, places[1]].long().numpy())

    def _decoded(self, step: int, places: Tensor, cells: Tensor, count: int) -> Iterator[Tensor]:
        """What the decoder makes of each batch. `places` [2, n] are the sample and the latent of each cell."""
        sizes = (places[0] // BATCH).bincount(minlength=-(-count // BATCH)).tolist()
        batches = zip(torch.arange(count).split(BATCH), places.split(sizes, 1), cells.split(sizes), strict=True)
        for batch, (rows, dims), own in batches:
            moves = self.moves.centres[step, dims] + own.double() * self.moves.lengths[step]
            latents = moves.new_zeros(len(batch), len(self.moves.gains))
            latents[rows - batch[0], dims] = moves / self.moves.gains[dims]
            yield self.networks.decode(latents, exact=True)
