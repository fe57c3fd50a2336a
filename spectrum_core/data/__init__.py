"""The one data path: named sets, `.npz` files, image folders and a program's own `Samples`, for every command."""

from spectrum_core.data.dataset import Dataset, Split, as_float
from spectrum_core.data.sources import Data, as_dataset, load_data, reload_data

__all__ = ["Data", "Dataset", "Split", "as_dataset", "as_float", "load_data", "reload_data"]
