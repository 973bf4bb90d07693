"""Two datasets that are pairs with known columns and quirks."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from ocr_data.sources.adapters.pairs import pair
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.access import is_file
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.labels import task_of
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.row import Row, as_text
from ocr_schema.configs import DatasetConfig, PairsConfig, PubtableConfig

# PubTables' `otsl` column has no cell text.
_PUBTABLE = PairsConfig.model_validate(
    {"dataset_name": "pubtable", "task": "table", "columns": {"label": "html_with_text"}, "dollar_maths": False}
)
_UNIREC = PairsConfig.model_validate(
    {"dataset_name": "unirec", "columns": {"image": "image_path", "label": "label"}, "dollar_maths": False}
)
_LINE_TOKENS = re.compile(r"<\|[lps]n\|>|<<<change_line_token_wrap>>>")
_ESCAPED_MATHS = re.compile(r"\\\$([^$]+?)\\\$")
_LONE_INLINE = re.compile(r"\\\((?:(?!\\\)).)*+\\\)", re.DOTALL)


def read_pubtable(config: PubtableConfig) -> Iterator[Entry]:
    folder = config.data_dir or config.source_path
    return each_row(config.model_copy(update={"source_path": folder}), "**/*.parquet", _table)


def _table(images: ImageFinder, row: Row) -> Example:
    fragments = row.values.get("html_with_text")
    if isinstance(fragments, list):
        row.values["html_with_text"] = "".join(as_text(fragment, "label") or "" for fragment in fragments)
    example = pair(_PUBTABLE, images, row)
    return replace(example, document=as_text(row.values.get("filename"), "filename") or example.document)


def read_unirec(config: DatasetConfig) -> Iterator[Entry]:
    return each_row(config, "*/annotations/records.jsonl", _crop)


def _crop(images: ImageFinder, row: Row) -> Example:
    subset = os.path.dirname(os.path.dirname(row.file.path))
    path, category = row.text("image", "image_path", required=True) or "", row.text("category", "category") or ""
    places = path, path.replace(f"subsets/{category}/", "", 1), f"{subset}/images/{os.path.basename(path)}"
    places_here = (os.path.join(row.file.dataset_folder, place) for place in places)
    label = _LINE_TOKENS.sub("", row.text("label", "label", required=True) or "")
    row.values["label"] = label = _ESCAPED_MATHS.sub(r"\\(\1\\)", label).strip()
    row.values["image_path"] = next(filter(is_file, places_here), path)
    task = "formula" if _LONE_INLINE.fullmatch(label) else "table" if "table" in category.lower() else task_of(label)
    # A record's id is unique only within its subset.
    name = f"{os.path.basename(subset)}/{row.text('record_id', 'record_id', required=True)}"
    return replace(pair(_UNIREC, images, row), document=name, task=task, subcategory=category or None)
