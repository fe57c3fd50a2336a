"""Ranks that share each batch, and sum their gradients and the prior's statistics."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, distributed

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from multiview.config import MultiviewConfig
from multiview.given import Encoders
from multiview.parallel.group import process_group, summing_device, talking
from multiview.task import Alone, ClassifierTask
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data import Data
from spectrum_core.run_loop import run
from spectrum_core.store import Store


class Ranks(Alone):
    """Each rank takes a run of the batch's rows. Their tensors meet on the device `meeting`."""

    def __init__(self, meeting: torch.device) -> None:
        self.meeting = meeting

    @property
    def rank(self) -> int:
        return distributed.get_rank()

    def own(self, batch: Tensor) -> Tensor:
        ranks = distributed.get_world_size()
        require(len(batch) >= ranks, f"a batch of {len(batch)} cannot be shared by {ranks} ranks")
        return batch.tensor_split(ranks)[self.rank]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([tensor.flatten() for tensor in tensors]).to(self.meeting)
        with talking():
            distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def take_from_first(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            dense = tensor.to(self.meeting).contiguous()
            with talking():
                distributed.broadcast(dense, 0)
            tensor.copy_(dense)


class FirstRankStore(Store):
    """Rank 0 alone reads and writes, so the machines need no shared disk."""

    stops_alone = False

    @property
    def claims(self) -> tuple[Path, ...]:
        return () if distributed.get_rank() else (self.path,)

    @property
    def writes_curves(self) -> bool:
        return super().writes_curves and distributed.get_rank() == 0

    def earlier(self) -> Checkpoint | None:
        found = [super().earlier() if distributed.get_rank() == 0 else None]
        with talking():
            distributed.broadcast_object_list(found)
        return found[0]

    def save(self, checkpoint: Checkpoint) -> None:
        if distributed.get_rank() == 0:
            super().save(checkpoint)


def train(
    config: MultiviewConfig, observer: Observer, data: Data | None = None, encoders: Encoders | None = None
) -> Path:
    with process_group(config, reads_files=data is None) as device:
        store = FirstRankStore(config, kind="classifier")
        observer = Observer() if distributed.get_rank() else observer
        ranks = Ranks(summing_device(device))
        return run(
            lambda dataset: ClassifierTask(store.config, dataset, device, ranks, encoders),
            store,
            observer,
            data,
            device,
        )
