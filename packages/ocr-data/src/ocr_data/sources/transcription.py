"""A page of regions and lines, as ALTO, PAGE XML and hOCR hold it, turned into rows of the level that is asked for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ocr_data.errors import SampleError, reason_of
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.document import Box
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.access import BOOK_EXTENSIONS
from ocr_data.sources.page_images import PageImages
from ocr_data.sources.placement import Block, Size
from ocr_data.sources.polygons import bounds
from ocr_data.sources.splits import split_of_folder
from ocr_rewards.formats import HEADERS_AND_FOOTERS, Region, write_page_markdown
from ocr_schema import CATEGORIES
from ocr_schema.configs import DatasetConfig, TranscriptionConfig
from ocr_schema.images import Points
from ocr_schema.tasks import CROP_TRANSCRIPTS

NO_BOX: Box = (0, 0, 0, 0)
"""Of what has no coordinates. It is counted as an empty box."""
_MAX_SKEW = 20
_WITHOUT_SPACES = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")


class Zone(NamedTuple):
    block: Block
    """It has content only if that is not just its lines."""
    lines: Sequence[Block] = ()


class TranscribedPage(NamedTuple):
    image: str | None
    """As the file writes it."""
    size: Size | None
    zones: list[Zone]
    """In reading order."""
    language: str | None = None


PageReader = Callable[[TranscriptionConfig, DataFile], list[TranscribedPage] | None]
"""It gives None for a file of another format, such as a METS file."""


def each_file(
    config: DatasetConfig, default: str, read: Callable[[PageImages, DataFile, Example], Iterable[Entry]]
) -> Iterator[Entry]:
    """`read` is given an example to fill in. A bad file becomes an entry that says so, and the rest are still read."""
    images = PageImages(config)
    for file in data_files(config, default):
        split = split_of_folder(os.path.dirname(file.name))
        example = Example(document=file.name, file=file.path, task="layout", split=split)
        try:
            yield from list(read(images, file, example))
        except SampleError as error:
            yield example.dropped(reason_of(error), error)


def read_transcriptions(config: TranscriptionConfig, default: str, read_pages: PageReader) -> Iterator[Entry]:
    def read(images: PageImages, file: DataFile, example: Example) -> Iterator[Entry]:
        if not (pages := read_pages(config, file)):
            yield example.dropped("other_format" if pages is None else "no_content")
            return
        paths = [images.find(file, page.image) for page in pages]
        if len(set(paths)) < len(paths) and not paths[0].lower().endswith(BOOK_EXTENSIONS):
            raise SampleError(f"it has {len(pages)} pages, and names no image for each. Save each page as a file.")
        for index, (page, path) in enumerate(zip(pages, paths, strict=True)):
            own = replace(example, image=path, size=page.size, language=page.language)
            if len(pages) > 1:
                own = replace(own, place=f"page {index + 1}", page_index=index)
            yield _at_level(own, page.zones, config.level)

    return each_file(config, default, read)


def _at_level(page: Example, zones: list[Zone], level: str) -> Entry:
    if level == "line":
        return replace(page, blocks=[line for zone in zones for line in _lines(zone)], is_layout=False)
    blocks = list(map(_whole, zones))
    if level == "region":
        return replace(page, blocks=blocks)
    body = [block for block in blocks if CATEGORIES[block.category] in CROP_TRANSCRIPTS]
    if holes := [block for block in body if not block.content and block.category not in HEADERS_AND_FOOTERS]:
        return page.dropped("incomplete_page", f"{len(holes)} regions have no text, or only part of it")
    regions = (Region(block.category, block.bbox, 0, block.content) for block in body)
    return replace(page, task="page", label=write_page_markdown(regions))


def _lines(zone: Zone) -> list[Block]:
    block = zone.block
    if block.content and not any(line.content for line in zone.lines):
        return [block]
    category = block.category if CATEGORIES[block.category] == "text" else "text"
    return [replace(line, category=category, source_type=block.source_type, subcategory="line") for line in zone.lines]


def _whole(zone: Zone) -> Block:
    block, texts = zone.block, [(line.content or "").strip() for line in zone.lines]
    if block.content or block.fault or not any(texts):
        return block
    if CATEGORIES[block.category] != "text":
        return replace(block, fault="only_lines_of_text")
    return replace(block, content="\n".join(texts)) if all(texts) else replace(block, fault="partly_transcribed")


def shaped(
    points: Points, source_type: str = "line", category: str = "text", content: str | None = None, *, turn: float = 0
) -> Block:
    """Make a block of a polygon, or of two opposite corners. Its text is turned `turn` degrees counterclockwise."""
    bbox = bounds(points) if points else NO_BOX
    outline = points if len(points) > 2 else None
    angle = _right_angle(turn)
    return Block(source_type=source_type, category=category, bbox=bbox, angle=angle, content=content, outline=outline)


def _right_angle(counterclockwise: float) -> int | None:
    """A smaller angle is only skew."""
    quarters = round(counterclockwise / 90) if abs(counterclockwise) <= 720 else 0
    is_turned = quarters and abs(counterclockwise - 90 * quarters) <= _MAX_SKEW
    return -90 * quarters % 360 if is_turned else None


def around(blocks: Iterable[Block]) -> Points:
    """Return two opposite corners of the box that holds them all."""
    corners = tuple(point for block in blocks if block.bbox != NO_BOX for point in (block.bbox[:2], block.bbox[2:]))
    x0, y0, x1, y1 = bounds(corners) if corners else NO_BOX
    return (x0, y0), (x1, y1)


def joined_words(words: Iterable[str]) -> str:
    """Chinese and Japanese have no spaces between the words that a tool has cut them into."""
    pieces: list[str] = []
    for word in filter(None, words):
        is_spaced = pieces and not (_WITHOUT_SPACES.match(pieces[-1][-1]) and _WITHOUT_SPACES.match(word))
        pieces.append(f" {word}" if is_spaced else word)
    return "".join(pieces)
