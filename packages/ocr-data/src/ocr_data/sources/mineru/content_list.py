"""Content lists, the last resort. Captions have no box there, so they give crops but no layout."""

import re
from typing import Any, NotRequired

from msgspec.structs import replace
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from ocr_data.errors import SampleError
from ocr_data.sources.document import Box
from ocr_data.sources.files.json import Items, check_shape
from ocr_data.sources.mineru.blocks import (
    MOVED,
    Annotation,
    Kind,
    PageIndex,
    drop_receiving_halves,
    inline_maths,
    join_spans,
    make_block,
    without_appended_number,
)
from ocr_data.sources.placement import AnnotatedPage, Block

_V2_TYPES = {
    "paragraph": "text",
    "equation_interline": "equation",
    "page_header": "header",
    "page_footer": "footer",
    "page_aside_text": "aside_text",
}
_BARE_DOLLAR = re.compile(r"(?<!\\)\$")
_MARKDOWN_ESCAPE = re.compile(r"\\([*`~$_#])")


class _Entry(TypedDict):
    type: str
    page_idx: PageIndex
    bbox: Box
    text: NotRequired[str]
    text_level: NotRequired[int]
    table_body: NotRequired[str]
    code_body: NotRequired[str]


class _Span(TypedDict):
    type: str
    content: str


class _EntryV2(TypedDict):
    type: str
    bbox: Box
    content: dict[str, Any]


_V1, _V2, _SPANS = TypeAdapter(Items[_Entry]), TypeAdapter(Items[Items[_EntryV2]]), TypeAdapter(Items[_Span] | str)


def read_content_list(value: object, path: str) -> Annotation:
    pages: dict[int, list[Block]] = {}
    if isinstance(value, list) and "bbox" not in value[0]:
        raise SampleError(f"{path} is a content list from before MinerU 2.2, which has no boxes. Add the middle file.")
    for entry in check_shape(_V1, value, path):
        content, fault = entry.get("table_body") or entry.get("code_body") or entry.get("text", ""), None
        if entry["type"] not in ("table", "equation", "code"):
            # A price and inline maths are written alike here.
            fault = "ambiguous_dollar_sign" if _BARE_DOLLAR.search(content) else None
            content = _MARKDOWN_ESCAPE.sub(r"\1", content)
        source_type = "title" if entry.get("text_level") else entry["type"]
        pages.setdefault(entry["page_idx"], []).append(_block(source_type, entry["bbox"], content, fault))
    return _annotation(dict(sorted(pages.items())))._replace(is_excerpt=True)  # a blank page leaves no entry


def read_content_list_v2(value: object, path: str) -> Annotation:
    pages: dict[int, list[Block]] = {}
    for page_index, entries in enumerate(check_shape(_V2, value, path)):
        pages[page_index] = []
        for entry in entries:
            fields = entry["content"]
            written = fields.get("html") or fields.get("math_content") or fields.get(f"{entry['type']}_content") or ""
            content = check_shape(_SPANS, written, path)
            if not isinstance(content, str):
                content = join_spans(
                    inline_maths(span["content"]) if span["type"] == "equation_inline" else span["content"]
                    for span in content
                )
            pages[page_index].append(_block(_V2_TYPES.get(entry["type"], entry["type"]), entry["bbox"], content, None))
    return _annotation(pages)


def _block(source_type: str, bbox: Box, content: str, fault: str | None) -> Block:
    # Merges are not marked here, but they leave their second half empty.
    if source_type in ("text", "table") and not content.strip():
        fault = MOVED
    block = replace(make_block(source_type, bbox, None, content, None, fault), flags=("from_content_list",))
    if source_type == "list":  # its items have no boxes, and may have come from the next page
        block = replace(block, category="text", fault="needs_middle_file")
    return without_appended_number(replace(block, content=content.strip("$\n"))) if source_type == "equation" else block


def _annotation(pages: dict[int, list[Block]]) -> Annotation:
    annotated = [AnnotatedPage(index, blocks, (1000, 1000), layout_flags=None) for index, blocks in pages.items()]
    drop_receiving_halves(annotated)
    return Annotation(Kind.CONTENT_LIST, annotated)
