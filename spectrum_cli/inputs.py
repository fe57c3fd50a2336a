"""The files that a command reads, which none of its outputs may replace."""

from collections.abc import Iterator
from pathlib import Path

from spectrum_core.checkpoint import checkpoint_file, load_checkpoint
from spectrum_core.data.readers import files_of
from spectrum_core.options import ReadingOptions


def files_read(checkpoint: Path, options: ReadingOptions) -> Iterator[Path]:
    """The checkpoint, its training data, and the data that the options name, with their label files."""
    yield checkpoint_file(checkpoint)
    schema = load_checkpoint(checkpoint).schema
    labels = {options.label, (schema.reading or {}).get("label")}
    for source in (schema.source, getattr(options, "data", None), getattr(options, "training_data", None)):
        for label in labels if source else ():
            yield from files_of(source or "", options.data_root or schema.options.data_root, label)
