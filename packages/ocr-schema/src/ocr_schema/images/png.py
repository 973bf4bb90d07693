"""Read and write plain 8-bit PNG. That is most of a view's cost, and libpng takes two to four times as long."""

import struct
from collections.abc import Iterator

import kornia_rs
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    height, width = pixels.shape[:2]
    # Each row starts with its filter, which is none: filters cost time and gain little on text.
    rows = np.zeros((height, 1 + pixels[0].size), np.uint8)
    rows[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, _RGB if pixels.ndim == 3 else _GREY, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", isal_zlib.compress(rows.data.cast("B"), 2)), (b"IEND", b"")
    pieces = [_SIGNATURE]
    for kind, content in chunks:
        checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
        pieces += len(content).to_bytes(4), kind, content, checksum.to_bytes(4)
    return b"".join(pieces)


def decode_png(content: bytes, width: int, height: int, *, is_grey: bool) -> NDArray[np.uint8]:
    """Raise `ValueError` for a damaged file."""
    try:
        # kornia checks each chunk but not the stream within, so a file with mended CRCs would give wrong pixels.
        filtered_rows(content, width, height, 1 if is_grey else 3)
        pixels = kornia_rs.io.decode_image_png_u8(content, (height, width), "mono" if is_grey else "rgb")
    except Exception as error:  # kornia raises nothing narrower
        raise ValueError(error) from error
    return np.asarray(pixels[..., 0] if is_grey else pixels, np.uint8)


def filtered_rows(content: bytes, width: int, height: int, channels: int) -> NDArray[np.uint8]:
    """Return each row's filter, and then its filtered bytes. Raise `ValueError` for a damaged file."""
    inflater = isal_zlib.decompressobj()
    try:
        stream = inflater.decompress(b"".join(_data_chunks(content)), height * (1 + width * channels) + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(error) from error
    if not inflater.eof:
        raise ValueError("The pixels are cut off, or there are too many.")
    return np.frombuffer(stream, np.uint8).reshape(height, 1 + width * channels)


def _data_chunks(content: bytes) -> Iterator[bytes]:
    start, has_begun = len(_SIGNATURE), False
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        if kind == b"IDAT":
            yield content[start + 8 : start + 8 + length]
            has_begun = True
        elif has_begun:  # as decoders do, which take no data after another chunk
            return
        start += 12 + length
