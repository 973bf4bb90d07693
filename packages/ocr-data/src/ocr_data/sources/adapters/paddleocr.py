"""PaddleOCR's lists of boxes, which PPOCRLabel writes as Label.txt: an image, a tab, and JSON."""

import os
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ocr_data.errors import SampleError
from ocr_data.sources.adapters.icdar import text_box
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.example import Entry
from ocr_data.sources.files.access import is_folder
from ocr_data.sources.files.text import lines_of, open_text
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.placement import Block
from ocr_data.sources.rows import convert_rows
from ocr_data.sources.rows.json_stream import decode_json
from ocr_data.sources.rows.row import Row, as_shape
from ocr_data.sources.splits import split_in_path, split_of_folder
from ocr_schema.configs import DatasetConfig
from ocr_schema.images import Points

_NOT_YET_READ = ("TEMPORARY", "NULL", "待识别", "无法识别")


class _Box(Struct):
    points: Points
    transcription: str = ""
    difficult: bool = False


class _Page(Struct):
    image: str
    boxes: list[_Box]


def read_paddleocr(config: DatasetConfig) -> Iterator[Entry]:
    for file in data_files(config, "**/Label.txt"):
        yield from convert_rows(_rows(file), partial(_example, ImageFinder(config, file), _own_prefix(file)))


def _own_prefix(file: DataFile) -> str:
    """PPOCRLabel starts each path with the name that its own folder had."""
    folder, name = os.path.split(file.path)
    if name != "Label.txt":
        return ""
    with open_text(file.path, file.encoding) as text:
        paths = (line.partition("\t")[0].replace("\\", "/") for line in lines_of(text) if "\t" in line)
        first, *others = set(map(os.path.dirname, paths)) or {""}
    is_own = first and "/" not in first and not (others or is_folder(f"{folder}/{first}"))
    return f"{first}/" if is_own else ""


def _rows(file: DataFile) -> Iterator[Row]:
    with open_text(file.path, file.encoding) as text:
        for number, line in enumerate(lines_of(text), 1):
            image, tab, boxes = line.lstrip("\ufeff").partition("\t")
            try:
                if line.strip() and not tab:
                    raise SampleError("expected an image's name, a tab, and a list of boxes. Correct the line.")
                if tab:
                    yield Row(file, f"line {number}", {"image": image, "boxes": decode_json(boxes)})
            except SampleError as error:
                yield Row(file, f"line {number}", {}, str(error))


def _example(images: ImageFinder, own_prefix: str, row: Row) -> Entry:
    page, (folder, name) = as_shape(row.values, _Page), os.path.split(row.file.name)
    split = split_in_path(name) or split_of_folder(folder)
    image = images.find(page.image.replace("\\", "/").removeprefix(own_prefix), split)
    return row.example("layout", image, blocks=list(map(_block, page.boxes)), is_layout=False, split=split)


def _block(box: _Box) -> Block:
    block = text_box(_from_top_left(box.points) if len(box.points) == 4 else box.points, box.transcription)
    fault = "placeholder" if box.transcription in _NOT_YET_READ else "ignored_upstream" if box.difficult else None
    return replace(block, fault=block.fault or fault)


def _from_top_left(corners: Points) -> Points:
    """A box may be drawn from any corner and either way round, so its order says nothing of its text."""
    sides = [complex(*corners[(at + 1) % 4]) - complex(*corners[at]) for at in range(4)]
    if (sides[0].conjugate() * sides[1]).imag < 0:
        corners = corners[::-1]
        sides = [complex(*corners[(at + 1) % 4]) - complex(*corners[at]) for at in range(4)]
    start = max(range(4), key=lambda at: sides[at].real / (abs(sides[at]) or 1))
    return corners[start:] + corners[:start]
