"""Which samples are copies of others, whatever their labels, their order and their file's number type."""

import hashlib

import torch
from torch import Tensor

from spectrum_core.samples import Samples

NO_COPY = -1
ROWS_AT_A_TIME = 1024
DIGEST_BYTES = 16


def digests(samples: Samples) -> list[bytes]:
    """One for each sample, of all its views. Images are compared at 8 bits, and features as float32."""
    found: list[bytes] = []
    for rows in torch.arange(len(samples)).split(ROWS_AT_A_TIME):
        values = torch.cat([_canonical_bytes(view) for view in samples.take(rows).views], dim=1).numpy()
        found += [hashlib.blake2b(row.data, digest_size=DIGEST_BYTES).digest() for row in values]
    return found


def _canonical_bytes(view: Tensor) -> Tensor:
    """uint8 [B, bytes]."""
    if view.ndim == 2:
        return (view.float() + 0.0).contiguous().view(torch.uint8)  # adding 0 turns -0 into 0
    return (view if view.dtype == torch.uint8 else (view * 255).round().byte()).flatten(1).contiguous()


def first_copies(wanted: list[bytes], among: list[bytes]) -> Tensor:
    """For each of `wanted`, its first place in `among`, or `NO_COPY`."""
    places = {digest: place for place, digest in reversed(list(enumerate(among)))}
    return torch.tensor([places.get(digest, NO_COPY) for digest in wanted], dtype=torch.long)
