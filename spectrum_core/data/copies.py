"""Knowing a sample by its content: a short digest of each, and which samples copy others."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdl_tools.near_copies import NO_COPY, Points, near_copies
from spectrum_core.data.dataset import Split
from spectrum_core.data.lazy import as_float, chunks_of, part_of
from spectrum_core.seeding import stream

NEW = NO_COPY  # the place of a sample that the model's data did not hold
GREY_LEVEL_TOLERANCE = 1e-5  # relative: what arithmetic in float32 may leave of k / 255
SKETCH_WIDTH = 64  # a random projection to as many dimensions keeps a near copy near
SCALE_SAMPLES = 2048  # enough to tell each value's mean and deviation
LEAST_CLUSTERS = 32  # that data without labels is taken to have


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
    rows = list(samples.flatten(1).numpy())
    if samples.dtype != torch.uint8:
        values = samples.flatten(1).float() + 0.0  # adding 0 turns -0 into 0
        levels = (values * 255).round().clamp(0, 255)
        are_levels = torch.isclose(values * 255, levels, rtol=GREY_LEVEL_TOLERANCE, atol=0).all(1).tolist()
        forms = zip(are_levels, levels.byte().numpy(), values.numpy(), strict=True)
        rows = [as_bytes if is_levels else as_floats for is_levels, as_bytes, as_floats in forms]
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
    sketch = _Sketch(distinct)
    near = near_copies(sketch(samples.samples), sketch(distinct), _largest_group(len(distinct), classes))
    return torch.isin(samples.digests, originals.digests) | (near != NO_COPY)


def repeats_within(samples: Identified, classes: int) -> Tensor:
    """bool [N]: which samples are exact or near copies of an earlier one."""
    is_first = _firsts(samples)
    distinct, repeats = samples[is_first].samples, ~is_first
    near = near_copies(_Sketch(distinct)(distinct), None, _largest_group(len(distinct), classes))
    repeats[is_first] = (near != NO_COPY) & (near < torch.arange(len(near)))
    return repeats


def _firsts(samples: Identified) -> Tensor:
    return first_places(samples.digests, samples.digests) == torch.arange(len(samples))


def _largest_group(samples: int, classes: int) -> int:
    """Half a class. A class that lies far from all others is no group of copies."""
    return samples // (2 * (classes or LEAST_CLUSTERS))


class _Sketch:
    """Samples as a few numbers a view, whose distances are about the samples' own. Each view counts alike."""

    def __init__(self, originals: Split) -> None:
        some = torch.arange(0, len(originals), math.ceil(len(originals) / SCALE_SAMPLES))
        self.maps = []
        for k, view in enumerate(originals.views):
            rows = some if originals.present is None else some[originals.present[some, k]]
            self.maps.append(self._map(part_of(view, rows if len(rows) else some)))

    @staticmethod
    def _map(view: Tensor) -> tuple[Tensor, Tensor]:
        """The origin [D] and the projection [D, w] of one view."""
        origin = as_float(view[:1]).flatten(1)[0].double()  # so that a large offset loses no digits
        sums, squares = torch.zeros_like(origin), torch.zeros_like(origin)
        for chunk in chunks_of(view):
            offsets = as_float(chunk).flatten(1) - origin
            sums, squares = sums + offsets.sum(0), squares + offsets.square().sum(0)
        deviations = (squares / len(view) - (sums / len(view)) ** 2).clamp(min=0).sqrt()
        # No column may drown the others, and none that hardly varies may have its noise blown up.
        scales = deviations.clamp(min=deviations[deviations > 0].median() if deviations.any() else 1)
        scales = scales * (deviations / scales).norm().clamp(min=1)
        projection = torch.eye(len(scales), SKETCH_WIDTH)
        if len(scales) > SKETCH_WIDTH:
            projection = torch.randn(len(scales), SKETCH_WIDTH, generator=stream("sketch")) / math.sqrt(SKETCH_WIDTH)
        return (origin + sums / len(view)).float(), (projection / scales[:, None]).float()

    def __call__(self, samples: Split) -> Points:
        values = torch.empty(len(samples), len(self.maps), SKETCH_WIDTH)
        for k, (view, (origin, projection)) in enumerate(zip(samples.views, self.maps, strict=True)):
            done = 0
            for chunk in chunks_of(view):
                values[done : done + len(chunk), k] = (as_float(chunk).flatten(1) - origin) @ projection
                done += len(chunk)
        return Points(values, samples.cells)
