"""What a classifier's patterns are: which samples share them, and how held-out samples fare on them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.compatibility import share_of
from mdl_tools.patterns import count_patterns, summarize_patterns
from multiview.encoded_run import EncodedRun

COMMON_SAMPLES, COMMON_SHARE = 100, 0.01  # a common pattern has as many training samples, or this share if it is fewer
LISTED_PATTERNS, LISTED_CLASSES, TYPICAL_SAMPLES = 20, 3, 3


@dataclass(frozen=True)
class CommonPatterns:
    """Estimates, on the held-out samples. An error is None where no sample is left for it."""

    least_count: float  # of training samples, from which a pattern is common
    share: float  # of the held-out samples that are on common patterns
    error: float | None  # on those
    error_elsewhere: float | None
    error_by_confidence: float | None  # the control: on as many samples, those that the head is most sure of
    unseen_share: float  # of the held-out samples, on patterns that no training sample has
    adjusted_mutual_information: float | None  # between the held-out samples' patterns and their labels


@dataclass(frozen=True)
class ListedPattern:
    dims: list[list[int]]  # the active ones, in each view
    count: int  # of its training samples
    classes: dict[str, float]  # the commonest among those, with their shares
    typical: list[int | str]  # the names of those whose spectra lie nearest to their mean
    held_out: int  # how many held-out samples have it
    error: float | None  # on those, as an estimate


def common_patterns(run: EncodedRun) -> CommonPatterns | None:
    """None where no held-out sample is new to the model."""
    if not run.splits.has_new:
        return None
    least_count = min(COMMON_SAMPLES, COMMON_SHARE * len(run.fitted))
    is_common, is_wrong = run.test_pattern_counts >= least_count, run.test_is_wrong
    surest = run.test_verdicts.confidence.cpu().argsort(descending=True, stable=True)[: int(is_common.sum())]
    held_out = summarize_patterns(count_patterns(run.test_spiking.flatten(1)), run.test.labels)
    return CommonPatterns(
        least_count=least_count,
        share=share_of(is_common),
        error=_error(is_wrong[is_common]),
        error_elsewhere=_error(is_wrong[~is_common]),
        error_by_confidence=_error(is_wrong[surest]),
        unseen_share=run.unseen_share,
        adjusted_mutual_information=held_out.adjusted_mutual_information,
    )


def _error(is_wrong: Tensor) -> float | None:
    return share_of(is_wrong) if len(is_wrong) else None


def commonest_patterns(run: EncodedRun) -> tuple[list[ListedPattern], list[Tensor]]:
    """The list, and for each of its patterns the rows of `run.training_views` that are its typical samples."""
    patterns, labels, names = run.patterns, run.train.labels.cpu(), run.splits.training.samples.names
    of_test = patterns.find(run.test_spiking.flatten(1))
    listed, typical_rows = [], []
    for number in range(min(LISTED_PATTERNS, len(patterns))):
        members = (patterns.index == number).nonzero()[:, 0]
        counts, classes = labels[members].bincount().sort(descending=True, stable=True)
        shares = {run.model.classes[c]: int(n) / len(members) for c, n in zip(classes, counts, strict=True) if n}
        rows = run.fitted[_most_typical(run, members)]
        is_wrong = run.test_is_wrong[(of_test == number) & run.splits.has_new]
        pattern = ListedPattern(
            dims=[view.nonzero()[:, 0].tolist() for view in run.spiking[members[0]]],
            count=len(members),
            classes=dict(list(shares.items())[:LISTED_CLASSES]),
            typical=names[rows.numpy()].tolist(),
            held_out=len(is_wrong),
            error=_error(is_wrong),
        )
        listed.append(pattern)
        typical_rows.append(rows)
    return listed, typical_rows


def _most_typical(run: EncodedRun, members: Tensor) -> Tensor:
    """Of training samples with one pattern, those whose spectra lie nearest to their mean."""
    active = run.spiking[members[0]].flatten().nonzero()[:, 0]
    values = run.model.head.latent.spectra(run.train.mu.flatten(1)[members[:, None], active]).cpu()
    distances = torch.linalg.vector_norm(values - values.mean(0), dim=1)
    return members[distances.argsort(stable=True)[:TYPICAL_SAMPLES]]
