"""GLM-OCR's responses: text and HTML tables with maths between dollar signs, and formulas between two of them."""

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.dollars import with_bracket_maths, with_dollar_maths
from ocr_rewards.formats.plain import LATEX, without_pictures
from ocr_rewards.formats.table.html import TABLE_TAG
from ocr_rewards.formats.template import wrapped


def _write_text(text: str, _: Frame) -> Label:
    return Label(with_dollar_maths(text))


def _parse_text(answer: str) -> Parsed:
    return Parsed(with_bracket_maths(answer))


def _write_table(html: str, _: Frame) -> Label:
    return Label(with_dollar_maths(without_pictures(html)))


def _parse_table(answer: str) -> Parsed:
    return Parsed(with_bracket_maths(answer), keeps_format=bool(TABLE_TAG.search(answer)))


TEXT = LabelFormat(("text", "seal"), _write_text, _parse_text)
TABLE = LabelFormat(("table",), _write_table, _parse_table, "table_teds_v1")
FORMULA = wrapped(LATEX, "$$\n{{ label }}\n$$")
