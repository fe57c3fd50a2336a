"""Downloading a named set ahead of the processes that will read it."""

from spectrum_core.data import load_data
from spectrum_core.data.readers import NAMES
from spectrum_core.options import DataOptions


def fetch_named_set(options: DataOptions) -> None:
    """Download and unpack it, if `options.data` is one. Processes that did so at once would write the same files."""
    if options.data in NAMES and options.data != "digits":  # the digits come with scikit-learn
        load_data(DataOptions(data=options.data, data_root=options.data_root))
