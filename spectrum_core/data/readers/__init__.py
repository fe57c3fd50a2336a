"""One reader for each format. Each gives named arrays, and knows nothing of what becomes of them."""

from spectrum_core.data.readers.formats import files_of, read_object, read_path
from spectrum_core.data.readers.named import NAMES
from spectrum_core.data.readers.request import Expected, Found

__all__ = ["NAMES", "Expected", "Found", "files_of", "read_object", "read_path"]
