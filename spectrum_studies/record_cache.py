"""The records of our own checkpoints. A classifier's is kept beside it, and a second comparison reads that."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pydantic

from mdl_tools.errors import InputError, require
from multiview import ClassifierRun
from spectrum_core.checkpoint import checkpoint_file
from spectrum_core.data import Data, Dataset, as_dataset
from spectrum_core.matching.schema import Role
from spectrum_core.trained import MeasureOptions, TrainedModel
from spectrum_studies.measures import MDL
from spectrum_studies.record_files import read_record, write_record
from spectrum_vae import VAERun

VERSION = 3  # raise it whenever `TrainedClassifier.record` would give another result
SUFFIX = ".figures.npz"  # after the checkpoint's own name
OWN_FIELDS = "validation_accuracy", "distinct_components", "train_cross_entropy", "source"


class RecordCache:
    """Measures one run after another, and reads data once for all that follow each other on it.

    Arguments:
        data: What they are measured on. By default, each on its own.
        on_disk: Whether to read and write the files. A run with the user's own encoder never has one, since their
            code may have changed.
    """

    def __init__(self, data: Data | None, options: MeasureOptions, on_disk: bool) -> None:
        self.data, self.options, self.on_disk = data, options, on_disk
        self._last: tuple[str, Dataset, list[Any]] | None = None  # what it was read by, the data, and its fingerprints

    def record(self, trained: TrainedModel) -> ClassifierRun | VAERun:
        require(trained.checkpoint.finished, "its training is unfinished")
        dataset, fingerprints = self._read(trained)
        if trained.kind != "classifier" or not self.on_disk or trained.has_own_networks:
            return trained.record(dataset, self.options)
        checkpoint = checkpoint_file(trained.path)
        with checkpoint.open("rb") as stream:
            key = [VERSION, hashlib.file_digest(stream, "sha256").hexdigest(), *fingerprints, self.options.components]
        file = checkpoint.with_name(checkpoint.name + SUFFIX)
        kept = _kept(file, key)
        if kept and not self.options.bounds:
            measures = {name: value for name, value in kept.measures.items() if name != MDL}
            labels = {name: kept.labels[name] for name in measures}
            return replace(kept, path=trained.path, measures=measures, labels=labels, bounds=None)
        if kept and kept.bounds:
            return replace(kept, path=trained.path)
        run = trained.record(dataset, self.options)
        own = {name: getattr(run, name) for name in OWN_FIELDS} | {"bounds": run.bounds and asdict(run.bounds)}
        if run.activity is None or len(run.activity) < len(trained.data.rows.places_of(Role.TRAINED)):
            return run  # of a part of the training samples, and the next comparison may find them all
        with suppress(InputError):  # the runs may lie in a folder that we cannot write to
            write_record(run, file, {"key": key, "options": run.options, **own})
        return run

    def _read(self, trained: TrainedModel) -> tuple[Dataset, list[Any]]:
        known, schema = trained.data, trained.data.schema
        read_by = repr([schema.source, schema.options, schema.reading, schema.shapes, schema.columns, trained.kind])
        read_by += repr([schema.from_python, schema.classes, schema.label_values])
        if self._last is None or self._last[0] != read_by:
            source = known.source("--data") if self.data is None else self.data
            dataset = as_dataset(source, needs_labels=known.classifies, expected=schema.expected)
            named = repr([dataset.classes, dataset.view_names, dataset.columns])
            self._last = read_by, dataset, [*(split.fingerprint() for split in dataset.splits), named]
        return self._last[1:]


def _kept(file: Path, key: list[Any]) -> ClassifierRun | None:
    """None for a file that is missing, damaged, or about anything else."""
    with suppress(InputError, pydantic.ValidationError):
        run, header = read_record(file)
        if header.get("key") == key:
            bounds = pydantic.TypeAdapter(ClassifierRun.__annotations__["bounds"]).validate_python(header["bounds"])
            return ClassifierRun(**vars(run), **{name: header[name] for name in OWN_FIELDS}, bounds=bounds)
    return None
