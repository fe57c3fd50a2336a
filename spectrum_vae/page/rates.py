"""The page of several models' bits against ε."""

from functools import partial
from typing import TYPE_CHECKING

from spectrum_core.pages import Block, Plot, Table, Text
from spectrum_core.pages.drawing import GREY, literal, panels, sample_rows
from spectrum_vae.page.curves import distinct_parts
from spectrum_vae.page.tables import savings_in_words, upper_digits
from spectrum_vae.results import PCA, CurveResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 24  # of the strip
CURVE = (
    "The bits of each real file, with a 95% interval over samples. Every sample is within ε. A dashed line is the same "
    "codec without the networks."
)
STRIP = "The first held-out samples, and what the files decode to."


def curve_blocks(curves: CurveResult) -> list[Block]:
    header = ["model", "ε", "bits", "95% interval", "without the networks", "mean PSNR", "worst error"]
    rows = [
        [
            point.model,
            f"{point.epsilon:g}",
            f"{point.bits:,.2f}",
            f"{point.bits_low:,.2f} to {point.bits_high:,.2f}",
            f"{point.bits_without_networks:,.2f}",
            f"{point.mean_psnr:.2f} dB",
            upper_digits(point.worst_error, 6),
        ]
        for point in curves.points
    ]
    firsts = curves.points[:: len(curves.epsilons)]
    sizes = [[point.model, f"{point.weight_bytes / 1e6:,.2f}", f"{point.table_bytes / 1e6:,.2f}"] for point in firsts]
    return [
        *(Text(_verdict(curves, epsilon), strong=True) for epsilon in curves.epsilons),
        *map(Text, curves.notes),
        Table(f"Bits a sample, in files of {curves.samples:,} held-out samples (estimates)", header, rows),
        *_parts_table(curves),
        Table("What the bits leave out, in MB", ["model", "the networks' weights", "the codec's tables"], sizes),
        Plot("curve", CURVE, partial(bits_against_epsilon, curves)),
        Plot("samples", STRIP, partial(decoded_samples, curves)),
    ]


def _parts_table(curves: CurveResult) -> list[Block]:
    header, rows = ["model", "ε", "latents", "pattern", "values", "residual"], []
    for point in (point for point in curves.points if point.latents is not None):
        parts = point.latents, point.pattern_bits, point.value_bits, point.residual_bits
        rows.append([point.model, f"{point.epsilon:g}", *(f"{part:,.1f}" for part in parts)])
    return [Table("The latents in a sparse autoencoder's file, and its bits by part", header, rows)] if rows else []


def _verdict(curves: CurveResult, epsilon: float) -> str:
    points = {point.model: point for point in curves.points if point.epsilon == epsilon}
    best = min(points.values(), key=lambda point: (point.bits, point.model != PCA))
    if best.model == PCA:
        return f"At ε = {epsilon:.15g} none of these takes fewer bits than PCA, which takes {best.bits:,.2f}."
    return (
        f"At ε = {epsilon:.15g} the fewest bits are those of {best.model}: {best.bits:,.2f}, where PCA takes "
        f"{points[PCA].bits:,.2f}. Its networks {savings_in_words(best.bits, best.bits_without_networks)}."
    )


def _labels(curves: CurveResult) -> dict[str, str]:
    names = [name for name in curves.bits if name != PCA]
    return dict(zip(names, distinct_parts(names) if names else [], strict=True)) | {PCA: "PCA"}


def bits_against_epsilon(curves: CurveResult) -> "Figure":
    from matplotlib.ticker import LogFormatter

    plot, (axis,) = panels(size=(6, 3.8))
    controls = set()
    for name, label in _labels(curves).items():
        points = sorted((point for point in curves.points if point.model == name), key=lambda point: point.epsilon)
        epsilons, bits = [point.epsilon for point in points], [point.bits for point in points]
        style = {"color": "black", "marker": "s"} if name == PCA else {"marker": "o"}
        (line,) = axis.plot(epsilons, bits, label=" " + literal(label), markersize=4, linewidth=1.2, **style)
        lows, highs = [point.bits_low for point in points], [point.bits_high for point in points]
        axis.vlines(epsilons, lows, highs, color=line.get_color(), linewidth=0.8)
        if name != PCA:
            controls.add((tuple(epsilons), tuple(point.bits_without_networks for point in points)))
    for number, control in enumerate(sorted(controls)):
        axis.plot(*control, "x--", color=GREY, markersize=4, linewidth=1, label="" if number else " no networks")
    axis.set(xlabel="ε, which every sample is within", ylabel="bits a sample", yscale="log")
    axis.yaxis.set_major_formatter("{x:,g}")
    axis.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    axis.legend(frameon=False, fontsize=8)
    return plot


def decoded_samples(curves: CurveResult) -> "Figure":
    labels, rows = _labels(curves), {"given": curves.originals}
    for point in sorted(curves.points, key=lambda point: point.epsilon)[:MOST_ROWS]:
        label = f"{labels[point.model][-14:]}\nε = {point.epsilon:g}\n{point.bits:,.1f} bits"
        rows[label + " " * (len(rows) * (label in rows))] = curves.decoded[point.model, point.epsilon]
    return sample_rows(rows)
