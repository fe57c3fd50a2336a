"""A VAE's measurement, with the verdict first. Each printed bound is rounded outward, and so is still a bound."""

import math
from collections.abc import Sequence
from functools import partial

from spectrum_core.pages import Block, Plot, Table, Text, lower, number, upper
from spectrum_core.pages.pattern_rows import pattern_rows
from spectrum_vae.evidence import Evidence
from spectrum_vae.page import curves, plots
from spectrum_vae.page.patterns import short
from spectrum_vae.results import VAEResult

LISTED = 24  # patterns in the table
LISTED_CLASSES = 3  # for each of them
HAIR = 1e-9  # bits: the logarithms' own rounding, which must not print 2 bits as 2.01


def _upper_bits(bits: float | None) -> str:
    return upper(None if bits is None else bits - HAIR)


def _upper_digits(value: float, digits: int) -> str:
    """Rounded up to this many significant digits, with no zeros at the end and no commas, so it can be typed in."""
    if not 0 < value < math.inf:
        return f"{value:g}"
    rounded = upper(value, max(0, digits - 1 - math.floor(math.log10(value))))
    return f"{float(rounded.replace(',', '')):.15g}"


def ranking_blocks(reports: Sequence[VAEResult]) -> list[Block]:
    verdicts: list[Block] = []
    for epsilon in sorted({report.epsilon for report in reports}):
        eligible = [r for r in reports if r.epsilon == epsilon and r.compatible and r.bits.certified is not None]
        if eligible:
            best = (
                f"At ε = {epsilon:.15g} the best of these is {eligible[0].path}, with "
                f"{_upper_bits(eligible[0].bits.certified)} bits. "
                "That is an upper bound on the MDL, and not the minimum."
            )
            verdicts += [Text(best, strong=True), *_share_caution(eligible)]
    header = ["", "checkpoint", "ε", "compatible", "certified bits", "held out within ε/2", "held-out mean code"]
    rows = [
        [
            str(rank),
            report.path,
            f"{report.epsilon:g}",
            "yes" if report.compatible else "no",
            _upper_bits(report.bits.certified),
            f"{report.held_out.within_half_epsilon:.2%}",
            number(report.held_out.mean_code),
        ]
        for rank, report in enumerate(reports, 1)
    ]
    caption = (
        "Each model's held-out share, with its 95% interval, against its certified bits. "
        "A model beats another only if it lies to the left of it and no lower."
    )
    certified = any(report.bits.certified is not None and report.held_out.samples for report in reports)
    return [
        *(verdicts or [Text("None of these is compatible, with a certificate.", strong=True)]),
        Table("Ranking", header, rows),
        *([Plot("ranking", caption, partial(curves.across_models, reports))] if certified else []),
        Text(""),
    ]


def _share_caution(eligible: Sequence[VAEResult]) -> list[Block]:
    """A model saves bits by letting more unseen samples miss, so bits compare only at one held-out share."""
    by_share = sorted((report.held_out for report in eligible), key=lambda held_out: held_out.within_half_epsilon)
    least, most = by_share[0], by_share[-1]
    if least.within_half_epsilon == most.within_half_epsilon:
        return []
    text = (
        f"Their held-out shares within ε/2 differ, from {least.within_half_epsilon:.2%} to "
        f"{most.within_half_epsilon:.2%}, so their bits do not compare: a model saves bits by missing more samples."
    )
    if eligible[0].held_out.within_half_epsilon == most.within_half_epsilon:
        text += " The best has the highest share too."
    if least.intervals["within_half_epsilon"][1] >= most.intervals["within_half_epsilon"][0]:
        text += " The shares' 95% intervals overlap, so the difference may be chance."
    return [Text(text)]


def _verdict(report: VAEResult) -> list[Block]:
    start = f"{report.path} is {'' if report.compatible else 'NOT '}compatible at ε = {report.epsilon:.15g}"
    if report.compatible and report.bits.certified is None:
        return [Text(f"{start}, but has no certificate: {report.refusal}.", strong=True)]
    if report.compatible:
        claim = f"provably bring each of its {report.samples:,} training samples within ε"
        return [Text(f"{start}: {_upper_bits(report.bits.certified)} bits {claim}.", strong=True)]
    remedy = "No ε would pass: train on more samples, or with fewer patterns."
    if report.smallest_epsilon is not None:
        remedy = f"The smallest ε that would pass is {_upper_digits(report.smallest_epsilon, 4)}."
    return [
        Text(f"{start}, so the bits below are no description length.", strong=True),
        *(Text(f"Failed on {condition}.") for condition in report.failed_conditions),
        Text(remedy),
        *map(Text, report.remedies),
        *([Text(f"It has no certificate: {report.refusal}.")] if report.refusal else []),
    ]


def report_blocks(report: VAEResult) -> list[Block]:
    return [
        *_verdict(report),
        *map(Text, report.notes),
        _training_table(report),
        *([_held_out_table(report)] if report.held_out.samples else []),
        *([_pattern_table(report)] if report.grids else []),
        *(plots.plots(report, report.evidence) if report.evidence else []),
        Text(""),
    ]


def _has_remainder(report: VAEResult) -> bool:
    return bool(report.remainder.train or report.remainder.held_out)


def _training_table(report: VAEResult) -> Table:
    bits, error = report.bits, report.error
    least, error_kind = None if bits.lower is None else bits.lower + HAIR, "upper bound" if error.rounding else "exact"
    figures = [
        ["Certified bits", _upper_bits(bits.certified), "upper bound", "a sample, in a fixed-length code"],
        ["Estimated bits", number(bits.estimated), "estimate", "by a gradient search; no guarantee"],
        ["Lower bits", lower(least), "lower bound", "this model can do no better"],
        ["Mean code", _upper_bits(bits.mean_code), "upper bound", "bits, with shorter codes for common patterns"],
        ["Slack", number(report.slack, ".3f"), "estimate", "the certificate's caution; 1 is tight"],
        ["Mean error", _upper_digits(error.mean, 4), error_kind, "L2, over a whole sample"],
        ["Worst error", _upper_digits(error.max, 5), error_kind, f"must be at most ε/2 = {report.epsilon / 2:.15g}"],
        *pattern_rows(report.patterns),
    ]
    if _has_remainder(report):
        figures.append(["In the remainder", f"{report.remainder.train:.2%}", "exact", "samples that the kinds miss"])
    return Table(f"On {report.samples:,} training samples", ["figure", "value", "kind", "meaning"], figures)


def _held_out_table(report: VAEResult) -> Table:
    held_out = report.held_out
    names = {
        "within_half_epsilon": "Within ε/2",
        "known_pattern": "On a pattern seen in training",
        "within_epsilon_quantized": "Within ε on a certified grid",
    }
    rows = [
        [names[key], f"{getattr(held_out, key):.2%}", f"{lower(100 * low)}% to {upper(100 * high)}%"]
        for key, (low, high) in held_out.intervals.items()
    ]
    if _has_remainder(report):
        rows.append(["In the remainder", f"{report.remainder.held_out:.2%}", ""])
    if held_out.mean_code is not None:
        rows.append(["Mean code, of those within ε/2 on a known pattern", f"{held_out.mean_code:,.2f} bits", ""])
    return Table(f"On {held_out.samples:,} held-out samples (estimates)", ["figure", "value", "95% interval"], rows)


def _pattern_table(report: VAEResult) -> Table:
    header = ["pattern", "samples", "dimensions", "with several levels", "certified bits"]
    rows = [
        [
            f"{row} (remainder)" if grid.remainder else str(row),
            f"{grid.count:,}",
            f"{len(grid.dims):,}",
            f"{sum(levels > 1 for levels in grid.levels):,}",
            _upper_bits(grid.bits),
        ]
        for row, grid in enumerate(report.grids[:LISTED])
    ]
    if report.evidence and report.evidence.by_class is not None:
        header.append("commonest classes")
        for row, cells in enumerate(rows):
            cells.append(_commonest_classes(report.evidence, row))
    return Table("The commonest patterns", header, rows)


def _commonest_classes(evidence: Evidence, row: int) -> str:
    assert evidence.by_class is not None
    shares = evidence.by_class[row] / evidence.by_class[row].sum()
    commonest = shares.argsort(descending=True, stable=True)[:LISTED_CLASSES].tolist()
    return ", ".join(f"{short(evidence.classes[c])} ({shares[c]:.0%})" for c in commonest if shares[c] >= 0.005)
