"""Views that a sample lacks, and views that training hides on purpose.

Everywhere, `present` is bool [N, K], and says which views each sample has. None stands for all of them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.data.lazy import part_of


def present_at(present: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    return None if present is None else present[rows]


def silenced(values: Tensor, present: Tensor | None, value: float = 0.0) -> Tensor:
    """`values` [N, K, F] with `value` for each absent view, whatever stood there. No gradient reaches those."""
    return values if present is None else values.where(present[..., None], value)


def head_input(latents: Tensor, present: Tensor | None) -> Tensor:
    """[B, Kd] of latents [B, K, d]. Absent views are silent, and the others are scaled by K over their number."""
    if present is None:
        return latents.flatten(1)
    gain = present.shape[1] / present.sum(1, keepdim=True).clamp(min=1).to(latents.dtype)
    return silenced(latents, present).flatten(1) * gain


def thinned(present: Tensor, chance: float, generator: torch.Generator) -> Tensor:
    """`present` after each cell is dropped with `chance`. A sample that loses all gets one back, each as likely."""
    draws = torch.rand(present.shape, generator=generator).to(present.device).where(present, -1)
    last_to_go = torch.nn.functional.one_hot(draws.argmax(1), present.shape[1]).bool()
    return present & ((draws >= chance) | last_to_go)


def require_a_view_each(present: Tensor) -> None:
    empty = (~present.any(1)).nonzero()
    if len(empty):
        raise InputError(
            f"every sample needs a view, but {len(empty):,} of {len(present):,} have none, "
            f"first at index {int(empty[0])}"
        )


def rows_with_view(present: Tensor | None, k: int, rows: Tensor) -> Tensor:
    """Those of `rows` that have view k."""
    return rows if present is None else rows[present[rows, k]]


def with_stand_ins(views: Sequence[Tensor], present: Tensor | None, fitted: Tensor, first: int = 0) -> Sequence[Tensor]:
    """The views, with each absent cell filled by one of the `fitted` rows that has that view, in turn.

    Their latents are silenced, so stand-ins reach no loss. They keep the step's shapes fixed, and spare an encoder
    the blanks that would skew BatchNorm's statistics or turn its gradient to NaN. `first` is the first view's number.
    """
    if present is None:
        return views
    filled = []
    for k, view in enumerate(views):
        donors = rows_with_view(present, k, fitted)
        require(len(donors), f"view {first + k + 1} is absent from every sample that is trained on; leave it out")
        own = torch.arange(len(view), device=view.device)
        turn = (~present[:, k]).cumsum(0) % len(donors)
        filled.append(part_of(view, own.where(present[:, k], donors[turn])))
    return filled
