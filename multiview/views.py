"""Views of an image: an occlusion, then an affine distortion, then erased pixels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mdl_tools.errors import require
from multiview.config import Level, MultiviewConfig, parse_view
from spectrum_core.data import Split, as_float
from spectrum_core.seeding import stream

OVERLAP = 1 / 16  # of the side: how far past the middle an occlusion keeps


def draw_view(images: Tensor, name: str, generator: torch.Generator, shared: bool = False) -> Tensor:
    """One view of images [N, C, H, W], in their dtype and on their device, with a draw for each image.

    The numbers are drawn on the CPU, so that every device gives the same views.
    """
    sides, level = parse_view(name)
    if not sides and level is None:
        return images
    require(images.ndim == 4, f"the view {name} needs images; features are used as they are, with no --views")
    kept = _kept(sides, *images.shape[2:]).to(images.device)
    draws = torch.rand(1 if shared else len(images), 4, generator=generator).expand(len(images), 4) * 2 - 1
    view = torch.empty_like(images)
    for batch, draw, into in zip(images.split(1024), draws.split(1024), view.split(1024), strict=True):
        pixels = as_float(batch) * kept
        if level is not None:
            rates = level.erased * torch.rand(len(batch), 1, 1, 1, generator=generator)
            spared = torch.rand(len(batch), 1, *batch.shape[2:], generator=generator) >= rates
            pixels = _warp(pixels, draw.to(pixels), level) * spared.to(images.device)
        into.copy_((pixels * 255).round() if images.dtype == torch.uint8 else pixels)
    return view


def draw_views(images: Tensor, names: Sequence[str], seed: int = 0) -> list[Tensor]:
    """The views of new images [N, C, H, W], as a classifier takes them."""
    return [draw_view(images, name, stream(seed, "view", k)) for k, name in enumerate(names)]


def view_of(source: Tensor, config: MultiviewConfig, k: int, draw: object) -> Tensor:
    """View k of a run. `draw` names the split or the epoch that it is drawn for."""
    if not config.view_names:
        return source
    return draw_view(source, config.view_names[k], stream(config.seed, draw, k), config.shared_distortion)


def sources_of(split: Split, config: MultiviewConfig) -> tuple[Tensor, ...]:
    """The array from which each view is drawn."""
    if not config.view_names:
        return split.views
    require(len(split.views) == 1, "this data has views of its own; leave out --views")
    return split.views * len(config.view_names)


def views_of(split: Split, config: MultiviewConfig, draw: object, device: torch.device) -> Split:
    split = split.to(device)
    return Split(tuple(view_of(s, config, k, draw) for k, s in enumerate(sources_of(split, config))), split.classes)


def _kept(sides: str, height: int, width: int) -> Tensor:
    rows, columns = ((torch.arange(n) + 0.5) / n - 0.5 for n in (height, width))
    outward = {"L": columns, "R": -columns, "U": rows[:, None], "B": -rows[:, None]}
    kept = torch.ones(height, width)
    for side in sides:
        kept = kept * (outward[side] <= OVERLAP)
    return kept


def _warp(images: Tensor, draws: Tensor, level: Level) -> Tensor:
    """Rotate, scale and shift by draws [N, 4] in [-1, 1]. The grid holds the inverse map."""
    angle, scale = draws[:, 0] * math.radians(level.degrees), 1 + draws[:, 1] * level.scale
    cos, sin, aspect = angle.cos() / scale, angle.sin() / scale, images.shape[2] / images.shape[3]
    inverse = torch.stack([cos, sin * aspect, -sin / aspect, cos], 1).view(-1, 2, 2)
    shift = 2 * level.shift * draws[:, 2:, None]  # the image spans 2 in grid units
    grid = functional.affine_grid(torch.cat([inverse, -inverse @ shift], 2), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)
