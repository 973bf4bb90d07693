"""The middle file, up to 3.x: nested blocks of lines and spans, in PDF points.

In `para_blocks`, a paragraph or table that goes on in the next column or page is moved into its first block. So
`preproc_blocks` is read where it exists, and otherwise neither half of a merge gives a label.
"""

from collections.abc import Iterator
from typing import NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from ocr_data.sources.document import Box
from ocr_data.sources.files.json import Items, check_shape
from ocr_data.sources.mineru.blocks import (
    MOVED,
    Angle,
    Annotation,
    Kind,
    Length,
    PageIndex,
    drop_receiving_halves,
    inline_maths,
    join_lines,
    join_spans,
    make_block,
    name_headers_and_footers,
    without_appended_number,
)
from ocr_data.sources.placement import AnnotatedPage, Block
from ocr_rewards.formats.table import scripts_as_maths


class _Span(TypedDict, total=False):
    type: str
    content: str | None
    html: str | None
    latex: str | None
    cross_page: bool


class _Line(TypedDict):
    bbox: NotRequired[Box]
    spans: Items[_Span]
    is_list_start_line: NotRequired[bool]


class _Block(TypedDict):
    type: NotRequired[str]
    bbox: Box
    index: NotRequired[float | None]
    angle: NotRequired[Angle]
    sub_type: NotRequired[str | None]
    lines: NotRequired[Items[_Line]]
    blocks: NotRequired[Items["_Block"]]
    merge_prev: NotRequired[bool | None]
    lines_deleted: NotRequired[bool]
    cross_page: NotRequired[bool]


class _Page(TypedDict):
    page_idx: NotRequired[PageIndex]
    page_size: tuple[Length, Length]
    preproc_blocks: NotRequired[Items[_Block]]
    para_blocks: NotRequired[Items[_Block]]
    discarded_blocks: NotRequired[Items[_Block]]


class _File(TypedDict):
    pdf_info: Items[_Page]
    _version_name: NotRequired[str | None]
    _backend: NotRequired[str | None]
    _effort: NotRequired[str | None]


_SHAPE = TypeAdapter(_File)


def read_middle(value: object, path: str) -> Annotation:
    file = check_shape(_SHAPE, value, path)
    pages = [_page(page, number) for number, page in enumerate(file["pdf_info"])]
    drop_receiving_halves(pages)
    if file.get("_backend") == "pipeline" or file.get("_effort") == "medium":
        pages = [page._replace(blocks=list(map(without_appended_number, page.blocks))) for page in pages]
    return Annotation(Kind.MIDDLE, pages, version=file.get("_version_name"))


def _page(page: _Page, number: int) -> AnnotatedPage:
    merged = not page.get("preproc_blocks")
    body = page.get("para_blocks", []) if merged else page["preproc_blocks"]
    leaves = [leaf for block in body for leaf in _leaves(block, merged=merged)]
    leaves += [leaf for block in page.get("discarded_blocks", []) for leaf in _leaves(block, merged=False)]
    size = page["page_size"]
    blocks = name_headers_and_footers([block for _, block in leaves], size[1])
    # Old versions number only the body; their headers and footers go before it or after it.
    order = [
        index if index is not None else -1 if block.category == "header" else float("inf")
        for (index, _), block in zip(leaves, blocks, strict=True)
    ]
    blocks = [blocks[at] for at in sorted(range(len(blocks)), key=order.__getitem__)]
    return AnnotatedPage(page.get("page_idx", number), blocks, size, size)


def _leaves(block: _Block, *, merged: bool, parent: _Block | None = None) -> Iterator[tuple[float | None, Block]]:
    """Yield the blocks that have a box of their own on this page, each with its place in the reading order."""
    source_type, lines = block.get("type", "discarded"), block.get("lines", [])
    spans = [span for line in lines for span in line["spans"]]
    if block.get("cross_page") or (parent and spans and all(span.get("cross_page") for span in spans)):
        return  # a footnote or list item brought here from the next page, with that page's box
    inherited = parent or block
    index = block.get("index", inherited.get("index"))
    if children := block.get("blocks"):
        for child in children:
            yield from _leaves(child, merged=merged, parent=block)
        if source_type == "list":
            yield index, make_block("list", block["bbox"], block.get("angle"), None)
        return
    fault = None
    if block.get("lines_deleted") or (inherited.get("lines_deleted") and not spans):
        fault = MOVED
    elif merged and (any(span.get("cross_page") for span in spans) or any(_is_outside(line, block) for line in lines)):
        fault = "merged_with_another_block"
    content = _content(source_type, lines)
    sub_type = block.get("sub_type") or (inherited.get("sub_type") if source_type.endswith("_body") else None)
    facts = block["bbox"], block.get("angle"), content, sub_type, fault
    yield index, make_block(source_type, *facts, continues=block.get("merge_prev"))


def _is_outside(line: _Line, block: _Block) -> bool:
    x0, y0, x1, y1 = line.get("bbox", block["bbox"])
    left, top, right, bottom = block["bbox"]
    return not (left <= (x0 + x1) / 2 <= right and top <= (y0 + y1) / 2 <= bottom)


def _content(source_type: str, lines: list[_Line]) -> str:
    texts = [join_spans(map(_span_text, line["spans"])) for line in lines]
    if source_type in ("code", "code_body", "algorithm", "algorithm_body", "index"):
        return "\n".join(texts)
    paragraph = join_lines(
        f"\n{text}" if line.get("is_list_start_line") else text for line, text in zip(lines, texts, strict=True)
    )
    return paragraph if source_type in ("table", "table_body") else scripts_as_maths(paragraph)


def _span_text(span: _Span) -> str:
    text = span.get("html") or span.get("content") or span.get("latex") or ""
    return inline_maths(text) if span.get("type") == "inline_equation" else text
