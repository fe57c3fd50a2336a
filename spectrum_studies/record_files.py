"""A run's record as a file. docs/formats.md describes it."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdl_tools.errors import require
from spectrum_core.data.readers.array_files import require_archive_size
from spectrum_core.failures import reading
from spectrum_core.files import replacing
from spectrum_core.records import Activity, Label, Outcomes, Run, RunRecord, plain_options
from spectrum_studies.measures import MEASURES

# The package exports the record's own types from here, since a lazy export must come from inside it.
__all__ = ["Activity", "Label", "Outcomes", "Run", "RunRecord", "load_record", "save_record"]

FORMAT, VERSION = "spectrum-mdl run", 1
SUFFIX = ".run.npz"  # by which `compare` finds records in a folder


def save_record(record: RunRecord, path: str | os.PathLike[str]) -> Path:
    """Write a record to `path`, with .run.npz added if it lacks that, and return the file."""
    file = Path(os.fspath(path).removesuffix(".npz").removesuffix(".run") + SUFFIX)
    write_record(Run.of(record), file, {})
    return file


def write_record(run: Run, file: Path, more: dict[str, Any]) -> None:
    """`more` goes into the header."""
    arrays = {}
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "path": str(run.path),
        "seed": int(run.seed),
        "options": plain_options(run.setting),
        "gap": float(run.gap),
        "test_error": float(run.test_error),
        "test_samples": None if run.test_samples is None else int(run.test_samples),
        "reached_loss": None if run.reached_loss is None else bool(run.reached_loss),
        "measures": {key: float(value) for key, value in run.measures.items()},
        "labels": {key: asdict(label) for key, label in run.labels.items()},
        "data_digest": run.data_digest,
        "activity": None,
        **more,
    }
    if (activity := run.activity) is not None:
        widths = [view.shape[1] for view in activity.views]
        header["activity"] = {"names": list(activity.view_names), "widths": widths, "classes": list(activity.classes)}
        arrays = {f"active_{k}": np.packbits((v > 0).cpu().numpy(), axis=1) for k, v in enumerate(activity.views)}
        arrays["labels"] = activity.labels.cpu().numpy()
    with replacing(file) as stream:
        np.savez_compressed(stream, record=np.array(json.dumps(header)), **arrays)  # type: ignore[arg-type]


def load_record(path: str | os.PathLike[str]) -> Run:
    """Read what `save_record` wrote. Nothing in the file is executed."""
    return read_record(Path(path))[0]


def read_record(file: Path) -> tuple[Run, dict[str, Any]]:
    """The record, and its whole header."""
    require(file.is_file(), f"there is no run record at {file}")
    foreign = f"{file} is not a run record; make one with spectrum_studies.run_record, and write it with save_record"
    with reading(file, f"{file} is damaged, or is not a run record; save it again"):
        require_archive_size(file)
        with np.load(file, allow_pickle=False) as arrays:
            require("record" in arrays, foreign)
            header = json.loads(arrays["record"].item())
            require(header["format"] == FORMAT, foreign)
            require(
                header["version"] <= VERSION,
                f"{file} has format version {header['version']}, newer than {VERSION}; upgrade spectrum-mdl",
            )
            run = Run(
                path=header["path"],
                gap=float(header["gap"]),
                test_error=float(header["test_error"]),
                test_samples=header["test_samples"],
                reached_loss=header.get("reached_loss"),
                measures={key: float(value) for key, value in header["measures"].items()},
                labels={key: _label(key, Label(**label)) for key, label in header["labels"].items()},
                activity=_activity(header["activity"], arrays) if header["activity"] else None,
                options=plain_options(header["options"]),
                seed=header["seed"],
                data_digest=header.get("data_digest"),
            )
            return run, header


def _label(key: str, stored: Label) -> Label:
    """Earlier records call a baseline a rival, and one key must have one label in a comparison."""
    return replace(stored, name=stored.name.replace("(rival)", "(baseline)")) if key in MEASURES else stored


def _activity(described: dict[str, Any], arrays: Any) -> Activity:
    views = [np.unpackbits(arrays[f"active_{k}"], axis=1)[:, :width] for k, width in enumerate(described["widths"])]
    active = [torch.from_numpy(view.astype(bool)) for view in views]
    return Activity(active, torch.from_numpy(arrays["labels"]).long(), described["names"], described["classes"])
