"""How a view that stores no crops describes a row's image."""

from typing import NamedTuple


class PageCut(NamedTuple):
    """A row's image in a view that stores no crops: its page as it was exported, and how to cut that."""

    page: str
    pdf_page: int | None
    width: int
    height: int
    orientation: int
    size_bytes: int
    checksum: str
    left: int
    top: int
    right: int
    bottom: int
    angle: int
    rule: str
    """A `CropRule`, as JSON. For a region that is no upright box, a JSON list of that text, its outline and corners."""
