"""Which regions of a layout are read, by MinerU's rules, and the Markdown that they make."""

import re
from collections.abc import Iterable, Sequence

from ocr_rewards.formats import Box, Region, write_page_markdown
from ocr_schema import CATEGORIES
from ocr_schema.parsed import DroppedRegion

UNKNOWN_TYPE = "unknown_type"

_SAME = 0.9
_READ_WITH = {
    **dict.fromkeys(("text", "equation", "equation_block", "image"), ("table",)),
    "image_caption": ("image", "chart", "image_block"),
}
"""A region of this category is part of one of those that it lies in."""
_WITHOUT_SPACES = re.compile("[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff]")


def filter_layout(found: Iterable[Region]) -> tuple[list[Region], list[DroppedRegion]]:
    distinct: list[Region] = []
    judged: list[tuple[Region, str | None]] = []
    for region in found:
        if reason := _drop_reason(region, distinct):
            judged.append((region, reason))
        else:
            distinct.append(region)
    judged += [(region, _container_reason(region, distinct)) for region in distinct]
    dropped = [DroppedRegion(category=one.category, box=one.box, reason=reason) for one, reason in judged if reason]
    return [region for region, reason in judged if not reason], dropped


def markdown_of(regions: Iterable[Region]) -> str:
    blocks: list[Region] = []
    paragraph = None
    for region in regions:
        if not region.label:
            continue
        if region.continues and paragraph is not None:
            gap = "" if _WITHOUT_SPACES.search(region.label) else " "
            blocks[paragraph] = blocks[paragraph]._replace(label=f"{blocks[paragraph].label}{gap}{region.label}")
            continue
        paragraph = len(blocks) if region.category == "text" else paragraph
        blocks.append(region)
    return write_page_markdown(blocks)


def _drop_reason(region: Region, earlier: Sequence[Region]) -> str | None:
    if region.category not in CATEGORIES:
        return "inside_text" if region.category == "inline_formula" else UNKNOWN_TYPE
    left, top, right, bottom = map(round, region.box)
    if left >= right or top >= bottom:
        return "no_area"
    for other in earlier:
        if (other.category, other.rotation) == (region.category, region.rotation):
            shared = _shared_area(region.box, other.box)
            if shared > _SAME * (_area(region.box) + _area(other.box) - shared):
                return "repeated"
    return None


def _container_reason(region: Region, others: Sequence[Region]) -> str | None:
    holders = (other for other in others if other.category in _READ_WITH.get(region.category, ()))
    holder = next((one for one in holders if _shared_area(region.box, one.box) >= _SAME * _area(region.box)), None)
    return f"inside_{holder.category}" if holder else None


def _area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def _shared_area(one: Box, other: Box) -> float:
    return _area((max(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), min(one[3], other[3])))
