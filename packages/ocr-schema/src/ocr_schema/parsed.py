"""What `parse` stores of a document: a line that says what was read and by whom, and then a line for each page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from ocr_schema.configs.closed_model import ClosedModel
from ocr_schema.errors import StoreError
from ocr_schema.stored import Stored, parse_stored
from ocr_schema.tasks import Task

__all__ = [
    "BENCHMARK_RECORDS",
    "REMEDY",
    "SUFFIX",
    "WORK",
    "DocumentRecord",
    "DroppedRegion",
    "Failure",
    "Fault",
    "PageRecord",
    "RawAnswer",
    "Reading",
    "RegionRecord",
    "lines_with_offsets",
    "page_at",
    "page_in",
]

SUFFIX = ".pages.jsonl"
WORK = ".parse"
"""The hidden folder of an output. It holds unfinished documents, and the records of one made for a benchmark."""
BENCHMARK_RECORDS = f"{WORK}/records"
REMEDY = "Remove it and its Markdown, or pass --overwrite, and the document is read again."

Fault = Literal["sideways", "loop", "cut_off", "format", "empty"]


class Reading(ClosedModel):
    """All that decides the responses. One document never mixes two."""

    model: str
    profile: str
    """A hash."""
    layout: str | None = None
    """The same two, for another model that found the regions."""
    seed: int = 0
    pdf_text: bool = False
    """The model was shown the PDF's own text."""

    @property
    def model_and_profile(self) -> str:
        return f"{self.model}, with the profile {self.profile}"


class DocumentRecord(Stored):
    format_version: int = 1
    source: str
    """Its path, from the folder that was given."""
    path: str
    sha256: str
    size_bytes: int
    modified_ns: int
    pages: int
    model_name: str
    """Where the model was, or its name on the server."""
    reading: Reading
    prompts: dict[str, str] = {}
    """By task, and `system`."""
    failed_pages: tuple[int, ...] = ()
    empty_pages: tuple[int, ...] = ()
    empty_regions: int = 0
    layout_sha256: str | None = None
    """Of the pages in the earlier output that gave the regions."""
    markdown_sha256: str | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as lines:
            return parse_stored(cls, lines.readline(), str(path), remedy=REMEDY)


class RawAnswer(ClosedModel):
    task: Task
    box: tuple[int, int, int, int]
    rotation: int
    """The model saw this part of the page, turned back by so many degrees."""
    attempt: int
    temperature: float
    max_new_tokens: int | None
    text: str
    finish_reason: str | None
    fault: Fault | None

    @property
    def key(self) -> tuple[object, ...]:
        return self.task, self.box, self.rotation, self.attempt


class RegionRecord(ClosedModel):
    category: str
    box: tuple[float, float, float, float]
    rotation: int
    continues: bool
    text: str | None
    """Plain text, bare LaTeX or an HTML table. A picture and a container have none."""


class DroppedRegion(ClosedModel):
    category: str
    box: tuple[float, float, float, float]
    reason: str


class Failure(ClosedModel):
    region: int | None = None
    """Its place in `regions`. None for the page as a whole, or its layout."""
    reason: str


class PageRecord(ClosedModel):
    page: int
    """From 1."""
    outcome: Literal["read", "empty", "failed"]
    failures: tuple[Failure, ...] = ()
    width: int = 0
    height: int = 0
    """In pixels, as are the boxes. 0 if the page could not be drawn."""
    rotation: int = 0
    """How far the model found the page turned clockwise."""
    markdown: str = ""
    regions: tuple[RegionRecord, ...] | None = None
    """In reading order. None if the model gives none."""
    dropped_regions: tuple[DroppedRegion, ...] = ()
    answers: tuple[RawAnswer, ...] = ()


def lines_with_offsets(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the lines after the first."""
    with path.open("rb") as lines:
        offset = len(lines.readline())
        for line in lines:
            if line.strip():
                yield offset, line
            offset += len(line)


def page_in(line: bytes, path: Path) -> PageRecord:
    try:
        return PageRecord.model_validate_json(line)
    except ValidationError as error:
        raise StoreError(f"{path} is damaged ({error.errors()[0]['msg']}). {REMEDY}") from None


def page_at(offset: int, path: Path) -> PageRecord:
    with path.open("rb") as lines:
        lines.seek(offset)
        return page_in(lines.readline(), path)
