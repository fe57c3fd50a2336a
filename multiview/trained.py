"""A trained classifier: loading it, measuring it, and applying it to samples."""

import functools
import os
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from mdl_tools.errors import InputError, require
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import Patterns, count_patterns
from multiview.classifier import ENCODING_BATCH, Classifier
from multiview.config import MultiviewConfig
from multiview.draws import Seeds
from multiview.encoded_run import Accuracy, EncodedRun, require_prior_fits
from multiview.given import Encoders, for_each_view, restore
from multiview.measurement import ClassifierReport, report_on
from multiview.record import ClassifierRun, record_of
from multiview.seen_patterns import restored_patterns, times_seen
from multiview.views import views_as_tested
from spectrum_core.checkpoint import Checkpoint, load_checkpoint
from spectrum_core.data import Data
from spectrum_core.devices import full_precision
from spectrum_core.factories import first_that_fits
from spectrum_core.known_data import Selection, SplitName
from spectrum_core.matching.copies import Identified
from spectrum_core.matching.schema import Role
from spectrum_core.trained import MeasureOptions, SampleTable, TrainedModel


class TrainedClassifier(TrainedModel):
    """All that it gives comes from the same views and the same draws. Its one network is `encoder`."""

    kind = "classifier"
    model: Classifier

    def _restored(self, **networks: Any) -> Classifier:
        return from_checkpoint(self.checkpoint, networks.get("encoder"))

    def encoded_run(self, data: Data | None = None, observer: Observer = SILENT) -> EncodedRun:
        """Its latents on the samples that trained it, and on those of `data` that it never saw."""
        splits = self.data.splits(data)
        return EncodedRun(self.model, splits, self.data.rows, observer)

    def accuracy(self, data: Data | None = None) -> Accuracy:
        """The accuracies of `measure`, without the rest of its work."""
        return self.encoded_run(data).accuracy

    @full_precision()
    def measure(
        self, data: Data | None = None, options: MeasureOptions | None = None, observer: Observer = SILENT
    ) -> ClassifierReport:
        options = options or MeasureOptions()
        p0, (encoding, reporting) = self.criteria(options).p0, observer.parts(1, 3)
        require_prior_fits(self.model, options.components)
        run = self.encoded_run(data, encoding)
        return report_on(run, self.path, self.checkpoint.history, p0, options.components, reporting)

    @full_precision()
    def record(self, data: Data | None = None, options: MeasureOptions | None = None) -> ClassifierRun:
        options = options or MeasureOptions()
        if options.bounds:
            require_prior_fits(self.model, options.components)
        return record_of(
            self.encoded_run(data), self.path, self.checkpoint, options.components if options.bounds else None
        )

    def predict(self, data: Data, split: SplitName | None = None, observer: Observer = SILENT) -> SampleTable:
        """Each sample's likeliest `label`, its `pattern_count` in training, and the `probabilities` of all classes."""
        selection, head, classes = self.data.select(data, split), self.model.head, self.model.classes
        mu, sigma, present = self._latents(selection.rows, observer)
        probabilities = head.mean_probabilities(mu, sigma, present, self._seeds(selection.rows)).float().cpu()
        columns: dict[str, Any] = {"label": np.array(classes)[probabilities.argmax(1).numpy()]}
        try:
            columns["pattern_count"] = times_seen(self._training_patterns(selection), head.latent.spiking(mu))
        except InputError as error:
            if self.data.stated is not None:
                raise
            note = f"`pattern_count` is left out, since this checkpoint does not hold its patterns, and {error}."
            selection = replace(selection, notes=(*selection.notes, note))
        return replace(SampleTable.of(selection, columns | {"probabilities": probabilities}), classes=classes)

    def _training_patterns(self, selection: Selection) -> Patterns:
        """An unfinished or merged checkpoint does not hold them, nor does one of an earlier release."""
        if self.checkpoint.patterns:
            return restored_patterns(self.checkpoint.patterns, self.model.head.in_features)
        training, _ = self.data.training(selection.of, least_share=1)
        return self._patterns_of(training, self.spectra(training))

    def _patterns_of(self, training: Identified, spectra: Tensor) -> Patterns:
        return count_patterns((spectra > 0)[self.data.rows.have(training.places, Role.TRAINED)])

    def _seeds(self, rows: Identified) -> Seeds:
        return Seeds.of(rows, self.data.schema.rows)

    def probabilities(self, rows: Identified, observer: Observer = SILENT) -> Tensor:
        """[N, C], on the CPU."""
        return self.model.head.mean_probabilities(*self._latents(rows, observer), self._seeds(rows)).float().cpu()

    def spectra(self, rows: Identified, observer: Observer = SILENT) -> Tensor:
        """[N, Kd] is spike(μ), view after view, and 0 for an absent one."""
        mu = self._latents(rows, observer)[0]
        for batch in mu.split(ENCODING_BATCH):  # in place, since `spike` makes several copies of what it is given
            batch.copy_(self.model.head.latent.spectra(batch))
        return mu.flatten(1).cpu()

    def _latents(self, rows: Identified, observer: Observer) -> tuple[Tensor, Tensor, Tensor | None]:
        """μ, σ and `present`, on the model's device."""
        model = self.model
        views = views_as_tested(rows.samples.to(self.device), model.config, self._seeds(rows))
        return *model.finite(*model.encode_unchecked(views.views, observer, views.present)), views.present

    def _encoded(self, selection: Selection, training: Identified | None, observer: Observer) -> dict[str, Tensor]:
        """`pattern` is the joint one of all views."""
        on_samples, on_training = observer.parts(1, 1)
        columns = {"spectra": self.spectra(selection.rows, on_samples)}
        if training is not None:
            is_the_same = selection.rows.places.equal(training.places)
            seen = columns["spectra"] if is_the_same else self.spectra(training, on_training)
            columns["pattern"] = self._patterns_of(training, seen).find(columns["spectra"])
        if selection.is_training_split:
            columns["trained_on"] = self.data.rows.have(selection.rows.places, Role.TRAINED)
        observer.advance(1, 1, {})
        return columns

    @property
    def is_pretrained(self) -> bool:
        config = self.model.config
        return super().is_pretrained or (config.encoder == "resnet18" and config.weights != "random")

    def distortion_notes(self) -> list[str]:
        config, draw = self.model.config, "each sample draws its own distortion"
        if config.shared_distortion:
            draw = "with --shared-distortion all samples have one affine distortion, and no other is certified"
        note = f"The true error is on the views {config.views}, as `measure` draws them: {draw}."
        return [note] if config.views else []


def load(path: str | os.PathLike[str], *, encoders: Encoders | None = None) -> Classifier:
    """The classifier in a checkpoint, on the CPU and in eval mode.

    Arguments:
        encoders: Your own, if it was trained with them, in any form that `train` takes. Their weights do not matter.
            Of several factories with commas between them, the one that it was trained with is taken.
    """
    return from_checkpoint(load_checkpoint(path, "classifier"), encoders)


def measure(
    path: str | os.PathLike[str],
    data: Data | None = None,
    *,
    p0: float = 0.99,
    components: int = 5,
    device: str | None = None,
    observer: Observer | None = None,
    encoders: Encoders | None = None,
    training_data: Data | None = None,
) -> ClassifierReport:
    """Measure a classifier's accuracy, patterns, MDL and generalization bounds.

    Arguments:
        path: A checkpoint, or a run's folder.
        data: A path, or data in any form that `train` takes. Its samples that the model never saw are the test set.
            By default, the data that it was trained on.
        p0: P₀, for the dominant ratio.
        components: M, in the prior that is fitted for the MDL.
        device: By default, a GPU where there is one.
        observer: Hears of the progress.
        encoders: Your own, if it was trained with them. See `load`.
        training_data: The model's training data, if `data` does not hold it and it is no longer where it was.
    """
    trained = TrainedClassifier(path, training_data=training_data, device=device, encoder=encoders)
    return trained.measure(data, MeasureOptions(p0=p0, components=components), observer or SILENT)


def from_checkpoint(checkpoint: Checkpoint, encoders: Encoders | None = None) -> Classifier:
    """As `load`."""
    return first_that_fits(functools.partial(_restored, checkpoint), encoders)


def _restored(checkpoint: Checkpoint, encoders: Encoders | None) -> Classifier:
    given = for_each_view(encoders, len(checkpoint.architecture["shapes"]))
    is_own = [f"encoders.{k}.probe" in checkpoint.weights for k in range(len(given))]
    require(any(is_own) or encoders is None, "this model was trained with built-in encoders; leave out `encoders`")
    for k, own in enumerate(is_own):
        require(
            given[k] is not None or not own,
            f"view {k + 1} of this model has your own encoder, and a checkpoint holds its weights but no code; "
            "give --encoder MODULE:FACTORY, or from Python pass the module as `encoders`",
        )
    chosen = [encoder if own else None for encoder, own in zip(given, is_own, strict=True)]
    model = Classifier(MultiviewConfig.from_values(checkpoint.config), **checkpoint.architecture, encoders=chosen)
    restore(model, checkpoint.weights)
    model.schema = checkpoint.schema
    return model.eval()
