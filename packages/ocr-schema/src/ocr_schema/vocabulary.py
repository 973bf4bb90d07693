"""The closed sets of names that every stage agrees on."""

from typing import Final, Literal

from ocr_schema.tasks import Task

__all__ = ["CONTINUES_FLAG", "DIFFICULTIES", "Augmentation", "ImageMode"]

FORMAT_VERSION: Final = 1
"""The version of the canonical store and of views, held in each manifest and Parquet footer."""

Stage = Literal["sft", "rlvr", "eval", "preference"]
ImageMode = Literal["embedded", "referenced", "page_reference"]
Augmentation = Literal["scan", "photo", "fax"]

DIFFICULTIES: Final = ("easy", "medium", "hard")

SPLITS: Final = ("train", "val", "test")

CONTINUES_FLAG: Final = "continues_previous"
"""Among a region's flags: its text goes on from the region of text before it."""

CATEGORIES: Final[dict[str, Task | None]] = {
    "text": "text",
    "title": "text",
    "ref_text": "text",
    "code": "text",
    "algorithm": "text",
    "phonetic": "text",
    "index": "text",
    "formula_number": "text",
    "header": "text",
    "footer": "text",
    "page_number": "text",
    "page_footnote": "text",
    "aside_text": "text",
    "caption": "text",
    "table_caption": "text",
    "image_caption": "text",
    "code_caption": "text",
    "footnote": "text",
    "table_footnote": "text",
    "image_footnote": "text",
    "unknown": "text",
    "table": "table",
    "equation": "formula",
    "image": "diagram",
    "chart": "diagram",
    "seal": "seal",
    "list": None,
    "image_block": None,
    "equation_block": None,
}
"""Each region category, and the task that its content serves. Containers serve none."""
