"""One run of a benchmark: train, and score at each missing rate. Only its figures are kept, in a small file."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from multiview.absence import thinned
from multiview.attention import attend
from multiview.bounds import Encoded
from multiview.classifier import Classifier
from multiview.config import MultiviewConfig
from multiview.training import train_in_memory
from spectrum_core.data import Dataset, Split
from spectrum_core.files import replacing
from spectrum_core.options import settings_of
from spectrum_core.seeding import stream
from spectrum_studies.real_views.protocol import MISSING_DRAWS, MISSING_RATES


@dataclass(frozen=True)
class Outcome:
    accuracies: list[float]  # on the held-out samples, at each of the missing rates
    distinct_components: float | None  # for each class and view
    attention_bits: float | None  # `Attention.information_bits`, as a mean over the views


def divided(dataset: Dataset, share: float, seed: int) -> Dataset:
    """The training samples alone, with `share` of each class held out."""
    kept, aside = dataset.train.divide(share, seed)
    return replace(dataset, train=dataset.train[kept], test=dataset.train[aside])


def drawn_cells(samples: Split, rate: float, *key: object) -> Tensor:
    """[N, K]: the views that are left once each is dropped with the chance `rate`. Every sample keeps one."""
    return thinned(samples.take(torch.arange(len(samples))).present, rate, stream("missing", *key))


def with_missing_training(dataset: Dataset, rate: float, seed: int) -> Dataset:
    present = drawn_cells(dataset.train, rate, "train", seed)
    views = [view.clone() for view in dataset.train.views]
    for view, has_it in zip(views, present.unbind(1), strict=True):
        view[~has_it] = 0
    return replace(dataset, train=Split(tuple(views), dataset.train.labels, present=present))


def held_out_cells(samples: Split, seed: int) -> list[Tensor]:
    """The draws at each missing rate, one rate after another."""
    return [drawn_cells(samples, rate, "held out", seed, n) for rate in MISSING_RATES for n in range(MISSING_DRAWS)]


def outcome_of(config: MultiviewConfig, dataset: Dataset, folder: Path) -> Outcome:
    """A run that `folder` has, with the same settings on the same samples, is not trained again."""
    identity = settings_of(config), dataset.train.fingerprint(), dataset.held_out.fingerprint()
    path = folder / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.json"
    if path.exists():
        return Outcome(**json.loads(path.read_bytes()))
    outcome = _scored(train_in_memory(config, dataset), dataset, config.seed)
    with replacing(path) as file:
        file.write(json.dumps(asdict(outcome)).encode())
    return outcome


def _scored(model: Classifier, dataset: Dataset, seed: int) -> Outcome:
    held_out = _encoded(model, dataset.held_out)
    choices = [cells.to(held_out.mu.device) for cells in held_out_cells(dataset.held_out, seed)]
    is_right = torch.stack(model.likeliest_labels(held_out.mu, held_out.sigma, choices)) == held_out.labels
    accuracies = is_right.cpu().view(len(MISSING_RATES), -1).double().mean(1).tolist()

    distinct, bits = model.regularizer.distinct_components(), None
    if distinct is not None and (attended := attend(model, _encoded(model, dataset.train))):
        summaries = [attended.summary(k) for k in range(len(model.shapes))]
        bits = fmean(summary.information_bits for summary in summaries if summary)
    return Outcome(accuracies, distinct, bits)


def _encoded(model: Classifier, samples: Split) -> Encoded:
    """It refuses the latents of a run that has diverged."""
    samples = samples.to(model.head.weight.device)
    mu, sigma = model.finite(*model.encode_unchecked(samples.views, present=samples.present))
    return Encoded(mu, sigma, samples.required_labels, samples.present)
