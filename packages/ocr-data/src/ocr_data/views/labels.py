"""Serializers: a record's target as the text that a model should write."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from ocr_rewards.formats import FormatError
from ocr_rewards.formats.layout import LayoutBox, write_layout
from ocr_rewards.formats.table import read_html, write_otsl

MEDIA_TOKENS = ("<image>", "<video>", "<audio>")
"""VERL looks for a picture, film or sound behind each of these, in every turn."""
CHAT_TOKENS = tuple(
    f"<|{name}|>"
    for name in (
        "im_start",
        "im_end",
        "endoftext",
        "vision_start",
        "vision_end",
        "vision_pad",
        "image_pad",
        "video_pad",
    )
)
MINERU_TOKENS = tuple(
    f"<|{name}|>"
    for name in (
        "md_start",
        "md_end",
        "txt_contd",
        "box_start",
        "box_end",
        "ref_start",
        "ref_end",
        "rotate_up",
        "rotate_right",
        "rotate_down",
        "rotate_left",
    )
)
_PICTURE = re.compile(r"<img\b", re.IGNORECASE)
_GRID = 1000


class PageFrame(Struct, frozen=True):
    """What a layout label needs to know besides its regions."""

    width: int
    height: int
    pad_to_square: bool
    layout_types: Mapping[str, str]


class WholePage(NamedTuple):
    """The target of the `page` task."""

    markdown: str
    language: str | None = None
    rotation_correction: int = 0
    is_table: bool = False
    is_diagram: bool = False
    running_heads: tuple[str, ...] = ()
    """What is on the page, and left out of its Markdown."""


class Label(NamedTuple):
    text: str
    repair: str | None = None


class Serializer(NamedTuple):
    tasks: tuple[str, ...]
    write: Callable[[Any, PageFrame], Label]
    """Raises `FormatError` for a target that the format cannot hold."""
    has_own_markup: bool = False


def _as_is(text: str, _: PageFrame) -> Label:
    return Label(text)


def _html(html: str, _: PageFrame) -> Label:
    if _PICTURE.search(html):
        raise FormatError("image_in_table", "A cell holds a picture, which a model cannot write.")
    return Label(html)


def _otsl(html: str, frame: PageFrame) -> Label:
    table = read_html(_html(html, frame).text)
    return Label(write_otsl(table), "table_padded" if table.padded else None)


def _markdown(page: WholePage, frame: PageFrame) -> Label:
    return _html(page.markdown, frame) if "data:image" in page.markdown else Label(page.markdown)


def _olmocr_page(page: WholePage, frame: PageFrame) -> Label:
    front_matter = {
        "primary_language": page.language or "null",
        "is_rotation_valid": page.rotation_correction == 0,
        "rotation_correction": page.rotation_correction,
        "is_table": page.is_table,
        "is_diagram": page.is_diagram,
    }
    lines = ["---", *(f"{key}: {value}" for key, value in front_matter.items()), "---", _markdown(page, frame).text]
    return Label("\n".join(filter(None, lines)))


def _layout(elements: list[dict[str, Any]], frame: PageFrame) -> Label:
    width, height = (max(frame.width, frame.height),) * 2 if frame.pad_to_square else (frame.width, frame.height)
    left, top = (width - frame.width) // 2, (height - frame.height) // 2
    boxes = []
    for element in elements:
        x0, y0, x1, y1 = element["bbox"]
        x0, x1 = _on_grid(x0 + left, x1 + left, width)
        y0, y1 = _on_grid(y0 + top, y1 + top, height)
        category = element["label"]
        boxes.append(LayoutBox(x0, y0, x1, y1, frame.layout_types.get(category, category), element["rotation"]))
    return Label(write_layout(boxes))


def _on_grid(start: float, end: float, side: int) -> tuple[int, int]:
    """Round to thousandths, keeping at least one, since the model's parser drops a box with no extent."""
    first = min(round(start / side * _GRID), _GRID - 1)
    return first, max(round(end / side * _GRID), first + 1)


SERIALIZERS = {
    "mineru_layout_box_v1": Serializer(("layout",), _layout, has_own_markup=True),
    "enhanced_otsl_v1": Serializer(("table",), _otsl, has_own_markup=True),
    "table_html_v1": Serializer(("table",), _html),
    "table_text_v1": Serializer(("table",), _html),
    "latex_plain_v1": Serializer(("formula",), _as_is),
    "plain_text_v1": Serializer(("text", "formula", "diagram", "seal", "question"), _as_is),
    "olmocr_page_v1": Serializer(("page",), _olmocr_page),
    "page_markdown_v1": Serializer(("page",), _markdown),
}
