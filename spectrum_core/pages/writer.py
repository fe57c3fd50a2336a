"""Blocks as an HTML page: in a file, or in a notebook."""

import os
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import ClassVar

import jinja2

from mdl_tools.errors import require
from spectrum_core.files import claimed, require_replaceable, write_bytes
from spectrum_core.pages.blocks import Block

# How every page of every release begins. A notebook that was saved as HTML has these styles only further in.
OUR_HEAD = re.compile(
    rb'<!doctype html>\s*<html lang="en">\s*<head>\s*(<meta [^>]*>\s*)*<title>[^<]*</title>\s*<style>\s*'
    rb"(body|\.spectrum-mdl) \{ font: 16px/1\.5 system-ui, sans-serif; color: #1c2330;"
)


class HasPage(ABC):
    """A result that shows itself as a page."""

    page_title: ClassVar[str]

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The texts, tables and plots of the page, in order."""

    def _repr_html_(self) -> str:
        return to_page(self.page_title, self.blocks(), whole=False).decode()

    def write_page(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page as one self-contained HTML file. Without `overwrite`, it replaces only a page of ours."""
        _require_place_for_page(Path(path), overwrite)
        write_page(Path(path), self.page_title, self.blocks())


def is_our_page(content: bytes) -> bool:
    return OUR_HEAD.match(content) is not None


@contextmanager
def claimed_page(path: Path, overwrite: bool) -> Iterator[None]:
    """`claimed`, for a --report. Enter it before the work, so that a refusal costs none."""
    _require_place_for_page(path, overwrite)
    with claimed(path):
        yield


def _require_place_for_page(path: Path, overwrite: bool) -> None:
    require(path.suffix in (".html", ".htm") and not path.is_dir(), f"a page takes a file that ends in .html: {path}")
    require_replaceable(path, is_our_page, overwrite)


def write_page(path: Path, title: str, blocks: Sequence[Block]) -> None:
    write_bytes(path, to_page(title, blocks))


def to_page(title: str, blocks: Sequence[Block], whole: bool = True) -> bytes:
    """One self-contained HTML page, in which every text is escaped. If not `whole`, it is a part for another page."""
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(source)
    shown = [(type(block).__name__, block) for block in blocks]
    return page.render(title=title, blocks=shown, whole=whole, base64=lambda png: b64encode(png).decode()).encode()
