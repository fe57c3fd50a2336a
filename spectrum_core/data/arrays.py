"""Named arrays as a `Dataset`."""

from collections.abc import Mapping
from typing import Any

from spectrum_core.data.dataset import Dataset
from spectrum_core.data.readers import Found
from spectrum_core.data.sources import from_found
from spectrum_core.options import ReadingOptions


def from_arrays(arrays: Mapping[str, Any], source: str, options: ReadingOptions) -> Dataset:
    return from_found(Found(dict(arrays), source=source), options)
