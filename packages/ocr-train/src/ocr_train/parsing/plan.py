"""Before any request: count each document's pages, and see what earlier runs have left of it."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from ocr_schema import ConfigError, SampleError, StoreError
from ocr_schema.disk import sha256_of
from ocr_schema.parsed import DocumentRecord, Reading, lines_with_offsets
from ocr_train.parsing.documents import Document
from ocr_train.parsing.output import Journal, Output
from ocr_train.parsing.pages import list_pages
from ocr_train.parsing.result import Totals, printable

_logger = logging.getLogger(__name__)

_MAX_STEM_BYTES = 230  # of 255, which leaves room for each ending
_REMEDY = "Choose another --output, or pass --overwrite."


class Work(NamedTuple):
    document: Document
    pages: int
    pages_left: int
    resumes: bool = False
    """The responses of an earlier run are kept."""


class Layout(NamedTuple):
    """What an earlier output holds of a document."""

    record: Path
    found_by: str
    checksum: str
    offsets: list[int]


@dataclass(frozen=True)
class Planner:
    output: Output
    model_name: str
    reading: Reading
    prompts: dict[str, str]
    layout_folder: Path | None
    overwrite: bool

    def plan(self, documents: Sequence[Document], totals: Totals, on_progress: Callable[[int], None]) -> list[Work]:
        """Return what is left to do. The other documents go into the tally."""
        works, unreadable = [], []
        for done, document in enumerate(documents):
            on_progress(done)
            try:
                found = self._plan_document(document)
            except (SampleError, StoreError) as error:
                totals.unreadable_files.append(printable(str(error)))
                unreadable.append(document)
                continue
            if isinstance(found, Work):
                works.append(found)
            else:
                totals.add(document.path, found)
        for document in unreadable:
            self.output.stand_in_for(document)
        return works

    def head_of(self, work: Work, layout: Layout | None) -> DocumentRecord:
        try:
            status, checksum = Path(work.document.path).stat(), sha256_of(work.document.path)
        except OSError as error:
            raise SampleError(f"Cannot read {work.document.path}: {error.strerror}. Restore it.") from None
        return DocumentRecord(
            source=printable(work.document.name),
            path=printable(work.document.path),
            sha256=checksum,
            size_bytes=status.st_size,
            modified_ns=status.st_mtime_ns,
            pages=work.pages,
            model_name=printable(self.model_name),
            reading=self._reading_with(layout),
            prompts=self.prompts,
            layout_sha256=layout.checksum if layout else None,
        )

    def layout_of(self, document: Document) -> Layout | None:
        if self.layout_folder is None:
            return None
        outputs = (Output(self.layout_folder, kind) for kind in (None, "olmocr-bench"))
        places = (one.record(_as_named_in(one, document)) for one in outputs)
        path = next(filter(Path.exists, places), None)
        if path is None:
            raise SampleError(f"{self.layout_folder} has no layout of {document.path}. Parse the same inputs there.")
        head, digest, offsets = DocumentRecord.read(path), hashlib.sha256(), []
        for offset, line in lines_with_offsets(path):
            digest.update(line)
            offsets.append(offset)
        if not _is_of(head, document) or len(offsets) != head.pages:
            raise SampleError(
                f"{path} is of another file than {document.path}, or lacks pages. Parse that there again."
            )
        return Layout(path, head.reading.layout or head.reading.model_and_profile, digest.hexdigest(), offsets)

    def _plan_document(self, document: Document) -> Work | DocumentRecord:
        """Return the record of a document that is done."""
        if len(os.fsencode(PurePath(document.name).name)) > _MAX_STEM_BYTES:
            raise SampleError(f"The name of {document.path} is over {_MAX_STEM_BYTES} bytes. Shorten it.")
        document = _as_named_in(self.output, document)
        layout, earlier = self.layout_of(document), self.output.earlier(document)
        try:
            found = self._resumable_work(document, earlier, layout) if earlier else None
            if found:
                return found
        except (SampleError, StoreError, ConfigError):
            if not self.overwrite:
                raise
        pages = len(list_pages(document.path))
        if pages > 1 and self.output.benchmark == "omnidocbench":
            raise SampleError(f"{document.path} has {pages} pages, and OmniDocBench's have one. Give its images.")
        if not (earlier or self.overwrite):
            for path in self.output.markdown_files(document, pages):
                if path.exists() and path.stat().st_size:
                    raise ConfigError(f"{path} would be replaced, and `parse` has no record of writing it. {_REMEDY}")
        return Work(document, pages, pages)

    def _resumable_work(self, document: Document, earlier: Path, layout: Layout | None) -> Work | DocumentRecord | None:
        """Return None if the file has changed, and raise where work or a user's edits would be lost."""
        head, markdown = DocumentRecord.read(earlier), self.output.markdown(document, 1)
        is_published = earlier == self.output.record(document)

        def is_edited() -> bool:
            has_checksum = is_published and head.markdown_sha256 and markdown.exists()
            return bool(has_checksum) and sha256_of(markdown) != head.markdown_sha256

        if not _is_of(head, document):
            if head.path != printable(document.path):
                raise SampleError(f"{document.path} would replace what was read of {head.path}. {_REMEDY}")
            if is_edited():
                raise SampleError(f"{document.path} has changed, but {markdown} was edited. Move that away.")
            return None
        before, now = dict(head.reading), dict(self._reading_with(layout))
        if changes := [f"{key} was {before[key]}, not {now[key]}" for key in now if before[key] != now[key]]:
            raise ConfigError(f"{earlier} holds another reading of {document.path}: {'; '.join(changes)}. {_REMEDY}")
        has_same_layout = head.layout_sha256 == (layout.checksum if layout else None)
        has_files = all(path.exists() for path in self.output.markdown_files(document, head.pages))
        if is_published and has_same_layout and has_files and not head.failed_pages:
            return head
        if not self.overwrite and is_edited():
            _logger.warning("%s was edited, and is left as it is. To have it written again, move it away.", markdown)
            return head
        left = Journal(self.output, document, head)
        left.load(earlier)
        return Work(document, head.pages, head.pages - (len(left.finished) if has_same_layout else 0), resumes=True)

    def _reading_with(self, layout: Layout | None) -> Reading:
        return self.reading.model_copy(update={"layout": layout.found_by}) if layout else self.reading


def _as_named_in(output: Output, document: Document) -> Document:
    """A document keeps its files when one of the same name but another ending comes or goes."""
    if not output.benchmark and not output.earlier(document):
        for stem in {document.name, str(PurePath(document.name).with_suffix(""))} - {document.stem}:
            with suppress(StoreError):
                other = document._replace(stem=stem)
                earlier = output.earlier(other)
                if earlier and DocumentRecord.read(earlier).source == printable(document.name):
                    return other
    return document


def _is_of(head: DocumentRecord, document: Document) -> bool:
    try:
        status = Path(document.path).stat()
        stamp = printable(document.path), status.st_size, status.st_mtime_ns
        return stamp == (head.path, head.size_bytes, head.modified_ns) or sha256_of(document.path) == head.sha256
    except OSError:
        return False  # opening it says why
