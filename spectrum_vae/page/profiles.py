"""The part of a VAE's page that says what its kinds are, where the samples are rows and not images."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from spectrum_core.pages import Block, Plot, Table, Text
from spectrum_core.pages.drawing import INK, panels
from spectrum_vae.profiles import Column, Profile, Profiles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAME_LENGTH, TEXT_LENGTH = 24, 120  # characters
LISTED_CLASSES = 3


def short(text: str, length: int = NAME_LENGTH) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 1] + "…"


def commonest_classes(counts: Tensor, classes: Sequence[str]) -> str:
    shares = counts / counts.sum()
    commonest = shares.argsort(descending=True, stable=True)[:LISTED_CLASSES].tolist()
    return ", ".join(f"{short(classes[c])} ({shares[c]:.0%})" for c in commonest if shares[c] >= 0.005)


def profile_blocks(profiles: Profiles, samples: int, classes: Sequence[str]) -> list[Block]:
    noun = profiles.noun
    caption = (
        f"The training rows, or an even sample of them, coloured by {noun}. Each name stands at its {noun}'s mean. The "
        f"plane holds {profiles.shown_variance:.0%} of the rows' variance, so {noun}s that overlap here may lie apart."
    )
    key = (
        f"A {noun}'s typical rows are nearest to its mean, and the least typical are farthest. A column sets it apart "
        "by the difference of its means inside and outside, in units of the column's standard deviation, σ."
    )
    blocks: list[Block] = [Plot("map", caption, partial(group_map, profiles)), Text(""), Text(key)]
    for group in profiles.groups:
        blocks.append(_rows_table(group, samples))
        if group.classes is not None:
            blocks.append(Text(f"Its commonest classes: {commonest_classes(group.classes, classes)}."))
        if group.columns:
            blocks.append(Text(f"It is set apart by {'; '.join(map(_in_words, group.columns))}."))
    return blocks


def _rows_table(group: Profile, samples: int) -> Table:
    rows = [("typical", row) for row in group.typical] + [("least typical", row) for row in group.least_typical]
    columns = {
        "": [role for role, _ in rows],
        "distance": [f"{row.distance:.3g}" for _, row in rows],
        "row": [short(row.name, TEXT_LENGTH) for _, row in rows],
    }
    if any(row.text for _, row in rows):
        columns["text"] = [short(row.text, TEXT_LENGTH) for _, row in rows]
    return Table.of_columns(f"{group.name}: {group.count:,} training rows ({group.count / samples:.1%})", columns)


def _in_words(column: Column) -> str:
    name = short(column.name, TEXT_LENGTH)
    return f"{name} ({column.difference:+.1f} σ: {column.inside:.4g} against {column.outside:.4g})"


def group_map(profiles: Profiles) -> "Figure":
    """The plane in which the groups' means vary most, at one scale in both directions."""
    from matplotlib import colormaps

    plot, (axis,) = panels(size=(8, 6))
    colours = colormaps["tab10" if len(profiles.groups) <= 10 else "tab20"]
    for number, group in enumerate(profiles.groups):
        colour = colours(number % colours.N)
        axis.scatter(*group.points.T, s=7, color=colour, alpha=0.6, linewidths=0, rasterized=True)
        frame = {"boxstyle": "round", "facecolor": "white", "edgecolor": colour, "linewidth": 2, "alpha": 0.9}
        axis.text(*group.centre.tolist(), group.name, ha="center", va="center", size=8, color=INK, bbox=frame)
    axis.set_aspect("equal", adjustable="datalim")
    axis.set(xlabel="first principal axis", ylabel="second principal axis")
    return plot
