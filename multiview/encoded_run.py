"""A trained classifier's latents on the samples that it is measured on, and the numbers that come from them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from mdl_tools.compatibility import share_of
from mdl_tools.errors import require_positive
from mdl_tools.observer import SILENT, Observer
from mdl_tools.patterns import Patterns, count_patterns
from multiview import limits
from multiview.bounds import Bounds, Encoded, latent_mdl, matched_pool, measure_bounds, why_inapplicable
from multiview.classifier import Classifier
from multiview.draws import Seeds
from multiview.mdl import MDL
from multiview.seen_patterns import times_seen
from multiview.task import with_label_noise
from multiview.views import views_as_tested
from spectrum_core.data import Split
from spectrum_core.matching.copies import Identified
from spectrum_core.matching.held_out import Splits, validation_copies
from spectrum_core.matching.schema import Role, Rows


@dataclass(frozen=True)
class Accuracy:
    train: float
    test: float
    validation: float | None


class EncodedRun:
    """`train` and `test` are the latents of the samples that trained the model, and of the held-out ones."""

    def __init__(self, model: Classifier, splits: Splits, rows: Rows, observer: Observer = SILENT) -> None:
        self.model, self.splits, self.rows = model, splits, rows
        values = (len(splits.training) + len(splits.held_out)) * len(model.shapes) * model.config.latent_dim
        limits.require_values(values, "the latents (N·K·d)", "measure a part of the data", limits.MAX_LATENT_VALUES)
        on_train, on_test = observer.parts(1, 1)

        has_trained = rows.have(splits.training.places, Role.TRAINED)
        is_new_validation = ~has_trained & ~validation_copies(splits.training, rows, len(model.classes))
        self.fitted, aside = has_trained.nonzero()[:, 0], is_new_validation.nonzero()[:, 0]
        seeds, self.test_seeds = Seeds.of(splits.training, rows), Seeds.of(splits.held_out, rows)
        self.training_views = self._views(splits.training, self._labels_as_trained())
        whole = Encoded.of(model, self.training_views, on_train)
        validation = self._accuracy(whole[aside], seeds[aside]) if len(aside) else None
        self.train = whole.narrowed(self.fitted)
        self.test = Encoded.of(model, self._views(splits.held_out, splits.held_out.samples.required_labels), on_test)
        self.test_verdicts = model.head.verdicts(self.test.mu, self.test.sigma, self.test.present, self.test_seeds)
        self.test_is_wrong = (self.test_verdicts.labels != self.test.labels).cpu()
        test = share_of(~self.test_is_wrong) if splits.has_new else math.nan
        self.accuracy = Accuracy(self._accuracy(self.train, seeds[self.fitted]), test, validation)

    def _labels_as_trained(self) -> Tensor:
        """With --label-noise, the same ones are wrong as were in training."""
        rows, used, config = self.rows, self.rows.used, self.model.config
        assert rows.labels is not None
        fitted = rows.have(used, Role.TRAINED).nonzero()[:, 0]
        labels = with_label_noise(
            rows.labels[used].long(), fitted, len(self.model.classes), config.label_noise, config.seed
        )
        return labels[torch.searchsorted(used, self.splits.training.places)]

    def _views(self, samples: Identified, labels: Tensor) -> Split:
        labelled = Split(samples.samples.views, labels, present=samples.samples.present)
        on_device = labelled.to(self.model.head.weight.device)
        return views_as_tested(on_device, self.model.config, Seeds.of(samples, self.rows))

    def _accuracy(self, latents: Encoded, seeds: Seeds) -> float:
        (predicted,) = self.model.head.likeliest_labels(latents.mu, latents.sigma, [latents.present], seeds)
        return share_of(predicted == latents.labels)

    def accuracy_with_copies(self) -> float | None:
        """Over the held-out samples and the copies together. None where there are no copies."""
        copied = self.splits.copied
        if not len(copied) or copied.samples.labels is None:
            return None
        latents = Encoded.of(self.model, self._views(copied, copied.samples.labels))
        of_copies = self._accuracy(latents, Seeds.of(copied, self.rows))
        if not self.splits.has_new:
            return of_copies
        return fmean([of_copies, self.accuracy.test], [len(copied), len(self.test.labels)])

    @cached_property
    def spiking(self) -> Tensor:
        """bool [N, K, d], on the CPU: which dimensions of μ spike, for each sample that trained."""
        return self.model.head.latent.spiking(self.train.mu)

    @cached_property
    def test_spiking(self) -> Tensor:
        return self.model.head.latent.spiking(self.test.mu)

    @cached_property
    def patterns(self) -> Patterns:
        """The joint patterns of the samples that trained."""
        return count_patterns(self.spiking.flatten(1))

    @cached_property
    def test_pattern_counts(self) -> Tensor:
        """[N]: for each held-out sample, how many of the samples that trained have its pattern."""
        return times_seen(self.patterns, self.test_spiking)

    @property
    def unseen_share(self) -> float:
        """The share of the held-out samples on patterns that training never saw. It needs no labels."""
        return share_of(self.test_pattern_counts == 0)

    @property
    def latent_norm(self) -> float:
        """The mean of ‖μ‖ over the samples that trained."""
        return float(self.train.mu.flatten(1).norm(dim=1).mean())

    @property
    def view_names(self) -> list[str]:
        return list(self.model.config.view_names or [name or "data" for name in self.splits.dataset.view_names])

    def mdl_and_bounds(self, components: int, observer: Observer = SILENT) -> tuple[MDL, Bounds]:
        """`components` is M, in the prior that is fitted for the MDL."""
        model, (fitting, bounding) = self.model, observer.parts(1, 1)
        pool = matched_pool(self.train, self.test)
        withheld = why_inapplicable(model, self.train.labels, self.test.labels)
        if not self.splits.has_new:
            withheld = "no held-out sample is new to the model"
        mdl = latent_mdl(model, pool, components, fitting)
        bounds = measure_bounds(model, pool, mdl, components, len(self.test.labels), bounding, withheld)
        bounding.advance(1, 1, {})
        if not self.splits.has_new:
            trivial = replace(bounds.predicted_class, held_out_error=math.nan)
            bounds = replace(bounds, held_out_error=math.nan, gap=math.nan, predicted_class=trivial)
        return mdl, bounds


def require_prior_fits(model: Classifier, components: int) -> None:
    require_positive(components=components)
    limits.require_at_most(limits.MAX_COMPONENTS, components=components)
    if model.config.head == "latents":
        values = len(model.classes) * len(model.shapes) * components * model.config.latent_dim
        limits.require_values(values, "the fitted prior (C·K·M·d)", "lower --components", limits.MAX_FITTED_VALUES)
