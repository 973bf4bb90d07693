"""The crop store that all views share: a folder for each page image, and a file for each cut of it."""

import os
import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ocr_schema import ids
from ocr_schema.disk import hold_lock, replacing, write_atomically
from ocr_schema.images import Cut, EncodedCrop, PageDecoder, PageImage, redrawn_pixels


class StoredCrop(Struct, frozen=True):
    reference: str
    """Its path from the data root."""
    size_bytes: int
    is_blank: bool


@dataclass(frozen=True)
class CropStore:
    canonical_root: Path

    @cached_property
    def data_root(self) -> str:
        return str(self.canonical_root.parent)

    @cached_property
    def prefix(self) -> str:
        return f"{self.canonical_root.name}/assets/files"

    @property
    def _work(self) -> Path:
        return self.canonical_root / ".work" / ".crops"

    def in_use(self) -> AbstractContextManager[None]:
        self._work.mkdir(parents=True, exist_ok=True)
        return hold_lock(self._work / "lock", shared=True, busy_message="`ocr-data gc` is running. Wait for it to end.")

    def locked(self) -> AbstractContextManager[None]:
        return hold_lock(self._work / "lock", shared=False, busy_message="A view is being built. Wait for it to end.")

    def generation(self) -> str:
        """Return a token that changes when crops are removed, and with it every receipt that counts on them."""
        if not (self._work / "generation").exists() or not Path(self.data_root, self.prefix).exists():
            Path(self.data_root, self.prefix).mkdir(parents=True, exist_ok=True)
            self.start_generation()
        return (self._work / "generation").read_text()

    def start_generation(self) -> None:
        write_atomically(self._work / "generation", secrets.token_hex(8).encode())

    def register(self, view_root: Path) -> None:
        """Remember a view that uses these crops, wherever it is kept."""
        relative = os.path.relpath(view_root, self.data_root)
        write_atomically(self._work / "views" / ids.short_hash(relative), relative.encode())

    def registered_views(self) -> dict[Path, Path]:
        """Map each view's folder to the file that remembers it."""
        notes = sorted((self._work / "views").glob("[!.]*"))
        return {Path(os.path.normpath(Path(self.data_root, note.read_text()))): note for note in notes}

    def page(self, image: PageImage, asset_id: str, decoder: PageDecoder) -> "PageCrops":
        # A time stamp does not tell two files apart, as a hash does.
        owner = "" if image.checksum.startswith("sha256:") else f"{asset_id}:{image.size_bytes}"
        key = ids.short_hash(f"{image.checksum}:{image.pdf_page}:{owner}")
        return PageCrops(self.data_root, f"{self.prefix}/{key[:2]}/{key}", image, decoder)


class PageCrops:
    """The stored crops of one page. A file's name tells all that a later view needs to know about it."""

    def __init__(self, data_root: str, folder: str, image: PageImage, decoder: PageDecoder) -> None:
        self._data_root, self._folder, self._image, self._decoder = data_root, folder, image, decoder
        try:
            with os.scandir(f"{data_root}/{folder}") as entries:
                self._entries = {entry.name: entry for entry in entries}
        except FileNotFoundError:
            self._entries = {}
        self._has_redrawn = any("_redrawn" in name for name in self._entries)

    def find(self, cut: Cut) -> StoredCrop | None:
        if not self._entries:
            return None
        # Both names are tried, so that the page's file is not needed where its crops are stored.
        if self._has_redrawn and (crop := self._find(cut, is_redrawn=True)):
            return crop
        crop = self._find(cut, is_redrawn=False)
        return None if crop and self._is_redrawn(cut) else crop

    def _find(self, cut: Cut, *, is_redrawn: bool) -> StoredCrop | None:
        for is_blank in (False, True):
            entry = self._entries.get(self._file_name(cut, is_redrawn, is_blank))
            # Crops are not synced one by one, so a power cut can leave empty files.
            if entry and (size_bytes := entry.stat().st_size):
                return StoredCrop(f"{self._folder}/{entry.name}", size_bytes, is_blank)
        return None

    def read(self, crop: StoredCrop) -> bytes:
        with open(f"{self._data_root}/{crop.reference}", "rb") as file:
            return file.read()

    def add(self, cut: Cut, crop: EncodedCrop) -> StoredCrop:
        reference = f"{self._folder}/{self._file_name(cut, self._is_redrawn(cut), crop.is_blank)}"
        with replacing(f"{self._data_root}/{reference}") as file:
            file.write(crop.content)
        return StoredCrop(reference, len(crop.content), crop.is_blank)

    def _file_name(self, cut: Cut, is_redrawn: bool, is_blank: bool) -> str:
        # With the size, since a source that was not exported again still has the page's stored one.
        drawing = f"_redrawn{self._image.width}x{self._image.height}" if is_redrawn else ""
        return f"{cut.name}{drawing}{'.blank' if is_blank else ''}.{cut.rule.format}"

    def _is_redrawn(self, cut: Cut) -> bool:
        return self._redrawn is not None and bool(self._redrawn[cut.top : cut.bottom, cut.left : cut.right].any())

    @cached_property
    def _redrawn(self) -> NDArray[np.bool_] | None:
        return redrawn_pixels(self._image, self._decoder)
