"""Learn the upright size of a page without decoding it."""

import hashlib
import math
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import pypdfium2
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from ocr_schema.errors import SampleError, UnreadableImageError

MAX_IMAGE_PIXELS = 150_000_000
MAX_PDF_SIDE_POINTS = 100_000

# MinerU's rendering, which its boxes and its model's crops are based on.
_PDF_DPI = 200
_MAX_RENDERED_SIDE = 3500

# A closed list, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")

_HEAD_BYTES, _TAIL_BYTES = 4096, 16384
_ORIENTATION_KEYS = {"exif", "Raw profile type exif", "XML:com.adobe.xmp"}
_PNG_HEADER = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR(.{4})(.{4})(.*?)IDAT", re.DOTALL)

# Our own limit lies between Pillow's warning and its error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # which name no file


class PageImage(NamedTuple):
    """Where a page's pixels are. The size is that of the upright page."""

    path: str
    pdf_page: int | None
    width: int
    height: int
    orientation: int
    """The EXIF orientation still to be applied; 1 for none."""
    size_bytes: int
    checksum: str
    """`sha256:<hex>`, or `mtime:<ns>` when checksums are off."""


class PageFile(NamedTuple):
    pages: list[PageImage]
    sizes_in_points: list[tuple[float, float]] | None
    """None for an image."""


def read_page_file(path: str, *, checksums: bool) -> PageFile:
    """Describe each page of a PDF, or the one page of an image."""
    with open_page_file(path) as file:
        status = os.fstat(file.fileno())
        identity = status.st_size, sha256_checksum(file) if checksums else f"mtime:{status.st_mtime_ns}"
        if not path.lower().endswith(".pdf"):
            return PageFile([PageImage(path, None, *_image_geometry(file, path, status.st_size), *identity)], None)
        with open_pdf(file, path) as pdf:
            sizes = [pdf.get_page_size(index) for index in range(len(pdf))]
    pages = [
        PageImage(path, index, *_rendered_size(size, path, index), 1, *identity) for index, size in enumerate(sizes)
    ]
    return PageFile(pages, sizes)


def count_frames(path: str) -> int:
    """Count the pages of a TIFF, of which `read_page_file` describes the first."""
    with open_page_file(path) as file, open_image(file, path) as image:
        if not isinstance(image, TiffImageFile):
            return 1
        # Pillow takes a page whose list of tags is cut off for the last one.
        image.seek(image.n_frames - 1)
        order, start = "<" if image.tag_v2.prefix == b"II" else ">", image.tag_v2.offset or 0
        count, tag_bytes, link_bytes = ("Q", 20, 8) if image.tag_v2._bigtiff else ("H", 12, 4)
        file.seek(start)
        (tags,) = struct.unpack(order + count, file.read(struct.calcsize(count)))
        if file.tell() + tags * tag_bytes + link_bytes > file.seek(0, 2):
            raise EOFError("it is cut off")
        return image.n_frames


def open_page_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb", buffering=0)
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableImageError(f"Cannot read {path}: {error.strerror}. Restore it, or allow reading.") from None
    except OSError as error:
        raise SampleError(f"Cannot read {path}: {error.strerror}. Replace it with the page's image.") from None


def sha256_checksum(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := file.read(2**18):
        digest.update(block)
    file.seek(0)
    return f"sha256:{digest.hexdigest()}"


@contextmanager
def open_image(file: IO[bytes], path: str) -> Iterator[Image.Image]:
    """Open an image within the size limit. Whatever its decoder raises becomes a `SampleError`."""
    try:
        image = Image.open(file, formats=_FORMATS)
        refuse_too_large(image, path)
        yield image
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        raise SampleError(f"{path} is not an image in one of {', '.join(_FORMATS)}. Replace it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error) as error:
        raise SampleError(f"{path} is damaged ({error}). Replace it.") from None


def refuse_too_large(image: Image.Image, path: str) -> None:
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _too_large(path)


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


def _plain_size(file: IO[bytes], size_bytes: int) -> tuple[int, int] | None:
    """Read the size of a JPEG or PNG that has no place for an orientation, in a fraction of Pillow's time."""
    head = file.read(_HEAD_BYTES)
    if head.startswith(b"\xff\xd8") and b"Exif\0" not in head and b"Orientation" not in head:
        with suppress(ValueError, KeyError):  # as when the header is longer than what we read
            height, width, *_ = simplejpeg.decode_jpeg_header(head)
            return width, height
    elif (png := _PNG_HEADER.match(head)) and not _names_orientation(png[3]) and not _ends_with_exif(file, size_bytes):
        return int.from_bytes(png[1]), int.from_bytes(png[2])
    return None


def _names_orientation(chunks: bytes) -> bool:
    return b"eXIf" in chunks or b"type exif" in chunks or b"adobe.xmp" in chunks


def _ends_with_exif(file: IO[bytes], size_bytes: int) -> bool:
    """A PNG may keep its EXIF behind its pixels, as ImageMagick's do."""
    file.seek(max(0, size_bytes - _TAIL_BYTES))
    tail = file.read(_TAIL_BYTES)
    return _names_orientation(tail[max(0, tail.rfind(b"IDAT")) :])


def _image_geometry(file: IO[bytes], path: str, size_bytes: int) -> tuple[int, int, int]:
    if (size := _plain_size(file, size_bytes)) and 0 < size[0] * size[1] <= MAX_IMAGE_PIXELS:
        return *size, 1
    with open_image(file, path) as image:
        if image.format == "TIFF":
            orientation = None  # Pillow turns it upright by itself
        elif image.format == "PNG" and not (image.info.keys() & _ORIENTATION_KEYS or _ends_with_exif(file, size_bytes)):
            orientation = None  # asking a PNG for its EXIF decodes it
        else:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        width, height = image.size
    if orientation in (5, 6, 7, 8):
        return height, width, int(orientation)
    return width, height, int(orientation) if orientation in (2, 3, 4) else 1
