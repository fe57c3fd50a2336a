"""The one data path, for every command: named sets, files, folders and a program's own objects."""

from spectrum_core.data.batching import ReadAhead, ViewReader, batches
from spectrum_core.data.dataset import Dataset, Split, as_float
from spectrum_core.data.lazy import LazyView
from spectrum_core.data.sources import Data, as_dataset, load_data, reload_data

__all__ = [
    "Data",
    "Dataset",
    "LazyView",
    "ReadAhead",
    "Split",
    "ViewReader",
    "as_dataset",
    "as_float",
    "batches",
    "load_data",
    "reload_data",
]
