"""PAGE XML, as OCR-D, Transkribus, Aletheia and eScriptorium write it."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry
from ocr_data.sources.files.xml import Element, name_of, number_of, points_in, read_xml
from ocr_data.sources.placed_cells import PlacedCell, with_cells
from ocr_data.sources.placement import Block
from ocr_data.sources.region_types import category_of
from ocr_data.sources.transcription import TranscribedPage, Zone, joined_words, read_transcriptions, shaped
from ocr_schema.configs import TranscriptionConfig
from ocr_schema.images import Points

_NOT_CONTENT = ("SeparatorRegion", "NoiseRegion")
_STRUCTURE = re.compile(r"structure\s*\{[^}]*?\btype:\s*([^;}]+)")
_LINE_INDEX = re.compile(r"readingOrder\s*\{[^}]*?\bindex:\s*(\d{1,9})")


def read_page_xml(config: TranscriptionConfig) -> Iterator[Entry]:
    return read_transcriptions(config, "**/*.xml", _pages)


def _pages(config: TranscriptionConfig, file: DataFile) -> list[TranscribedPage] | None:
    root = read_xml(file.path, file.encoding)
    if name_of(root) != "PcGts":
        return None
    return [_page(config, page) for page in root.iterfind("{*}Page")]


def _page(config: TranscriptionConfig, page: Element) -> TranscribedPage:
    order = {name: at for at, name in enumerate(_referred_to(page.find("{*}ReadingOrder")))}

    def place(region: Element, zone: Zone) -> int:
        names = (one.get("id") for one in (region, *region.iterancestors(), *region))
        unlisted = -1 if order and zone.block.category in ("header", "page_number") else len(order)
        return next((order[name] for name in names if name in order), unlisted)

    zones = sorted(((region, _zone(config, region)) for region in _regions(page)), key=lambda own: place(*own))
    size = number_of(page, "imageWidth"), number_of(page, "imageHeight")
    image, language = page.get("imageFilename"), page.get("primaryLanguage")
    return TranscribedPage(image, size if min(size) > 0 else None, [zone for _, zone in zones], language)


def _referred_to(group: Element | None) -> Iterator[str]:
    for member in sorted(() if group is None else group, key=lambda own: number_of(own, "index")):
        yield from filter(None, [member.get("regionRef")])
        yield from _referred_to(member)


def _regions(parent: Element) -> Iterator[Element]:
    """A region that only groups others is passed over, and a table keeps its cells."""
    for region in parent:
        if not name_of(region).endswith("Region") or name_of(region) in _NOT_CONTENT:
            continue
        inner = [] if name_of(region) == "TableRegion" else list(_regions(region))
        if not (inner and name_of(region) == "TextRegion" and region.find("{*}TextLine") is None):
            yield region
        yield from inner


def _zone(config: TranscriptionConfig, region: Element) -> Zone:
    kind, structure = name_of(region).removesuffix("Region"), _STRUCTURE.search(region.get("custom", ""))
    names = [*filter(None, [region.get("type"), structure and structure[1].strip()]), kind]
    known = (
        category_of(name, config.categories) for name in (names if kind in ("Text", "Custom", "Unknown") else [kind])
    )
    category = config.categories.get(names[0]) or next(filter(None, known), "unknown")
    block = shaped(_points(region), names[0], category, turn=_turn(region))
    if kind == "Table":
        return _table(region, block)
    lines = _lines(region)
    # A region's own text is often older than that of its lines.
    return Zone(block if any(line.content for line in lines) else replace(block, content=_text(region)), lines)


def _table(table: Element, block: Block) -> Zone:
    cells, lines, is_whole = [], _lines(table), table.find("{*}TextLine") is None
    for cell in table.iterchildren("{*}TableCell", "{*}TextRegion"):
        own = _lines(cell)
        lines += own
        role = cell if name_of(cell) == "TableCell" else cell.find("{*}Roles/{*}TableCellRole")
        is_whole &= role is not None and all(line.content for line in own)
        if role is not None:
            row = number_of(role, "row", number_of(role, "rowIndex"))
            column = number_of(role, "col", number_of(role, "columnIndex"))
            rowspan, colspan = number_of(role, "rowSpan", 1), number_of(role, "colSpan", 1)
            text = joined_words(line.content or "" for line in own) or _text(cell) or ""
            cells.append(PlacedCell(int(row), int(column), int(rowspan), int(colspan), text))
    if not (is_whole and any(cell.text for cell in cells)):
        return Zone(block, lines)
    return Zone(with_cells(block, cells), lines)


def _lines(region: Element) -> list[Block]:
    def place(line: Element) -> float:
        stated = _LINE_INDEX.search(line.get("custom", ""))
        return int(stated[1]) if stated else number_of(line, "index", float("inf"))

    lines = []
    for line in sorted(region.iterfind("{*}TextLine"), key=place):
        text = _text(line) or joined_words(_text(word) or "" for word in line.iterfind("{*}Word"))
        lines.append(shaped(_points(line), content=text, turn=_turn(region)))
    return lines


def _text(element: Element) -> str | None:
    """Of several readings, that with the lowest index is the main one."""
    main = min(element.iterfind("{*}TextEquiv"), key=lambda own: number_of(own, "index"), default=None)
    return None if main is None else (main.findtext("{*}Unicode") or main.findtext("{*}PlainText") or "").strip()


def _turn(region: Element) -> float:
    return number_of(region, "orientation") + number_of(region, "readingOrientation")


def _points(element: Element) -> Points:
    if (coordinates := element.find("{*}Coords")) is None:
        return ()
    before_2013 = tuple((number_of(point, "x"), number_of(point, "y")) for point in coordinates.iterfind("{*}Point"))
    return before_2013 or points_in(coordinates, coordinates.get("points", ""))
