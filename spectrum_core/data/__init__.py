"""The one way in for data: a reader for each format gives named arrays, which become a `Dataset` of `Samples`."""

from spectrum_core.data.batching import ReadAhead, ViewReader, batches
from spectrum_core.data.dataset import Dataset, Split
from spectrum_core.data.lazy import LazyView, as_float
from spectrum_core.data.sources import Data, as_dataset, load_data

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
]
