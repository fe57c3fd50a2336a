"""The contract for a source of samples. Training and measuring ask for nothing else."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor


class Batch(NamedTuple):
    views: tuple[Tensor, ...]  # each is images [B, C, H, W], uint8 or in [0, 1], or float32 features [B, F]
    present: Tensor  # bool [B, K]: which views each sample has


@runtime_checkable
class Samples(Protocol):
    """N samples of K views each, in a fixed order.

    An implementation promises that a row always gives the same sample. Exact resuming rests on that.
    It may also have `names`, one for each sample, which `encode` and `predict` then give in place of the index.
    """

    def __len__(self) -> int:
        """N."""

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of one sample in each view: (C, H, W) or (F,)."""

    @property
    def labels(self) -> Tensor | None:
        """Class numbers [N], from 0 to C - 1, or None for samples without labels."""

    def fingerprint(self) -> str:
        """Text that differs whenever a sample, a label or their order does."""

    def take(self, rows: Tensor) -> Batch:
        """The samples at `rows` [B], in that order."""
