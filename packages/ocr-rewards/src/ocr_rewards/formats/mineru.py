"""MinerU2.5's responses: a page's layout as boxes, and a table as OTSL, which PaddleOCR-VL writes too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.layout import (
    CONTINUES,
    PAGE_SIDE,
    LayoutBox,
    continuations,
    scan_layout,
    write_block,
    write_layout,
)
from ocr_rewards.formats.page import Page, Region
from ocr_rewards.formats.plain import without_pictures
from ocr_rewards.formats.table.html import read_html, write_scan
from ocr_rewards.formats.table.otsl import TOKEN, TOKENS, scan_otsl, write_otsl

_LAYOUT_TOKENS = (
    *("<|box_start|>", "<|box_end|>", "<|ref_start|>", "<|ref_end|>"),
    *("<|rotate_up|>", "<|rotate_right|>", "<|rotate_down|>", "<|rotate_left|>"),
)
_CATEGORY_OF = {"doc_title": "title", "paragraph_title": "title", "list_item": "text", "unknown": "image"}
"""As MinerU's client takes them."""


def _write_layout(regions: Sequence[Region], frame: Frame) -> Label:
    boxes = (LayoutBox(*frame.on_grid(one.box, PAGE_SIDE, PAGE_SIDE), one.category, one.rotation) for one in regions)
    return Label(write_layout(boxes))


def _parse_layout(answer: str) -> Parsed:
    boxes, unreadable = scan_layout(answer)
    return Parsed(answer, not unreadable, tuple(boxes))


def _read_layout(answer: str, frame: Frame) -> Page:
    regions = []
    for box, continues in zip(scan_layout(answer)[0], continuations(answer), strict=True):
        category = _CATEGORY_OF.get(box.type.lower(), box.type.lower())
        regions.append(frame.region_at(box)._replace(category=category, continues=continues and box.type == "text"))
    return Page("", regions=tuple(regions))


def _write_padded_layout(regions: Sequence[Region], frame: Frame, *, marks_continuations: bool = False) -> Label:
    lines = []
    for one in regions:
        box = LayoutBox(*frame.on_grid(one.box, PAGE_SIDE, PAGE_SIDE - 1), one.category, one.rotation)
        is_marked = marks_continuations and one.continues and one.category == "text"  # MinerU reads it on no other
        lines.append(write_block(box, digits=3) + (CONTINUES if is_marked else ""))
    return Label("\n".join(lines))


def _parse_padded_layout(answer: str) -> Parsed:
    boxes, unreadable = scan_layout(answer)
    return Parsed(write_layout(boxes), not unreadable, tuple(boxes))


def _write_table(html: str, _: Frame) -> Label:
    table = read_html(without_pictures(html))
    return Label(write_otsl(table), "table_padded" if table.padded else None)


def _parse_table(answer: str) -> Parsed:
    if not TOKEN.search(answer):
        return Parsed(answer, keeps_format=False)
    scan = scan_otsl(answer)
    return Parsed(write_scan(scan), keeps_format=not (scan.fault or scan.outside or scan.headers))


LAYOUT = LabelFormat(
    ("layout",),
    _write_layout,
    _parse_layout,
    "layout_iou_f1_v1",
    _LAYOUT_TOKENS,
    is_scored_as_written=True,
    read=_read_layout,
)
TABLE = LabelFormat(("table",), _write_table, _parse_table, "table_teds_v1", TOKENS, is_scored_as_written=True)

PADDED_LAYOUT = replace(LAYOUT, write=_write_padded_layout, parse=_parse_padded_layout, is_scored_as_written=False)
PRO_LAYOUT = replace(
    PADDED_LAYOUT, write=partial(_write_padded_layout, marks_continuations=True), tokens=(*_LAYOUT_TOKENS, CONTINUES)
)
PARSED_TABLE = replace(TABLE, is_scored_as_written=False)
