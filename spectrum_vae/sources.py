"""The names of spectrum_core that this package exports. Lazy exports must come from inside a package."""

from mdl_tools.observer import Observer
from spectrum_core import data
from spectrum_core.options import DataOptions

__all__ = ["DataOptions", "Observer", "load_data"]


def load_data(options: DataOptions, shape: tuple[int, ...] | None = None, *, for_training: bool = True) -> data.Dataset:
    """Read and check a source, whole, so that its views are tensors. A folder's images are brought to `shape`.

    Without `for_training`, a file may hold `x_test` alone, and the test labels are not read.
    """
    return data.load_data(options, shape, for_training=for_training).loaded()
