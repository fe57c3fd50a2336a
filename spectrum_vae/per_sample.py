"""A VAE's spectrum, pattern, error and bits for each sample, by the steps that `measure` takes."""

import math

import torch
from torch import Tensor

from mdl_tools.observer import Observer
from mdl_tools.patterns import count_patterns
from spectrum_core.data.selection import Selection
from spectrum_vae.autoencoder import Autoencoder, epsilon_for, evaluating
from spectrum_vae.measurement import encoded, faithful_decoder
from spectrum_vae.reconstruction import describe


def encode_samples(model: Autoencoder, selection: Selection, observer: Observer) -> dict[str, Tensor]:
    """`pattern` and `bits` need the training split.

    `bits` is log₂ |P_m| - log₂(N_m / N), with certified |P_m|. It is NaN for a new pattern, or without a certificate.
    """
    epsilon, training = epsilon_for(model, None), selection.training
    on_samples, on_training, on_bits = observer.parts(1, 2, 2)
    with evaluating(model):
        decoder = faithful_decoder(model, selection.samples.samples, epsilon)
        found = encoded(model, decoder, selection.samples, on_samples)
        columns = {"spectra": found.spectra, "error": found.errors, "past_half_epsilon": found.errors > epsilon / 2}
        if training is None:
            observer.note("`bits` is left out too: a pattern's code depends on how common it was in training.")
            return columns
        seen = found if selection.is_training_split else encoded(model, decoder, training, on_training)
    patterns = count_patterns(seen.spectra)
    rows = patterns.find(found.spectra)
    description = describe(model, patterns, epsilon, search=False, observer=on_bits)
    bits = torch.full((len(rows),), math.nan, dtype=torch.float64)
    if description.code_lengths is None:
        observer.note(f"`bits` is empty, since the decoder has no certificate: {description.refusal}.")
    else:
        bits[rows >= 0] = description.code_lengths[rows[rows >= 0]]
    return {"pattern": rows, "bits": bits} | columns
