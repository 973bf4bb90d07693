"""A table grid, to and from HTML, OTSL and Markdown. These readers are for labels: they refuse rather than guess."""

from ocr_rewards.formats.table.grid import MAX_SLOTS, Cell, Table
from ocr_rewards.formats.table.html import read_html, write_html
from ocr_rewards.formats.table.inline import scripts_as_maths
from ocr_rewards.formats.table.markdown import read_markdown, write_markdown
from ocr_rewards.formats.table.otsl import read_otsl, write_otsl

__all__ = [
    "MAX_SLOTS",
    "Cell",
    "Table",
    "read_html",
    "read_markdown",
    "read_otsl",
    "scripts_as_maths",
    "write_html",
    "write_markdown",
    "write_otsl",
]
