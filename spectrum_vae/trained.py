"""A trained Spectrum VAE: measuring it, and applying it to samples."""

import math
import os
from typing import Any

import torch
from torch import Tensor

from mdl_tools.criteria import Criteria
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import count_patterns
from spectrum_core.data import Data
from spectrum_core.factories import ModuleSource
from spectrum_core.known_data import Selection
from spectrum_core.matching.copies import Identified
from spectrum_core.trained import MeasureOptions, TrainedModel
from spectrum_vae.autoencoder import epsilon_for, evaluating
from spectrum_vae.base import BaseVAE
from spectrum_vae.evidence import Encoded
from spectrum_vae.families import from_checkpoint
from spectrum_vae.measurement import VAEReport, encoded, faithful_decoder, kinds_of, measure_autoencoder
from spectrum_vae.reconstruction import describe
from spectrum_vae.record import VAERun


class TrainedVAE(TrainedModel):
    """All that it gives for a sample comes by the steps that `measure` takes."""

    kind = "vae"
    model: BaseVAE

    def _restored(self, **networks: Any) -> BaseVAE:
        return from_checkpoint(self.checkpoint, **networks)

    def measure(
        self, data: Data | None = None, options: MeasureOptions | None = None, observer: Observer = SILENT
    ) -> VAEReport:
        return self._report(data, options or MeasureOptions(), observer, controls=True)

    def _report(self, data: Data | None, options: MeasureOptions, observer: Observer, controls: bool) -> VAEReport:
        epsilon, criteria = epsilon_for(self.model, options.epsilon), self.criteria(options)  # before any reading
        return measure_autoencoder(
            self.model,
            self.data.splits(data),
            epsilon=epsilon,
            criteria=criteria,
            evidence=options.evidence,
            observer=observer,
            name=self.path,
            history=self.checkpoint.history,
            controls=controls,
        )

    def record(self, data: Data | None = None, options: MeasureOptions | None = None) -> VAERun:
        report = self._report(data, options or MeasureOptions(), SILENT, controls=False)
        return VAERun.of(report, self.checkpoint.config["gates"])

    def spectra(self, rows: Identified, observer: Observer = SILENT) -> Tensor:
        return self._reconstructed(rows, observer).spectra

    def _reconstructed(self, rows: Identified, observer: Observer) -> Encoded:
        with evaluating(self.model):
            decoder = faithful_decoder(self.model, rows.samples.samples, self.model.epsilon)
            return encoded(self.model, decoder, rows.samples, observer)

    def _encoded(self, selection: Selection, training: Identified | None, observer: Observer) -> dict[str, Tensor]:
        """`bits` is log₂ |P_m| - log₂(N_m / N), with certified |P_m|. It is NaN for a new pattern, or with no proof."""
        epsilon, (on_samples, on_training, on_bits) = self.model.epsilon, observer.parts(1, 2, 2)
        found = self._reconstructed(selection.rows, on_samples)
        columns = {"spectra": found.spectra, "error": found.errors, "past_half_epsilon": found.errors > epsilon / 2}
        if (kinds := kinds_of(self.model, found.samples)) is not None:
            columns = {"kind": kinds} | columns
        if training is None:
            observer.note("`bits` is left out too: a pattern's code depends on how common it was in training.")
            return columns
        is_the_same = selection.rows.places.equal(training.places)
        patterns = count_patterns(found.spectra if is_the_same else self.spectra(training, on_training))
        rows = patterns.find(found.spectra)
        description = describe(self.model, patterns, epsilon, search=False, observer=on_bits)
        bits = torch.full((len(rows),), math.nan, dtype=torch.float64)
        if description.code_lengths is None:
            observer.note(f"`bits` is empty, since the decoder has no certificate: {description.refusal}.")
        else:
            bits[rows >= 0] = description.code_lengths[rows[rows >= 0]]
        return {"pattern": rows, "bits": bits} | columns


def measure(
    path: str | os.PathLike[str],
    data: Data | None = None,
    *,
    epsilon: float | None = None,
    criteria: Criteria | None = None,
    device: str | None = None,
    evidence: bool = False,
    observer: Observer | None = None,
    encoder: ModuleSource | None = None,
    decoder: ModuleSource | None = None,
    training_data: Data | None = None,
) -> VAEReport:
    """Measure a checkpoint, as `measure_autoencoder` does. What is not given is as it was in training.

    The samples of `data` that the model never saw are the held-out ones. If `data` does not hold the training samples
    too, and they have moved, give them as `training_data`. `encoder` and `decoder` are as for `load`.
    """
    trained = TrainedVAE(path, training_data=training_data, device=device, encoder=encoder, decoder=decoder)
    options = MeasureOptions(epsilon=epsilon, evidence=evidence, **(vars(criteria) if criteria else {}))
    return trained.measure(data, options, observer or SILENT)
