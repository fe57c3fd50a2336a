"""What lets a result show itself as its page."""

import importlib
import os
from pathlib import Path
from types import ModuleType


def _presenter() -> ModuleType:
    # Pages are made by spectrum_cli, which no library may import. Jupyter asks the result itself for its page, so
    # this one call reaches up, by name and only when a page is asked for. Nothing that computes depends on it.
    return importlib.import_module("spectrum_cli.reports.pages")


class HasPage:
    """A result that Jupyter shows as its page. `spectrum_cli/reports/pages.py` lists them."""

    def _repr_html_(self) -> str:
        return _presenter().fragment_of(self)

    def write_page(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one self-contained HTML file."""
        _presenter().write_page_of(self, Path(path))
