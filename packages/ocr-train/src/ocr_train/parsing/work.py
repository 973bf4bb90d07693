"""Keep pages flowing through the model, and write each document when its last page is read."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from functools import partial

from ocr_schema import SampleError, StoreError
from ocr_schema.images import PageImage
from ocr_schema.parsed import PageRecord, RawAnswer, page_at
from ocr_train.inference.requests import seed_of
from ocr_train.inference.tasks import for_each_concurrently, run_to_end
from ocr_train.parsing.documents import Document
from ocr_train.parsing.output import Journal
from ocr_train.parsing.page_reading import PageReader
from ocr_train.parsing.pages import PageRenderer
from ocr_train.parsing.plan import Layout, Planner, Work
from ocr_train.parsing.reader import PageState
from ocr_train.parsing.result import ListedPage, Totals, printable

_logger = logging.getLogger(__name__)

_EARLY_WARNINGS = 5


@dataclass
class _Opened:
    journal: Journal
    pages: Sequence[PageImage]
    layout: Layout | None
    pages_open: int


_Turn = tuple[asyncio.Task[_Opened | None], int]
"""The opening of a document, which all its pages wait for, and the number of a page."""


@dataclass
class Pipeline:
    planner: Planner
    page_reader: PageReader
    totals: Totals
    on_progress: Callable[[int], None]
    """Gets the pages that this call has gone through."""
    renderer: PageRenderer = field(default_factory=PageRenderer)
    pages_done: int = 0

    def run(self, works: Sequence[Work]) -> None:
        self.on_progress(0)
        with closing(self.renderer):
            run_to_end(self._read_all(works))

    async def _read_all(self, works: Sequence[Work]) -> None:
        def turns() -> Iterator[_Turn]:
            for work in works:
                opening = asyncio.create_task(self._open(work))
                yield from ((opening, page) for page in range(1, work.pages + 1))

        async with AsyncExitStack() as held:
            for predictor in self.page_reader.predictors:
                held.push_async_callback(predictor.aclose)
            slots = sum(predictor.slots for predictor in self.page_reader.predictors)
            # The spare pages are drawn and cut while the others are asked about.
            await for_each_concurrently(turns(), self._read_page, at_once=slots + max(8, slots // 2))

    def _count(self, pages: int) -> None:
        self.pages_done += pages
        self.on_progress(self.pages_done)

    async def _read_page(self, turn: _Turn) -> None:
        opening, number = turn
        if (opened := await opening) is None:
            return
        journal = opened.journal
        if number not in journal.finished:
            seed = seed_of(self.planner.reading.seed, journal.head.sha256, number)
            state = PageState(number, seed, journal.take_answers(number), partial(self._keep, journal, number))
            layout = page_at(opened.layout.offsets[number - 1], opened.layout.record) if opened.layout else None
            page = await self.page_reader.read(self.renderer, opened.pages[number - 1], state, layout)
            journal.add_page(page)
            self._note(journal.document, page)
        opened.pages_open -= 1
        if not opened.pages_open:
            self.totals.add(journal.document.path, await asyncio.to_thread(journal.publish))

    async def _open(self, work: Work) -> _Opened | None:
        try:
            pages = await self.renderer.list_pages(work.document.path)
            if len(pages) != work.pages:
                raise SampleError(f"{work.document.path} has changed since the start. Run the command again.")
            return await asyncio.to_thread(self._begin, work, pages)
        except (SampleError, StoreError) as error:
            self.totals.unreadable_files.append(printable(str(error)))
            self.planner.output.stand_in_for(work.document)
            self._count(work.pages_left)
            return None

    def _begin(self, work: Work, pages: Sequence[PageImage]) -> _Opened:
        layout = self.planner.layout_of(work.document)
        journal = Journal(self.planner.output, work.document, self.planner.head_of(work, layout))
        journal.begin(resumes=work.resumes)
        return _Opened(journal, pages, layout, work.pages)

    def _keep(self, journal: Journal, page: int, answer: RawAnswer) -> None:
        journal.add_answer(page, answer)
        self.totals.answers += 1
        if answer.attempt:
            self.totals.repeated_answers += 1

    def _note(self, document: Document, page: PageRecord) -> None:
        if page.failures:
            first, file = page.failures[0], printable(document.path)
            reason = first.reason if first.region is None else f"Region {first.region + 1}: {first.reason}"
            self.totals.failed_pages.append(ListedPage(file=file, page=page.page, reason=reason))
            if len(self.totals.failed_pages) <= _EARLY_WARNINGS:  # a wrong profile must not cost a night
                _logger.warning("%s, page %d: %s", file, page.page, reason)
        self._count(1)
