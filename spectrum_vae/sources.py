"""The names of spectrum_core that this package exports. Lazy exports must come from inside a package."""

from spectrum_core.data import load_data
from spectrum_core.observer import Observer
from spectrum_core.options import DataOptions

__all__ = ["DataOptions", "Observer", "load_data"]
