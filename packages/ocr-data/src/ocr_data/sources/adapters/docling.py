"""DoclingDocument JSON: a tree of items in reading order, each with its boxes on the pages."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from ocr_data.errors import SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.access import is_file
from ocr_data.sources.files.json import read_json
from ocr_data.sources.image_finder import decode_data_uri
from ocr_data.sources.page_images import PageImages
from ocr_data.sources.placed_cells import PlacedCell, with_cells
from ocr_data.sources.placement import Block
from ocr_data.sources.region_types import category_of
from ocr_data.sources.rows.row import Side, as_shape
from ocr_data.sources.transcription import each_file
from ocr_schema import CATEGORIES
from ocr_schema.configs import DatasetConfig

_PageNumber = Annotated[int, Meta(ge=1, le=10**6)]
_CAPTIONS = {"table": "table_caption", "image": "image_caption", "chart": "image_caption", "code": "code_caption"}


class _Reference(Struct):
    to: str = field(name="$ref")


class _Box(Struct):
    left: float = field(name="l")
    top: float = field(name="t")
    right: float = field(name="r")
    bottom: float = field(name="b")
    coord_origin: Literal["TOPLEFT", "BOTTOMLEFT"] = "TOPLEFT"


class _Place(Struct):
    page_no: _PageNumber
    bbox: _Box
    charspan: tuple[int, int] = (0, 0)


class _Cell(Struct):
    start_row_offset_idx: int
    start_col_offset_idx: int
    row_span: int = 1
    col_span: int = 1
    text: str = ""


class _Cells(Struct):
    table_cells: list[_Cell] = []


class _Item(Struct):
    self_ref: str = ""
    label: str = "text"
    children: list[_Reference] = []
    captions: list[_Reference] = []
    footnotes: list[_Reference] = []
    prov: list[_Place] = []
    text: str = ""
    orig: str = ""
    data: _Cells | None = None


class _Size(Struct):
    width: Side
    height: Side


class _Page(Struct):
    size: _Size
    image: dict[str, Any] | None = None


class _Document(Struct):
    body: _Item
    furniture: _Item = field(default_factory=_Item)
    origin: dict[str, Any] | None = None
    pages: dict[_PageNumber, _Page] = {}
    groups: list[_Item] = []
    texts: list[_Item] = []
    pictures: list[_Item] = []
    tables: list[_Item] = []
    key_value_items: list[_Item] = []
    form_items: list[_Item] = []


def read_docling(config: DatasetConfig) -> Iterator[Entry]:
    return each_file(config, "**/*.json", _pages)


def _pages(images: PageImages, file: DataFile, example: Example) -> Iterator[Entry]:
    values = read_json(file.path, file.encoding)
    if not isinstance(values, dict) or values.get("schema_name") != "DoclingDocument":
        yield example.dropped("other_format")
        return
    document = as_shape(values, _Document)
    if not document.pages:
        yield example.dropped("no_image", "it has no pages, as when it is made from Word or HTML")
        return
    blocks: dict[int, list[Block]] = {number: [] for number in sorted(document.pages)}
    for item, category in _in_reading_order(document):
        for place in item.prov:
            if place.page_no not in blocks:
                raise SampleError(f"{item.self_ref} is on page {place.page_no}, which is not in `pages`. Add it.")
            blocks[place.page_no].append(_block(item, category, place, document.pages[place.page_no].size.height))
        if item.text and not item.prov:
            yield replace(example, place=item.self_ref).dropped("empty_box", "it is on no page")
    for number, own in blocks.items():
        page = document.pages[number]
        image = _picture_of(page, file) or images.find(file, str((document.origin or {}).get("filename") or ""))
        size = page.size.width, page.size.height
        yield replace(example, place=f"page {number}", image=image, page_index=number - 1, blocks=own, size=size)


def _in_reading_order(document: _Document) -> Iterator[tuple[_Item, str]]:
    kinds = document.groups, document.texts, document.pictures, document.tables, document.key_value_items
    items = {item.self_ref: item for kind in (*kinds, document.form_items) for item in kind}
    waiting = [(document.furniture, ""), (document.body, "")]
    while waiting:
        item, parent = waiting.pop()
        category = category_of(item.label, {}) or "unknown"
        category = _CAPTIONS.get(parent, category) if category == "caption" else category
        below = item.captions + item.footnotes
        # The words inside a picture or a table are part of it.
        if CATEGORIES[category] not in ("diagram", "table"):
            below = item.children + below
        if item.label not in ("form", "key_value_region"):
            yield item, category
        # Each is taken once, so a cycle ends.
        waiting += reversed([(items.pop(own.to), category) for own in below if own.to in items])


def _block(item: _Item, category: str, place: _Place, page_height: float) -> Block:
    box = place.bbox
    ys = [page_height - y if box.coord_origin == "BOTTOMLEFT" else y for y in (box.top, box.bottom)]
    block = Block(source_type=item.label, category=category, bbox=(box.left, min(ys), box.right, max(ys)), angle=None)
    # `text` lacks a list's marker. The `orig` of a formula is not LaTeX.
    text = item.orig if item.label == "list_item" and item.orig.endswith(item.text) else item.text
    if len(item.prov) > 1:
        spans = [own.charspan for own in item.prov]
        is_cut = (
            spans[0][0] == 0
            and spans[-1][1] == len(text)
            and all(0 <= after[0] - before[1] <= 1 for before, after in pairwise(spans))
        )
        if not (text and is_cut):
            return replace(block, fault="merged_with_another_block")
        return replace(block, content=text[slice(*place.charspan)], continues=place is not item.prov[0])
    if not (item.data and item.data.table_cells):
        return replace(block, content=text)
    cells = [
        PlacedCell(cell.start_row_offset_idx, cell.start_col_offset_idx, cell.row_span, cell.col_span, cell.text)
        for cell in item.data.table_cells
    ]
    return with_cells(block, cells)


def _picture_of(page: _Page, file: DataFile) -> str | bytes | None:
    address = str((page.image or {}).get("uri") or "")
    if not address.startswith("data:"):
        path = os.path.join(os.path.dirname(file.path), address.removeprefix("file://"))
        return path if address and is_file(path) else None
    return decode_data_uri(address)
