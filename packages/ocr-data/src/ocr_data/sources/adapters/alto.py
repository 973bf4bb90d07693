"""ALTO, versions 1 to 4, as libraries, eScriptorium and Transkribus write it."""

from collections.abc import Iterator

from ocr_data.errors import SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry
from ocr_data.sources.files.xml import Element, name_of, number_of, points_in, read_xml
from ocr_data.sources.placement import Block
from ocr_data.sources.region_types import category_of
from ocr_data.sources.transcription import TranscribedPage, Zone, around, joined_words, read_transcriptions, shaped
from ocr_schema.configs import TranscriptionConfig
from ocr_schema.images import Points


def read_alto(config: TranscriptionConfig) -> Iterator[Entry]:
    return read_transcriptions(config, "**/*.xml", _pages)


def _pages(config: TranscriptionConfig, file: DataFile) -> list[TranscribedPage] | None:
    root = read_xml(file.path, file.encoding)
    if name_of(root).lower() != "alto":
        return None
    tags = {tag.get("ID"): tag.get("LABEL", "") for tag in root.iterfind("{*}Tags/*")}
    order = {one.get("REF"): at for at, one in enumerate(root.iterfind("{*}ReadingOrder//{*}ElementRef"))}
    image = root.findtext("{*}Description/{*}sourceImageInformation/{*}fileName")
    unit = root.findtext("{*}Description/{*}MeasurementUnit", "pixel").strip()
    pages = []
    for page in root.iterfind("{*}Layout/{*}Page"):
        size = number_of(page, "WIDTH"), number_of(page, "HEIGHT")
        if min(size) <= 0 and unit != "pixel":
            raise SampleError(f"line {page.sourceline}: a page in {unit} needs a WIDTH and a HEIGHT. Add them.")
        blocks = list(page.iter("{*}TextBlock", "{*}Illustration"))
        # A bottom margin is written before the text above it.
        blocks.sort(key=lambda block: (_place_in(order, block), _margin(block) == "BottomMargin"))
        zones = [_zone(config, tags, block) for block in blocks]
        pages.append(TranscribedPage(image, size if min(size) > 0 else None, zones, page.get("LANG")))
    return pages


def _place_in(order: dict[str | None, int], block: Element) -> int:
    """The reading order may name a block, a group of blocks, or lines."""
    named = (one.get("ID") for one in (block, *block.iterancestors("{*}ComposedBlock"), *block))
    return next((order[name] for name in named if name and name in order), len(order))


def _margin(block: Element) -> str | None:
    return next((name for name in map(name_of, block.iterancestors()) if name.endswith("Margin")), None)


def _zone(config: TranscriptionConfig, tags: dict[str | None, str], block: Element) -> Zone:
    turn = number_of(block, "ROTATION")
    lines = [_line(line, turn) for line in block.iterfind("{*}TextLine")]
    names = [tags[name] for name in block.get("TAGREFS", "").split() if tags.get(name)]
    names += [*filter(None, [_margin(block)]), "illustration" if name_of(block) == "Illustration" else "text"]
    category = next(filter(None, (category_of(name, config.categories) for name in names)))
    # eScriptorium gathers the lines that are in no region in a block with no shape.
    return Zone(shaped(_points(block) or around(lines), names[0], category, turn=turn), lines)


def _line(line: Element, turn: float) -> Block:
    words, has_spaces = [""], line.find("{*}SP") is not None
    for part in line:
        if name_of(part) == "SP" or (name_of(part) == "String" and not has_spaces):
            words.append("")
        if name_of(part) in ("String", "HYP"):
            content = part.get("CONTENT", "")
            # A soft hyphen is printed at the end of a line, and some tools write a hyphen twice.
            content = "-" if name_of(part) == "HYP" and content in ("\xad", "175", "45", "") else content
            words[-1] += "" if name_of(part) == "HYP" and words[-1].endswith(content) else content
    return shaped(_points(line), content=joined_words(words), turn=turn)


def _points(element: Element) -> Points:
    polygon = element.find("{*}Shape/{*}Polygon")
    if polygon is not None and (points := points_in(polygon, polygon.get("POINTS", ""))):
        return points
    x, y, width, height = (number_of(element, name) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
    return ((x, y), (x + width, y + height)) if width or height else ()
