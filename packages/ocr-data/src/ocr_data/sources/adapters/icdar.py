"""ICDAR's files of boxes, one for each image: a line is four corners, or two, and the text."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ocr_data.errors import SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.text import read_text
from ocr_data.sources.page_images import PageImages
from ocr_data.sources.placement import Block
from ocr_data.sources.rows.delimited import have_scripts, icdar_text
from ocr_data.sources.transcription import each_file, shaped
from ocr_schema.configs import DatasetConfig
from ocr_schema.images import Points

_NUMBER = r" *-?\d{1,6}(?:\.\d+)?+"
_FOUR_CORNERS = re.compile(rf"((?:{_NUMBER} *,){{7}}{_NUMBER}) *(?:,(.*))?")
_TWO_CORNERS = re.compile(rf'((?:{_NUMBER}[, ]){{3}}{_NUMBER}),?( +".*"\s*)')
_FURTHER_NUMBER = re.compile(r" *-?[\d.]+,(?!\d{2,3}(?![\d,]))|(?:\d+,){4}")
"""As in a polygon, or a column of classes. 1,000 and 12,50 are text."""
_ILLEGIBLE = re.compile("#{3,}")


def match_icdar_line(line: str) -> re.Match[str] | None:
    return _FOUR_CORNERS.fullmatch(line) or _TWO_CORNERS.fullmatch(line)


def read_icdar(config: DatasetConfig) -> Iterator[Entry]:
    return each_file(config, "**/*.txt", _page)


def _page(images: PageImages, file: DataFile, page: Example) -> Iterator[Entry]:
    lines = re.split(r"\r\n?|\n", read_text(file.path, file.encoding))
    boxes = {number: match_icdar_line(line) for number, line in enumerate(lines, 1) if line.strip()}
    if not (found := list(filter(None, boxes.values()))):
        yield page.dropped("other_format" if boxes else "no_content")
        return
    if bad_lines := [number for number, box in boxes.items() if not box]:
        raise SampleError(f"line {bad_lines[0]}: expected eight numbers and a text, with commas between. Correct it.")
    if all(_FURTHER_NUMBER.match(box[2] or "") for box in found):
        raise SampleError("each line has more than eight numbers before its text. Keep only the four corners.")
    has_script = have_scripts(box[2] or "" for box in found)
    blocks = []
    for box in found:
        numbers = [float(number) for number in re.findall(r"[-\d.]+", box[1])]
        points = tuple(zip(numbers[0::2], numbers[1::2], strict=True))
        blocks.append(text_box(points, icdar_text(box[2] or "", has_script=has_script)))
    yield replace(page, image=images.find(file), blocks=blocks, is_layout=False)


def text_box(points: Points, text: str) -> Block:
    """Four points are a tilted box, which starts at the top left of its text."""
    fault = "illegible" if _ILLEGIBLE.fullmatch(text.strip()) else None
    block = replace(shaped(points, "text", content=text), fault=fault)
    return replace(block, outline=None, corners=points) if len(points) == 4 else block
