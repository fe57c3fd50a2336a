"""Views of an image: an occlusion, then an affine distortion, then erased pixels."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mdl_tools.errors import require
from multiview.config import MultiviewConfig
from multiview.draws import Seeds, Turns
from multiview.inputs import Array, as_view
from multiview.streamed import DrawnView, StoredDistortions
from multiview.view_names import Level, parse_view
from spectrum_core.data import LazyView, Split, ViewReader, as_float
from spectrum_core.matching.schema import USED, Role
from spectrum_core.seeding import stream

OVERLAP = 1 / 16  # of the side: how far past the middle an occlusion keeps
JITTER = 1 / 32  # of the side, to the nearest pixel: none at 16 pixels, and one at 28 or 32
DRAWING_BATCH = 1024  # images that are distorted at once. The random numbers are drawn by it, so it must stay
AFFINE_DRAWS = 4  # for each image: its angle, its scale and its two shifts


class Distortions(NamedTuple):
    """What was drawn for a batch of images."""

    samples: Tensor  # [B]: their numbers
    affine: Tensor  # [B, 4], in [-1, 1]
    spared: Tensor  # bool [B, 1, H, W]: the pixels that are not erased


def draw_view(images: Tensor, name: str, generator: torch.Generator, shared: bool = False) -> Tensor:
    """One view of images [N, C, H, W], in their dtype and on their device. The images draw in turn."""
    turns = Turns.of_all(len(images))
    return _view(images, name, lambda level: _in_turn(turns, images.shape[2:], level, generator, shared))


def _view(images: Tensor, name: str, draw: Callable[[Level], Iterable[Distortions]]) -> Tensor:
    """The numbers are drawn on the CPU, so that every device gives the same views.

    For a `LazyView`, the same numbers are drawn now and kept, and each image is distorted when it is read.
    """
    sides, level = parse_view(name)
    if not sides and level is None:
        return images
    require(
        images.ndim == 4,
        f"the view {name} needs images [N, C, H, W], got {list(images.shape)}; "
        "features are used as they are, with no --views",
    )
    kept = _kept(sides, *images.shape[2:]).to(images.device)
    if isinstance(images, LazyView):
        stored = StoredDistortions(draw(level), len(images), images.shape[2:]) if level else None

        def distort(batch: Tensor, rows: np.ndarray) -> Tensor:
            return _distorted(batch, kept, level, *(stored[rows] if stored else ()))

        return cast(Tensor, DrawnView.of(images, distort))
    view = torch.empty_like(images)
    if level is None:
        for part, batch in zip(view.split(DRAWING_BATCH), images.split(DRAWING_BATCH), strict=True):
            part.copy_(_distorted(batch, kept, level))
        return view
    for samples, affine, spared in draw(level):
        samples = samples.to(images.device)
        view[samples] = _distorted(images[samples], kept, level, affine, spared)
    return view


def draw_views(images: Array, names: Sequence[str], seed: int = 0) -> list[Tensor]:
    """The views of new images [N, C, H, W], a tensor or a NumPy array, as a classifier takes them."""
    source = as_view(images, "images")
    return [draw_view(source, name, stream(seed, "view", k)) for k, name in enumerate(names)]


def view_of(source: Tensor, config: MultiviewConfig, k: int, draw: object) -> Tensor:
    """View k of a run's training samples. `draw` is "train", or the epoch that it is drawn anew for."""
    if not config.view_names:
        return source
    return draw_view(source, config.view_names[k], stream(config.seed, draw, k), config.shared_distortion)


def sources_of(split: Split, config: MultiviewConfig) -> tuple[Tensor, ...]:
    """The array from which each view is drawn."""
    if not config.view_names:
        return split.views
    require(len(split.views) == 1, "this data has views of its own; leave out --views")
    return split.views * len(config.view_names)


def views_as_tested(samples: Split, config: MultiviewConfig, seeds: Seeds) -> Split:
    """All K views of any samples. Those that the run used get the very views that it trained on."""
    if not config.view_names:
        return samples
    sources = enumerate(zip(sources_of(samples, config), config.view_names, strict=True))
    views = (_view(x, name, partial(_as_tested, seeds, x.shape[2:], config, k)) for k, (x, name) in sources)
    return Split(tuple(views), samples.labels, present=samples.present)


def _as_tested(seeds: Seeds, size: torch.Size, config: MultiviewConfig, k: int, level: Level) -> Iterator[Distortions]:
    shared = config.shared_distortion
    for draw, roles in (("train", USED), ("test", [Role.HELD_OUT]), ("test", [Role.UNUSED])):
        yield from _in_turn(seeds.in_turn(*roles), size, level, stream(config.seed, draw, k), shared)
    of_all = torch.rand(1, AFFINE_DRAWS, generator=stream(config.seed, "test", k))
    widths = [AFFINE_DRAWS, 1, size.numel()]
    drawn = seeds.by_content(lambda own: torch.rand(sum(widths), generator=own), DRAWING_BATCH, config.seed, k)
    for samples, uniform in drawn:
        affine, rates, pixels = uniform.split(widths, dim=1)
        spared = (pixels >= level.erased * rates).view(-1, 1, *size)
        yield Distortions(samples, (of_all.expand_as(affine) if shared else affine) * 2 - 1, spared)


class TrainingViews:
    """The views that each epoch trains on: always the same, or with `fresh_views` new ones after the first epoch."""

    def __init__(self, config: MultiviewConfig, sources: Mapping[int, Tensor]) -> None:
        """`sources` holds the array that view k is drawn from, for each k that this process has."""
        self.config, self.sources = config, sources
        self._reader, self.epoch = self._drawn("train"), 0
        self._offsets: dict[int, tuple[int, Tensor]] = {}  # for each view: an epoch, and its jitter [N, 2]

    def _drawn(self, draw: object) -> ViewReader:
        return ViewReader([view_of(source, self.config, k, draw) for k, source in self.sources.items()])

    @property
    def current(self) -> tuple[Tensor, ...]:
        return tuple(self._reader.views)

    @property
    def first(self) -> tuple[Tensor, ...]:
        """Those of the first epoch, on which a run is measured."""
        return tuple(self._drawn("train").views) if self.epoch else self.current

    def batch(self, epoch: int, rows: Tensor, upcoming: Iterable[Tensor] = ()) -> tuple[Tensor, ...]:
        """`upcoming` are the rows of the next batches. Data that is not in memory is read ahead by them."""
        if self.config.fresh_views and epoch != self.epoch:
            self._reader, self.epoch = self._drawn(epoch), epoch
        views = zip(self.sources, self._reader.take(rows, upcoming), strict=True)
        return tuple(self._jittered(samples, k, epoch, rows) for k, samples in views)

    def _jittered(self, samples: Tensor, k: int, epoch: int, rows: Tensor) -> Tensor:
        """A tuned recipe moves each of CNN4's images a little, by an offset that depends on the epoch and its row."""
        reach = round(JITTER * min(samples.shape[2:])) if self.config.tunes_cnn4 and samples.ndim == 4 else 0
        if not reach:
            return samples
        if k not in self._offsets or self._offsets[k][0] != epoch:
            generator = stream(self.config.seed, "jitter", epoch, k)
            offsets = torch.randint(-reach, reach + 1, (len(self.sources[k]), 2), generator=generator)
            self._offsets[k] = epoch, offsets.to(samples.device)
        return shifted(samples, self._offsets[k][1][rows], reach)


def shifted(images: Tensor, offsets: Tensor, reach: int) -> Tensor:
    """out[i, :, y, x] = images[i, :, y + dy, x + dx], for `offsets` [N, 2] up to `reach`. The border is mirrored."""
    height, width = images.shape[2:]
    windows = functional.pad(images, [reach] * 4, mode="reflect").unfold(2, height, 1).unfold(3, width, 1)
    down, right = (offsets + reach).unbind(1)
    return windows[torch.arange(len(images), device=images.device), :, down, right]


def _kept(sides: str, height: int, width: int) -> Tensor:
    """[H, W]: 1 where an occlusion keeps the pixel."""
    rows, columns = ((torch.arange(n) + 0.5) / n - 0.5 for n in (height, width))  # from the middle, in sides
    past_the_middle = {"L": columns, "R": -columns, "U": rows[:, None], "B": -rows[:, None]}
    kept = torch.ones(height, width)
    for side in sides:
        kept = kept * (past_the_middle[side] <= OVERLAP)
    return kept


def _in_turn(
    turns: Turns, size: torch.Size, level: Level, generator: torch.Generator, shared: bool
) -> Iterator[Distortions]:
    """Each image draws an affine map, and then a rate under the level's, at which it loses pixels."""
    if not len(turns.samples):
        return
    uniform = torch.rand(1 if shared else turns.total, AFFINE_DRAWS, generator=generator)
    affine = uniform.expand(turns.total, AFFINE_DRAWS) * 2 - 1
    for start in range(0, turns.total, DRAWING_BATCH):
        count = min(DRAWING_BATCH, turns.total - start)
        rates = level.erased * torch.rand(count, 1, 1, 1, generator=generator)
        spared = torch.rand(count, 1, *size, generator=generator) >= rates
        samples, own = turns.between(start, start + count)
        if len(samples):
            yield Distortions(samples, affine[start + own], spared[own])


def _distorted(images: Tensor, kept: Tensor, level: Level | None, *drawn: Tensor) -> Tensor:
    """A batch's view, from the affine maps and the spared pixels that were `drawn`. With no `level`, it is occluded."""
    pixels = as_float(images) * kept
    if level is not None:
        affine, spared = drawn
        pixels = _warp(pixels, affine.to(pixels), level) * spared.to(pixels.device)
    return ((pixels * 255).round() if images.dtype == torch.uint8 else pixels).to(images.dtype)


def _warp(images: Tensor, draws: Tensor, level: Level) -> Tensor:
    """Rotate, scale and shift by draws [N, 4] in [-1, 1]. torch takes the inverse map."""
    angle = draws[:, 0] * math.radians(level.degrees)
    scale = 1 + draws[:, 1] * level.scale
    shift = 2 * level.shift * draws[:, 2:, None]  # the image spans 2 of torch's units
    cos, sin = angle.cos() / scale, angle.sin() / scale
    aspect = images.shape[2] / images.shape[3]  # those units differ by axis, and a rotation must not shear
    inverse = torch.stack([cos, sin * aspect, -sin / aspect, cos], 1).view(-1, 2, 2)
    maps = torch.cat([inverse, -inverse @ shift], 2)
    sources = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images, sources, align_corners=False)
