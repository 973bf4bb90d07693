"""LightOnOCR's format: Markdown with headers and footers, a link for each figure, and dollars around maths."""

from collections.abc import Iterator, Sequence
from itertools import count

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.dollars import with_bracket_maths, with_dollar_maths
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import HEADERS_AND_FOOTERS, Page, Region, markdown_block, without_figures
from ocr_rewards.formats.plain import markdown_of

_FIGURES = ("image", "chart", "seal")


def _write(page: Page, _: Frame) -> Label:
    if page.regions is not None:
        page = page._replace(markdown="\n\n".join(_blocks(page.regions)))
    return Label(with_dollar_maths(markdown_of(page)))


def _blocks(regions: Sequence[Region]) -> Iterator[str]:
    numbers = count(1)
    for region in regions:
        if region.category in _FIGURES:
            yield f"![image](image_{next(numbers)}.png)"
        elif region.label is not None:
            yield markdown_block(region.category, region.label)
        elif region.category in HEADERS_AND_FOOTERS:
            raise FormatError("incomplete_page", f"A {region.category} has no label, and this format writes those too.")


def _parse(answer: str) -> Parsed:
    return Parsed(with_bracket_maths(without_figures(answer)))


PAGE = LabelFormat(("page",), _write, _parse, "page_markdown_v1")
