"""What `certify` found, and its page."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING

from mdl_tools.cells import TableCertificate
from spectrum_core.pages import Block, HasPage, Plot, Table, Text, upper
from spectrum_core.pages.drawing import BLUE, GREY, INK, ORANGE, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PERCENT_TICKS = 0, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100
ASSUMPTION = (
    "It assumes that the data are independent draws, and that these samples played no part in your choice of this "
    "model. To keep the best of R certificates, divide --delta by R."
)
REMEDIES = {
    "classifier": "more samples, or fewer and purer patterns, as from --head patterns --pattern-penalty 0.3",
    "vae": "more samples, or patterns that follow the classes, as from --model neural",
}


@dataclass(frozen=True)
class HeadBound:
    """A classifier's own prediction, as `predict` makes it, on the same n samples. It is not the table."""

    error: float
    bound: float  # Clopper-Pearson. It has a failure probability of its own


@dataclass(frozen=True)
class Cell:
    dims: tuple[int, ...]  # those that spike, in the columns of `encode`'s spectra
    label: str


@dataclass(frozen=True, kw_only=True)
class Certificate(TableCertificate, HasPage):
    """`bound` is about the table: the model's encoder, then the nearest of `cells`, then that cell's label."""

    path: str
    model: str  # vae or classifier
    origin: str  # of the n samples, in words
    training_samples: int  # they fixed the cells
    repeats: int  # those of the n that are copies, and count as errors
    head: HeadBound | None
    class_names: tuple[str, ...] = field(repr=False)  # of the numbers that `predict` gives
    cells: tuple[Cell, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    kind: str = "certificate"
    version: int = 1

    page_title = "A certificate of the true error"

    def blocks(self) -> list[Block]:
        verdict = (
            f"A table that labels {self.patterns:,} patterns of {self.path} has a true error of at most "
            f"{_at_most(self.bound)}, with probability {1 - Decimal(str(self.delta))}."
        )
        vacuous = f"That is vacuous: no better than guessing. It needs {REMEDIES[self.model]}."
        caption = "The bound against the count M. More patterns lower the table's error, and each costs ln C nats."
        return [
            Text(verdict, strong=True),
            *([Text(vacuous)] if self.vacuous else []),
            Text(_method(self)),
            Text(ASSUMPTION),
            *map(Text, self.notes),
            _predictors(self),
            Plot("certificate", caption, lambda: _bound_plot(self)),
            _curve(self),
        ]


def _at_most(bound: float) -> str:
    return f"{upper(100 * bound)}%"


def _method(found: Certificate) -> str:
    others = "goes to the nearest cell" if found.nearest else "counts as an error"
    strata = " The bounds allow for their having been chosen by class." if found.stratified else ""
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


def _bound_plot(found: Certificate) -> "Figure":
    from matplotlib.ticker import FixedLocator

    fig, (axis,) = panels(size=(6.4, 4.2))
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
    fig.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return fig
