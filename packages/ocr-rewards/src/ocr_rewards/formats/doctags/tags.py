"""The tags of DocTags, and the region categories that they stand for."""

from ocr_rewards.formats.table import otsl

GRID = 500
"""A box is given in five-hundredths of the image."""

TAG_OF = {
    "title": "section_header_level_1",
    "equation": "formula",
    "table": "otsl",
    "header": "page_header",
    **dict.fromkeys(("footer", "page_number", "aside_text"), "page_footer"),
    **dict.fromkeys(("code", "algorithm"), "code"),
    **dict.fromkeys(("image", "chart", "seal"), "picture"),
    **dict.fromkeys(("caption", "table_caption", "image_caption", "code_caption"), "caption"),
    **dict.fromkeys(("footnote", "page_footnote", "table_footnote", "image_footnote"), "footnote"),
}
"""Any other category is `text`."""

HEADINGS = tuple(f"section_header_level_{level}" for level in range(1, 7))
TEXTS = (
    *("text", "title", *HEADINGS, "caption", "footnote", "formula", "code", "page_header", "page_footer"),
    *("list_item", "checkbox_selected", "checkbox_unselected"),
)
FIGURES = ("otsl", "picture", "chart")
"""These may hold their caption and footnotes."""
GROUPS = ("doctag", "unordered_list", "ordered_list", "inline")
CELLS = (*otsl.TOKENS, *otsl.HEADER_TOKENS)

TOKENS = (*(f"<{end}{tag}>" for tag in (*GROUPS, *TEXTS, *FIGURES) for end in ("", "/")), *CELLS, "<loc_0>")
