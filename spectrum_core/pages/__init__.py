"""What every result's page is made of: blocks, the drawing that plots share, and the writer of the HTML."""

from spectrum_core.pages.blocks import Block, Plot, Table, Text, lower, number, upper
from spectrum_core.pages.writer import HasPage, claimed_page, to_page, write_page

__all__ = [
    "Block",
    "HasPage",
    "Plot",
    "Table",
    "Text",
    "claimed_page",
    "lower",
    "number",
    "to_page",
    "upper",
    "write_page",
]
