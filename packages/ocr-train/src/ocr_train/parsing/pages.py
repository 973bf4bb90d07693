"""Render and crop a document's pages in threads, with the code that builds views."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from ocr_schema import SampleError
from ocr_schema.images import Cut, PageDecoder, PageImage, Pixels, TextLayer, encode_png, read_page_file, shaped_cut

_Result = TypeVar("_Result")

_MAX_THREADS = 8


def list_pages(path: str) -> Sequence[PageImage]:
    """Raises `SampleError`."""
    pages = read_page_file(path, checksums=False).pages
    if not pages:
        raise SampleError(f"{path} has no pages. Replace it.")
    return pages


class PageRenderer:
    def __init__(self) -> None:
        self._pdfium = ThreadPoolExecutor(1)  # two threads in it crash the process
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
        self._decoder = PageDecoder(draws_forms=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for threads in (self._pdfium, self._threads):
            threads.shutdown(cancel_futures=True)
        self._decoder.__exit__()

    async def list_pages(self, path: str) -> Sequence[PageImage]:
        return await _on(self._pdfium, lambda: list_pages(path))

    async def render(self, page: PageImage) -> Pixels:
        return await _on(self._pdfium if page.is_pdf else self._threads, lambda: self._decoder.decode(page))

    async def text_layer(self, page: PageImage) -> TextLayer | None:
        return await _on(self._pdfium, lambda: self._decoder.text_layer(page))

    async def cut(self, pixels: Pixels, cuts: Sequence[Cut]) -> list[bytes]:
        """Return a PNG file for each."""
        return await _on(self._threads, lambda: [encode_png(shaped_cut(pixels, cut)) for cut in cuts])


async def _on(threads: ThreadPoolExecutor, work: Callable[[], _Result]) -> _Result:
    return await asyncio.wrap_future(threads.submit(work))
