"""olmOCR-bench: checks on pages of PDFs. There is no transcript, so the checks are the whole target."""

import pickle
from collections.abc import Iterator
from pathlib import PurePath
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from ocr_data.sources.example import Entry, Example
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.row import Row, as_shape
from ocr_data.sources.spool import Spool
from ocr_rewards import RewardError, read_check
from ocr_schema.configs import OlmocrBenchConfig

_NOT_PART_OF_A_CHECK = ("pdf", "page", "url", "checked")


class _Check(Struct):
    pdf: str
    page: Annotated[int, Meta(ge=1, le=10**6)]
    type: str


def read_olmocr_bench(config: OlmocrBenchConfig) -> Iterator[Entry]:
    entries = each_row(config, "*.jsonl", _one_check)
    # A PDF's checks are spread over lines and files.
    spool = Spool((ascii(entry.document), pickle.dumps(entry)) for entry in entries)
    for pdf in spool:
        pages: dict[int | None, Example] = {}
        for entry in map(pickle.loads, spool[pdf]):
            if not isinstance(entry, Example):
                yield entry
            elif page := pages.get(entry.page_index):
                pages[entry.page_index] = replace(page, checks=[*(page.checks or ()), *(entry.checks or ())])
            else:
                pages[entry.page_index] = entry
        yield from pages.values()


def _one_check(pdfs: ImageFinder, row: Row) -> Entry:
    where = as_shape(row.values, _Check)
    check = {key: value for key, value in row.values.items() if value is not None and key not in _NOT_PART_OF_A_CHECK}
    try:
        read_check(check, 1)
    except RewardError as error:
        return row.dropped("unsupported_check", error)
    pdf, subcategory = pdfs.find(where.pdf), PurePath(row.file.path).stem
    return row.example(
        "page", pdf, document=where.pdf, page_index=where.page - 1, checks=[check], subcategory=subcategory
    )
