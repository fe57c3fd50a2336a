"""`encode` and `predict`."""

import io
from collections.abc import Callable

import numpy as np

import spectrum_studies
from mdl_tools.errors import require
from spectrum_cli import output
from spectrum_cli.inputs import files_read
from spectrum_cli.options.models import Encode, PerSample, Predict
from spectrum_cli.progress import progress_bar
from spectrum_core.files import claimed, require_apart
from spectrum_core.trained import SampleTable


def encode(options: Encode) -> None:
    _apply(spectrum_studies.encode, options, "Encoding")


def predict(options: Predict) -> None:
    _apply(spectrum_studies.predict, options, "Predicting")


def _apply(function: Callable[..., SampleTable], options: PerSample, label: str) -> None:
    out = options.out
    require(out.suffix.lower() in (".npz", ".csv") and not out.is_dir(), "--out takes a file that ends in .csv or .npz")
    require_apart(out, files_read(options.checkpoint, options))
    with claimed(out), progress_bar(label) as observer:
        require(options.overwrite or not out.exists(), f"{out} already exists; add --overwrite to replace it")
        table = function(options.checkpoint, options, options.split, observer=observer, **options.loading)
        for note in table.notes:
            observer.note(note)
        _write(table, options)
    print(f"{out}: {len(table):,} samples")


def _write(table: SampleTable, options: PerSample) -> None:
    if options.out.suffix.lower() == ".csv":
        output.write_bytes(options.out, output.columns_to_csv(table.flat()))
        return
    buffer = io.BytesIO()  # NumPy hides a full disk behind an error of its own
    arrays = table.columns | ({"classes": np.array(table.classes)} if table.classes else {})
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    output.write_bytes(options.out, buffer.getvalue())
