"""Decode a page once, upright, to 8-bit grey or RGB that looks as the file does."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from typing import IO, Self

import numpy as np
import pypdfium2
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from ocr_schema.errors import SampleError
from ocr_schema.images.forms import Forms, has_fields
from ocr_schema.images.headers import (
    PageImage,
    geometry,
    open_image,
    open_page_file,
    open_pdf,
    render_scale,
    sha256_checksum,
)
from ocr_schema.images.png import decode_png
from ocr_schema.images.text_layer import TextLayer
from ocr_schema.images.tiff import TiffPageFile, has_12_bits, is_negative, narrow_palette, page_headers

Pixels = NDArray[np.uint8]
"""Height x width for grey, with a last axis of 3 for RGB."""

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PageDecoder:
    """Decodes pages in order, keeping a PDF open from one of its pages to the next."""

    def __init__(self, *, draws_forms: bool = False) -> None:
        """A page's form fields are drawn if one is filled in. With `draws_forms`, those of a blank form are too."""
        self._draws_blank_forms = draws_forms
        self._open_files = ExitStack()
        self._pdf: tuple[str, pypdfium2.PdfDocument, Forms] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    def decode(self, page: PageImage) -> Pixels:
        pixels = self._render(page) if page.is_pdf else _decode_image(page)
        if pixels.shape[:2] != (page.height, page.width):
            raise _changed(page)
        return pixels

    def text_layer(self, page: PageImage) -> TextLayer | None:
        if not page.is_pdf:
            return None
        with self._pdf_page(page) as (pdf_page, forms):
            # A page's text lacks what was filled in.
            return None if forms.are_filled(pdf_page) else TextLayer.read(pdf_page, page.width, page.height)

    def form_pixels(self, page: PageImage) -> NDArray[np.bool_] | None:
        """Mark the pixels of a PDF's page that its filled form changes. Return None if it has none."""
        with self._pdf_page(page) as (pdf_page, forms):
            if not forms.are_filled(pdf_page):
                return None
            bitmap = _bitmap(pdf_page)
            bare = bitmap.to_numpy().copy()
            forms.draw(pdf_page, bitmap)
        return np.asarray((bitmap.to_numpy() != bare).any(axis=2))

    def _render(self, page: PageImage) -> Pixels:
        with self._pdf_page(page) as (pdf_page, forms):
            bitmap = _bitmap(pdf_page)
            if has_fields(pdf_page) if self._draws_blank_forms else forms.are_filled(pdf_page):
                forms.draw(pdf_page, bitmap)
        pixels: Pixels = bitmap.to_numpy()[..., :3]
        return pixels

    @contextmanager
    def _pdf_page(self, page: PageImage) -> Iterator[tuple[pypdfium2.PdfPage, Forms]]:
        if self._pdf is None or self._pdf[0] != page.path:
            self._pdf = None
            self._open_files.close()
            file = self._open_files.enter_context(open_page_file(page.path))
            _check_file_unchanged(_whole_file(page), file_version(page.path))
            pdf = self._open_files.enter_context(open_pdf(file, page.path))
            self._pdf = page.path, pdf, self._open_files.enter_context(closing(Forms(pdf)))
        try:
            with closing(self._pdf[1][page.pdf_page]) as pdf_page:
                yield pdf_page, self._pdf[2]
        except pypdfium2.PdfiumError as error:
            raise SampleError(f"{page.path}, page {page.pdf_page} is damaged: {error} Replace the file.") from None


def _bitmap(page: pypdfium2.PdfPage) -> pypdfium2.PdfBitmap:
    return page.render(scale=render_scale(page.get_size()), rev_byteorder=True)


def read_unchanged(page: PageImage) -> bytes:
    with open_page_file(page.path) as file:
        content = file.read()
    _check_unchanged(BytesIO(content), page)
    return content


def _decode_image(page: PageImage) -> Pixels:
    if page.pdf_page is not None:
        return _decode_tiff_page(page, page.pdf_page)
    content = read_unchanged(page)
    file = BytesIO(content)
    with open_image(file, page.path) as image:
        is_as_stored = page.orientation == 1 and image.size == (page.width, page.height)
        if is_as_stored and (pixels := _decode_quickly(image, content)) is not None:
            return pixels
        return _as_shown(image, file, page)


def _decode_tiff_page(page: PageImage, index: int) -> Pixels:
    version, name = file_version(page.path), f"{page.path}, page {index}"
    _check_file_unchanged(_whole_file(page), version)
    headers = _tiff_headers(page.path, version)
    if index >= len(headers):
        raise _changed(page)
    with open_page_file(page.path) as file, TiffPageFile(file, headers[index]) as own, open_image(own, name) as image:
        return _as_shown(image, own, page)


@lru_cache(maxsize=256)
def _tiff_headers(path: str, _version: object) -> list[bytes]:
    with open_page_file(path) as file, open_image(file, path):
        return page_headers(file)


def _as_shown(image: Image.Image, file: IO[bytes], page: PageImage) -> Pixels:
    shown = geometry(image, file, page.path)
    image.load()
    image = _as_grey_or_rgb(image)
    if page.orientation != 1:
        image = image.transpose(_TO_UPRIGHT[page.orientation])
    # A page that the first release exported has its stored size, and its boxes are on that.
    if image.size != shown.size == (page.width, page.height):
        image = image.resize(shown.size, Image.Resampling.BICUBIC)
    return np.asarray(image)


def _decode_quickly(image: Image.Image, content: bytes) -> Pixels | None:
    """Decode the common kinds straight to an array, with the same pixels as Pillow's in half the time or less."""
    pixels: Pixels | None = None
    with suppress(ValueError, RuntimeError):  # Pillow has the last word on a file that these find fault with
        if is_plain_png(image, content):
            pixels = decode_png(content, image.width, image.height, is_grey=image.mode == "L")
        elif image.format == "JPEG" and image.mode == "RGB":
            pixels = simplejpeg.decode_jpeg(content)
        elif image.format == "JPEG" and image.mode == "L":
            pixels = simplejpeg.decode_jpeg(content, "GRAY")[..., 0]
    return pixels


def is_plain_png(image: Image.Image, content: bytes) -> bool:
    """Tell whether this is a whole 8-bit PNG with no palette, transparency or interlacing."""
    return (
        image.format == "PNG"
        and image.mode in ("L", "RGB")
        and content[24] == 8
        and not image.info.keys() & {"transparency", "interlace"}
        and content.endswith(b"IEND\xaeB`\x82")
    )


def _as_grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        return _to_8_bits(image)
    if palette := narrow_palette(image):
        image.putpalette(palette, "RGB;L")
    if image.has_transparency_data:
        with_alpha = image if image.mode == "RGBA" else image.convert("RGBA")
        paper = Image.new("RGB", image.size, "white")
        paper.paste(with_alpha, mask=with_alpha)
        return paper
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey down; Pillow's `convert` would clip it to white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        grey = (values >> (4 if has_12_bits(image) else 8)).astype(np.uint8)
    else:  # 32-bit modes state no range, so take the first usual one that holds the values.
        peak = float(values.max())
        white = next((top for top in (1, 255, 65535) if peak <= top), peak)
        grey = (np.clip(values, 0, white) * np.float32(255 / white) + 0.5).astype(np.uint8)
    if is_negative(image):
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def file_version(path: str) -> tuple[int, int] | None:
    with suppress(OSError):  # opening it says why
        status = os.stat(path)
        return status.st_size, status.st_ctime_ns
    return None


def _whole_file(page: PageImage) -> PageImage:
    return page._replace(pdf_page=0, width=0, height=0)


@lru_cache(maxsize=2**16)  # a trainer opens a PDF for each row, and hashing a book takes longer than drawing a page
def _check_file_unchanged(page: PageImage, _version: object) -> None:
    with open_page_file(page.path) as file:
        _check_unchanged(file, page)


def _check_unchanged(file: IO[bytes], page: PageImage) -> None:
    # Crops are stored under the checksum, so other pixels must never be stored there.
    if page.checksum.startswith("sha256:") and sha256_checksum(file) != page.checksum:
        raise _changed(page)
    if file.seek(0, 2) != page.size_bytes:
        raise _changed(page)


def _changed(page: PageImage) -> SampleError:
    return SampleError(f"{page.path} has changed since the export. Restore it, or export the source again.")
