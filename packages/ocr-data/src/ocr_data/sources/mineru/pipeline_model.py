"""The pipeline's model file: boxes in rendered pixels, with tables and formulas but no paragraph text."""

from typing import Annotated, NotRequired

import numpy as np
from msgspec.structs import replace
from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from ocr_data.errors import SampleError
from ocr_data.sources.document import Box
from ocr_data.sources.files.json import Items, check_shape
from ocr_data.sources.mineru.blocks import (
    SIDE_ENTRIES,
    Annotation,
    Kind,
    Length,
    PageIndex,
    make_block,
    name_headers_and_footers,
)
from ocr_data.sources.placement import MAX_BLOCKS_A_PAGE, AnnotatedPage, Block, overlaps
from ocr_data.sources.reading_order import in_reading_order
from ocr_schema import CATEGORIES

# Up to 2.x. An id that is not here (13, 15, 16) is a line or formula inside another block.
_TYPE_OF_ID = {
    0: "title",
    1: "text",
    2: "abandon",
    3: "image",
    4: "image_caption",
    5: "table",
    6: "table_caption",
    7: "table_footnote",
    8: "isolate_formula",
    9: "formula_number",
    14: "interline_equation",
    101: "image_footnote",
}
_INNER_IDS = (13, 15, 16)
_OWN_MEANINGS = {
    "content": "index",
    "display_formula": "equation",
    "figure_title": "caption",
    "footnote": "page_footnote",
    "isolate_formula": "equation",
    "number": "page_number",
    "reference": "list",
    "reference_content": "ref_text",
    "vision_footnote": "footnote",
}


class _Detection(TypedDict, total=False):
    category_id: int
    poly: Annotated[list[float], Field(min_length=8, max_length=8)]
    label: str
    bbox: Box
    index: float | None
    html: str | None
    latex: str | None
    text: str | list[str] | None


class _PageInfo(TypedDict):
    page_no: NotRequired[PageIndex]
    width: Length
    height: Length


class _Page(TypedDict):
    layout_dets: Annotated[Items[_Detection], Field(max_length=MAX_BLOCKS_A_PAGE)]
    page_info: _PageInfo


_SHAPE = TypeAdapter(Items[_Page])


def read_pipeline_model(value: object, path: str) -> Annotation:
    pages = []
    for number, page in enumerate(check_shape(_SHAPE, value, path)):
        detections = [
            (detection.get("index"), _block(detection, f"{path}, page {number}, block {position}"))
            for position, detection in enumerate(page["layout_dets"])
            if detection.get("category_id") not in _INNER_IDS and detection.get("label") not in SIDE_ENTRIES
        ]
        size = page["page_info"]["width"], page["page_info"]["height"]
        if is_ordered := all(index is not None for index, _ in detections):
            detections.sort(key=lambda detection: detection[0] or 0)
        blocks = name_headers_and_footers(_each_formula_once([block for _, block in detections]), size[1])
        page_index = page["page_info"].get("page_no", number)
        if is_ordered:
            pages.append(AnnotatedPage(page_index, blocks, size, size))
        else:
            pages.append(AnnotatedPage(page_index, in_reading_order(blocks), size, size, ("order_from_position",)))
    return Annotation(Kind.PIPELINE_MODEL, pages)


def _block(detection: _Detection, place: str) -> Block:
    if "label" in detection and "bbox" in detection:
        source_type, bbox = detection["label"], detection["bbox"]
    elif "category_id" in detection and ("poly" in detection or "bbox" in detection):
        source_type = _TYPE_OF_ID.get(detection["category_id"], f"category_{detection['category_id']}")
        poly = detection.get("poly")
        bbox = (poly[0], poly[1], poly[4], poly[5]) if poly else detection["bbox"]
    else:
        raise SampleError(f"{place}: expected `label` and `bbox`, or `category_id` and `poly`. Is this MinerU's?")
    content = detection.get("html") or detection.get("latex")
    if source_type == "seal" and (words := detection.get("text")):
        content = words if isinstance(words, str) else "\n".join(words)
    block = make_block(_OWN_MEANINGS.get(source_type, source_type), bbox, None, content)
    if CATEGORIES[block.category] == "text":
        block = replace(block, content=None, fault="needs_middle_file")
    return replace(block, source_type=source_type)


def _each_formula_once(blocks: list[Block]) -> list[Block]:
    """Drop the area that layout detection gave a formula, where recognition gave it another."""
    recognised = np.array([block.bbox for block in blocks if block.source_type == "interline_equation"]).reshape(-1, 4)
    return [
        block
        for block in blocks
        if block.source_type != "isolate_formula" or not (overlaps(block.bbox, recognised) > 0.2).any()
    ]
