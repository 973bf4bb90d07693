"""Images or PDFs with labels, listed in a data file or lying side by side."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import cast

from msgspec.structs import replace

from ocr_data.errors import DataError, SampleError
from ocr_data.sources.adapters.side_by_side import find_pairs
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.access import BOOK_EXTENSIONS, describe_pages
from ocr_data.sources.front_matter import FACT_KEYS, PageLabel, split_front_matter, with_facts
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.label_guard import text_in_json
from ocr_data.sources.labels import convert_dollar_maths, task_of
from ocr_data.sources.prompts import task_of_prompt, without_image_token
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.json_stream import decode_json
from ocr_data.sources.rows.row import USUAL_NAMES, Row, as_text
from ocr_data.sources.splits import by_pattern
from ocr_rewards import extract_boxed
from ocr_schema import TASKS, Task
from ocr_schema.configs import PairsConfig, did_you_mean

_TASK_OF_COLUMN: dict[str, Task] = {
    "latex": "formula",
    "formula": "formula",
    "html": "table",
    "otsl": "table",
    "markdown": "page",
}


def read_pairs(config: PairsConfig) -> Iterator[Entry]:
    if config.data_file:
        return each_row(config, "", partial(pair, config), quoted=config.quoted)
    return (_from_label_file(config, entry) if isinstance(entry, Example) else entry for entry in find_pairs(config))


def _from_label_file(config: PairsConfig, example: Example) -> Entry:
    try:
        label = split_front_matter(_text_of_file(config, example))
    except DataError as error:
        return example.dropped("malformed", error)
    task = config.task or ("page" if example.file.lower().endswith(".md") else _likely_task(label, example.image))
    document, flags = by_pattern(config, example.document)
    return _labelled(config, replace(example, task=task, document=document or example.document, flags=flags), label)


def _text_of_file(config: PairsConfig, example: Example) -> str:
    """A .json file, as in a WebDataset, may be a row whose image is the one beside it."""
    text = text_in_json(example.label or "", config.labels_are)
    if example.file.lower().endswith(".json") and text.lstrip().startswith("{") and "json" not in config.labels_are:
        row = Row(DataFile(example.file, example.document), "its object", decode_json(text))
        label = row.get("label", config.columns.label)
        if isinstance(label, str):
            return label
    return text


def pair(config: PairsConfig, images: ImageFinder, row: Row) -> Example:
    columns = config.columns
    split = row.word("split", columns.split) or row.file.split
    written = row.get("image", columns.image, required=True)
    column = row.column("label", columns.label, required=True) or ""
    written = written[0] if isinstance(written, list) and len(written) == 1 else written
    image = images.find(written, split)
    document, flags = row.word("document", columns.document), image.flags
    if not document:
        document, unmatched = by_pattern(config, image.name or _name_of_bytes(written, row))
        flags += unmatched
    label = _label(config, row, column)
    task = _stated_task(row.word("task", columns.task), config.task)
    question = row.word("question", columns.question) if task in (None, "question") else None
    task = task or ((task_of_prompt(question) or "question") if question else _TASK_OF_COLUMN.get(column.lower()))
    example = row.example(
        task or _likely_task(label, image.source),
        image,
        document=document or image.name or row.name,
        page_index=_page_index(row.word("page", columns.page)) if columns.page or _has_pages(image.source) else None,
        rejected=row.text("rejected", columns.rejected),
        split=split,
        language=row.word("language", columns.language),
        flags=flags,
    )
    if question and task == "question":
        example = replace(example, document=document or row.name, question=without_image_token(question))
        example = replace(example, answer=extract_boxed(label.body))
    return _labelled(config, example, label)


def _label(config: PairsConfig, row: Row, column: str) -> PageLabel:
    values, value = row.values, row.values[column]
    if column == "response" and isinstance(value, str) and '"natural_text"' in value:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            response = json.loads(value)
            values, value = response, response["natural_text"]
    if row.has_header and type(value) is int:
        raise SampleError(f"the label is the number {value}, which may be a class's index. Save the column as text.")
    if isinstance(value, dict | list) and ("json" in config.labels_are or "gt_parse" in value):
        value = json.dumps(value, ensure_ascii=False, default=str)
    text = text_in_json(as_text(value, "label") or "", config.labels_are)
    return split_front_matter(text) if FACT_KEYS.isdisjoint(values) else with_facts(text, values)


def _labelled(config: PairsConfig, example: Example, label: PageLabel) -> Example:
    body, flags = convert_dollar_maths(label.body, example.task, config.dollar_maths)
    rejected = example.rejected and split_front_matter(example.rejected).body
    return replace(
        example,
        label=body,
        rejected=convert_dollar_maths(rejected, example.task, config.dollar_maths)[0],
        page_facts=label.facts if example.task == "page" else None,
        language=label.language or example.language,
        flags=example.flags + label.flags + flags,
    )


def _is_pdf(image: str | bytes | None) -> bool:
    return image.startswith(b"%PDF") if isinstance(image, bytes) else str(image).lower().endswith(".pdf")


def _has_pages(image: str | bytes) -> bool:
    """The `page` column of a lone scan is often its number in a book."""
    if _is_pdf(image) or isinstance(image, bytes):
        return _is_pdf(image)
    return image.lower().endswith(BOOK_EXTENSIONS) and len(describe_pages(image, checksums=False).pages) > 1


def _likely_task(label: PageLabel, image: str | bytes | None) -> Task:
    return "page" if label.facts or _is_pdf(image) else task_of(label.body)


def _stated_task(word: str | None, otherwise: Task | None) -> Task | None:
    if word and word.lower() in TASKS:
        return cast(Task, word.lower())
    if word and not otherwise:
        raise SampleError(f"unknown task {word[:60]!r}. {did_you_mean(word, TASKS)} Or set `task` in the config.")
    return otherwise


def _page_index(word: str | None) -> int | None:
    if word and not re.fullmatch(r"0*[1-9][0-9]{0,6}", word):
        raise SampleError(f"the page is {word[:60]!r}. Give a whole number, counting from 1.")
    return int(word) - 1 if word else None


def _name_of_bytes(image: object, row: Row) -> str:
    names = [image.get("path") if isinstance(image, dict) else None, *map(row.values.get, USUAL_NAMES["image"])]
    return next((name for name in names if isinstance(name, str) and name and not name.startswith("data:")), "")
