"""The one data path: named sets, `.npz` files and image folders, for every command."""

from spectrum_core.data.dataset import Dataset, Split, as_float
from spectrum_core.data.sources import load_data, reload_data

__all__ = ["Dataset", "Split", "as_float", "load_data", "reload_data"]
