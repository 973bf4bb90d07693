"""A page in canonical form: its regions, and its Markdown."""

import re
from collections.abc import Iterable
from typing import NamedTuple

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1, from the top left."""

HEADERS_AND_FOOTERS = ("header", "footer", "page_number", "aside_text")
"""The categories that are on a page, and left out of its Markdown."""

_FIGURE = re.compile(r"!\[[^\[\]]*+\]\((?:image|page)(?:_[0-9]++)++\.png\)(?:[0-9]++(?:,[0-9]++){3})?\n*+")


class Region(NamedTuple):
    category: str
    box: Box
    """In pixels of the upright page."""
    rotation: int = 0
    label: str | None = None
    """Its text, LaTeX or HTML table. A picture and a container have none."""
    continues: bool = False
    """In a layout: its text goes on from the region of text before it, as at the top of a column."""


class Page(NamedTuple):
    """The target of the `page` task."""

    markdown: str
    language: str | None = None
    rotation_correction: int = 0
    is_table: bool = False
    is_diagram: bool = False
    running_heads: tuple[str, ...] = ()
    """The text of its headers and footers."""
    regions: tuple[Region, ...] | None = None
    """In reading order. None if only the Markdown is known."""


def write_page_markdown(regions: Iterable[Region]) -> str:
    written = (region for region in regions if region.category not in HEADERS_AND_FOOTERS)
    return "\n\n".join(markdown_block(region.category, region.label) for region in written if region.label is not None)


def markdown_block(category: str, label: str) -> str:
    if category == "title":
        return label if re.match("#+ ", label) else f"# {' '.join(label.splitlines())}"
    if category == "equation":
        return f"\\[\n{label}\n\\]"
    if category == "code" and not label.startswith("```"):
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", label)), default=0))
        return f"{fence}\n{label}\n{fence}"
    return label


def without_figures(markdown: str) -> str:
    """Take out the links by which a model marks a figure, since canonical Markdown has none."""
    return _FIGURE.sub("", markdown).strip()
