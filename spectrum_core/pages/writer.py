"""Blocks as an HTML page: in a file, or in a notebook."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import ClassVar

import jinja2

from mdl_tools.errors import require
from spectrum_core.files import replacing
from spectrum_core.pages.blocks import Block


class HasPage(ABC):
    """A result that shows itself as a page."""

    page_title: ClassVar[str]

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The texts, tables and plots of the page, in order."""

    def _repr_html_(self) -> str:
        return to_page(self.page_title, self.blocks(), whole=False).decode()

    def write_page(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one self-contained HTML file."""
        require(Path(path).suffix in (".html", ".htm"), f"a page's file must end in .html, got {path}")
        write_page(Path(path), self.page_title, self.blocks())


def write_page(path: Path, title: str, blocks: Sequence[Block]) -> None:
    with replacing(path) as file:
        file.write(to_page(title, blocks))


def to_page(title: str, blocks: Sequence[Block], whole: bool = True) -> bytes:
    """One self-contained HTML page, in which every text is escaped. If not `whole`, it is a part for another page."""
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(source)
    shown = [(type(block).__name__, block) for block in blocks]
    return page.render(title=title, blocks=shown, whole=whole, base64=_base64).encode()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
