"""Learn the upright size of a page without decoding it."""

import hashlib
import math
import os
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import IO, Any, NamedTuple, Self

import pypdfium2
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from ocr_schema.errors import SampleError, UnreadableImageError
from ocr_schema.images.heic import is_heic, open_heic
from ocr_schema.images.shapes import Size
from ocr_schema.images.tiff import TiffPageFile, own_header, page_headers

MAX_IMAGE_PIXELS = 150_000_000
MAX_PDF_SIDE_POINTS = 100_000

# MinerU's rendering, which its boxes and its model's crops are based on.
_PDF_DPI = 200
_MAX_RENDERED_SIDE = 3500

# A closed list, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "AVIF")

# A fine fax, at 204 x 196 dpi, reads as it is stored. Beyond the second ratio, the resolution is nonsense.
_LEAST_STRETCH, _MOST_STRETCH = 1.05, 5

_TAIL_BYTES = 16384
_ORIENTATION_KEYS = {"exif", "Raw profile type exif", "XML:com.adobe.xmp"}


# Our own limit lies between Pillow's warning and its error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # which name no file


class PageImage(NamedTuple):
    """Where a page's pixels are. The size is that of the upright page."""

    path: str
    pdf_page: int | None
    """The page of a PDF or a TIFF, from 0. None for the image that a file starts with."""
    width: int
    height: int
    orientation: int
    """The EXIF orientation still to be applied; 1 for none."""
    size_bytes: int
    checksum: str
    """`sha256:<hex>`, or `mtime:<ns>` when checksums are off."""

    @property
    def is_pdf(self) -> bool:
        return self.path.lower().endswith(".pdf")


class StretchedPage(PageImage):
    """A page whose stored pixels are not square, as a fax's. The store keeps only the size that it is shown at."""

    stored_size: Size

    def _replace(self, **changes: Any) -> Self:
        page = super()._replace(**changes)
        page.stored_size = self.stored_size
        return page


class PageFile(NamedTuple):
    pages: list[PageImage]
    sizes_in_points: list[tuple[float, float]] | None
    """None for an image."""


class Geometry(NamedTuple):
    size: Size
    """As a viewer shows it."""
    stored_size: Size
    """Upright too."""
    orientation: int


def read_page_file(path: str, *, checksums: bool) -> PageFile:
    """Describe each page of a PDF or a TIFF, or the one page of another image."""
    with open_page_file(path) as file:
        status = os.fstat(file.fileno())
        identity = status.st_size, sha256_checksum(file) if checksums else f"mtime:{status.st_mtime_ns}"
        if not path.lower().endswith(".pdf"):
            with open_image(file, path) as image:
                shown = page_geometries(image, file, path)
            return PageFile([_page(path, *own, *identity) for own in shown.items()], None)
        with open_pdf(file, path) as pdf:
            sizes = [pdf.get_page_size(index) for index in range(len(pdf))]
    pages = [
        PageImage(path, index, *_rendered_size(size, path, index), 1, *identity) for index, size in enumerate(sizes)
    ]
    return PageFile(pages, sizes)


def _page(path: str, index: int | None, shown: Geometry, size_bytes: int, checksum: str) -> PageImage:
    values = path, index, *shown.size, shown.orientation, size_bytes, checksum
    if shown.size == shown.stored_size:
        return PageImage(*values)
    page = StretchedPage(*values)
    page.stored_size = shown.stored_size
    return page


def open_page_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb", buffering=0)
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableImageError(f"Cannot read {path}: {error.strerror}. Restore it, or allow reading.") from None
    except OSError as error:
        raise SampleError(f"Cannot read {path}: {error.strerror}. Replace it with the page's image.") from None


def sha256_checksum(file: IO[bytes]) -> str:
    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    file.seek(0)
    return f"sha256:{digest.hexdigest()}"


@contextmanager
def open_image(file: IO[bytes], path: str) -> Iterator[Image.Image]:
    """Open an image within the size limit. Whatever its decoder raises becomes a `SampleError`."""
    try:
        image = open_heic(file, path) if is_heic(file) else Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise _too_large(path)
        yield image
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        raise SampleError(f"{path} is not an image in one of {', '.join(_FORMATS)}, HEIC. Replace it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error) as error:
        raise SampleError(f"{path} is damaged ({error}). Replace it.") from None


def _too_large(path: str) -> SampleError:
    return SampleError(f"{path} is over the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down.")


@contextmanager
def open_pdf(file: IO[bytes], path: str) -> Iterator[pypdfium2.PdfDocument]:
    try:
        pdf = pypdfium2.PdfDocument(file)
        try:
            yield pdf
        finally:
            pdf.close()
    except pypdfium2.PdfiumError as error:
        raise SampleError(f"{path} cannot be read as a PDF: {error} Replace it with a whole, unlocked copy.") from None


def render_scale(size_in_points: tuple[float, float]) -> float:
    scale = _PDF_DPI / 72
    return scale if max(size_in_points) * scale <= _MAX_RENDERED_SIDE else _MAX_RENDERED_SIDE / max(size_in_points)


def _rendered_size(size: tuple[float, float], path: str, index: int) -> tuple[int, int]:
    if not 0 < min(size) <= max(size) <= MAX_PDF_SIDE_POINTS:
        raise SampleError(
            f"{path}, page {index}: {size[0]:g} x {size[1]:g} points is outside the limit of "
            f"{MAX_PDF_SIDE_POINTS:,} a side. Scale the page."
        )
    scale = render_scale(size)
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def _ends_with_exif(file: IO[bytes], size_bytes: int) -> bool:
    """A PNG may keep its EXIF behind its pixels, as ImageMagick's do."""
    file.seek(max(0, size_bytes - _TAIL_BYTES))
    tail = file.read(_TAIL_BYTES)
    last_chunks = tail[max(0, tail.rfind(b"IDAT")) :]
    return any(name in last_chunks for name in (b"eXIf", b"type exif", b"adobe.xmp"))


def page_geometries(first: Image.Image, file: IO[bytes], path: str) -> dict[int | None, Geometry]:
    """Describe each page of a file that was opened as `first`, by its `PageImage.pdf_page`."""
    if first.format != "TIFF":
        return {None: geometry(first, file, path)}
    headers = page_headers(file)
    pages: dict[int | None, Geometry] = {None: geometry(first, file, path)} if headers[0] == own_header(file) else {}
    for index in range(len(pages), len(headers)):
        name = f"{path}, page {index}"
        with TiffPageFile(file, headers[index]) as page, open_image(page, name) as image:
            pages[index] = geometry(image, page, name)
    return pages


def geometry(image: Image.Image, file: IO[bytes], path: str) -> Geometry:
    """Call it before the image is loaded."""
    exif: Mapping[int, Any] = {}
    if image.format == "AVIF":
        image.info.pop("xmp", None)  # only its container turns it, which Pillow reports as EXIF
    # Asking a PNG for its EXIF decodes it.
    if image.format != "PNG" or image.info.keys() & _ORIENTATION_KEYS or _ends_with_exif(file, file.seek(0, 2)):
        exif = image.getexif()
    tagged = exif.get(ExifTags.Base.Orientation, 1)
    orientation = int(tagged) if tagged in range(2, 9) and image.format != "HEIF" else 1  # libheif has turned it
    stored = image.size
    if isinstance(image, TiffImageFile):
        stored = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    size = _with_square_pixels(stored, _resolution(image, exif))
    if size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise _too_large(path)
    if orientation > 4:
        size, stored = size[::-1], stored[::-1]
    return Geometry(size, stored, 1 if image.format == "TIFF" else orientation)  # Pillow turns a TIFF as it loads


def _resolution(image: Image.Image, exif: Mapping[int, Any]) -> Sequence[object]:
    """Return the pixels to a unit of length, across and down."""
    if image.format in ("HEIF", "AVIF"):
        return ()
    if image.format in ("TIFF", "JPEG", "MPO") and "jfif_density" not in image.info:
        return exif.get(ExifTags.Base.XResolution), exif.get(ExifTags.Base.YResolution)
    return next((image.info[key] for key in ("jfif_density", "dpi", "aspect") if key in image.info), ())


def _with_square_pixels(size: Size, resolution: Sequence[object]) -> Size:
    """Stretch the coarser side, so that no detail is lost."""
    match [float(value) for value in resolution if isinstance(value, Real) and float(value) > 0]:
        case [across, down] if _LEAST_STRETCH < max(across / down, down / across) <= _MOST_STRETCH:
            return round(size[0] * max(1, down / across)), round(size[1] * max(1, across / down))
    return size
