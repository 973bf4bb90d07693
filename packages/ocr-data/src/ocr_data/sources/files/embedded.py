"""Images that a dataset holds as bytes or in an archive get a file of their own in the store."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from ocr_data.sources.files.access import archive_of, stamp
from ocr_data.sources.files.text import read_bytes
from ocr_schema.disk import replacing

MAX_PACKED_PAGE_BYTES = 2**30
_SUFFIXES = {b"%PD": ".pdf", b"\x89PN": ".png", b"\xff\xd8\xff": ".jpg"}


class EmbeddedImages:
    def __init__(self, folder: Path, *, unpacks: bool = True) -> None:
        """A reader that stores nothing can do without `unpacks`."""
        self.folder, self._unpacks, self.has_written = folder, unpacks, False

    def file_of(self, image: str | bytes) -> str:
        if isinstance(image, bytes):
            return self._write(image)
        return _unpacked(self, image, stamp(image)) if self._unpacks and archive_of(image) else image

    def _write(self, content: bytes) -> str:
        """Name an image by its content and move it into place whole, so that a crash or a rerun does no harm."""
        digest = hashlib.sha256(content).hexdigest()[:32]
        path = f"{self.folder}/{digest[:2]}/{digest}{_SUFFIXES.get(content[:3], '.image')}"
        if not os.path.exists(path) or os.path.getsize(path) != len(content):
            with replacing(path) as file:
                file.write(content)
            self.has_written = True
        return path


@lru_cache(maxsize=4096)  # many rows may name one book
def _unpacked(images: EmbeddedImages, path: str, _stamp: str) -> str:
    return images.file_of(read_bytes(path, MAX_PACKED_PAGE_BYTES))
