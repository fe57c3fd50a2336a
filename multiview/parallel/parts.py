"""The checkpoints of clients and a server: one part for each process, and their merging."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import distributed

from mdl_tools.errors import require
from multiview.config import MultiviewConfig
from multiview.parallel.group import talking
from spectrum_core.checkpoint import FILE_NAME, Checkpoint, load_checkpoint, save_checkpoint
from spectrum_core.files import claimed, require_free
from spectrum_core.matching.copies import joined_digests
from spectrum_core.matching.schema import Schema
from spectrum_core.store import Store

OWN_FILE = "{rank}"  # in --data: each process reads a file of its own


def part_name(rank: int) -> str:
    return f"part-{rank}.pt"


class PartStore(Store):
    """Saves in two phases, so that some step is always whole in every process.

    Each process writes a pending part, waits for the others to do so, and then renames it.
    """

    stops_alone = False

    def __init__(self, config: MultiviewConfig) -> None:
        super().__init__(config, part_name(distributed.get_rank()), "part")
        self.pending = self.path.with_suffix(".pending")

    @property
    def claims(self) -> tuple[Path, ...]:
        """The server also keeps a run in one process, and `merge`, out of the folder."""
        return (self.path,) if distributed.get_rank() else (self.path, self.path.with_name(FILE_NAME))

    @property
    def writes_curves(self) -> bool:
        """Only the server sees the loss."""
        return super().writes_curves and distributed.get_rank() == 0

    def earlier(self) -> Checkpoint | None:
        """This process's part of the latest step that every process has, whether kept or still pending."""
        kept = super().earlier()
        pending = load_checkpoint(self.pending, "part") if self.config.resume and self.pending.exists() else None
        mine = {part.step: part for part in (kept, pending) if part}
        # One reduction finds both: the least of the latest steps, as a negative, and the latest that was kept.
        steps = torch.tensor([-max(mine, default=0), kept.step if kept else 0])
        with talking():
            distributed.all_reduce(steps, distributed.ReduceOp.MAX)
        common, latest_kept = -int(steps[0]), int(steps[1])
        require(
            common >= latest_kept and (not common or common in mine),
            f"the parts in {self.path.parent} are from different steps; restore the missing one, or use --overwrite",
        )
        if pending and pending.step == common:
            self.pending.replace(self.path)
        return mine.get(common)

    def save(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.pending)
        with talking():
            distributed.barrier()
        self.pending.replace(self.path)


def merge(folder: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Pool a finished run's parts into one `ckpt.pt`, as one process would have written it."""
    target = Path(folder) / FILE_NAME
    with claimed(target):
        require_free(target, overwrite)
        save_checkpoint(_merged(Path(folder)), target)
    return target


def _merged(folder: Path) -> Checkpoint:
    server = load_checkpoint(folder / part_name(0), "part")
    views = range(server.architecture["views"])
    clients = [load_checkpoint(folder / part_name(k + 1), "part") for k in views]
    require(all(part.finished for part in (server, *clients)), "the run is unfinished; go on with --resume")
    weights = {key.replace("coupling.", "regularizer.coupling."): w for key, w in server.weights.items()}
    for k, client in enumerate(clients):
        own = {key: w for key, w in client.weights.items() if key.startswith("encoder.")}
        weights |= {key.replace("encoder.", f"encoders.{k}.", 1): w for key, w in own.items()}
    for key in ("gaussians.means", "gaussians.variances"):
        weights[f"regularizer.{key}"] = torch.cat([client.weights[key] for client in clients], 1)
    if "pattern.code" in clients[0].weights:
        weights["pattern_code"] = torch.cat([client.weights["pattern.code"] for client in clients], 1)
    shapes = [client.architecture["shape"] for client in clients]
    data = asdict(_pooled_schema(server.schema, [client.schema for client in clients], bool(server.config["views"])))
    architecture = {"shapes": shapes, "classes": server.architecture["classes"]}
    return replace(server, kind="classifier", data=data, architecture=architecture, weights=weights)


def _pooled_schema(server: Schema, clients: list[Schema], are_drawn: bool) -> Schema:
    """Where each process read a file of its own, the server knows the labels and each client its view's samples.

    Views that `are_drawn` all come from the same images.
    """
    if OWN_FILE not in server.source:
        return server
    clients = clients[:1] if are_drawn else clients
    pooled = replace(server, views=tuple(client.views[0] for client in clients), reading=None, rows=None)
    if (rows := server.rows) is None:
        return pooled
    of_views = [client.known_rows.digests for client in clients]
    all_have_the_test_split = all(len(digests) == len(rows.digests) for digests in of_views)
    kept = slice(None if all_have_the_test_split else rows.pool)
    assert rows.labels is not None
    digests = joined_digests([digests[kept] for digests in of_views])
    return replace(pooled, rows=replace(rows, digests=digests, roles=rows.roles[kept], labels=rows.labels[kept]))
