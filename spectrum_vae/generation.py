"""New spectra within one pattern's box, where the decoder is certified: drawn at random, or blended from two."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mdl_tools.errors import require, require_positive
from mdl_tools.intervals import as_tensor, ends_at, plain_ends, require_inside
from spectrum_vae.autoencoder import Autoencoder, evaluating, masks_of, placement
from spectrum_vae.inputs import Values, as_spectra
from spectrum_vae.reconstruction import BATCH, decode

NEIGHBOURS = 12  # few enough to be of one type even in a mixed pattern, and enough that a draw copies none of them


def sample_spectra(
    model: Autoencoder,
    pattern: Sequence[int] | Values,
    count: int,
    spectra: Values | None = None,
    *,
    neighbours: int = NEIGHBOURS,
    seed: int = 0,
) -> Tensor:
    """Draw spectra [count, d] in one pattern's box. `model.decoder` turns them into samples.

    Without `spectra`, the draws are uniform in the box, of which real samples fill only a small part. With them, a
    draw picks one that has this pattern, and takes the n whose decoded samples lie nearest to its own. It is Gaussian,
    with the mean z̄ and the covariance of those n,

        z = z̄ + Σ_i g_i (z_i - z̄) / √n,    g_i ~ N(0, 1),

    and is then clipped to the box.

    Arguments:
        pattern: A bool mask [d], such as `z > 0` of one spectrum, or the spiking dimensions, as in `report.grids`.
        spectra: [N, d], such as `model.encode(x)`. Those of other patterns are left out.
        neighbours: n. As many as there are spectra give one Gaussian for the whole pattern.
    """
    require_positive(count=count, neighbours=neighbours)
    given = None if spectra is None else as_spectra(spectra, _latent_dim(model)).detach().cpu()
    mask = _as_mask(pattern, _latent_dim(model) if given is None else given.shape[1])
    _require_known(model, mask[None])
    low, high = box_of(model, mask)
    generator = torch.Generator().manual_seed(seed)
    if given is None:
        draws = low + (high - low) * torch.rand(count, len(mask), generator=generator)
    else:
        members = given[((given > 0) == mask).all(1)].float()
        require(len(members), f"none of the {len(given):,} spectra has this pattern; give some that do, or none")
        _require_spectra(model, members)
        draws = _local_gaussians(model, members, count, min(neighbours, len(members)), generator)
    return draws.clamp(low, high).to(*placement(model.decoder))


def _local_gaussians(
    model: Autoencoder, members: Tensor, count: int, neighbours: int, generator: torch.Generator
) -> Tensor:
    # Distances between spectra would mislead: every dimension spans [a, b], however little it moves the output.
    with evaluating(model):
        decoded = torch.cat([decode(model.decoder, batch).cpu() for batch in members.split(BATCH)])
    decoded -= decoded.mean(0)  # or `cdist` would lose samples that lie far from 0 to rounding
    draws = []
    for picked in torch.randint(len(members), (count,), generator=generator).split(BATCH):
        nearest = torch.cdist(decoded[picked], decoded).topk(neighbours, largest=False).indices
        gains = torch.randn(nearest.shape, generator=generator) / math.sqrt(neighbours)
        # The formula, as weights on the members that sum to 1.
        weights = 1 / neighbours + gains - gains.mean(1, keepdim=True)
        draws.append(torch.zeros(len(picked), len(members)).scatter_(1, nearest, weights) @ members)
    return torch.cat(draws)


def blend_spectra(
    model: Autoencoder, first: Values, second: Values, weight: float | Sequence[float] | Values = 0.5
) -> Tensor:
    """(1 - w)·z + w·z′, as spectra [N, d]. A box is convex, so the blend stays in it.

    Spectra of two patterns are refused: their blend has values between 0 and a, and lies in no box.

    Arguments:
        first, second: One spectrum [d], or [N, d].
        weight: w, from 0 to 1: one number, or N. Two spectra and several weights give a path between the two.
    """
    latent_dim = _latent_dim(model)
    z, other = (as_spectra(torch.atleast_2d(as_tensor(v, "the spectra")), latent_dim) for v in (first, second))
    w = as_tensor(weight, "weight").reshape(-1, 1).to(z)  # type: ignore[arg-type]
    require(((w >= 0) & (w <= 1)).all(), "each weight must be from 0 to 1, or the blend may leave the box")
    require(
        z.shape[1] == other.shape[1] and len({len(z), len(other), len(w)} - {1}) <= 1,
        f"cannot blend spectra {list(z.shape)} and {list(other.shape)} with {len(w)} weights",
    )
    other = other.to(z)
    for spectra in (z, other):
        _require_spectra(model, spectra.detach().cpu())
    differing = ((z > 0) != (other > 0)).sum(1)
    require(
        not differing.any(),
        f"the spectra at row {int(differing.argmax())} have two patterns, which differ in {int(differing.max())} "
        "dimensions; a blend is a spectrum only within one pattern",
    )
    _require_known(model, z.cpu() > 0)
    # Rounding could put a blend a hair outside its ends, and so outside the box.
    return torch.lerp(z, other, w).clamp(z.minimum(other), z.maximum(other)).to(*placement(model.decoder))


def box_of(model: Autoencoder, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The two corners [d] of a pattern's box: a and b on the pattern, and 0 elsewhere."""
    low, high = (ends_at(plain_ends(ends), range(len(mask))).float() for ends in (model.threshold, model.bound))
    return low * mask, high * mask


def _latent_dim(model: Autoencoder) -> int | None:
    return getattr(model, "latent_dim", None)


def _as_mask(pattern: Sequence[int] | Values, latent_dim: int | None) -> Tensor:
    given = as_tensor(pattern, "pattern").cpu()
    wanted = "a pattern is a bool mask [d], or a list of dimensions"
    require(given.ndim == 1 and not (len(given) and given.is_floating_point()), f"{wanted}; of a spectrum, give z > 0")
    if given.dtype == torch.bool:
        require(latent_dim in (None, len(given)), f"the mask has {len(given)} dimensions, and the latent {latent_dim}")
        return given
    require(latent_dim, "the model does not state its latent_dim; give the pattern as a bool mask, or give spectra")
    assert latent_dim
    require(((given >= 0) & (given < latent_dim)).all(), f"{wanted} from 0 to {latent_dim - 1}")
    return torch.isin(torch.arange(latent_dim), given)


def _require_known(model: Autoencoder, masks: Tensor) -> None:
    known = masks_of(model)
    if known is not None:
        found = all((known == mask).all(1).any() for mask in masks.unique(dim=0))
        require(found, "the model never gives this pattern; `model.masks` holds those that it does")


def _require_spectra(model: Autoencoder, spectra: Tensor) -> None:
    """Each value must be 0, or lie in [a, b]."""
    spiking = spectra != 0
    dims = spiking.any(0).nonzero()[:, 0].tolist()
    least, most = spectra.where(spiking, math.inf).amin(0), spectra.where(spiking, -math.inf).amax(0)
    require_inside(least[dims], most[dims], dims, plain_ends(model.threshold), plain_ends(model.bound))
