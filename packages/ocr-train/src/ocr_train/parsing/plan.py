"""Before anything is asked: count each document's pages, and see what earlier runs have left of it."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from ocr_schema import ConfigError
from ocr_schema.errors import SampleError
from ocr_train.parsing.documents import Document, printable
from ocr_train.parsing.output import Journal, Output
from ocr_train.parsing.pages import list_pages
from ocr_train.parsing.records import DocumentRecord, Reading
from ocr_train.parsing.result import Tally

_MAX_STEM_BYTES = 230  # of 255, which leaves room for each ending
_REMEDY = "Choose another --output, or pass --overwrite."


class Work(NamedTuple):
    document: Document
    pages: int
    pages_left: int


@dataclass(frozen=True)
class Planner:
    output: Output
    model_name: str
    reading: Reading
    layout_folder: Path | None
    overwrite: bool

    def plan(self, documents: Sequence[Document], tally: Tally, on_progress: Callable[[int], None]) -> list[Work]:
        """Return what is left to do. The other documents go into the tally."""
        works, unreadable = [], []
        for done, document in enumerate(documents):
            on_progress(done)
            try:
                found = self._look_at(document)
            except SampleError as error:
                tally.unreadable_files.append(printable(str(error)))
                unreadable.append(document)
                continue
            if isinstance(found, Work):
                works.append(found)
            else:
                tally.add(document, found)
        for document in unreadable:
            self.output.stand_in_for(document)
        return works

    def _look_at(self, document: Document) -> Work | DocumentRecord:
        """Return the record of a document that is done. Raises `SampleError` for one that cannot be read."""
        if len(os.fsencode(PurePath(document.stem).name)) > _MAX_STEM_BYTES:
            raise SampleError(f"The name of {document.path} is over {_MAX_STEM_BYTES} bytes. Shorten it.")
        record, journal = self.output.record(document), self.output.journal(document)
        earlier = None if self.overwrite else next((path for path in (journal, record) if path.exists()), None)
        if earlier and _is_of(head := DocumentRecord.read(earlier), document):
            self._require_same_reading(head, document, earlier)
            has_files = all(path.exists() for path in self.output.markdown_files(document, head.pages))
            if earlier == record and has_files and not head.failed_pages:
                return head
            (left := Journal(self.output, document, head)).load(earlier)
            return Work(document, head.pages, head.pages - len(left.finished))
        pages = len(list_pages(document.path))
        if pages > 1 and self.output.benchmark == "omnidocbench":
            raise SampleError(f"{document.path} has {pages} pages, and OmniDocBench's have one. Give its images.")
        self._reading_of(document)
        for path in () if earlier or self.overwrite else self.output.markdown_files(document, pages):
            if path.exists() and path.stat().st_size:
                raise ConfigError(f"{path} would be replaced, and `parse` has no record of writing it. {_REMEDY}")
        return Work(document, pages, pages)

    def discard(self, work: Work) -> None:
        document = work.document
        for path in (
            *self.output.markdown_files(document, work.pages),
            self.output.record(document),
            self.output.journal(document),
        ):
            path.unlink(missing_ok=True)

    def head_of(self, work: Work) -> DocumentRecord:
        try:
            status, checksum = Path(work.document.path).stat(), _checksum(work.document)
        except OSError as error:
            raise SampleError(f"Cannot read {work.document.path}: {error.strerror}. Restore it.") from None
        return DocumentRecord(
            source=printable(work.document.name),
            sha256=checksum,
            size_bytes=status.st_size,
            modified_ns=status.st_mtime_ns,
            pages=work.pages,
            model_name=printable(self.model_name),
            reading=self._reading_of(work.document),
        )

    def layout_record(self, document: Document) -> Path | None:
        if self.layout_folder is None:
            return None
        places = (Output(self.layout_folder, kind).record(document) for kind in (None, "olmocr-bench"))
        if found := next((path for path in places if path.exists()), None):
            return found
        raise SampleError(f"{self.layout_folder} has no layout of {document.path}. Parse the same inputs there first.")

    def _reading_of(self, document: Document) -> Reading:
        if (path := self.layout_record(document)) is None:
            return self.reading
        if not _is_of(head := DocumentRecord.read(path), document):
            raise SampleError(f"{path} is of another file than {document.path}. Parse that there again.")
        return self.reading.model_copy(update={"layout": head.reading.layout or head.reading.model_and_profile})

    def _require_same_reading(self, head: DocumentRecord, document: Document, path: Path) -> None:
        before, now = dict(head.reading), dict(self._reading_of(document))
        if changes := [f"{key} was {before[key]}, not {now[key]}" for key in now if before[key] != now[key]]:
            raise ConfigError(f"{path} holds another reading of {document.path}: {'; '.join(changes)}. {_REMEDY}")


def _is_of(head: DocumentRecord, document: Document) -> bool:
    try:
        status = Path(document.path).stat()
        is_untouched = (status.st_size, status.st_mtime_ns) == (head.size_bytes, head.modified_ns)
        return is_untouched or _checksum(document) == head.sha256
    except OSError:
        return False  # opening it says why


def _checksum(document: Document) -> str:
    with Path(document.path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
