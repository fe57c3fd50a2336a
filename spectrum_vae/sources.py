"""The names of the shared data path that this package exports. Lazy exports must come from inside a package."""

from spectrum_core.data import load_data
from spectrum_core.options import DataOptions

__all__ = ["DataOptions", "load_data"]
