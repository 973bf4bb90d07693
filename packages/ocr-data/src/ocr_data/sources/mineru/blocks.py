"""What MinerU's files have in common: block types, angles, sizes and spans of text."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import Annotated, Literal, NamedTuple

from msgspec.structs import replace
from pydantic import Field

from ocr_data.sources.document import Box
from ocr_data.sources.placement import AnnotatedPage, Block
from ocr_schema import CATEGORIES

Angle = Literal[0, 90, 180, 270] | None
Length = Annotated[float, Field(ge=1, allow_inf_nan=False)]
PageIndex = Annotated[int, Field(ge=0, lt=2**31)]

SIDE_ENTRIES = frozenset({"ocr_text", "inline_formula"})
"""Lines and formulas inside other blocks. They are no regions of their own."""

MOVED = "moved_to_another_block"
"""The fault of a block whose content MinerU appended to an earlier one."""

_CATEGORY_OF = {category: category for category in CATEGORIES} | {
    "abandon": "aside_text",
    "abstract": "text",
    "algorithm_body": "algorithm",
    "algorithm_caption": "code_caption",
    "chart_body": "chart",
    "chart_caption": "image_caption",
    "chart_footnote": "image_footnote",
    "code_body": "code",
    "code_footnote": "footnote",
    "diagram": "image",
    "discarded": "aside_text",
    "doc_title": "title",
    "footer_image": "footer",
    "formula": "equation",
    "header_image": "header",
    "image_body": "image",
    "interline_equation": "equation",
    "list_item": "text",
    "paragraph_title": "title",
    "stamp": "seal",
    "table_body": "table",
    "vertical_text": "text",
}
_HEADER_OR_FOOTER_TYPES = ("discarded", "abandon")
_APPENDED_NUMBER = re.compile(r"(?<=\S)\\tag\{(?:[^{}]|\{[^{}]*\})*\}\Z")
_MARGIN = 0.15

# Scripts without spaces between words. Korean has them.
_UNSPACED = re.compile("[\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_HYPHENS = "-\u00ad\u2010\x02"


class Kind(Enum):
    """The shape of a file, stored as the type of its document."""

    CONTENT_LIST = "mineru_content_list"
    MIDDLE = "mineru_middle"
    PIPELINE_MODEL = "mineru_pipeline_model"
    RAW_OUTPUT = "mineru_raw_output"
    V4_MIDDLE = "mineru4_middle"
    V4_MODEL = "mineru4_model"
    VLM_MODEL = "mineru_vlm_model"


class Annotation(NamedTuple):
    kind: Kind
    pages: list[AnnotatedPage]
    is_excerpt: bool = False
    """The page indices are those of the source file, which may have more pages."""
    version: str | None = None
    source_pages: int | None = None
    """How many pages the annotated file had, where an excerpt says so."""


def make_block(
    source_type: str,
    bbox: Box,
    angle: Angle,
    content: str | None,
    sub_type: str | None = None,
    fault: str | None = None,
    *,
    continues: bool | None = None,
) -> Block:
    category = _CATEGORY_OF.get(source_type)
    flags: tuple[str, ...] = ()
    if category is None:
        # Nothing says that an unknown type's content is a transcript.
        category, flags, fault = "unknown", ("unknown_type",), fault or "unknown_type"
    elif sub_type and (category, sub_type) in (("image", "seal"), ("code", "algorithm")):
        category = sub_type
    elif category == "list" and content and content.strip():
        category = "text"  # a list with words of its own is no container
    if content == "[Non-Text]":
        fault = "placeholder"
    return Block(
        source_type=source_type,
        category=category,
        bbox=bbox,
        angle=angle,
        content=content,
        subcategory=sub_type,
        fault=fault,
        flags=flags,
        continues=bool(continues) and category == "text",
    )


def without_appended_number(block: Block) -> Block:
    """Undo what 3.x does to a numbered formula: it appends `\\tag{n}`, but leaves the number outside the box."""
    content = block.content or ""
    if block.category != "equation" or not (number := _APPENDED_NUMBER.search(content)):
        return block
    return replace(block, content=content[: number.start()], flags=(*block.flags, "formula_number_removed"))


def name_headers_and_footers(blocks: list[Block], page_height: float) -> list[Block]:
    """Tell headers from footers by position, where old versions have one type for both."""
    named = []
    for block in blocks:
        if block.source_type in _HEADER_OR_FOOTER_TYPES:
            centre = (block.bbox[1] + block.bbox[3]) / 2 / page_height
            category = "header" if centre < _MARGIN else "footer" if centre > 1 - _MARGIN else "aside_text"
            block = replace(block, category=category, flags=("category_from_position",))
        named.append(block)
    return named


def drop_receiving_halves(pages: list[AnnotatedPage]) -> None:
    """For each emptied block, withhold the label of the block that its content was appended to."""
    latest: dict[str, tuple[list[Block], int]] = {}
    for page in pages:
        for position, block in enumerate(page.blocks):
            if block.fault != MOVED:
                if block.content:
                    latest[block.category] = page.blocks, position
            elif block.category in latest and not block.category.endswith("footnote"):  # those move with their box
                blocks, receiver = latest[block.category]
                blocks[receiver] = replace(blocks[receiver], fault="merged_with_another_block")


def inline_maths(latex: str) -> str:
    return f"\\({latex.strip()}\\)" if latex.strip() else ""


def join_spans(spans: Iterable[str]) -> str:
    """Join the spans of one line, whose own spaces at the joints may be gone."""
    pieces: list[str] = []
    for span in spans:
        if not span.strip():
            continue
        if pieces:
            before = pieces[-1]
            spaced = before[-1].isspace() or span[0].isspace()
            tight = span[0] in ".,;:!?)]}%-" or before[-1] in "([{-" or _is_unspaced(before, span)
            pieces[-1] = before.rstrip() + (" " if spaced or not tight else "")
        pieces.append(span.lstrip() if pieces else span)
    return "".join(pieces).rstrip()


def join_lines(lines: Iterable[str]) -> str:
    """Join wrapped lines into a paragraph. A line that starts with a newline keeps it."""
    pieces: list[str] = []
    for line in lines:
        if not line.strip():
            continue
        if pieces and not line.startswith("\n"):
            before, line = pieces[-1], line.lstrip()
            if before[-1] in _HYPHENS and before[-2:-1].isalnum():
                splits_a_word = before[-2].isalpha() and line[0].islower()
                pieces[-1] = before[:-1] + ("" if splits_a_word else "-")
            elif not _is_unspaced(before, line):
                pieces.append(" ")
        pieces.append(line.rstrip())
    return "".join(pieces)


def _is_unspaced(before: str, after: str) -> bool:
    return bool(_UNSPACED.match(before[-1]) or _UNSPACED.match(after[0]))
