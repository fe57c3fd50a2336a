"""A VAE's measurement, with the verdict first. Each printed bound is rounded outward, and so is still a bound."""

import math
from collections.abc import Sequence
from functools import partial

from spectrum_core.pages import Block, Plot, Table, Text, lower, number, upper
from spectrum_core.pages.pattern_rows import pattern_rows
from spectrum_vae.page import curves, plots
from spectrum_vae.page.profiles import commonest_classes, profile_blocks
from spectrum_vae.results import FileEstimate, VAEResult

LISTED = 24  # patterns in the table
HAIR = 1e-9  # bits: the logarithms' own rounding, which must not print 2 bits as 2.01


def _upper_bits(bits: float | None) -> str:
    return upper(None if bits is None else bits - HAIR)


def upper_digits(value: float, digits: int) -> str:
    """Rounded up to this many significant digits, with no zeros at the end and no commas, so it can be typed in."""
    if not 0 < value < math.inf:
        return f"{value:g}"
    rounded = upper(value, max(0, digits - 1 - math.floor(math.log10(value))))
    return f"{float(rounded.replace(',', '')):.15g}"


def savings_in_words(bits: float, without: float) -> str:
    """What networks do to a file, as the end of a sentence about them."""
    if bits >= without:
        return f"save nothing: the same codec without them takes {without:,.2f} bits"
    return f"save {without - bits:,.2f} bits, or {1 - bits / without:.1%} of the {without:,.2f} without them"


def _savings(file: FileEstimate) -> str:
    sentence = f"In a real file, its networks {savings_in_words(file.bits, file.without_networks)}"
    if file.dead_decoder and file.without_sharpener is None:
        return f"{sentence}. The decoder ignores the encoder's values, so it earns none of this report's numbers."
    if file.bits >= file.without_networks:
        return f"{sentence}."
    if not file.saved_interval[0] > 0:
        return f"{sentence}, which may be chance."
    if file.without_sharpener is None:
        return f"{sentence}."
    saved = file.without_networks - file.without_sharpener
    own = f"{saved:,.2f} bits" if saved > 0 else "nothing"
    return f"{sentence}. The encoder and the decoder alone save {own}, and the sharpener saves the rest."


def _ranking_verdicts(reports: Sequence[VAEResult], epsilon: float) -> list[Block]:
    """Of ranked reports at one ε."""
    verdicts: list[Block] = []
    start, first = f"At ε = {epsilon:.15g}", reports[0]
    if first.file and first.networks_help:
        best = f"{start} the shortest file is that of {first.path}, with {first.file.bits:,.2f} bits a sample."
        verdicts.append(Text(f"{best} {_savings(first.file)}", strong=True))
    elif any(report.file for report in reports):
        verdicts.append(Text(f"{start} these models' networks save nothing measurable in a file.", strong=True))
    eligible = [report for report in reports if report.compatible and report.bits.certified is not None]
    if not eligible:
        return [*verdicts, Text(f"{start} none of these is compatible, with a certificate.", strong=True)]
    eligible.sort(key=lambda report: report.bits.certified or 0)
    fewest = (
        f"{start} the fewest certified bits are those of {eligible[0].path}, with "
        f"{_upper_bits(eligible[0].bits.certified)} bits. That is an upper bound on the MDL, and not the minimum."
    )
    if tied := [
        r.path for r in eligible[1:] if _upper_bits(r.bits.certified) == _upper_bits(eligible[0].bits.certified)
    ]:
        fewest += f" It ties with {' and '.join(tied)}."
    return [*verdicts, Text(fewest, strong=True), *_share_caution(eligible)]


def ranking_blocks(reports: Sequence[VAEResult]) -> list[Block]:
    verdicts = [
        verdict
        for epsilon in sorted({report.epsilon for report in reports})
        for verdict in _ranking_verdicts([report for report in reports if report.epsilon == epsilon], epsilon)
    ]
    header = ["", "checkpoint", "ε", "file bits", "without networks", "compatible", "certified bits"]
    header += ["held out within ε/2", "held-out mean code"]
    rows = [
        [
            str(rank),
            report.path,
            f"{report.epsilon:g}",
            number(report.file_bits),
            number(report.baseline.file_bits),
            "yes" if report.compatible else "no",
            _upper_bits(report.bits.certified),
            f"{report.held_out.within_half_epsilon:.2%}" if report.held_out.samples else "none",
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
        *verdicts,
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
        text += " The one with the fewest has the highest share too."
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
        remedy = f"The smallest ε that would pass is {upper_digits(report.smallest_epsilon, 4)}."
    return [
        Text(f"{start}, so the bits below are no description length.", strong=True),
        *(Text(f"Failed on {condition}.") for condition in report.failed_conditions),
        Text(remedy),
        *map(Text, report.remedies),
        *([Text(f"It has no certificate: {report.refusal}.")] if report.refusal else []),
    ]


def report_blocks(report: VAEResult) -> list[Block]:
    evidence = report.evidence
    return [
        *_verdict(report),
        *([Text(_savings(report.file), strong=True)] if report.file else []),
        *map(Text, report.notes),
        *_control_blocks(report),
        _training_table(report),
        *([_held_out_table(report)] if report.held_out.samples else []),
        *(
            profile_blocks(evidence.profiles, report.samples, evidence.classes)
            if evidence and evidence.profiles
            else []
        ),
        *([_pattern_table(report)] if report.grids else []),
        *(plots.plots(report, evidence) if evidence else []),
        Text(""),
    ]


def _control_blocks(report: VAEResult) -> list[Block]:
    baseline, held_out, file = report.baseline, report.held_out, report.file
    if file is None and baseline.certified_bits is None:
        return []
    box_bits = _upper_bits(baseline.certified_bits) + (" (not compatible)" if baseline.compatible is False else "")
    share = held_out.within_half_epsilon if held_out.samples else None
    rows = [
        ["Certified, an upper bound", _upper_bits(report.bits.certified), box_bits],
        ["  at a held-out share within ε/2 of", number(share, ".2%"), number(baseline.within_half_epsilon, ".2%")],
        ["Held-out mean code, an estimate", number(held_out.mean_code), number(baseline.mean_code)],
    ]
    notes = []
    if file:
        rows.insert(0, ["A real file, an estimate", number(file.bits), number(file.without_networks)])
        notes.append(
            f"The file's bits are from {file.samples:,} held-out samples, all within ε. Their 95% interval is "
            f"{file.interval[0]:,.2f} to {file.interval[1]:,.2f}. PCA takes {file.pca:,.2f}."
        )
        if file.own_error is not None:
            notes[-1] += f" The encoder and the decoder alone leave a mean error of {file.own_error:.3g}."
        if parts := file.parts:
            names = f"the pattern, of {parts.latents:,.1f} latents", "their values", "the residual"
            split = zip(names, (parts.pattern, parts.values, parts.residual), strict=True)
            rows[1:1] = [[f"  {name}", number(bits), ""] for name, bits in split]
    if baseline.compatible is None:
        notes.append("No box model was trained beside this one; `train-vae --model box` gives the missing numbers.")
    return [Table("What the networks earn", ["bits a sample", "this model", "no networks"], rows), *map(Text, notes)]


def _has_remainder(report: VAEResult) -> bool:
    return bool(report.remainder.train or report.remainder.held_out)


def _training_table(report: VAEResult) -> Table:
    bits, error = report.bits, report.error
    least, status = None if bits.lower is None else bits.lower + HAIR, "upper bound" if error.rounding else "exact"
    rows = [
        ["Certified bits", _upper_bits(bits.certified), "upper bound", "a sample, in a fixed-length code"],
        ["Estimated bits", number(bits.estimated), "estimate", "by a gradient search; no guarantee"],
        ["Lower bits", lower(least), "lower bound", "this model can do no better"],
        ["Mean code", _upper_bits(bits.mean_code), "upper bound", "bits, with shorter codes for common patterns"],
        ["Slack", number(report.slack, ".3f"), "estimate", "the certificate's caution; 1 is tight"],
        ["Mean error", upper_digits(error.mean, 4), status, "L2, over a whole sample"],
        ["Worst error", upper_digits(error.max, 5), status, f"must be at most ε/2 = {report.epsilon / 2:.15g}"],
        *pattern_rows(report.patterns),
    ]
    if report.kinds:
        rows.append(["Kinds", str(len(report.kinds.counts)), "exact", "the clusters that the gates give"])
        if (agreement := report.kinds.agreement) is not None:
            rows.append(["Their agreement with labels", f"{agreement:.3f}", "exact", "adjusted mutual information"])
    if _has_remainder(report):
        rows.append(["In the remainder", f"{report.remainder.train:.2%}", "exact", "samples that the kinds miss"])
    return Table(f"On {report.samples:,} training samples", ["number", "value", "it is", "meaning"], rows)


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
    if report.kinds and (agreement := report.kinds.held_out_agreement) is not None:
        rows.append(["The kinds' agreement with labels", f"{agreement:.3f}", ""])
    if held_out.mean_code is not None:
        rows.append(["Mean code, of those within ε/2 on a known pattern", f"{held_out.mean_code:,.2f} bits", ""])
    return Table(f"On {held_out.samples:,} held-out samples (estimates)", ["number", "value", "95% interval"], rows)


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
            cells.append(commonest_classes(report.evidence.by_class[row], report.evidence.classes))
    return Table("The commonest patterns", header, rows)
