"""The one checkpoint format. docs/formats.md describes it."""

import dataclasses
import io
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.files import replacing
from spectrum_core.migrations import VERSION, migrated

FORMAT = "spectrum-mdl"
FILE_NAME = "ckpt.pt"


@dataclass(frozen=True)
class Checkpoint:
    kind: str  # "vae", "classifier", or a "part" of a classifier
    config: dict[str, Any]
    data: dict[str, Any]  # where the data came from, and its fingerprint
    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    history: list[dict[str, float]]  # one row an epoch
    step: int
    training: dict[str, Any] | None  # what resuming needs, until the run is finished
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # of the settings, when the run was started

    @property
    def finished(self) -> bool:
        return self.training is None


def plain(value: Any) -> Any:
    """`value` in the types that `weights_only=True` loads, with tensors on the CPU."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    buffer = io.BytesIO()  # torch hides a full disk behind an error of its own
    torch.save({"format": FORMAT, "version": VERSION, **plain(vars(checkpoint))}, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(path: str | os.PathLike[str], kind: str | None = None) -> Checkpoint:
    """Read a checkpoint, or a run's folder. Nothing in the file is executed."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    require(file.is_file(), f"there is no checkpoint at {file}; training writes DIR/{FILE_NAME}")
    require(file.stat().st_size, f"{file} is empty; copy it again, or train again")
    foreign = f"{file} is not a spectrum-mdl checkpoint; for your own decoder, use mdl_tools from Python"
    damaged = f"{file} is truncated or damaged; copy it again, or train again"
    with file.open("rb") as stream:
        require(b"PK\x03\x04".startswith(stream.read(4)), foreign)
    try:
        with zipfile.ZipFile(file) as archive:
            whole = archive.testzip() is None
    except Exception:  # a damaged directory surfaces as any of several types
        whole = False
    require(whole, damaged)
    try:
        stored = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:
        raise InputError(foreign) from None
    require(isinstance(stored, dict) and stored.get("format") == FORMAT, foreign)
    require(
        stored.get("version") in range(1, VERSION + 1),
        f"{file} has format version {stored.get('version')}, newer than {VERSION}; upgrade spectrum-mdl",
    )
    names = [field.name for field in dataclasses.fields(Checkpoint)]
    require(all(name in stored for name in names if name != "defaults"), damaged)
    stored = migrated(stored)
    require("defaults" in stored, damaged)
    require(stored["kind"] != "part" or kind == "part", f"{file} is one part of a run; use `spectrum-mdl merge`")
    require(kind in (None, stored["kind"]), f"{file} holds a {stored['kind']}, and this needs a {kind}")
    stored["weights"] = unwrapped(stored["weights"])
    return Checkpoint(**{name: stored[name] for name in names})


def unwrapped(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights without the names that DistributedDataParallel and torch.compile put in."""
    wrappers = ("module", "_orig_mod")
    return {".".join(p for p in key.split(".") if p not in wrappers): w for key, w in weights.items()}


def restore_weights(model: torch.nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise InputError("the checkpoint's weights do not fit the model that it describes") from None
