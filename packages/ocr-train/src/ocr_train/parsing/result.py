"""What became of each file and page."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ocr_schema.configs import ClosedModel
from ocr_schema.parsed import DocumentRecord


class ListedPage(ClosedModel):
    file: str
    page: int
    reason: str | None = None


class Parsing(ClosedModel):
    """The result of `parse`: how many documents and pages were read, and which were not."""

    format_version: int = 1
    model: str
    output_dir: str
    documents: int
    pages: int
    """The pages of those documents, including the failed and the empty ones."""
    resumed_pages: int
    """The pages that an earlier call had read."""
    answers: int
    """The responses that this call got from the model."""
    repeated_answers: int
    """The responses that were retries after a bad one."""
    failed_pages: tuple[ListedPage, ...]
    empty_pages: tuple[ListedPage, ...]
    """The model found no text on these."""
    empty_regions: int
    """Regions of text, tables or formulas that came back with none."""
    unreadable_files: tuple[str, ...]
    """A message for each file that could not be read."""
    other_files: dict[str, int]
    """The files in the folders that are no PDF or image, by ending."""


@dataclass
class Totals:
    documents: int = 0
    pages: int = 0
    answers: int = 0
    repeated_answers: int = 0
    empty_regions: int = 0
    failed_pages: list[ListedPage] = field(default_factory=list)
    empty_pages: list[ListedPage] = field(default_factory=list)
    unreadable_files: list[str] = field(default_factory=list)
    other_files: Counter[str] = field(default_factory=Counter)

    def add(self, path: str, record: DocumentRecord) -> None:
        self.documents, self.pages = self.documents + 1, self.pages + record.pages
        self.empty_regions += record.empty_regions
        self.empty_pages += [ListedPage(file=printable(path), page=page) for page in record.empty_pages]

    def result(self, model: str, output_dir: Path, resumed_pages: int) -> Parsing:
        for pages in (self.failed_pages, self.empty_pages):
            pages.sort(key=lambda one: (one.file, one.page))
        names = {"model": printable(model), "output_dir": printable(str(output_dir))}
        return Parsing.model_validate(vars(self) | names | {"resumed_pages": resumed_pages})


def printable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
