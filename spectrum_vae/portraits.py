"""What each pattern is: its samples, the dimensions along which they vary, and new samples drawn from it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spectrum_core.data import as_float
from spectrum_vae.autoencoder import Autoencoder
from spectrum_vae.generation import box_of, sample_spectra
from spectrum_vae.passes import in_batches
from spectrum_vae.reconstruction import BATCH, decode

SHOWN = 5  # samples of each sort, and steps of a walk
WALKS = 2
WALK_RANGE = 0.02, 0.98  # the quantiles of a dimension's values between which a walk runs
STUDIED = 512  # at most this many of a pattern's samples, evenly spaced, give its typical ones, walks and draws


@dataclass(frozen=True)
class Portrait:
    """Each tensor holds samples of the data's own shape. A rare pattern has fewer than five typical ones."""

    typical: Tensor  # those nearest to the pattern's mean sample
    hardest: Tensor  # those with the largest errors
    walks: dict[int, Tensor]  # for each of the strongest dimensions, the mean spectrum with that one value varied
    draws: Tensor  # from `sample_spectra`


def mean_samples(samples: Tensor, index: Tensor, count: int) -> Tensor:
    """The mean sample of each of the first `count` patterns, where `index` [N] gives each sample's."""
    sums = torch.zeros(count + 1, *samples.shape[1:], dtype=torch.float64)
    rows = index.clamp(max=count)  # the last row takes all the others
    for batch, into in zip(in_batches(samples, BATCH), rows.split(BATCH), strict=True):
        sums.index_add_(0, into, as_float(batch).double())
    return (sums.movedim(0, -1) / rows.bincount(minlength=count + 1)).movedim(-1, 0)[:count].float()


def portray(
    model: Autoencoder, samples: Tensor, spectra: Tensor, errors: Tensor, members: Tensor, mean: Tensor
) -> Portrait:
    """The portrait of the pattern whose samples are at the rows `members`, and have this `mean`."""
    studied = members[torch.linspace(0, len(members) - 1, min(STUDIED, len(members))).long()]
    x, z = as_float(samples[studied]), spectra[studied].float()
    nearest = (x - mean).flatten(1).norm(dim=1).argsort()[:SHOWN]
    hardest = members[errors[members].argsort(descending=True)[:SHOWN]]

    def shown(some: Tensor) -> Tensor:
        return decode(model.decoder, some).cpu().float().unflatten(1, mean.shape)

    walks = {k: shown(_walk(z, k)) for k in _strongest_dims(model, z)}
    return Portrait(x[nearest], as_float(samples[hardest]), walks, shown(sample_spectra(model, z[0] > 0, SHOWN, z)))


def _strongest_dims(model: Autoencoder, spectra: Tensor) -> list[int]:
    """The dimensions in which a step of one standard deviation, from the mean spectrum, moves the output most."""
    centre, deviations = spectra.mean(0), spectra.std(0, correction=0)
    low, high = box_of(model, spectra[0] > 0)
    dims = (deviations > 0).nonzero()[:, 0]
    if not len(dims):
        return []
    inward = torch.where(high - centre > centre - low, deviations, -deviations)
    stepped = centre.repeat(len(dims), 1)
    stepped[torch.arange(len(dims)), dims] += inward[dims]
    start = decode(model.decoder, centre[None])
    moves = torch.cat([(decode(model.decoder, batch) - start).norm(dim=1).cpu() for batch in stepped.split(BATCH)])
    return dims[moves.argsort(descending=True)[:WALKS]].tolist()


def _walk(spectra: Tensor, dim: int) -> Tensor:
    path = spectra.mean(0).repeat(SHOWN, 1)
    first, last = spectra[:, dim].quantile(torch.tensor(WALK_RANGE)).tolist()
    path[:, dim] = torch.linspace(first, last, SHOWN)
    return path
