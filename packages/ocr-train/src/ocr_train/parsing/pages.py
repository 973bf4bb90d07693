"""Render and crop a document's pages in threads, with the code that builds views."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ocr_schema import SampleError
from ocr_schema.images import Cut, PageDecoder, PageImage, Pixels, TextLayer, encode_png, read_page_file, shaped_cut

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

    def close(self) -> None:
        for threads in (self._pdfium, self._threads):
            threads.shutdown(cancel_futures=True)
        self._decoder.__exit__()

    async def list_pages(self, path: str) -> Sequence[PageImage]:
        return await asyncio.wrap_future(self._pdfium.submit(list_pages, path))

    async def render(self, page: PageImage) -> Pixels:
        threads = self._pdfium if page.is_pdf else self._threads
        return await asyncio.wrap_future(threads.submit(self._decoder.decode, page))

    async def text_layer(self, page: PageImage) -> TextLayer | None:
        return await asyncio.wrap_future(self._pdfium.submit(self._decoder.text_layer, page))

    async def cut(self, pixels: Pixels, cuts: Sequence[Cut]) -> list[bytes]:
        """Return a PNG file for each."""
        files = self._threads.submit(lambda: [encode_png(shaped_cut(pixels, cut)) for cut in cuts])
        return await asyncio.wrap_future(files)
