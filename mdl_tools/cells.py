"""A bound on the true error from the pattern count: M patterns are cells, and a table gives each cell a label."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mdl_tools.error_bounds import Draws, Values
from mdl_tools.errors import require
from mdl_tools.intervals import as_tensor
from mdl_tools.patterns import BATCH, count_patterns

COUNTS_PER_DOUBLING = 4  # a finer list of counts adds to ln J, and a coarser one misses the best M
MOST_CELLS = 4096  # at ten classes, they already cost 9,400 nats
NO_CELL = -1  # also the label of a pattern that has no cell, which is always wrong


@dataclass(frozen=True)
class Choice:
    """One of the J counts. All their bounds hold together."""

    patterns: int  # M
    error: float  # ê, of the best table on the n samples
    bound: float  # on that table's true error
    other_patterns: float  # the share of the n samples whose pattern is none of the M


@dataclass(frozen=True, kw_only=True)
class TableCertificate:
    """With probability 1 - δ, the true error of `predict` is at most `bound`."""

    n: int
    patterns: int  # M, the count with the least bound
    classes: int  # C
    error: float  # ê. The table was fitted to the n samples, so this is no estimate of the true error
    choices: int  # J
    bound: float
    delta: float
    stratified: bool  # whether the bound allows for samples that were chosen by class
    nearest: bool  # whether another pattern goes to the nearest cell, or is an error
    vacuous: bool  # whether the bound allows an error no better than guessing the commonest class
    curve: tuple[Choice, ...] = field(repr=False)
    masks: Tensor = field(repr=False, compare=False, metadata={"json": False})  # bool [M, d]: the cells
    table: Tensor = field(repr=False, compare=False, metadata={"json": False})  # [M]: each cell's class

    def predict(self, spectra: Values) -> Tensor:
        """The certified predictor: the class [N] of each spectrum's cell, or -1 where it has none."""
        cells, _ = next(_cells_of(spectra, self.masks, [self.patterns], self.nearest))
        return _labels_of(cells, self.table)


def certify_table(
    training_spectra: Values,
    spectra: Values,
    labels: Values,
    classes: int,
    *,
    delta: float = 0.05,
    nearest: bool = True,
    class_counts: Values | None = None,
    forfeited: Values | None = None,
) -> TableCertificate:
    """Give each of the M commonest patterns a label, and bound the true error e of that table.

    There are C^M tables, and M is chosen among J counts, so with probability 1 - δ

        kl(ê ‖ e) ≤ (M·ln C + ln J + ln(1/δ)) / n

    The n samples must be independent draws, and must not have trained the encoder or chosen its settings. Nothing
    here can check that. `spectrum_studies.certify` does, for a checkpoint.

    Arguments:
        training_spectra: [N, d], or their bool masks. They fix the cells, and hold none of the n samples.
        spectra: [n, d], or their bool masks.
        labels: [n], from 0 to C - 1.
        classes: C, the number of classes that there are, and not only of those among `labels`.
        delta: δ.
        nearest: Whether another pattern goes to the cell at the least Hamming distance, or counts as an error.
        class_counts: For samples from a split that is stratified by class: the classes' sizes [C] before the split.
        forfeited: bool [n]: samples that count as errors, whatever the table says.
    """
    draws = Draws(labels, classes, delta, class_counts)
    lost = torch.zeros(draws.n, dtype=torch.bool) if forfeited is None else as_tensor(forfeited, "forfeited").cpu() > 0
    require(len(spectra) == draws.n, f"there are {len(spectra)} spectra, and {draws.n} labels")
    require(lost.shape == (draws.n,), f"`forfeited` must be {draws.n} truth values, got {list(lost.shape)}")
    masks = commonest_patterns(training_spectra)
    counts = cell_counts(len(masks), draws.n, classes)

    curve, tables = [], []
    for count, (cells, exact) in zip(counts, _cells_of(spectra, masks, counts, nearest), strict=True):
        cells = cells.masked_fill(lost, NO_CELL)
        tables.append(_commonest_labels(cells, draws.labels, count, classes))
        mistakes = int((_labels_of(cells, tables[-1]) != draws.labels).sum())
        bound = draws.bound_for_any(mistakes, count * math.log(classes) + math.log(len(counts)))
        curve.append(Choice(count, mistakes / draws.n, bound, int((~exact).sum()) / draws.n))

    best, table = min(zip(curve, tables, strict=True), key=lambda pair: pair[0].bound)
    return TableCertificate(
        n=draws.n,
        patterns=best.patterns,
        classes=classes,
        error=best.error,
        choices=len(counts),
        bound=best.bound,
        delta=delta,
        stratified=class_counts is not None,
        nearest=nearest,
        vacuous=bool(best.bound >= 1 - draws.shares.max()),
        curve=tuple(curve),
        masks=masks[: best.patterns].clone(),
        table=table,
    )


def commonest_patterns(spectra: Values) -> Tensor:
    """The masks [P, d], commonest first. Ties are shuffled: in sorted order, the first ones would all be alike."""
    patterns = count_patterns(spectra)
    shuffled = torch.randperm(len(patterns), generator=torch.Generator().manual_seed(0))
    return patterns.masks[shuffled[patterns.counts[shuffled].argsort(descending=True, stable=True)]]


def cell_counts(patterns: int, n: int, classes: int) -> list[int]:
    """The J values of M. They depend on sizes alone, and end where the table would cost a nat a sample."""
    most = min(patterns, MOST_CELLS, max(1, int(n / math.log(max(classes, 2)))))
    steps = range(math.ceil(COUNTS_PER_DOUBLING * math.log2(most)))
    return sorted({round(2 ** (step / COUNTS_PER_DOUBLING)) for step in steps} | {most})


def _cells_of(spectra: Values, masks: Tensor, counts: Sequence[int], nearest: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """For each rising count M: each spectrum's cell among the first M masks, and whether that is its own pattern.

    Of cells that are equally near, the first is taken.
    """
    found = count_patterns(spectra)
    wanted, given = masks.shape[1], found.masks.shape[1]
    require(given == wanted, f"the cells have {wanted} dimensions, and the spectra {given}")
    cells, least = torch.zeros(len(found), dtype=torch.long), torch.full((len(found),), math.inf, dtype=torch.float64)
    for start, end in zip([0, *counts], counts, strict=False):
        distances, places = _nearest(found.masks, masks[start:end])
        cells, least = cells.where(least <= distances, start + places), least.minimum(distances)
        exact = least == 0
        yield (cells if nearest else cells.where(exact, NO_CELL))[found.index], exact[found.index]


def _nearest(patterns: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Each pattern's least Hamming distance |a| + |b| - 2 a·b from a mask, and the first mask that has it."""
    b = masks.double()  # whole numbers stay exact, whatever precision float32 products are set to
    batches = (batch.double() for batch in patterns.split(BATCH))
    found = [(a.sum(1, keepdim=True) + b.sum(1) - 2 * a @ b.T).min(1) for a in batches]
    return torch.cat([part.values for part in found]), torch.cat([part.indices for part in found])


def _commonest_labels(cells: Tensor, labels: Tensor, count: int, classes: int) -> Tensor:
    """The table [M] with the fewest mistakes."""
    pairs = (cells * classes + labels)[cells != NO_CELL]
    return pairs.bincount(minlength=count * classes).view(count, classes).argmax(1)


def _labels_of(cells: Tensor, table: Tensor) -> Tensor:
    return table[cells].where(cells != NO_CELL, NO_CELL)
