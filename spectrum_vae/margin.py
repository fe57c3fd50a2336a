"""The margin: how far inside ε/2 training pushes its samples, so that unseen ones fall within ε/2 too.

Errors and margins are in units of ε/2 here.
"""

import bisect
import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from spectrum_core.data import Split
from spectrum_vae.options import VAEConfig
from spectrum_vae.passes import evenly_spaced, in_batches, joined, statistic_rows, subsample
from spectrum_vae.subspace import BATCH, principal_frame

LOWEST = 0.6  # under this, a few outlying validation samples would set the bits of all
HIGHEST = 0.997  # a hinge leaves its samples a little past the margin, so it aims just inside ε/2
# The validation share is itself an estimate, and the fit that follows the search overfits a little more.
# So each rule aims this many standard errors above the coverage.
STANDARD_ERRORS, STEADY_STANDARD_ERRORS = 3, 4
SMOOTH_STANDARD_ERRORS = 2  # for a loss that many samples share, whose fit overfits no more than its search
TAIL = 10  # the steady rule fits a tail to this many times the share of samples that may miss
LEAST_TAIL = 3  # samples
FRAME_SAMPLES = 8192  # enough to rank samples by difficulty
SCALES = [2 ** (k / 128) for k in range(-128, 385)]  # on a box, from ½ to 8, at which models are compared
WEAK_VARIANCE = 0.01  # of the mean variance: added to each, so that an empty axis cannot decide a rank


class MarginRule(ABC):
    """Chooses the margin in a first phase of training, which trains on `fit_rows` alone.

    Where there are no `validation_rows`, that phase is left out.
    """

    standard_errors: float  # by which it aims above the coverage

    def __init__(self, fit_rows: Tensor, validation_rows: Tensor, coverage: float) -> None:
        self.fit_rows, self.validation_rows = fit_rows, validation_rows
        self.coverage, self.margin = coverage, HIGHEST

    @abstractmethod
    def aim(self) -> float:
        """The share of the validation samples that should be within ε/2."""

    @abstractmethod
    def reach(self, held_out: Tensor) -> float:
        """The error that this share of unseen samples stays within, judged by the validation errors."""

    def for_smooth_loss(self) -> Self:
        """A rule on the same samples that aims less far above the coverage."""
        rule = copy.copy(self)
        rule.standard_errors = SMOOTH_STANDARD_ERRORS
        return rule

    def least_scale(self, errors_at: Callable[[float], Tensor]) -> float | None:
        """The least factor on a model's boxes at which `reach` is within ε/2. None where no factor is enough.

        `errors_at(factor)` gives the validation samples' errors.
        """
        place = bisect.bisect_left(SCALES, True, key=lambda scale: self.reach(errors_at(scale)) <= 1)
        return SCALES[place] if place < len(SCALES) else None

    def after_epoch(self, errors: Tensor, searching: bool) -> dict[str, float]:
        """Lower the margin by as much as `reach` lies past ε/2, and return figures for the history.

        `errors` [N] are of all training samples. `searching` says whether the epoch held out `validation_rows`.
        """
        if not (searching and len(self.validation_rows)):
            return {}
        held_out = errors[self.validation_rows]
        fitted = errors[self.fit_rows].cpu().numpy()  # torch's quantile refuses more than 2²⁴ values
        if np.quantile(fitted, self.aim()) < 1:  # until then, a miss is not overfitting
            self.margin = min(max(self.margin + 1 - self.reach(held_out), LOWEST), HIGHEST)
        return {"validation_within": float((held_out <= 1).float().mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"margin": self.margin}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.margin = state["margin"]


class WorstValidation(MarginRule):
    """Follows an empirical quantile. For a high coverage and a small validation set, that is the worst sample."""

    standard_errors = STANDARD_ERRORS

    def aim(self) -> float:
        standard_error = math.sqrt(self.coverage * (1 - self.coverage) / len(self.validation_rows))
        return min(1.0, self.coverage + self.standard_errors * standard_error)

    def reach(self, held_out: Tensor) -> float:
        return float(held_out.quantile(self.aim()))


class SteadyTail(MarginRule):
    """Follows an exponential tail that is fitted to the worst validation errors, so that no one sample decides."""

    standard_errors = STEADY_STANDARD_ERRORS

    def aim(self) -> float:
        """1 - p, where p + z√(p/n) = 1 - coverage: the share that misses is z standard errors under the allowed."""
        half = self.standard_errors / math.sqrt(len(self.validation_rows)) / 2
        return 1 - (math.sqrt(half**2 + 1 - self.coverage) - half) ** 2

    def reach(self, held_out: Tensor) -> float:
        """start + excess · ln(k / np), for the k errors past `start` and their mean `excess` over it."""
        # A set of n samples tells nothing of events much rarer than 1/n, so at least one miss is allowed for.
        misses = max(1.0, (1 - self.aim()) * len(held_out))
        count = min(round(TAIL * misses), len(held_out) - 1)
        if count < LEAST_TAIL:
            return float(held_out.max())
        worst = held_out.topk(count + 1).values
        start, excess = float(worst[-1]), float((worst[:-1] - worst[-1]).mean())
        return start + excess * math.log(count / misses)


def difficulty_weights(variances: Tensor) -> Tensor:
    return (variances + WEAK_VARIANCE * variances.mean()).rsqrt()


def difficulty(samples: Tensor) -> Tensor:
    """Σ_k y_k² / σ_k over the principal axes, [N]. It foretells well which samples a box will find hard."""
    some = evenly_spaced(samples, FRAME_SAMPLES)
    with torch.random.fork_rng(devices=[]):  # wide samples get a randomized SVD
        torch.manual_seed(0)
        frame = principal_frame(some)
    weights = difficulty_weights(frame.split(some)[0].square().mean(0))
    found = ((frame.centred(batch) @ frame.axes).square() @ weights for batch in in_batches(samples, BATCH))
    return joined(found, len(samples))


def spread_by_difficulty(samples: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Rows to fit and rows to validate on. The latter are evenly spaced among the samples, ranked by difficulty.

    A random split holds more or fewer of the rare hard samples by luck, and the margin would follow that luck.
    This one uses no label, and not the run's seed. Of very many samples only a subsample is ranked, and the others
    follow it in a fixed random order: luck matters little among so many.
    """
    count = min(round(share * len(samples)), len(samples) - 1)
    aside = torch.zeros(len(samples), dtype=torch.bool, device=samples.device)
    if count:
        places = ((torch.arange(count, device=samples.device) + 0.5) * (len(samples) / count)).long()
        ranked, others = (rows.to(samples.device) for rows in statistic_rows(len(samples)))
        ranked = ranked[difficulty(subsample(samples)).argsort(descending=True, stable=True)]
        aside[torch.cat([ranked, others])[places]] = True
    return (~aside).nonzero()[:, 0], aside.nonzero()[:, 0]


def margin_rule(config: VAEConfig, split: Split, device: torch.device) -> MarginRule:
    if config.margin_rule == "worst":
        fit_rows, validation_rows = split.divide(config.validation, config.seed)
        return WorstValidation(fit_rows.to(device), validation_rows.to(device), config.coverage)
    return SteadyTail(*spread_by_difficulty(split.samples.to(device), config.validation), config.coverage)
