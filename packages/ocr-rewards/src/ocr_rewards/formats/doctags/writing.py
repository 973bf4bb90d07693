"""Write canonical targets as DocTags. The format has no escapes, so text that looks like a tag is refused."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ocr_rewards.formats.dialect import Frame, Label
from ocr_rewards.formats.doctags.tags import FIGURES, GRID, TAG_OF
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import Box, Page, Region
from ocr_rewards.formats.plain import without_pictures
from ocr_rewards.formats.table.html import read_html
from ocr_rewards.formats.table.otsl import write_otsl

# What the model writes for a table or a formula that it is shown alone, however that is padded.
_WHOLE_IMAGE = f"<loc_0><loc_0><loc_{GRID}><loc_{GRID}>"
_CONTAINERS = ("list", "image_block", "equation_block")
_TAG_START = re.compile(r"<(?=[a-zA-Z/_])")
_INLINE_MATHS = re.compile(r"\\\((?:[^\\]|\\[^()])*+\\\)")
_HEADING = re.compile(r"(#{1,6}) ")


class _Element(NamedTuple):
    tag: str
    box: tuple[int, int, int, int]
    content: Label

    def __str__(self) -> str:
        return f"<{self.tag}>{''.join(f'<loc_{value}>' for value in self.box)}{self.content.text}</{self.tag}>"


def write_text(text: str, frame: Frame) -> Label:
    """The model has no prompt for a crop of text, so a crop is a page with one element."""
    left, top, right, bottom = frame.content
    return _document([_element(Region("text", (0, 0, right - left, bottom - top), label=text), frame)])


def write_formula(latex: str, _: Frame) -> Label:
    content = _formula(latex)
    return content._replace(text=f"<formula>{_WHOLE_IMAGE}{content.text}</formula>")


def write_table(html: str, _: Frame) -> Label:
    content = _table(html)
    return content._replace(text=f"<otsl>{_WHOLE_IMAGE}{content.text}</otsl>")


def write_page(page: Page, frame: Frame) -> Label:
    if page.regions is None:
        raise FormatError("no_boxes", "The page has Markdown but no regions, and DocTags gives every element a box.")
    lists = [region.box for region in page.regions if region.category == "list"]
    elements = []
    for region in page.regions:
        if region.category not in _CONTAINERS:
            element = _element(region, frame)
            is_item = element.tag == "text" and any(_holds_centre(box, region.box) for box in lists)
            elements.append(element._replace(tag="list_item") if is_item else element)
    return _document(elements)


def _document(elements: Sequence[_Element]) -> Label:
    lines = []
    for is_list, group in groupby(_with_captions_inside(elements), lambda element: element.tag == "list_item"):
        written = "".join(f"{element}\n" for element in group)
        lines.append(f"<unordered_list>{written}</unordered_list>\n" if is_list else written)
    repair = next((element.content.repair for element in elements if element.content.repair), None)
    return Label(f"<doctag>{''.join(lines)}</doctag>", repair)


def _with_captions_inside(elements: Sequence[_Element]) -> Iterator[_Element]:
    """A figure holds its caption. Only the boxes then tell which comes first, so they must agree with the order."""
    at = 0
    while at < len(elements):
        first, second = elements[at], elements[min(at + 1, len(elements) - 1)]
        caption, figure = (first, second) if first.tag == "caption" else (second, first)
        is_pair = caption.tag == "caption" and figure.tag in FIGURES and "\n" not in caption.content.text
        if is_pair and first.box[1] < second.box[1]:
            yield figure._replace(content=Label(f"{figure.content.text}{caption}"))
            at += 2
        else:
            yield first
            at += 1


def _element(region: Region, frame: Frame) -> _Element:
    tag, box, label = TAG_OF.get(region.category, "text"), frame.on_grid(region.box, GRID, GRID - 1), region.label
    if tag == "picture":
        return _Element(tag, box, Label(""))
    if label is None:
        raise FormatError("incomplete_page", f"A {region.category} has no label.")
    if tag == "otsl":
        return _Element(tag, box, _table(label))
    if tag == "formula":
        return _Element(tag, box, _formula(label))
    if tag == "code":
        return _Element(tag, box, Label(f"<_unknown_>{_checked(label)}"))
    if region.category == "title" and (heading := _HEADING.match(label)):
        tag, label = f"section_header_level_{len(heading[1])}", label[heading.end() :]
    spaced = _INLINE_MATHS.sub(lambda maths: _TAG_START.sub("< ", maths[0]), label)
    return _Element(tag, box, Label(_checked(spaced), None if spaced == label else "space_after_less_than"))


def _formula(latex: str) -> Label:
    """A space changes no formula, and keeps `a<b` from being taken for a tag."""
    spaced = _TAG_START.sub("< ", latex)
    return Label(_checked(spaced), None if spaced == latex else "space_after_less_than")


def _table(html: str) -> Label:
    table = read_html(without_pictures(html))
    if text := next((cell.text for row in table.rows for cell in row if "<" in cell.text), None):
        raise FormatError("tag_in_label", f"The cell {text[:60]!r} holds a <, at which DocTags loses its place.")
    return Label(write_otsl(table, with_headers=True), "table_padded" if table.padded else None)


def _checked(text: str) -> str:
    if not text.strip():
        raise FormatError("empty_label", "An element has no visible character.")
    if start := _TAG_START.search(text):
        found = text[start.start() : start.start() + 30]
        raise FormatError("tag_in_label", f"The label holds {found!r}, which DocTags takes for a tag.")
    return text


def _holds_centre(outer: Box, inner: Box) -> bool:
    return outer[0] <= (inner[0] + inner[2]) / 2 <= outer[2] and outer[1] <= (inner[1] + inner[3]) / 2 <= outer[3]
