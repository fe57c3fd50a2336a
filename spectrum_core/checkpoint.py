"""The one checkpoint format. docs/formats.md describes it."""

import dataclasses
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdl_tools.errors import InputError, require
from spectrum_core.failures import reading
from spectrum_core.files import replacing
from spectrum_core.matching.schema import Schema
from spectrum_core.migrations import VERSION, Stored, migrated

FORMAT = "spectrum-mdl"
FILE_NAME = "ckpt.pt"
ZIP_SIGNATURE = b"PK\x03\x04"  # torch.save writes a zip archive
COMPILED, PARALLEL = "_orig_mod", "module"  # where torch.compile and DistributedDataParallel keep what they wrap


@dataclass(frozen=True)
class Checkpoint:
    kind: str  # "vae", "classifier", or a "part" of a classifier
    config: dict[str, Any]
    data: dict[str, Any]  # the fields of its `Schema`
    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    history: list[dict[str, float]]  # one row an epoch
    step: int
    training: dict[str, Any] | None  # what resuming needs, until the run is finished
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # of the settings, when the run was started
    codec: dict[str, Any] | None = None  # a finished VAE's tables for `compress`
    patterns: dict[str, Tensor] | None = None  # those of a finished classifier's training samples, with their counts

    @property
    def finished(self) -> bool:
        return self.training is None

    @property
    def schema(self) -> Schema:
        return Schema.from_stored(self.data)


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
    with replacing(path) as file:
        torch.save({"format": FORMAT, "version": VERSION, **plain(vars(checkpoint))}, file)


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    """The file that `path` means: itself, or the checkpoint in a run's folder."""
    return Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)


def load_checkpoint(path: str | os.PathLike[str], kind: str | None = None) -> Checkpoint:
    """Read a checkpoint of any version, or a run's folder. Nothing in the file is executed."""
    file = checkpoint_file(path)
    stored = _read(file)
    require(stored["kind"] != "part" or kind == "part", f"{file} is one part of a run; use `spectrum-mdl merge`")
    require(kind in (None, stored["kind"]), f"{file} holds a {stored['kind']}, and this needs a {kind}")
    stored["weights"] = unwrapped(stored["weights"])
    return Checkpoint(**{field.name: stored[field.name] for field in dataclasses.fields(Checkpoint)})


def _read(file: Path) -> Stored:
    """The file's dictionary, in the present version. A refusal says whether it is empty, damaged, foreign or newer."""
    require(file.is_file(), f"there is no checkpoint at {file}; training writes DIR/{FILE_NAME}")
    require(file.stat().st_size, f"{file} is empty; copy it again, or train again")
    foreign = f"{file} is not a spectrum-mdl checkpoint; for your own decoder, use mdl_tools from Python"
    damaged = f"{file} is truncated or damaged; copy it again, or train again"
    with reading(file, damaged), file.open("rb") as stream:
        require(ZIP_SIGNATURE.startswith(stream.read(len(ZIP_SIGNATURE))), foreign)
        require(zipfile.ZipFile(stream).testzip() is None, damaged)  # torch.load checks no checksum
    with reading(file, foreign):
        stored = torch.load(file, map_location="cpu", weights_only=True)
    require(isinstance(stored, dict) and stored.get("format") == FORMAT, foreign)
    require(
        stored.get("version") in range(1, VERSION + 1),
        f"{file} has format version {stored.get('version')}, newer than {VERSION}; upgrade spectrum-mdl",
    )
    with reading(file, damaged):
        stored = {"patterns": None} | migrated(stored)
    require(all(field.name in stored for field in dataclasses.fields(Checkpoint)), damaged)
    return stored


def unwrapped(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights without the names of wrappers: torch.compile's anywhere, and DistributedDataParallel's around the whole.

    A `module` further in may be a user's own attribute. Only the model can tell, so `restore_weights` settles it.
    """
    weights = {_without(key, COMPILED): tensor for key, tensor in weights.items()}
    while weights and all(key.startswith(f"{PARALLEL}.") for key in weights):
        weights = {key.removeprefix(f"{PARALLEL}."): tensor for key, tensor in weights.items()}
    return weights


def restore_weights(model: torch.nn.Module, weights: dict[str, Tensor]) -> None:
    """Load weights into a model, whichever parts of either were wrapped."""
    own = model.state_dict().keys()
    # A key that the model has comes first, so that `a.module.weight` and `a.weight` stay apart.
    keys = {_without(key, COMPILED, PARALLEL): key for key in own} | {_without(key, COMPILED): key for key in own}

    def own_key(key: str) -> str:
        return keys.get(_without(key, COMPILED)) or keys.get(_without(key, COMPILED, PARALLEL), key)

    try:
        model.load_state_dict({own_key(key): tensor for key, tensor in weights.items()})
    except RuntimeError:
        raise InputError("the checkpoint's weights do not fit the model that it describes") from None


def _without(key: str, *wrappers: str) -> str:
    return ".".join(part for part in key.split(".") if part not in wrappers)
