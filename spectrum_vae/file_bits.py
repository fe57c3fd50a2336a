"""The bits of a real file of held-out samples, with a model's networks and without them."""

import math

import numpy as np
import torch

from mdl_tools.observer import Observer
from spectrum_core.data import Dataset, Split
from spectrum_core.seeding import stream
from spectrum_vae.autoencoder import Autoencoder
from spectrum_vae.codec import Codec, Compressed, compress
from spectrum_vae.codec.fitting import fit_to_model, has_networks
from spectrum_vae.codec.networks import Networks
from spectrum_vae.results import FileEstimate
from spectrum_vae.subspace import flat_batches

LEAST_SAMPLES, MOST_SAMPLES, MOST_VALUES = 64, 2048, 2**21  # that a report codes
NORMAL_95 = 1.96
BATCH = 256


def seeded_part(split: Split, most: int) -> Split:
    """At most so many of the samples, in their order. Their number alone decides which."""
    if len(split) <= most:
        return split
    return split[torch.randperm(len(split), generator=stream("coded samples"))[:most].sort().values]


def interval_around(mean: float, per_sample: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the mean over new samples, by the normal approximation. One sample gives none."""
    count = len(per_sample)
    half = NORMAL_95 * float(per_sample.std(ddof=1)) / math.sqrt(count) if count > 1 else math.inf
    return mean - half, mean + half


def codec_for(model: Autoencoder, training: Split) -> Codec:
    """The model's own, or else one that is fitted now."""
    return Codec.of(model) or fit_to_model(model, training.samples)


def estimate_file(model: Autoencoder, dataset: Dataset, epsilon: float, observer: Observer) -> FileEstimate:
    """Of a file that holds all the held-out samples. Where they are many, only a seeded part is coded."""
    codec, held_out = codec_for(model, dataset.train), dataset.held_out
    size = math.prod(held_out.samples.shape[1:])
    some = seeded_part(held_out, max(LEAST_SAMPLES, min(MOST_SAMPLES, MOST_VALUES // size)))
    on_own, on_unsharpened, on_plain, on_pca = observer.parts(3, 3 * codec.has_sharpener, 2, 1)

    def bits_each(coded: Compressed) -> float:
        overhead = 8 * len(coded.data) - coded.sample_bits.sum()
        return float(coded.sample_bits.mean() + overhead / len(held_out))

    own = plain = compress(codec, some, epsilon, observer=on_own)
    unsharpened = None
    if codec.has_sharpener:
        unsharpened = bits_each(compress(codec.without_sharpener(), some, epsilon, observer=on_unsharpened))
    if codec.has_latents or codec.has_sharpener:
        plain = compress(codec.without_networks(), some, epsilon, observer=on_plain)
    return FileEstimate(
        samples=len(some),
        bits=bits_each(own),
        interval=interval_around(bits_each(own), own.sample_bits),
        without_networks=bits_each(plain),
        saved_interval=interval_around(bits_each(plain) - bits_each(own), plain.sample_bits - own.sample_bits),
        without_sharpener=unsharpened,
        pca=bits_each(compress(codec.pca(), some, epsilon, observer=on_pca)),
        own_error=_own_error(codec.networks, some) if codec.networks and has_networks(model) else None,
        dead_decoder=has_networks(model) and not codec.has_latents,
        parts=own.parts,
    )


@torch.no_grad()
def _own_error(networks: Networks, split: Split) -> float:
    errors = [(networks.decode(networks.encode(x)) - x).norm(dim=1) for x in flat_batches(split.samples, BATCH)]
    return float(torch.cat(errors).mean())
