"""One of a benchmark's many small runs: trained in memory, tested with chosen views, and then dropped."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from multiview.attention import attend
from multiview.bounds import Encoded
from multiview.classifier import Classifier
from multiview.config import MultiviewConfig
from multiview.training import train_in_memory
from spectrum_core.data import Dataset, Split


class Tested(NamedTuple):
    is_right: Tensor  # bool [choices, N], on the held-out samples
    distinct_components: float | None  # for each class and view
    attention_bits: float | None  # `Attention.information_bits`, as a mean over the views


def train_and_test(config: MultiviewConfig, dataset: Dataset, choices: Sequence[Tensor]) -> Tested:
    """Each of `choices` is bool [N, K], and says which views of each held-out sample the classifier gets."""
    model = train_in_memory(config, dataset)
    held_out = _encoded(model, dataset.held_out)
    labels = model.head.likeliest_labels(
        held_out.mu, held_out.sigma, [cells.to(held_out.mu.device) for cells in choices]
    )
    distinct, bits = model.regularizer.distinct_components(), None
    if distinct is not None and (attended := attend(model, _encoded(model, dataset.train))):
        summaries = [attended.summary(k) for k in range(len(model.shapes))]
        bits = fmean(summary.information_bits for summary in summaries if summary)
    return Tested((torch.stack(labels) == held_out.labels).cpu(), distinct, bits)


def _encoded(model: Classifier, samples: Split) -> Encoded:
    """It refuses the latents of a run that has diverged."""
    latents = Encoded.of(model, samples.to(model.head.weight.device))
    model.finite(latents.mu, latents.sigma)
    return latents
