"""The output folder. A document's responses go to a journal as they come, and its files appear whole at the end."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from ocr_schema import ConfigError, StoreError
from ocr_schema.configs import ClosedModel
from ocr_schema.disk import hold_lock, sha256_of
from ocr_schema.parsed import (
    BENCHMARK_RECORDS,
    REMEDY,
    SUFFIX,
    WORK,
    DocumentRecord,
    PageRecord,
    RawAnswer,
    lines_with_offsets,
    page_at,
    page_in,
)
from ocr_train.parsing.documents import Benchmark, Document, shard_numbers

_ANSWER = b'{"answer":'


@dataclass(frozen=True)
class Output:
    folder: Path
    benchmark: Benchmark | None

    @contextmanager
    def locked(self, shard: str | None) -> Iterator[None]:
        if self.folder.is_file():
            raise ConfigError(f"--output is a folder, and {self.folder} is a file. Choose another.")
        number, shards = shard_numbers(shard)
        busy = f"Another parse is writing the same documents to {self.folder}. Wait for it, or give each a --shard."
        with ExitStack() as held:
            held.enter_context(
                hold_lock(self.folder / WORK / f"{number}-of-{shards}.lock", shared=False, busy_message=busy)
            )
            if shards > 1:
                held.enter_context(hold_lock(self.folder / WORK / "0-of-1.lock", shared=True, busy_message=busy))
            yield

    def record(self, document: Document) -> Path:
        """A benchmark's folder shows only what its scorer takes."""
        return self.folder / (BENCHMARK_RECORDS if self.benchmark else "") / f"{document.stem}{SUFFIX}"

    def journal(self, document: Document) -> Path:
        return self.folder / WORK / f"{document.key}.jsonl"

    def earlier(self, document: Document) -> Path | None:
        """Return the file that holds the latest work on it."""
        return next(filter(Path.exists, (self.journal(document), self.record(document))), None)

    def markdown(self, document: Document, page: int) -> Path:
        ending = f"_pg{page}_repeat1.md" if self.benchmark == "olmocr-bench" else ".md"
        return self.folder / f"{document.stem}{ending}"

    def markdown_files(self, document: Document, pages: int) -> list[Path]:
        return [self.markdown(document, page + 1) for page in range(pages if self.benchmark else 1)]

    def stand_in_for(self, document: Document) -> None:
        """Write an empty result. Without one, olmOCR-bench fails the whole run, and OmniDocBench skips the page."""
        path = self.markdown(document, 1)
        if self.benchmark and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


class _AnswerLine(ClosedModel):
    answer: RawAnswer
    page: int


class Journal:
    """A document's record while it grows: its pages in any order, and a line for each response. It keeps offsets."""

    def __init__(self, output: Output, document: Document, head: DocumentRecord) -> None:
        self._output, self.document, self.head, self._path = output, document, head, output.journal(document)
        self._offsets: dict[int, int] = {}
        self._answers: dict[int, list[RawAnswer]] = {}
        self.finished: set[int] = set()
        """The pages that earlier runs read. A failed one is gone through again, with its responses."""

    def load(self, path: Path) -> None:
        for offset, line in lines_with_offsets(path):
            if not line.endswith(b"\n") and path == self._path:  # a kill cut it short
                os.truncate(path, offset)
            elif line.startswith(_ANSWER):
                try:
                    one = _AnswerLine.model_validate_json(line)
                except ValidationError:
                    raise StoreError(f"{path} is damaged. {REMEDY}") from None
                self._answers.setdefault(one.page, []).append(one.answer)
            else:
                self._load_page(page_in(line, path), offset)

    def _load_page(self, page: PageRecord, offset: int) -> None:
        if page.outcome == "failed":
            self._answers.setdefault(page.page, []).extend(page.answers)
        else:
            self._answers.pop(page.page, None)
            self._offsets[page.page] = offset
            self.finished.add(page.page)

    def begin(self, *, resumes: bool) -> None:
        earlier = self._output.earlier(self.document) if resumes else None
        is_same = earlier and DocumentRecord.read(earlier).layout_sha256 == self.head.layout_sha256
        if not (is_same and earlier == self._path):
            lines = (line for _, line in lines_with_offsets(earlier)) if earlier else iter(())
            kept = (line.rstrip() + b"\n" for line in lines) if is_same else _answers_in(lines, earlier or self._path)
            self._replace(self._path, chain([_line(self.head)], kept))
        self.load(self._path)

    def take_answers(self, page: int) -> dict[tuple[object, ...], RawAnswer]:
        return {answer.key: answer for answer in self._answers.pop(page, ())}

    def add_answer(self, page: int, answer: RawAnswer) -> None:
        self._append(_AnswerLine(answer=answer, page=page))

    def add_page(self, page: PageRecord) -> None:
        self._offsets[page.page] = self._append(page)

    def publish(self) -> DocumentRecord:
        numbers: dict[str, list[int]] = {"read": [], "failed": [], "empty": []}
        empty_regions = 0
        for page in self._pages():
            numbers[page.outcome].append(page.page)
            empty_regions += sum(region.text == "" for region in page.regions or ())
        changes: dict[str, object] = {"empty_regions": empty_regions}
        changes |= {"failed_pages": tuple(numbers["failed"]), "empty_pages": tuple(numbers["empty"])}
        if self._output.benchmark:
            for page in self._pages():
                self._replace(self._output.markdown(self.document, page.page), [page.markdown.encode()])
        else:
            markdown = self._output.markdown(self.document, 1)
            self._replace(markdown, _markdown(self._pages()))
            changes["markdown_sha256"] = sha256_of(markdown)
        head = self.head.model_copy(update=changes)
        self._replace(self._output.record(self.document), map(_line, chain([head], self._pages())))
        self._path.unlink()
        return head

    def _pages(self) -> Iterator[PageRecord]:
        return (page_at(self._offsets[page], self._path) for page in range(1, self.head.pages + 1))

    def _append(self, entry: ClosedModel) -> int:
        with self._path.open("ab") as file:
            offset = file.tell()
            file.write(_line(entry))
        return offset

    def _replace(self, path: Path, pieces: Iterable[bytes]) -> None:
        unfinished = self._path.with_suffix(".tmp")
        # Under a fixed name, so that the next run takes up what a kill has left.
        with unfinished.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.replace(path)


def _line(entry: ClosedModel) -> bytes:
    return entry.model_dump_json().encode() + b"\n"


def _answers_in(lines: Iterable[bytes], path: Path) -> Iterator[bytes]:
    """With another layout, each page is gone through again. A region that is the same keeps its responses."""
    for line in lines:
        if line.startswith(_ANSWER):
            yield line
        else:
            page = page_in(line, path)
            yield from (_line(_AnswerLine(answer=answer, page=page.page)) for answer in page.answers)


def _markdown(pages: Iterable[PageRecord]) -> Iterator[bytes]:
    gap = ""
    for page in pages:
        warning = f"<!-- Page {page.page} was not read in full. -->" if page.outcome == "failed" else ""
        for block in filter(None, (warning, page.markdown)):
            yield f"{gap}{block}\n".encode()
            gap = "\n"
