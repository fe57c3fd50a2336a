"""What the plots share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#2a62b8", "#d9730d", "#7a8494", "#1c2330"


def literal(text: str) -> str:
    """Users' text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def panels(columns: int = 1, rows: int = 1, size: tuple[float, float] = (5.0, 3.4)) -> tuple["Figure", list[Any]]:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["pdf.fonttype"] = 42  # journals refuse Type 3 fonts
    fig = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(fig.subplots(rows, columns, squeeze=False).flat)
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return fig, axes


def pixels(image: Tensor) -> np.ndarray:
    """An image [C, H, W] as `imshow` takes it: in colour where it has three channels or more."""
    return (image[:3].permute(1, 2, 0) if len(image) >= 3 else image[0]).clamp(0, 1).numpy()


def sample_rows(rows: Mapping[str, Tensor]) -> "Figure":
    """One labelled row of images, or of feature vectors, for each entry."""
    columns = len(next(iter(rows.values())))
    fig, axes = panels(columns, len(rows), (0.85, 0.85))
    for row, (label, samples) in enumerate(rows.items()):
        for axis, sample in zip(axes[row * columns :], samples, strict=False):
            if sample.ndim == 1:
                axis.plot(sample.numpy(), linewidth=0.6)
            else:
                axis.imshow(pixels(sample), cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
        axes[row * columns].set_ylabel(literal(label), fontsize=7)
    return fig


class Sheet:
    """Many small images like those in `reference` on one axis, each in a cell 1 wide, with y running down."""

    def __init__(self, axis: Any, reference: Tensor) -> None:
        self.axis, self.height = axis, reference.shape[2] / reference.shape[3]

    def strip(self, samples: Tensor, left: float, top: float, outline: str | None = None) -> None:
        """Samples side by side."""
        from matplotlib.patches import Rectangle

        count, bottom = len(samples), top + self.height
        joined = pixels(torch.cat(list(samples), dim=2))
        extent = left, left + count, bottom, top
        self.axis.imshow(joined, cmap="gray", vmin=0, vmax=1, extent=extent, interpolation="nearest", zorder=3)
        if count > 1:
            self.axis.vlines(left + np.arange(1, count), top, bottom, color="white", linewidth=1.2, zorder=5)
        if outline:
            self.axis.add_patch(Rectangle((left, top), count, self.height, fill=False, color=outline, lw=1.5, zorder=6))

    def frame(self, left: float, right: float, top: float, bottom: float) -> None:
        self.axis.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")


def sheet(reference: Tensor, width: float, rows: float, margins: float, cell: float) -> tuple["Figure", Sheet]:
    """A bare `Sheet` that is `width` cells wide, and holds `rows` of samples and `margins` more, at `cell` inches."""
    fig, (axis,) = panels()
    made = Sheet(axis, reference)
    fig.set_size_inches(width * cell, (rows * made.height + margins) * cell)
    axis.set_axis_off()
    return fig, made
