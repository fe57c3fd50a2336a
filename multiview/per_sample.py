"""A classifier's spectra and probabilities for each sample, from the views and the draws that `measure` takes."""

import torch
from torch import Tensor

from mdl_tools.observer import Observer
from mdl_tools.patterns import count_patterns
from multiview.absence import present_at
from multiview.classifier import ENCODING_BATCH, Classifier
from multiview.views import drawn_views
from spectrum_core.data import Split
from spectrum_core.data.selection import Selection
from spectrum_vae.spiking import spike


def encode_samples(model: Classifier, selection: Selection, observer: Observer) -> dict[str, Tensor]:
    """`spectra` [N, Kd] is spike(μ), view after view, and 0 for an absent one.

    `pattern` is the joint one, and needs the training split.
    """
    on_samples, on_training = observer.parts(1, 1)
    spectra = _spectra(model, selection.samples, selection.is_training_split, on_samples)
    columns = {"spectra": spectra}
    if selection.training is not None:
        seen = spectra if selection.is_training_split else _spectra(model, selection.training, True, on_training)
        fitted, _ = _fitted_and_aside(model, selection.training)
        columns["pattern"] = count_patterns((seen > 0)[fitted]).find(spectra)
        if selection.is_training_split:
            columns["trained_on"] = torch.isin(torch.arange(len(spectra)), fitted)
    observer.advance(1, 1, {})
    return columns


def predict_samples(model: Classifier, selection: Selection, observer: Observer) -> Tensor:
    """Class probabilities [N, C]. As in `measure`, the validation samples have draws of their own."""
    mu, sigma, present = _latents(model, selection.samples, selection.is_training_split, observer)
    groups = _fitted_and_aside(model, selection.samples) if selection.is_training_split else [torch.arange(len(mu))]
    probabilities = torch.empty(len(mu), len(model.classes))
    for rows in groups:
        probabilities[rows] = model.mean_probabilities(mu[rows], sigma[rows], present_at(present, rows)).to(
            probabilities
        )
    return probabilities


def _fitted_and_aside(model: Classifier, training: Split) -> tuple[Tensor, Tensor]:
    return training.divide(model.config.validation, model.config.seed)


def _latents(
    model: Classifier, samples: Split, is_training_split: bool, observer: Observer
) -> tuple[Tensor, Tensor, Tensor | None]:
    """μ, σ and `present`, on the model's device."""
    samples = samples.to(model.head.weight.device)
    views = drawn_views(samples, model.config, "train" if is_training_split else "test")
    return *model.finite(*model.encode_unchecked(views, observer, samples.present)), samples.present


def _spectra(model: Classifier, samples: Split, is_training_split: bool, observer: Observer) -> Tensor:
    mu, _, _ = _latents(model, samples, is_training_split, observer)
    for batch in mu.split(ENCODING_BATCH):  # in place, since `spike` makes several copies of what it is given
        batch.copy_(spike(batch, model.config.threshold, model.config.bound))
    return mu.flatten(1).cpu()
