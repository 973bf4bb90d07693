"""The VLM and hybrid model files: for each page, blocks in reading order, each with its own box and text."""

import re
from typing import NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from ocr_data.errors import SampleError
from ocr_data.sources.document import Box
from ocr_data.sources.files.json import Items, check_shape
from ocr_data.sources.files.text import read_text
from ocr_data.sources.mineru.blocks import SIDE_ENTRIES, Angle, Annotation, Kind, make_block, without_appended_number
from ocr_data.sources.placement import AnnotatedPage

_PAGE_BREAK = re.compile(r"^-{50}\r?$", re.MULTILINE)
_RAW_BLOCK = re.compile(
    r"(\d{1,9}) (\d{1,9}) (\d{1,9}) (\d{1,9})<\|box_end\|><\|ref_start\|>(\w+)<\|ref_end\|>"
    r"<\|md_start\|>(.*?)<\|(?:md|im)_end\|>",
    re.DOTALL,
)


class _Entry(TypedDict):
    type: str
    bbox: Box
    angle: NotRequired[Angle]
    content: NotRequired[str | None]
    sub_type: NotRequired[str | None]
    merge_prev: NotRequired[bool | None]


_SHAPE = TypeAdapter(Items[Items[_Entry]])


def read_vlm_model(value: object, path: str) -> Annotation:
    pages = []
    for page_index, entries in enumerate(check_shape(_SHAPE, value, path)):
        blocks = []
        for entry in entries:
            if (kind := entry["type"]) not in SIDE_ENTRIES:
                facts = entry["bbox"], entry.get("angle"), entry.get("content"), entry.get("sub_type")
                block = make_block(kind, *facts, continues=entry.get("merge_prev"))
                # The model's own formulas end with `\]`, and a tag of theirs is inside their box.
                blocks.append(without_appended_number(block) if kind == "equation" else block)
        pages.append(AnnotatedPage(page_index, blocks, (1, 1)))
    return Annotation(Kind.VLM_MODEL, pages)


def read_raw_output(path: str) -> Annotation:
    """Read `_model_output.txt`, in which versions 2.0 to 2.2 kept the model's own tokens."""
    pages = []
    for page_index, page in enumerate(_PAGE_BREAK.split(read_text(path))):
        blocks = []
        for position, text in enumerate(page.split("<|box_start|>")[1:]):
            if not (block := _RAW_BLOCK.match(text)):
                raise SampleError(
                    f"{path}, page {page_index}, block {position}: {text[:60]!r} is cut off or garbled. "
                    "Run MinerU on this document again."
                )
            x0, y0, x1, y1 = map(float, block.group(1, 2, 3, 4))
            blocks.append(make_block(block[5], (x0, y0, x1, y1), None, block[6].replace("<|txt_contd|>", "")))
        pages.append(AnnotatedPage(page_index, blocks, (1000, 1000)))
    return Annotation(Kind.RAW_OUTPUT, pages)
