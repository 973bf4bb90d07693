"""Read any text as DocTags. What is no tag is content, so a response without its tags gives the same content."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ocr_rewards.formats.dialect import Frame, Parsed
from ocr_rewards.formats.doctags.tags import CELLS, FIGURES, GRID, GROUPS, HEADINGS, TEXTS
from ocr_rewards.formats.layout import PAGE_SIDE, LayoutBox
from ocr_rewards.formats.page import Page, Region, write_page_markdown
from ocr_rewards.formats.table.html import write_scan
from ocr_rewards.formats.table.otsl import TOKEN_OR_HEADER, scan_otsl

_STRUCTURE = re.compile(rf"<(/?)({'|'.join((*GROUPS, *TEXTS, *FIGURES))})>")
_LOCATION = re.compile(r"<loc_([0-9]{1,9})>")
_WRAPPERS = re.compile(rf"{_STRUCTURE.pattern}|{_LOCATION.pattern}")
# Also a picture's class and a code's language, and the tag in which a response was cut off.
_ANY_TAG = r"</?[a-z][a-z0-9_]++>|<_[^<>]{0,40}_>"
_TAGS = re.compile(rf"{_ANY_TAG}|</?[a-z][a-z0-9_]*+\Z")

_BOX = r"(?:<loc_(?:500|[1-4]?[0-9]{1,2})>){4}"
_WORDS = r"(?:[^<]++|<(?![a-zA-Z/_]))++"
_CELLS = rf"(?:(?:(?:{'|'.join(cell for cell in CELLS if cell != '<nl>')})[^<]*+)++<nl>)++"


def _any_text_element(*tags: str) -> str:
    language = {"code": "(?:<_[^<>]{0,40}_>)?"}
    return "|".join(rf"<{tag}>{_BOX}{language.get(tag, '')}(?!\s*+</){_WORDS}</{tag}>" for tag in tags)


_NOTES = rf"(?:{_any_text_element('caption', 'footnote')})*+"
_TABLE = rf"<otsl>{_BOX}{_CELLS}{_NOTES}</otsl>"
_PICTURES = "|".join(
    rf"<{tag}>{_BOX}(?:<(?!caption|footnote)[a-z_]++>(?<!cel>|hed>)){{0,4}}+(?:{_CELLS})?{_NOTES}</{tag}>"
    for tag in ("picture", "chart")
)
_LISTS = "|".join(
    rf"<{tag}>(?:(?:{_any_text_element('list_item')})\s*+)++</{tag}>" for tag in ("unordered_list", "ordered_list")
)
_LOOSE_TEXTS = _any_text_element(*(tag for tag in TEXTS if tag != "list_item"))
_WHOLE_PAGE = rf"<doctag>\s*+(?:(?:{_LOOSE_TEXTS}|{_TABLE}|{_PICTURES}|{_LISTS})\s*+)*+</doctag>"
# docling would leave out a header's words, or show them as a formula or in a picture.
_PROSE = _any_text_element("text", "title", *HEADINGS, "caption", "footnote", "code")
_WHOLE_TEXT = rf"<doctag>\s*+(?:(?:{_PROSE}|{_LISTS})(?:\s++|(?=</doctag>)))*+</doctag>"
_WHOLE_FORMULA = _any_text_element("formula")

_CATEGORY_OF = {
    **dict.fromkeys(("title", *HEADINGS), "title"),
    **dict.fromkeys(("picture", "chart"), "image"),
    "formula": "equation",
    "otsl": "table",
    "page_header": "header",
    "page_footer": "footer",
    **{tag: tag for tag in ("code", "caption", "footnote")},
}


class _Element(NamedTuple):
    tag: str
    box: LayoutBox | None
    content: str


def parse_text(answer: str) -> Parsed:
    return Parsed(_without_tags(answer).strip(), _fits(_WHOLE_TEXT, answer))


def parse_formula(answer: str) -> Parsed:
    return Parsed(_without_tags(answer).strip(), _fits(_WHOLE_FORMULA, answer))


def parse_table(answer: str) -> Parsed:
    if not TOKEN_OR_HEADER.search(answer):
        return Parsed(_WRAPPERS.sub("", answer).strip(), keeps_format=False)
    scan = scan_otsl(_WRAPPERS.sub("", answer))
    return Parsed(write_scan(scan), _fits(_TABLE, answer) and not scan.fault)


def parse_page(answer: str) -> Parsed:
    elements = list(_elements(answer))
    markdown = write_page_markdown(filter(None, map(_region, elements)))
    boxes = tuple(element.box for element in elements if element.box)
    return Parsed(markdown, _fits(_WHOLE_PAGE, answer), boxes)


def read_page(answer: str, frame: Frame) -> Page:
    regions = [
        frame.region_at(element.box)._replace(label=written.label if (written := _region(element)) else None)
        for element in _elements(answer)
        if element.box
    ]
    return Page(parse_page(answer).text, regions=tuple(regions))


def _without_tags(text: str) -> str:
    return _TAGS.sub("", text)


def _fits(grammar: str, answer: str) -> bool:
    # Compiled on first use, since these grammars would add a tenth to the package's import.
    return re.fullmatch(grammar, answer.strip()) is not None


def _elements(answer: str) -> Iterator[_Element]:
    """Yield the elements in reading order, and text between them as elements with no tag."""
    first, *pieces = _STRUCTURE.split(answer)
    held = _Element("", None, first)
    is_in_figure = False
    for end, tag, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        own = "" if end or tag in GROUPS else tag
        element = _Element(own, _box(own, body), _LOCATION.sub("", body))
        # A figure holds its caption, even one that stands above it.
        if is_in_figure and own == "caption" and element.box and held.box and element.box.y0 < held.box.y0:
            yield element
        else:
            yield held
            held = element
        is_in_figure = own in FIGURES
    yield held


def _box(tag: str, body: str) -> LayoutBox | None:
    values = [int(value) * PAGE_SIDE // GRID for value in _LOCATION.findall(body[:80])[:4]]
    if not tag or len(values) < 4:
        return None
    x0, y0, x1, y1 = values
    is_on_page = x0 < x1 <= PAGE_SIDE and y0 < y1 <= PAGE_SIDE
    return LayoutBox(x0, y0, x1, y1, _CATEGORY_OF.get(tag, "text")) if is_on_page else None


def _region(element: _Element) -> Region | None:
    category = _CATEGORY_OF.get(element.tag, "text")
    if category == "image":
        return None
    if TOKEN_OR_HEADER.search(element.content):
        label = write_scan(scan_otsl(element.content))
    elif not element.tag:  # such as a whole page of another model's Markdown, with its HTML tables
        label = element.content.strip()
    else:
        label = _without_tags(element.content)
        label = label.rstrip() if category == "code" else label.strip()
    if element.tag in HEADINGS[1:]:
        label = f"{'#' * int(element.tag[-1])} {label}"
    return Region(category, (0, 0, 0, 0), label=label) if label else None
