"""The formats whose labels are the canonical form itself: text, LaTeX, HTML tables and Markdown."""

import re
from dataclasses import replace

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import Page

_PICTURE = re.compile(r"<img\b", re.IGNORECASE)


def without_pictures(html: str) -> str:
    if _PICTURE.search(html):
        raise FormatError("image_in_table", "A cell holds a picture, which a model cannot write.")
    return html


def markdown_of(page: Page) -> str:
    return without_pictures(page.markdown) if "data:image" in page.markdown else page.markdown


def _write_text(text: str, _: Frame) -> Label:
    return Label(text)


def _write_html(html: str, _: Frame) -> Label:
    return Label(without_pictures(html))


def _write_markdown(page: Page, _: Frame) -> Label:
    return Label(markdown_of(page))


TEXT = LabelFormat(("text", "formula", "diagram", "seal", "question"), _write_text, Parsed, is_scored_as_written=True)
LATEX = replace(TEXT, tasks=("formula",), reward="formula_match_v1")
HTML_TABLE = replace(TEXT, tasks=("table",), write=_write_html, reward="table_teds_v1")
MARKDOWN = replace(TEXT, tasks=("page",), write=_write_markdown, reward="page_markdown_v1")
