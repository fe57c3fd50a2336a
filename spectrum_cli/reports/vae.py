"""A VAE's measurement, with the verdict first."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import networkx as nx

from mdl_tools.graphs import containment_graph
from mdl_tools.patterns import Patterns, PatternSummary
from spectrum_cli.output import Block, Plot, Table, Text, number
from spectrum_cli.reports.drawing import panels, sample_rows
from spectrum_vae.measurement import Evidence, VAEReport

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED = 12


def ranked(reports: Sequence[VAEReport]) -> list[VAEReport]:
    """Bits compare only at one ε, so ε comes first; then compatible models, by certified bits."""
    return sorted(
        reports,
        key=lambda r: (
            r.epsilon,
            not r.compatible,
            math.inf if r.bits.certified is None else r.bits.certified,
        ),
    )


def blocks(reports: Sequence[VAEReport]) -> list[Block]:
    return [
        *(_ranking(reports) if len(reports) > 1 else []),
        *(block for report in reports for block in _one(report)),
    ]


def _upper(bits: float | None) -> str:
    """Rounded up, so that a printed bound is still a bound."""
    return number(None if bits is None else math.ceil(bits * 100 - 1e-9) / 100)


def _ranking(reports: Sequence[VAEReport]) -> list[Block]:
    best = {r.epsilon: r for r in reversed(reports) if r.compatible and r.bits.certified is not None}
    verdicts = [
        f"At ε = {epsilon:g} the best of these is {r.path}, with {_upper(r.bits.certified)} bits. "
        "That is an upper bound on the MDL, and not the minimum."
        for epsilon, r in sorted(best.items())
    ]
    rows = [
        [
            r.path,
            f"{r.epsilon:g}",
            "yes" if r.compatible else "no",
            _upper(r.bits.certified),
            f"{r.held_out.within_half_epsilon:.2%}",
        ]
        for r in reports
    ]
    header = ["checkpoint", "ε", "compatible", "certified bits", "held out within ε/2"]
    return [
        *(Text(v, strong=True) for v in verdicts or ["None of these is compatible."]),
        Table("Ranking", header, rows),
        Text(""),
    ]


def _verdict(report: VAEReport) -> list[Block]:
    start = f"{report.path} is {'' if report.compatible else 'NOT '}compatible at ε = {report.epsilon:g}"
    if report.compatible and report.bits.certified is None:
        return [Text(f"{start}, but has no certificate: {report.refusal}.", strong=True)]
    if report.compatible:
        claim = f"provably bring each of its {report.samples:,} training samples within ε"
        return [Text(f"{start}: {_upper(report.bits.certified)} bits {claim}.", strong=True)]
    remedy = "No ε would pass: train on more samples, or with fewer patterns."
    if report.smallest_epsilon is not None:
        step = 10 ** (math.floor(math.log10(report.smallest_epsilon)) - 3)
        remedy = f"The smallest ε that would pass is {math.ceil(report.smallest_epsilon / step) * step:.4g}."
    failures = [Text(f"Failed on {condition}.") for condition in report.failed_conditions]
    return [
        Text(f"{start}, so the bits below are no description length.", strong=True),
        *failures,
        Text(remedy),
    ]


def pattern_rows(patterns: PatternSummary) -> list[list[str]]:
    return [
        ["Spiking patterns", f"{patterns.count:,}", "exact", "distinct sets of spiking dimensions"],
        [
            "Dominant ratio δ",
            number(patterns.dominant_ratio),
            "exact",
            "N / δ random samples show every pattern",
        ],
        [
            "Pattern entropy",
            f"{patterns.entropy_bits:.2f} bits",
            "exact",
            "of the training samples' patterns",
        ],
        ["Unseen mass", f"{patterns.unseen_mass:.2%}", "estimate", "Good-Turing's chance of a new pattern"],
        [
            "Agreement with labels",
            number(patterns.adjusted_mutual_information, ".3f"),
            "exact",
            "adjusted mutual information; 0 is chance",
        ],
    ]


def _one(report: VAEReport) -> list[Block]:
    bits, held_out = report.bits, report.held_out
    lower = None if bits.lower is None else math.floor(bits.lower * 100 + 1e-9) / 100
    figures = [
        ["Certified bits", _upper(bits.certified), "upper bound", "a sample, in a fixed-length code"],
        ["Estimated bits", number(bits.estimated), "estimate", "by a gradient search; no guarantee"],
        ["Lower bits", number(lower), "lower bound", "this model can do no better"],
        ["Mean code", _upper(bits.mean_code), "upper bound", "bits, with shorter codes for common patterns"],
        ["Slack", number(report.slack, ".3f"), "estimate", "the certificate's caution; 1 is tight"],
        ["Mean error", f"{report.error.mean:.4g}", "exact", "L2, over a whole sample"],
        ["Worst error", f"{report.error.max:.5g}", "exact", f"must be at most ε/2 = {report.epsilon / 2:g}"],
        *pattern_rows(report.patterns),
    ]
    names = {
        "within_half_epsilon": "Within ε/2",
        "known_pattern": "On a pattern seen in training",
        "within_epsilon_quantized": "Within ε on a certified grid",
    }
    shares = [
        [names[k], f"{getattr(held_out, k):.2%}", f"{low:.2%} to {high:.2%}"]
        for k, (low, high) in held_out.intervals.items()
    ]
    grids = [
        [str(row), f"{g.count:,}", f"{len(g.dims):,}", f"{sum(q > 1 for q in g.levels):,}", _upper(g.bits)]
        for row, g in enumerate(report.grids[:LISTED])
    ]
    return [
        *_verdict(report),
        *map(Text, report.notes),
        Table(f"On {report.samples:,} training samples", ["figure", "value", "kind", "meaning"], figures),
        Table(
            f"On {held_out.samples:,} held-out samples (estimates)",
            ["samples", "share", "95% interval"],
            shares,
        ),
        Table(
            "The commonest patterns",
            ["pattern", "samples", "dimensions", "with several levels", "certified bits"],
            grids,
        ),
        *(_plots(report, report.evidence) if report.evidence else []),
        Text(""),
    ]


def _plots(report: VAEReport, evidence: Evidence) -> list[Block]:
    rows = {"sample": evidence.originals, "decoded": evidence.reconstructed}
    rows |= {} if evidence.quantized is None else {"quantized": evidence.quantized}
    return [
        Plot(
            "samples",
            "The training samples with the worst errors (left half), and the first ones (right half).",
            lambda: sample_rows(rows),
        ),
        Plot(
            "frequencies",
            "How often each pattern occurs, commonest first.",
            lambda: _frequencies(evidence.patterns),
        ),
        Plot(
            "containment",
            "An arrow leads from a pattern to the smallest that contain it. Area shows frequency.",
            lambda: _containment(evidence.patterns),
        ),
        Plot(
            "bits",
            "Certified bits of this model at other ε. Where it is not compatible, they bound nothing.",
            lambda: _curve(report, evidence),
        ),
    ]


def _frequencies(patterns: Patterns) -> "Figure":
    figure, (axis,) = panels(size=(6, 2.8))
    if len(patterns) <= 64:
        axis.bar(range(len(patterns)), patterns.counts.tolist())
    else:
        axis.loglog(range(1, len(patterns) + 1), patterns.counts.tolist())
    axis.set(xlabel="pattern", ylabel="samples")
    return figure


def _containment(patterns: Patterns) -> "Figure":
    graph = containment_graph(patterns)
    figure, (axis,) = panels(size=(8, 3))
    places = {row: (node["size"], row) for row, node in graph.nodes.items()}
    areas = [80 + 300 * node["count"] / int(patterns.counts[0]) for node in graph.nodes.values()]
    nx.draw_networkx(graph, places, ax=axis, node_size=areas, node_color="#b9d0f0", font_size=8, hide_ticks=False)
    axis.set(xlabel="spiking dimensions", yticks=[])
    return figure


def _curve(report: VAEReport, evidence: Evidence) -> "Figure":
    figure, (axis,) = panels()
    points = {epsilon: bits for epsilon, bits in evidence.bits_by_epsilon.items() if bits is not None}
    passing = {e: bits for e, bits in points.items() if e >= (report.smallest_epsilon or math.inf)}
    axis.plot(list(points), list(points.values()), "o:", color="grey", fillstyle="none", label="not compatible")
    axis.plot(list(passing), list(passing.values()), "o-", label="compatible")
    axis.set(xlabel="ε", ylabel="certified bits a sample")
    axis.legend(frameon=False)
    return figure
