"""`encode` and `predict`."""

from collections.abc import Callable

import numpy as np

import spectrum_studies
from mdl_tools.errors import require
from spectrum_cli import output
from spectrum_cli.inputs import files_read
from spectrum_cli.options.models import Encode, PerSample, Predict
from spectrum_cli.progress import progress_bar
from spectrum_core.files import claimed, replacing, require_apart, require_free, write_bytes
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
        require_free(out, options.overwrite)
        table = function(options.checkpoint, options, options.split, observer=observer, **options.loading)
        for note in table.notes:
            observer.note(note)
        if out.suffix.lower() == ".csv":
            write_bytes(out, output.columns_to_csv(table.flat()))
        else:
            arrays = table.columns | ({"classes": np.array(table.classes)} if table.classes else {})
            with replacing(out) as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
    print(f"{out}: {len(table):,} samples")
