"""The entropy codes: each sample as a component, a step and whole numbers of that step on the component's axes.

Where the axes miss too much of a sample, a correction follows, in the sample's own values and with a step of its own.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.observer import SILENT, Observer
from spectrum_vae.codec import entropy
from spectrum_vae.codec.entropy import Scales, Section
from spectrum_vae.codec.fidelity import Fidelity
from spectrum_vae.codec.mixture import widened
from spectrum_vae.codec.rounding import (
    FINEST,
    MISS_BITS,
    TOO_FINE,
    Candidates,
    Cells,
    Rounding,
    coarsest_step,
    scales_of,
    step_lengths,
)
from spectrum_vae.subspace import flat_batches

BATCH = 256


class Space(Protocol):
    """The coordinates in which samples are rounded. A unit along any of them moves a sample by about a unit."""

    @property
    def mean(self) -> Tensor:
        """The flat mean sample, in float64 and on the device that does the work."""

    @property
    def spreads(self) -> np.ndarray:
        """Whole numbers [K, n]: round(4 log₂ σ), for each component's standard deviation σ along each of its axes."""

    def candidates(self, x: Tensor, epsilon: float, prices: Tensor) -> Candidates:
        """For flat samples [N, D]. `prices` [N, K] are the bits that it takes to name each component."""

    def join(self, components: Tensor, leading: Tensor, lengths: Tensor, exact: bool) -> Tensor:
        """The flat samples whose first coordinates are `leading`, in steps of `lengths`, and whose others are 0.

        If `exact`, every machine gives the same, to well within the margin of `Fidelity`.
        """


class Lattice:
    """`linear` asks for the sections of the linear code, which has one component and keeps its steps in plain lists."""

    def __init__(self, space: Space, fidelity: Fidelity, linear: bool) -> None:
        self.space, self.fidelity, self.linear = space, fidelity, linear
        self.scales, self.device = scales_of(space.spreads, fidelity.epsilon), space.mean.device

    def _lengths(self, steps: Tensor) -> Tensor:
        return step_lengths(steps, self.fidelity.epsilon)

    def _reconstruct(self, cells: Cells, exact: bool = True) -> Tensor:
        lengths = self._lengths(cells.steps)
        return self.space.join(cells.components, cells.values * lengths, lengths, exact)

    def encode(
        self, samples: Tensor, limits: Tensor, observer: Observer = SILENT, bases: Iterator[Tensor] | None = None
    ) -> list[Section]:
        """The components; the steps and the cells; those of the corrections.

        Arguments:
            limits: [N], on the squared errors.
            bases: For each batch, the float64 [BATCH, D] that the reader already has, and adds the cells to.
        """
        rounding = Rounding(self.scales, self.fidelity.epsilon, self.device)
        components, steps, correction_steps = np.empty((3, len(samples)), np.int64)
        values, corrections = [], []
        for number, batch in enumerate(flat_batches(samples, BATCH)):
            rows = slice(number * BATCH, (number + 1) * BATCH)
            x = batch.to(self.device).double()
            limit, base = limits[rows].to(x), next(bases) if bases else x.new_zeros(len(x), 1)
            cells = self._search(rounding, x, base, limit)
            if not number:  # the first search had no counts to price by
                cells = self._search(rounding, x, base, limit)
            own_steps, correction = self._correction(x, self._reconstruct(cells).add_(base), limit)
            components[rows], steps[rows] = cells.components.cpu().numpy(), cells.steps.cpu().numpy()
            correction_steps[rows] = own_steps.cpu().numpy()
            values.append(entropy.compact(cells.values.cpu().numpy()))
            corrections.append(entropy.compact(correction.cpu().numpy()))
            observer.advance(rows.start + len(x), len(samples), {})

        corrected, bits = entropy.encode_table(corrections, self._correction_scales(correction_steps))
        correction_bits = np.zeros(len(samples))
        correction_bits[correction_steps > 0] = bits
        return [
            *([] if self.linear else [entropy.encode_choices(components, len(self.scales))]),
            self._encode_steps(steps),
            entropy.encode_table(values, Scales(steps, self.scales, components)),
            self._encode_steps(correction_steps),
            Section(corrected, correction_bits),
        ]

    def decode(
        self, sections: Iterator[bytes], count: int, observer: Observer = SILENT, bases: Iterator[Tensor] | None = None
    ) -> Tensor:
        """The output [N, D], on the CPU."""
        components = np.zeros(count, np.int64)
        if not self.linear:
            components = entropy.decode_choices(next(sections), count, len(self.scales))
        steps = self._decode_steps(next(sections), count)
        values = entropy.decode_table(next(sections), Scales(steps, self.scales, components))
        correction_steps = self._decode_steps(next(sections), count)
        corrections = entropy.decode_table(next(sections), self._correction_scales(correction_steps))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.device)

        output = torch.empty(count, len(self.space.mean))
        for start in range(0, count, BATCH):
            rows = slice(start, start + BATCH)
            leading = entropy.compact(values[rows])
            flat = self._reconstruct(Cells(tensor(components[rows]), tensor(steps[rows]), tensor(leading)))
            if bases:
                flat += next(bases)
            own_steps = tensor(correction_steps[rows])
            needy = own_steps > 0
            own, corrections = np.split(corrections, [int(needy.sum())])
            flat[needy] += widened(tensor(own), flat.shape[1]) * self._lengths(own_steps[needy])
            output[rows] = self.fidelity.output(flat)
            observer.advance(start + len(flat), count, {})
        return output

    def _encode_steps(self, steps: np.ndarray) -> Section:
        return entropy.encode_list(steps) if self.linear else entropy.encode_choices(steps, FINEST + 1)

    def _decode_steps(self, data: bytes, count: int) -> np.ndarray:
        return entropy.decode_list(data, count) if self.linear else entropy.decode_choices(data, count, FINEST + 1)

    def _correction_scales(self, steps: np.ndarray) -> Scales:
        """Nothing is known of a correction's size."""
        return Scales.even(int(np.count_nonzero(steps)), len(self.space.mean))

    @cached_property
    def _centres(self) -> Tensor:
        """[K, D]: what each component decodes to, with no cells."""
        components = torch.arange(len(self.scales), device=self.device)
        cells = Cells(components, torch.ones_like(components), torch.zeros_like(components)[:, None])
        return self.fidelity.output(self._reconstruct(cells, exact=False)).double()

    def _search(self, rounding: Rounding, x: Tensor, base: Tensor, limit: Tensor) -> Cells:
        """For each sample, the cheapest cells of all its candidates."""
        # At a large ε most samples need no cells at all, so the cheapest component whose centre passes is always tried.
        prices, wanted = rounding.component_bits.repeat(len(x), 1), x - base
        is_near = torch.cdist(wanted, self._centres).square() <= limit[:, None]
        cheapest = prices.where(is_near, math.inf).argmin(1, keepdim=True)
        prices.scatter_add_(1, cheapest, -MISS_BITS * is_near.gather(1, cheapest).double())
        candidates = self.space.candidates(wanted, self.fidelity.epsilon, prices)

        def errors_of(cells: Cells, samples: Tensor) -> Tensor:
            return self.fidelity.squared_errors(self._reconstruct(cells, exact=False).add_(base[samples]), x[samples])

        cells = rounding.search(candidates, limit, errors_of)
        rounding.learn(cells)
        return cells

    def _correction(self, x: Tensor, flat: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
        """The step of each sample's correction, 0 where it needs none, and the cells of those that do."""
        needy = ~(self.fidelity.squared_errors(flat, x) <= limit)
        x, flat, limit = x[needy], flat[needy], limit[needy]

        def rounded(steps: Tensor) -> Tensor:
            return ((x - flat) / self._lengths(steps)).round()

        def passes(steps: Tensor) -> Tensor:
            return self.fidelity.squared_errors(flat + rounded(steps) * self._lengths(steps), x) <= limit

        steps = coarsest_step(passes, x)
        require(passes(steps).all() and (rounded(steps).abs() < entropy.MAX_MAGNITUDE).all(), TOO_FINE)
        return needy.long().masked_scatter(needy, steps), rounded(steps).long()
