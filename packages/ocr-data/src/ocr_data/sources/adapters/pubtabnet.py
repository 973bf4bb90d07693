"""PubTabNet: a table's tags and its cells' characters, in two lists."""

from collections.abc import Iterator
from html import escape

from msgspec import Struct

from ocr_data.errors import SampleError
from ocr_data.sources.example import Entry
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.row import Row, as_shape
from ocr_schema.configs import DatasetConfig

_OPENS_A_CELL = ("<td>", ">")


class _Tokens(Struct):
    tokens: list[str]


class _Html(Struct):
    structure: _Tokens
    cells: list[_Tokens]


class _Table(Struct):
    filename: str
    html: _Html
    split: str | None = None


def read_pubtabnet(config: DatasetConfig) -> Iterator[Entry]:
    return each_row(config, "*.jsonl", _example)


def _example(images: ImageFinder, row: Row) -> Entry:
    table = as_shape(row.values, _Table)
    tags, cells = table.html.structure.tokens, iter(table.html.cells)
    if table.filename.lower().endswith(".pdf"):
        raise SampleError("this table is part of a PDF page, as in FinTabNet. Cut it out, and name that image.")
    if (openings := sum(map(tags.count, _OPENS_A_CELL))) != len(table.html.cells):
        raise SampleError(f"the structure has {openings} cells, and `cells` has {len(table.html.cells)}. Correct it.")
    html = "".join(tag + _cell(next(cells).tokens) if tag in _OPENS_A_CELL else tag for tag in tags)
    split = table.split or row.file.split
    return row.example("table", images.find(table.filename, split), document=table.filename, label=html, split=split)


def _cell(tokens: list[str]) -> str:
    """A token of one character is text, even `<`. A longer one is a tag."""
    return "".join([escape(token, quote=False) if token in ("<", ">", "&") else token for token in tokens])
