"""One reader's response to one page, whichever tool wrote it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ocr_data.sources.document import Box, Page
from ocr_data.sources.labels import NORMALISERS
from ocr_data.sources.placement import Block
from ocr_rewards.formats import FormatError, Region, write_page_markdown
from ocr_schema import CATEGORIES
from ocr_schema.parsed import PageRecord, RegionRecord


class Reading(NamedTuple):
    markdown: str
    blocks: Sequence[Block] = ()
    """In fractions of the page, if the reader gives regions."""
    rotation: int = 0

    @property
    def has_read_regions(self) -> bool:
        return any(block.content for block in self.blocks)


class Failed(NamedTuple):
    reason: str
    detail: str


def reading_of_record(page: PageRecord) -> Reading | Failed:
    if page.outcome == "failed":
        # A response that was mended by a later attempt is not why the page failed.
        last_faults = {(answer.task, answer.box): answer.fault for answer in page.answers}.values()
        fault = next((fault for fault in ("loop", "cut_off") if fault in last_faults), "failed")
        return Failed(f"teacher_{fault}", " ".join(failure.reason for failure in page.failures))
    return Reading(page.markdown, [_block(region, page) for region in page.regions or ()], page.rotation)


def reading_of_mineru(page: Page) -> Reading:
    blocks = [
        Block(
            source_type=region.source_type,
            category=region.category,
            bbox=_in_fractions(region.bbox, page.image.width, page.image.height),
            angle=region.rotation,
            content=region.label,
            continues=region.continues,
        )
        for region in page.regions
    ]
    regions = (Region(one.category, one.bbox, label=one.content) for one in blocks)
    return Reading(write_page_markdown(regions), blocks)


def _block(region: RegionRecord, page: PageRecord) -> Block:
    category, text = region.category if region.category in CATEGORIES else "unknown", region.text
    if text and category in NORMALISERS:
        with suppress(FormatError):  # it is counted if it comes to be the label
            text = NORMALISERS[category](text)
    box = _in_fractions(region.box, page.width, page.height)
    return Block(
        source_type=region.category,
        category=category,
        bbox=box,
        angle=region.rotation,
        content=text,
        continues=region.continues,
    )


def _in_fractions(box: Box, width: int, height: int) -> Box:
    width, height = max(width, 1), max(height, 1)
    return box[0] / width, box[1] / height, box[2] / width, box[3] / height
