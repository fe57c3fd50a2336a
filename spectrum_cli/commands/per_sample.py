"""`encode` and `predict`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_cli import output
from spectrum_cli.options.models import Encode, PerSample, Predict
from spectrum_cli.progress import progress_bar
from spectrum_core.checkpoint import checkpoint_file, load_checkpoint
from spectrum_core.data.readers import files_of
from spectrum_core.data.sources import remembered_options
from spectrum_core.files import claimed, require_apart
from spectrum_core.options import DataOptions
from spectrum_studies import per_sample
from spectrum_studies.per_sample import SampleTable


def encode(options: Encode) -> None:
    with _writing(options, "Encoding", options.training_data) as observer:
        table = per_sample.encode(
            options.checkpoint,
            options,
            options.split,
            training_data=_training_data(options),
            device=options.device,
            encoder=options.encoder,
            decoder=options.decoder,
            observer=observer,
        )
        _write(table, options, observer)
    print(f"{options.out}: {len(table):,} samples")


def predict(options: Predict) -> None:
    with _writing(options, "Predicting") as observer:
        table = per_sample.predict(
            options.checkpoint,
            options,
            options.split,
            device=options.device,
            encoder=options.encoder,
            observer=observer,
        )
        _write(table, options, observer)
    print(f"{options.out}: {len(table):,} samples")


def _training_data(options: Encode) -> DataOptions | None:
    """It is read as it was in training."""
    if options.training_data is None:
        return None
    return remembered_options(load_checkpoint(options.checkpoint), options.training_data)


@contextmanager
def _writing(options: PerSample, label: str, training_data: str | None = None) -> Iterator[Observer]:
    out = options.out
    require(out.suffix.lower() in (".npz", ".csv") and not out.is_dir(), "--out takes a file that ends in .csv or .npz")
    record = load_checkpoint(options.checkpoint).data
    labels = (record.get("reading") or {}).get("label")
    sources = (options.data, options.label or labels), (training_data or record["source"], labels)
    data_files = (files_of(source, options.data_root, its_label) for source, its_label in sources)
    require_apart(out, chain([checkpoint_file(options.checkpoint)], *data_files))
    with claimed(out), progress_bar(label) as observer:
        require(options.overwrite or not out.exists(), f"{out} already exists; add --overwrite to replace it")
        yield observer


def _write(table: SampleTable, options: PerSample, observer: Observer) -> None:
    for note in table.notes:
        observer.note(note)
    if options.out.suffix.lower() == ".csv":
        output.write_bytes(options.out, output.columns_to_csv(table.flat()))
        return
    buffer = io.BytesIO()  # NumPy hides a full disk behind an error of its own
    arrays = table.columns | ({"classes": np.array(table.classes)} if table.classes else {})
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    output.write_bytes(options.out, buffer.getvalue())
