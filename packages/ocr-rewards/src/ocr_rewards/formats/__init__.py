"""Label formats. Each writes a canonical target as one kind of model answers, and parses a response back."""

from ocr_rewards.formats.dialect import WHOLE_IMAGE, Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.dollars import with_bracket_maths
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.latex import find_formulas, read_prose
from ocr_rewards.formats.page import HEADERS_AND_FOOTERS, Box, Page, Region, write_page_markdown
from ocr_rewards.formats.registry import built_in_formats, label_format

__all__ = [
    "HEADERS_AND_FOOTERS",
    "WHOLE_IMAGE",
    "Box",
    "FormatError",
    "Frame",
    "Label",
    "LabelFormat",
    "Page",
    "Parsed",
    "Region",
    "built_in_formats",
    "find_formulas",
    "label_format",
    "read_prose",
    "with_bracket_maths",
    "write_page_markdown",
]
