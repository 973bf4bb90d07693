"""DocTags, the responses of granite-docling. Every label is one that docling-core reads back to the same content."""

from ocr_rewards.formats.dialect import LabelFormat
from ocr_rewards.formats.doctags import parsing, writing
from ocr_rewards.formats.doctags.tags import TOKENS

_PAGE_REWARD = '{"version":1,"weights":{"layout_iou_f1_v1":1.0,"page_markdown_v1":4.0}}'

PAGE = LabelFormat(
    ("page",), writing.write_page, parsing.parse_page, _PAGE_REWARD, TOKENS, needs_regions=True, read=parsing.read_page
)
TABLE = LabelFormat(("table",), writing.write_table, parsing.parse_table, "table_teds_v1", TOKENS, writes_a_box=True)
FORMULA = LabelFormat(
    ("formula",), writing.write_formula, parsing.parse_formula, "formula_match_v1", TOKENS, writes_a_box=True
)
TEXT = LabelFormat(("text",), writing.write_text, parsing.parse_text, tokens=TOKENS, writes_a_box=True)
