"""Label formats. Each writes a canonical target as one kind of model answers, and parses an answer back."""

from ocr_rewards.formats.dialect import Frame, Label, LabelFormat, Parsed
from ocr_rewards.formats.errors import FormatError
from ocr_rewards.formats.page import Page, Region
from ocr_rewards.formats.registry import label_format

__all__ = ["FormatError", "Frame", "Label", "LabelFormat", "Page", "Parsed", "Region", "label_format"]
