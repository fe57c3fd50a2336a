"""What `certify` found."""

from decimal import Decimal
from typing import TYPE_CHECKING

from spectrum_cli.output import Block, Plot, Table, Text, upper
from spectrum_cli.reports.drawing import BLUE, GREY, INK, ORANGE, panels
from spectrum_studies.certification import Certificate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "A certificate of the true error"
PERCENT_TICKS = 0, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100
ASSUMPTION = (
    "It assumes that the data are independent draws, and that these samples played no part in your choice of this "
    "model. To keep the best of R certificates, divide --delta by R."
)
REMEDIES = {
    "classifier": "more samples, or fewer and purer patterns, as from --head patterns --pattern-penalty 0.3",
    "vae": "more samples, or patterns that follow the classes, as from --model neural",
}


def _at_most(bound: float) -> str:
    return f"{upper(100 * bound)}%"


def certificate_blocks(found: Certificate) -> list[Block]:
    verdict = (
        f"A table that labels {found.patterns:,} patterns of {found.path} has a true error of at most "
        f"{_at_most(found.bound)}, with probability {1 - Decimal(str(found.delta))}."
    )
    vacuous = f"That is vacuous: no better than guessing. It needs {REMEDIES[found.model]}."
    caption = "The bound against the count M. More patterns lower the table's error, and each costs ln C nats."
    return [
        Text(verdict, strong=True),
        *([Text(vacuous)] if found.vacuous else []),
        Text(_method(found)),
        Text(ASSUMPTION),
        *map(Text, found.notes),
        _predictors(found),
        Plot("certificate", caption, lambda: _figure(found)),
        _curve(found),
    ]


def _method(found: Certificate) -> str:
    others = "goes to the nearest cell" if found.nearest else "counts as an error"
    strata = " They come from a split by class, and the bounds allow for that." if found.stratified else ""
    return (
        f"The cells are the commonest patterns of the run's {found.training_samples:,} training samples, and any other "
        f"pattern {others}. Each cell has its commonest label among the n = {found.n:,} samples {found.origin}, "
        f"which the run never used.{strata} There are C = {found.classes:,} classes, and J = {found.choices} counts."
    )


def _predictors(found: Certificate) -> Table:
    rows = [[f"The table on {found.patterns:,} patterns", f"{found.error:.2%}", _at_most(found.bound), "the count"]]
    if head := found.head:
        rows.append(["The classifier's own head", f"{head.error:.2%}", _at_most(head.bound), "Clopper-Pearson"])
    title = "Two predictors on one encoder. Each bound holds by itself" if head else "The certified predictor"
    return Table(title, ["predictor", "error on the n samples", "true error (upper bound)", "bound from"], rows)


def _curve(found: Certificate) -> Table:
    header = ["patterns M", "samples on other patterns", "error on the n samples", "true error (upper bound)"]
    rows = [[f"{c.patterns:,}", f"{c.other_patterns:.2%}", f"{c.error:.2%}", _at_most(c.bound)] for c in found.curve]
    return Table("The table at each count. These bounds hold together", header, rows)


def _figure(found: Certificate) -> "Figure":
    from matplotlib.ticker import FixedLocator

    figure, (axis,) = panels(size=(6.4, 4.2))
    counts = [choice.patterns for choice in found.curve]
    bounds, errors = [100 * c.bound for c in found.curve], [100 * c.error for c in found.curve]
    axis.plot(counts, bounds, "o-", color=BLUE, markersize=3, label="the table's true error (upper bound)")
    axis.plot(counts, errors, "o-", color=GREY, markersize=3, label="the table's error on the n samples")
    ring = {"color": INK, "fillstyle": "none", "markersize": 9}
    axis.plot(found.patterns, 100 * found.bound, "o", **ring, label=f"the least bound, {_at_most(found.bound)}")
    if found.head:
        axis.axhline(100 * found.head.bound, color=ORANGE, linestyle="--", label="the head's true error (upper bound)")
    axis.set(xscale="log", xlabel="patterns M", ylabel="error")
    axis.set_yscale("symlog", linthresh=PERCENT_TICKS[1], linscale=0.3)  # logarithmic, with room for an error of 0
    axis.set_ylim(0, 110)
    axis.yaxis.set_major_locator(FixedLocator(PERCENT_TICKS))
    axis.xaxis.set_major_formatter("{x:,.0f}")
    axis.yaxis.set_major_formatter("{x:g}%")
    axis.tick_params(which="minor", labelbottom=False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure
