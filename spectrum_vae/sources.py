"""The names of spectrum_core that this package exports. Lazy exports must come from inside a package."""

from mdl_tools.observer import Observer
from spectrum_core import data
from spectrum_core.options import DataOptions

__all__ = ["DataOptions", "Observer", "load_data"]


def load_data(options: DataOptions, shape: tuple[int, ...] | None = None) -> data.Dataset:
    """Read and check a source, whole, so that its views are tensors. A folder's images are brought to `shape`."""
    return data.load_data(options, shape).loaded()
