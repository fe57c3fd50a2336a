"""Knowing a sample by its content: a short digest of each, and which samples copy others."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.near_copies import NO_COPY, Points, near_copies, nearest_ratios
from spectrum_core.data.dataset import Split
from spectrum_core.data.lazy import as_float, chunks_of, moments, part_of, spread_over
from spectrum_core.devices import full_precision
from spectrum_core.seeding import stream

NEW = NO_COPY  # the place of a sample that the model's data did not hold
GREY_LEVEL_TOLERANCE = 1e-5  # relative: what arithmetic in float32 may leave of k / 255
SKETCH_WIDTH = 64  # a random projection to as many dimensions keeps a near copy near
SCALE_SAMPLES = 2048  # enough to tell each value's mean and deviation
LEAST_CLUSTERS = 32  # that data without labels is taken to have
SLIGHT_DIFFERENCE = 0.5  # in deviations. Independent rows differ by √2
FEWEST_TRIED, TRIED = 50, 512  # samples, in the test for an altered copy of the whole data
USUALLY_CLOSE, TOO_MANY_CLOSE = 0.02, 0.2  # shares of those
DISTINCT_SHARE = 0.9  # data with fewer distinct samples is taken to be discrete


@dataclass(frozen=True)
class Identified:
    """Samples, and what a model knows of each."""

    samples: Split
    digests: Tensor  # int64 [N]
    places: Tensor  # [N]: each one's place among the `Rows` of the model's data, or `NEW`

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, rows: Tensor) -> "Identified":
        if torch.arange(len(self))[rows].equal(torch.arange(len(self))):
            return self  # with no copy of the samples
        return Identified(self.samples[rows], self.digests[rows], self.places[rows])


def digests(views: Sequence[Tensor]) -> Tensor:
    """int64 [N]: one number for each sample, whatever its label, its place and its file's number type."""
    of_views = [b"".join(_hashes(chunk.cpu()) for chunk in chunks_of(view)) for view in views]
    return joined_digests([torch.from_numpy(np.frombuffer(hashes, "<i8").astype(np.int64)) for hashes in of_views])


def joined_digests(of_views: Sequence[Tensor]) -> Tensor:
    """Σ (2k + 1)·digest_k modulo 2⁶⁴, so that those who hold one view each can still give the sample's digest."""
    return torch.stack([(2 * k + 1) * digest for k, digest in enumerate(of_views)]).sum(0)


def digest_of_all(of_samples: Tensor) -> str:
    """One digest of many samples, whatever their order."""
    return hashlib.sha256(of_samples.sort().values.numpy().astype("<i8").tobytes()).hexdigest()[:16]


def _hashes(samples: Tensor) -> bytes:
    """A sample whose values are all grey levels k / 255 is known by its bytes k, and any other by its float32."""
    values = samples.flatten(1)
    rows = list(values.numpy())
    if samples.dtype != torch.uint8:
        values = values.float() + 0.0  # adding 0 turns -0 into 0
        levels = (values * 255).round().clamp(0, 255)
        are_levels = torch.isclose(values * 255, levels, rtol=GREY_LEVEL_TOLERANCE, atol=0).all(1).tolist()
        as_bytes, as_floats = levels.byte().numpy(), values.numpy()
        rows = [as_bytes[n] if is_levels else as_floats[n] for n, is_levels in enumerate(are_levels)]
    return b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in rows)


def first_places(wanted: Tensor, among: Tensor) -> Tensor:
    """For each of the digests `wanted`, its first place in `among`, or `NO_COPY`."""
    if not len(among):
        return torch.full_like(wanted, NO_COPY)
    ordered, places = among.sort(stable=True)
    found = torch.searchsorted(ordered, wanted).clamp(max=len(among) - 1)
    return places[found].where(ordered[found] == wanted, NO_COPY)


def copies_of(samples: Identified, originals: Identified, classes: int) -> Tensor:
    """bool [N]: which samples are exact or near copies of one of the `originals`."""
    if not len(samples):
        return torch.zeros(0, dtype=torch.bool)
    distinct = originals[_firsts(originals)].samples
    near = _first_copied(samples.samples, distinct, classes)
    return torch.isin(samples.digests, originals.digests) | (near != NO_COPY)


def repeats_within(samples: Identified, classes: int) -> Tensor:
    """bool [N]: which samples are exact or near copies of an earlier one."""
    is_first = _firsts(samples)
    distinct, repeats = samples[is_first].samples, ~is_first
    near = _first_copied(distinct, distinct, classes)
    repeats[is_first] = (near != NO_COPY) & (near < torch.arange(len(near)))
    return repeats


def _firsts(samples: Identified) -> Tensor:
    return first_places(samples.digests, samples.digests) == torch.arange(len(samples))


@full_precision()
def _first_copied(samples: Split, originals: Split, classes: int) -> Tensor:
    """[N]: the first of the distinct `originals` that each sample nearly copies, or `NO_COPY`."""
    sketch = _Sketch(originals)
    half_a_class = len(originals) // (2 * (classes or LEAST_CLUSTERS))  # the largest group of copies that is sought
    references = None if samples is originals else sketch(originals)
    first, farthest = near_copies(sketch(samples), references, half_a_class)
    # Rows of one category lie close together too. But where they differ at all, they differ as much as any rows do.
    suspects = (first != NO_COPY).nonzero()[:, 0]
    for rows in suspects.split(SCALE_SAMPLES) if len(suspects) else ():
        differences = sketch.differences(samples[rows], originals[farthest[rows]])
        first[rows[differences > SLIGHT_DIFFERENCE]] = NO_COPY
    return first


@full_precision()
def require_no_altered_copy(samples: Identified, originals: Identified, source: str) -> None:
    """Refuse samples that are, as a whole, the originals again: rescaled, clipped or compressed past recognition.

    Each may then pass for new by itself. But far more of them lie much nearer to one original than to the next than
    the originals do among themselves. They are tried as they are, and standardized by their own moments.
    """
    distinct = originals[_firsts(originals)].samples
    is_discrete = len(distinct) < DISTINCT_SHARE * len(originals)  # then distances tie, and their ratios tell nothing
    if is_discrete or min(len(samples), len(distinct)) < FEWEST_TRIED:
        return
    sketch = _Sketch(distinct)
    references = sketch(distinct)
    control = sketch(distinct[spread_over(len(distinct), TRIED)])
    close = nearest_ratios(control, references, skip=1).nanquantile(USUALLY_CLOSE)  # each control skips itself
    tried = samples.samples[spread_over(len(samples), TRIED)]
    for scaling in (sketch, _Sketch(samples.samples)):
        share = (nearest_ratios(scaling(tried), references) < close).double().mean()
        require(
            share <= TOO_MANY_CLOSE,
            f"{source} looks like an altered copy of the model's training data: {share:.0%} of its samples lie "
            f"closer to a training sample than {USUALLY_CLOSE:.0%} would by chance; give the unchanged data, or only "
            "samples that the model never saw",
        )


class _Sketch:
    """Samples as a few numbers a view, whose distances are about the samples' own. Each view counts alike."""

    def __init__(self, originals: Split) -> None:
        some = spread_over(len(originals), SCALE_SAMPLES)
        self.maps = []
        for k, view in enumerate(originals.views):
            rows = some if originals.present is None else some[originals.present[some, k]]
            self.maps.append(self._map(part_of(view, rows if len(rows) else some)))

    @staticmethod
    def _map(view: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The origin [D], the projection [D, w] and each value's scale [D] of one view."""
        means, deviations = moments(view, lambda chunk: chunk.flatten(1).T)
        # No column may drown the others, and none that hardly varies may have its noise blown up.
        scales = deviations.clamp(min=deviations[deviations > 0].median() if deviations.any() else 1)
        total = (deviations / scales).norm().clamp(min=1)
        projection = torch.eye(len(scales), SKETCH_WIDTH)
        if len(scales) > SKETCH_WIDTH:
            projection = torch.randn(len(scales), SKETCH_WIDTH, generator=stream("sketch")) / math.sqrt(SKETCH_WIDTH)
        return means.float(), (projection / (total * scales[:, None])).float(), scales.float()

    def __call__(self, samples: Split) -> Points:
        values = torch.empty(len(samples), len(self.maps), SKETCH_WIDTH)
        for k, (view, (origin, projection, _)) in enumerate(zip(samples.views, self.maps, strict=True)):
            done = 0
            for chunk in chunks_of(view):
                values[done : done + len(chunk), k] = (as_float(chunk).flatten(1) - origin) @ projection
                done += len(chunk)
        return Points(values, samples.cells)

    def differences(self, samples: Split, others: Split) -> Tensor:
        """[N]: the root mean square over the features in which two samples differ, in deviations. Images give 0."""
        squares, counts = torch.zeros(len(samples)), torch.zeros(len(samples))
        shared = samples.cells & others.cells
        for k, (view, other) in enumerate(zip(samples.views, others.views, strict=True)):
            if view.ndim == 2:
                apart = (view[:] - other[:]) / self.maps[k][2] * shared[:, k, None]
                squares, counts = squares + apart.square().sum(1), counts + (apart != 0).sum(1)
        return (squares / counts.clamp(min=1)).sqrt()
