"""What each kind is, where the samples are rows and not images: its rows, its columns and its place among the others.

A model without kinds has its commonest patterns profiled in their place, so the code speaks of groups.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spectrum_core.data import Dataset
from spectrum_vae.passes import evenly_spaced, in_batches, joined
from spectrum_vae.portraits import mean_samples
from spectrum_vae.reconstruction import BATCH

TYPICAL, LEAST_TYPICAL, COLUMNS = 4, 2, 4  # so many of each are shown for a group
MAPPED_ROWS = 3000


class Row(NamedTuple):
    name: str
    text: str  # empty where the data has none
    distance: float  # from its group's mean


class Column(NamedTuple):
    name: str
    inside: float  # its mean in the group
    outside: float  # and in all other rows
    difference: float  # of the two, in units of the column's standard deviation


@dataclass(frozen=True)
class Profile:
    name: str
    count: int
    classes: Tensor | None  # [C]: how many of its rows each class has
    typical: list[Row]  # those nearest to its mean, the nearest first
    least_typical: list[Row]  # the farthest of the others, the farthest last
    columns: list[Column]  # those with the largest differences
    centre: Tensor  # [2]: its mean, on the map
    points: Tensor  # [n, 2]: some of its rows there


@dataclass(frozen=True)
class Profiles:
    noun: str  # "kind" or "pattern"
    groups: list[Profile]
    shown_variance: float  # the share of the rows' variance that lies in the map's plane


def profiles_of(dataset: Dataset, index: Tensor, names: list[str], noun: str) -> Profiles:
    """`index` [N] is each training row's group. Those past the `names` get no profile, and neither do empty ones."""
    split, count = dataset.train, len(names)
    samples, row_names, index = split.samples, split.names, index.clamp(max=count)
    sizes, means = index.bincount(minlength=count + 1)[:count], mean_samples(samples, index, count + 1)
    mean = mean_samples(samples, torch.zeros_like(index), 1)[0]
    variances = sum((x - mean).double().square().sum(0) for x in in_batches(samples, BATCH)) / torch.tensor(len(index))
    batches = zip(in_batches(samples, BATCH), index.split(BATCH), strict=True)
    distances = joined(((x - means[own]).norm(dim=1) for x, own in batches), len(index))
    mapped, mapped_index = evenly_spaced(samples, MAPPED_ROWS)[:] - mean, evenly_spaced(index, MAPPED_ROWS)
    plane = _plane(means[:count][sizes > 0] - mean, sizes[sizes > 0], mapped)
    points, column_names = mapped @ plane, _column_names(dataset)

    def rows(chosen: Tensor) -> list[Row]:
        texts = split.texts
        return [Row(str(row_names[n]), "" if texts is None else texts[n], float(distances[n])) for n in chosen.tolist()]

    def columns(group: int) -> list[Column]:
        inside, share = means[group].double(), int(sizes[group]) / len(index)
        if share == 1:
            return []
        outside = (mean - share * inside) / (1 - share)
        differences = ((inside - outside) / variances.sqrt()).where(variances > 0, 0)
        largest = differences.abs().argsort(descending=True, stable=True)[:COLUMNS]
        values = torch.stack([inside, outside, differences], 1)
        return [Column(column_names[k], *values[k].tolist()) for k in largest.tolist() if differences[k]]

    groups = []
    for group in sizes.nonzero()[:, 0].tolist():
        members = (index == group).nonzero()[:, 0]
        ranked = members[distances[members].argsort(stable=True)]
        profile = Profile(
            names[group],
            len(members),
            classes=None if split.labels is None else split.labels[members].bincount(),
            typical=rows(ranked[:TYPICAL]),
            least_typical=rows(ranked[TYPICAL:][-LEAST_TYPICAL:]),
            columns=columns(group),
            centre=(means[group] - mean) @ plane,
            points=points[mapped_index == group],
        )
        groups.append(profile)
    return Profiles(noun, groups, float((points.square().sum() / mapped.square().sum()).nan_to_num()))


def _plane(means: Tensor, sizes: Tensor, rows: Tensor) -> Tensor:
    """Orthonormal axes [D, 2], along which the groups' centred means vary most.

    Fewer than three means span no plane, so there the centred rows take their place. Rows of one value have one axis.
    """
    spread = means * sizes[:, None].sqrt() if len(means) > 2 else rows
    axes = torch.linalg.svd(spread, full_matrices=False)[2][:2].T
    return torch.nn.functional.pad(axes, (0, 2 - axes.shape[1]))


def _column_names(dataset: Dataset) -> list[str]:
    """An array's columns are numbered from 1. Among several views, each has its view's name before it."""
    shapes, names = dataset.train.shapes, []
    for view, shape, own in zip(dataset.view_names, shapes, dataset.columns or [()] * len(shapes), strict=True):
        prefix = f"{view}: " if len(shapes) > 1 else ""
        names += [prefix + name for name in own or (f"column {k + 1}" for k in range(math.prod(shape)))]
    return names
