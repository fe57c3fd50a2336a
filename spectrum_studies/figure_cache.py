"""A classifier's measured figures, kept beside its checkpoint, so that a second comparison measures nothing."""

import hashlib
import io
import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdl_tools.errors import InputError
from multiview.bounds import Bounds, Lossy, Trivial
from multiview.figures import Figures, measure_figures
from multiview.measurement import Accuracy
from multiview.rivals import Rivals
from spectrum_core.checkpoint import Checkpoint, checkpoint_file
from spectrum_core.data import Dataset, reload_data
from spectrum_core.data.arrays import require_archive_size
from spectrum_core.failures import reading
from spectrum_core.files import replacing
from spectrum_core.options import ReadingOptions
from spectrum_studies.kinds import Request

VERSION = 1  # raise it whenever `measure_figures` would give another result
SUFFIX = ".figures.npz"  # after the checkpoint's own name


class FigureCache:
    """Measures one classifier after another, and reads data once for all that follow each other on it.

    Arguments:
        on_disk: Whether to read and write the files. A run with the user's own encoder never has one, since their
            code may have changed.
    """

    def __init__(self, request: Request, on_disk: bool) -> None:
        self.request, self.on_disk = request, on_disk
        self._last: tuple[str, Dataset] | None = None  # what it was read by, and the data
        self._fingerprints: dict[str, list[Any]] = {}

    def figures(self, path: Path, checkpoint: Checkpoint) -> Figures:
        encoders, with_bounds = self.request.modules_for(checkpoint).get("encoder"), self.request.bounds

        def measured() -> Figures:
            options = {"components": self.request.components, "bounds": with_bounds, "device": self.request.device}
            return measure_figures(path, self._data(checkpoint), encoders=encoders, **options)  # type: ignore[arg-type]

        if not self.on_disk or encoders is not None:
            return measured()
        source = checkpoint_file(path)
        file, key = source.with_name(source.name + SUFFIX), self._key(source, checkpoint)
        kept = _read(file, key)
        if kept and not with_bounds:
            return replace(kept, mdl_nats=None, bounds=None)
        if kept and kept.bounds:
            return kept
        figures = measured()
        with suppress(InputError):  # the runs may lie in a folder that we cannot write to
            _write(file, key, figures)
        return figures

    def _key(self, file: Path, checkpoint: Checkpoint) -> str:
        """All that the figures depend on."""
        reading_key = _reading_key(checkpoint)
        if reading_key not in self._fingerprints:
            data = self._data(checkpoint)
            self._fingerprints[reading_key] = [data.train.fingerprint(), data.held_out.fingerprint(), data.classes]
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return json.dumps([VERSION, digest, self._fingerprints[reading_key], self.request.components])

    def _data(self, checkpoint: Checkpoint) -> Dataset:
        """The whole of it, before a run's `train_size` takes a part."""
        reading_key = _reading_key(checkpoint)
        if self._last is None or self._last[0] != reading_key:
            whole = replace(checkpoint, config=checkpoint.config | {"train_size": None})
            self._last = reading_key, reload_data(whole, self.request.data)
        return self._last[1]


def _reading_key(checkpoint: Checkpoint) -> str:
    record = checkpoint.data
    return repr(
        [record["source"], record["shapes"], record.get("from_python"), ReadingOptions.from_values(checkpoint.config)]
    )


def _write(file: Path, key: str, figures: Figures) -> None:
    plain = {name: value for name, value in asdict(figures).items() if name not in ("spiking", "labels")}
    buffer = io.BytesIO()
    arrays = {"spiking": figures.spiking.numpy(), "labels": figures.labels.numpy()}
    np.savez_compressed(buffer, key=key, figures=json.dumps(plain), **arrays)  # type: ignore[arg-type]
    with replacing(file) as stream:
        stream.write(buffer.getbuffer())


def _read(file: Path, key: str) -> Figures | None:
    """None for a file that is missing, damaged, or about anything else. Nothing in it is executed."""
    with suppress(InputError), reading(file, "it is measured again"):
        require_archive_size(file)
        with np.load(file, allow_pickle=False) as arrays:
            if arrays["key"].item() == key:
                tensors = {name: torch.from_numpy(arrays[name]) for name in ("spiking", "labels")}
                return _figures(json.loads(arrays["figures"].item()) | tensors)
    return None


def _figures(plain: dict[str, Any]) -> Figures:
    if bounds := plain["bounds"]:
        lossy = Lossy(**bounds["lossy"]) if bounds["lossy"] else None
        bounds = Bounds(**bounds | {"lossy": lossy, "predicted_class": Trivial(**bounds["predicted_class"])})
    parts = {"accuracy": Accuracy(**plain["accuracy"]), "rivals": Rivals(**plain["rivals"]), "bounds": bounds}
    return Figures(**plain | parts)
