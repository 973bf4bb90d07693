"""hOCR, as Tesseract, Kraken and OCRopus write it."""

import re
from collections.abc import Iterator

from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry
from ocr_data.sources.files.xml import Element, numbers_in, points_in, read_html
from ocr_data.sources.placement import Block
from ocr_data.sources.region_types import category_of
from ocr_data.sources.transcription import TranscribedPage, Zone, around, joined_words, read_transcriptions, shaped
from ocr_schema.configs import TranscriptionConfig
from ocr_schema.images import Points

_LINES = {"ocr_line", "ocrx_line"}
_TESSERACT_LINES = {"ocr_header": "heading", "ocr_caption": "caption", "ocr_textfloat": "text", "ocr_footer": "footer"}
"""Tesseract gives these classes to lines. In the standard they are blocks."""
_AREAS = {"ocr_par", "ocr_carea", "ocrx_block"}
_PICTURES = {"ocr_photo", "ocr_image", "ocr_linedrawing"}
_PROPERTY = re.compile(r'(\w+)\s+("[^"]*"|[^;]*)')


def read_hocr(config: TranscriptionConfig) -> Iterator[Entry]:
    return read_transcriptions(config, "**/*.hocr", _pages)


def _pages(config: TranscriptionConfig, file: DataFile) -> list[TranscribedPage] | None:
    pages = []
    for page in _having(read_html(file.path, file.encoding), {"ocr_page"}):
        _, _, width, height = shaped(_points(page)).bbox
        zones = [_zone(config, parent, lines) for parent, lines in _blocks(page).items()]
        pages.append(
            TranscribedPage(_properties(page).get("image"), (width, height) if width and height else None, zones)
        )
    return pages or None


def _blocks(page: Element) -> dict[Element, list[Element]]:
    """Group the lines by the paragraph or area that holds them. A line in neither is a block of its own."""
    blocks: dict[Element, list[Element]] = {}
    for element in _having(page, {*_LINES, *_TESSERACT_LINES, *_PICTURES, *_AREAS}):
        if _classes(element) & _AREAS:
            has_parts = next(_having(element, {*_LINES, *_TESSERACT_LINES, *_AREAS}), None) is not None
            if not has_parts and "".join(element.itertext()).strip():
                blocks[element] = [element]  # its words are in no line
        elif _classes(element) & _PICTURES:
            blocks[element] = []
        elif next(_having(element, _LINES), None) is None:
            parent = next(
                one for one in element.iterancestors() if one.get("class", "").startswith("ocr") or one is page
            )
            blocks.setdefault(element if parent is page else parent, []).append(element)
    return blocks


def _zone(config: TranscriptionConfig, parent: Element, elements: list[Element]) -> Zone:
    lines, own = list(map(_line, elements)), parent.get("class", "").split()[0]
    kind = own.partition("_")[2]
    if own == "ocr_par":
        kinds = {_TESSERACT_LINES.get(line.get("class", "")) for line in elements}
        kind = (kinds.pop() if len(kinds) == 1 else None) or "text"
    category = config.categories.get(own) or category_of(kind, {}) or "text"
    turn = _angle(elements[0]) if elements else 0
    return Zone(shaped(_points(parent) or around(lines), own, category, turn=turn), lines)


def _line(line: Element) -> Block:
    for alternative in list(line.iter("del")):
        alternative.clear(keep_tail=True)
    for symbol in list(_having(line, {"ocrx_cinfo"})):
        if "x_confs" in symbol.get("title", "") or (symbol.get("id") or "").startswith(("lstm_choices", "timestep")):
            symbol.clear(keep_tail=True)  # Tesseract's other guesses
    words = [_word(word) for word in _having(line, {"ocrx_word", "ocr_word"}) if word.getparent() is line]
    has_other_text = any(text and text.strip() for text in (line.text, *(child.tail for child in line)))
    text = " ".join("".join(line.itertext()).split()) if has_other_text or not words else joined_words(words)
    return shaped(_points(line), content=text, turn=_angle(line))


def _word(word: Element) -> str:
    """Its characters may each be on a line of the file."""
    return "".join(piece.strip() for piece in word.itertext())


def _having(parent: Element, classes: set[str]) -> Iterator[Element]:
    return (element for element in parent.iterdescendants("*") if _classes(element) & classes)


def _classes(element: Element) -> set[str]:
    return set(element.get("class", "").split())


def _properties(element: Element) -> dict[str, str]:
    return {name: value.strip('" ') for name, value in _PROPERTY.findall(element.get("title", ""))}


def _angle(line: Element) -> float:
    return next(iter(numbers_in(line, _properties(line).get("textangle", ""))), 0)


def _points(element: Element) -> Points:
    properties = _properties(element)
    return points_in(element, properties.get("poly") or properties.get("bbox", ""))
