"""The plots of a VAE's page, in order, with their captions."""

import math
from functools import partial

from spectrum_core.pages import Plot, upper
from spectrum_vae.evidence import Evidence
from spectrum_vae.page import curves, patterns
from spectrum_vae.results import VAEResult

PORTRAITS_A_PLOT = 18  # as many as fit a printed page

PORTRAITS = (
    "What each pattern is, with its share of the training samples and its certified bits. Typical samples are those "
    "nearest to its mean, and the hardest have the largest errors. A walk decodes the pattern's mean spectrum while "
    "one dimension crosses the range that its samples use. A draw is Gaussian, around a few neighbouring spectra."
)
REMAINDER = " The remainder's patterns are orange, and have an R in place of the P."
CLASSES = (
    "The classes of each pattern's training samples. Each column sums to 100. Patterns that are not nested are sorted "
    "by their commonest class, which alone makes a faint diagonal."
)
MAP = (
    "Each pattern is a dot at the first two principal coordinates of its mean sample, which is drawn beside it. Each "
    "axis is stretched to fit. A larger dot has more samples. An arrow leads from a pattern to the smallest that "
    "contain all its dimensions."
)
FREQUENCIES = "How often each pattern occurs, commonest first, and what its grid costs."
SAMPLES = "Training samples, what their spectra decode to, and the same after rounding to the certified grids."
BITS = (
    "This model at other ε, with its weights and its encoder as they are. The bits are upper bounds where it is "
    "compatible, and bound nothing elsewhere. The held-out shares are estimates, with 95% intervals."
)
TRAINING = "Training, by epoch. A dotted line marks a new phase. These bits are the loss's own, and no certificate."


def plots(report: VAEResult, evidence: Evidence) -> list[Plot]:
    are_images = evidence.profiles is None
    found = _portraits(report, evidence) if are_images else []
    if evidence.by_class is not None:
        caption = CLASSES + _which(len(evidence.by_class), evidence)
        found.append(Plot("classes", caption, partial(patterns.class_table, evidence)))
    if are_images and len(evidence.patterns) > 1:
        caption = MAP + _which(patterns.MAPPED, evidence)
        found.append(Plot("map", caption, partial(patterns.pattern_map, evidence)))
    found.append(Plot("frequencies", FREQUENCIES, partial(patterns.shares_and_bits, report, evidence)))
    if are_images:
        found.append(Plot("samples", SAMPLES, partial(patterns.reconstructions, evidence)))
    if report.held_out.samples and report.bits.certified is not None:
        found.append(Plot("bits", BITS, partial(curves.across_epsilon, report, evidence)))
    if any(name not in curves.NOT_CURVES for row in evidence.history for name in row):
        found.append(Plot("training", TRAINING, partial(curves.training_curves, evidence.history)))
    return found


def _which(shown: int, evidence: Evidence) -> str:
    count = len(evidence.patterns)
    return f" Only {shown} of the {count:,} patterns are shown." if shown < count else ""


def _portraits(report: VAEResult, evidence: Evidence) -> list[Plot]:
    order = patterns.display_order(evidence, evidence.portraits)
    each = math.ceil(len(order) / math.ceil(len(order) / PORTRAITS_A_PLOT))
    caption = PORTRAITS + _which(len(order), evidence)
    if any(evidence.remainder):
        caption += REMAINDER
    found = []
    for number, start in enumerate(range(0, len(order), each)):
        rows = order[start : start + each]
        bits = [f"{upper(report.grids[row].bits)} bits" if report.grids else "" for row in rows]
        draw = partial(patterns.portraits, evidence, rows, bits)
        found.append(Plot(f"patterns-{number + 1}", "More patterns, in the same way." if number else caption, draw))
    return found
