"""OmniDocBench: pages of blocks with polygons and labels."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from ocr_data.sources.document import flags_for
from ocr_data.sources.example import Entry
from ocr_data.sources.files.access import describe_pages
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.placement import Block
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.row import Row, Side, as_shape
from ocr_rewards.formats import with_bracket_maths
from ocr_schema import CATEGORIES
from ocr_schema.configs import OmnidocbenchConfig

_CATEGORY_OF = {category: category for category in CATEGORIES if CATEGORIES[category]} | {
    "text_block": "text",
    "figure": "image",
    "figure_caption": "image_caption",
    "figure_footnote": "image_footnote",
    "equation_isolated": "equation",
    "equation_caption": "formula_number",
    "abandon": "aside_text",
    "code_txt": "code",
    "code_txt_caption": "code_caption",
    "reference": "ref_text",
}
_ANGLES = {"rotate90": 90, "rotate180": 180, "rotate270": 270}


class _Block(Struct):
    category_type: str
    poly: Annotated[list[float], Meta(min_length=8)]
    order: float | None = None
    ignore: bool = False
    attribute: dict[str, Any] | None = None
    text: str | None = None
    latex: str | None = None
    html: str | None = None


class _PageInfo(Struct):
    image_path: str
    width: Side
    height: Side
    page_attribute: dict[str, Any] = {}


class _Page(Struct):
    layout_dets: list[_Block]
    page_info: _PageInfo


def read_omnidocbench(config: OmnidocbenchConfig) -> Iterator[Entry]:
    return each_row(config, "*.json", _example)


def _example(images: ImageFinder, row: Row) -> Entry:
    page = as_shape(row.values, _Page)
    info, image = page.page_info, images.find(page.page_info.image_path)
    size = info.width, info.height
    # Many pages state their width as their height, though the polygons fit the image.
    is_swapped = (
        isinstance(image.source, str)
        and info.width != info.height
        and describe_pages(image.source, checksums=False).pages[0][2:4] == size[::-1]
    )
    return row.example(
        "layout",
        image,
        document=info.image_path,
        blocks=[_block(block) for block in sorted(page.layout_dets, key=partial(_order, max(size) / 3))],
        size=(info.height, info.width) if is_swapped else size,
        language=str(info.page_attribute.get("language") or "") or None,
        flags=image.flags + flags_for(size_swapped=is_swapped),
    )


def _order(top_band: float, block: _Block) -> tuple[float, ...]:
    """Headers and footers have no order. They go before the body or after it, by where they are."""
    if block.order is not None:
        return 1, block.order
    return 0 if block.poly[1] < top_band else 2, block.poly[1], block.poly[0]


def _block(block: _Block) -> Block:
    category, attribute = _CATEGORY_OF.get(block.category_type, "unknown"), block.attribute or {}
    # A table has a `latex` key too, so the type chooses.
    content = {"table": block.html, "equation": block.latex}.get(category, block.text)
    if content and category not in ("equation", "code"):
        content = with_bracket_maths(content)
    xs, ys = block.poly[0::2], block.poly[1::2]
    angle = None if attribute.get("table_layout") == "vertical" else _ANGLES.get(str(attribute.get("text_rotate")), 0)
    flags = flags_for(unknown_type=category == "unknown")
    fault = "ignored_upstream" if block.ignore else "unknown_type" if flags else None
    return Block(
        source_type=block.category_type,
        category=category,
        bbox=(min(xs), min(ys), max(xs), max(ys)),
        angle=angle,
        content=content,
        fault=fault,
        flags=flags,
    )
