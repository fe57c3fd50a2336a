"""What the plots share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def literal(text: str) -> str:
    """Users' text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def panels(columns: int = 1, rows: int = 1, size: tuple[float, float] = (5.0, 3.4)) -> tuple["Figure", list[Any]]:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["pdf.fonttype"] = 42  # journals refuse Type 3 fonts
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def sample_rows(rows: Mapping[str, Tensor]) -> "Figure":
    """One labelled row of images, or of feature vectors, for each entry."""
    columns = len(next(iter(rows.values())))
    figure, axes = panels(columns, len(rows), (0.85, 0.85))
    for row, (label, samples) in enumerate(rows.items()):
        for axis, sample in zip(axes[row * columns :], samples, strict=False):
            if sample.ndim == 1:
                axis.plot(sample.numpy(), linewidth=0.6)
            else:
                pixels = sample[:3].permute(1, 2, 0) if len(sample) >= 3 else sample[0]
                axis.imshow(pixels.clamp(0, 1).numpy(), cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
        axes[row * columns].set_ylabel(literal(label), fontsize=7)
    return figure
