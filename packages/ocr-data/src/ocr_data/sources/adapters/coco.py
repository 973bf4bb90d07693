"""COCO layout files, such as PubLayNet's and DocLayNet's: boxes with no text and no order."""

import json
import re
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from ocr_data.errors import SampleError
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.document import Box, flags_for
from ocr_data.sources.example import Entry
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.placement import Block
from ocr_data.sources.reading_order import in_reading_order
from ocr_data.sources.rows import convert_rows
from ocr_data.sources.rows.json_stream import json_sections
from ocr_data.sources.rows.row import Row, Side, as_shape
from ocr_data.sources.spool import Spool
from ocr_schema import CATEGORIES
from ocr_schema.configs import CocoConfig

# PubLayNet's list is one block of text, and not a container of others as ours is.
_CATEGORY_OF = {category: category for category in CATEGORIES} | {
    "list": "text",
    "list_item": "text",
    "paragraph": "text",
    "figure": "image",
    "picture": "image",
    "formula": "equation",
    "footnote": "page_footnote",
    "page_header": "header",
    "page_footer": "footer",
    "section_header": "title",
}
_PUBLAYNET_NAME = re.compile(r"(?:.*/)?(PMC\d+)_(\d{1,6})\.\w+")


class _Image(Struct):
    id: int | str
    file_name: str
    width: Side
    height: Side
    doc_name: str | None = None
    precedence: int = 0


class _Annotation(Struct):
    category_id: int | str
    bbox: Box


def read_coco(config: CocoConfig) -> Iterator[Entry]:
    for file in data_files(config, "*.json"):
        spool = Spool(_keyed(file))
        names = {str(row.values.get("id")): str(row.values.get("name")) for row in _rows(file, spool, "categories")}
        keys = (key for key in spool if key.startswith("images "))
        convert = partial(_example, config, ImageFinder(config, file), spool, names)
        yield from convert_rows((row for key in keys for row in _one_image(file, spool, key)), convert)
        for key in spool:
            if key.startswith("annotations ") and not spool[key.replace("annotations", "images", 1)]:
                yield from (row.dropped("no_image", "its image_id is not listed") for row in _rows(file, spool, key))


def _keyed(file: DataFile) -> Iterator[tuple[str, bytes]]:
    for section, row in json_sections(file):
        row.values.pop("segmentation", None)  # most of the file
        if section in ("images", "annotations", "categories"):
            owner = row.values.get("id" if section == "images" else "image_id")
            key = section if section == "categories" else f"{section} {owner}"
            yield key, json.dumps([row.place, row.values]).encode()


def _rows(file: DataFile, spool: Spool, key: str) -> list[Row]:
    return [Row(file, *json.loads(packed)) for packed in spool[key]]


def _one_image(file: DataFile, spool: Spool, key: str) -> list[Row]:
    rows = _rows(file, spool, key)
    if len(rows) > 1:
        for row in rows:
            row.fault = f"{rows[0].place} and {rows[1].place} have the same id. Number them apart."
    return rows


def _example(config: CocoConfig, images: ImageFinder, spool: Spool, names: dict[str, str], row: Row) -> Entry:
    page = as_shape(row.values, _Image)
    if page.precedence:
        return row.dropped("second_annotation", page.file_name)
    blocks = [_block(config, names, box) for box in _rows(row.file, spool, f"annotations {row.values['id']}")]
    image = images.find(page.file_name, row.file.split)
    article = _PUBLAYNET_NAME.fullmatch(page.file_name)
    document = page.doc_name or (article[1] if article else image.name or row.name)
    return row.example(
        "layout",
        image,
        # A dataset's own splits may share a document.
        document=f"{row.file.split}/{document}" if row.file.split else document,
        page_index=int(article[2]) if article else None,
        blocks=in_reading_order(blocks),
        size=(page.width, page.height),
        split=row.file.split,
        flags=(*image.flags, "order_from_position"),
    )


def _block(config: CocoConfig, names: dict[str, str], row: Row) -> Block:
    try:
        annotation = as_shape(row.values, _Annotation)
    except SampleError as error:
        raise SampleError(f"{row.place}: {error}") from None
    if (name := names.get(str(annotation.category_id))) is None:
        raise SampleError(f"{row.place}: the category {annotation.category_id} is not listed. Add it to `categories`.")
    category = config.categories.get(name) or _CATEGORY_OF.get(re.sub(r"[ -]", "_", name.lower()))
    x, y, width, height = annotation.bbox
    return Block(
        source_type=name,
        category=category or "unknown",
        bbox=(x, y, x + width, y + height),
        flags=flags_for(unknown_category=not category),
    )
