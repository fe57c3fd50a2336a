"""The patterns of a classifier's training samples. A finished checkpoint keeps them, for `predict`."""

import numpy as np
import torch
from torch import Tensor

from mdl_tools.patterns import Patterns


def stored_patterns(patterns: Patterns) -> dict[str, Tensor]:
    return {"masks": torch.from_numpy(np.packbits(patterns.masks.numpy(), axis=1)), "counts": patterns.counts}


def restored_patterns(stored: dict[str, Tensor], dims: int) -> Patterns:
    """They no longer say which sample had which."""
    masks = np.unpackbits(stored["masks"].numpy(), axis=1, count=dims).view(bool)
    return Patterns(torch.from_numpy(masks), stored["counts"], index=torch.zeros(0, dtype=torch.long))


def times_seen(patterns: Patterns, spiking: Tensor) -> Tensor:
    """[N]: how many of the samples that gave `patterns` had the pattern of each row of bool [N, K, d]."""
    found = patterns.find(spiking.flatten(1))
    return patterns.counts[found].where(found >= 0, 0)
