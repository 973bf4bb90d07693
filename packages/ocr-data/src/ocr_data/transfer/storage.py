"""A folder as one end of a copy. Every file is checked by its SHA-256 before it takes its name."""

import hashlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ocr_data.units.publish import sole_writer
from ocr_data.views.folders import VIEW_FOLDERS, view_staging
from ocr_schema import StoreError
from ocr_schema.disk import sha256_of
from ocr_schema.images import ImageFinder


def missing(description: str) -> StoreError:
    return StoreError(f"{description} is missing. Build the view again with --overwrite, then copy it.")


def copy_verified(content: IO[bytes], target: IO[bytes], sha256: str, description: str) -> None:
    digest = hashlib.sha256()
    while block := content.read(2**20):
        digest.update(block)
        target.write(block)
    if digest.hexdigest() != sha256:
        raise StoreError(f"{description} does not have the hash recorded for it. Build or upload the view again.")


@dataclass(frozen=True)
class Folder:
    root: Path
    images: ImageFinder | None = None
    """For reading a view's images, whose pages may be anywhere."""

    def _path(self, name: str) -> Path:
        return self.images.path(name) if self.images else self.root / name

    def describe(self, name: str) -> str:
        return str(self._path(name))

    def sha256(self, name: str) -> str | None:
        try:
            return sha256_of(self._path(name))
        except FileNotFoundError:
            return None

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        try:
            return self._path(name).open("rb")
        except FileNotFoundError:
            raise missing(self.describe(name)) from None

    def write(self, name: str, content: IO[bytes], sha256: str) -> None:
        unfinished = view_staging(self.root).new_file()
        with unfinished.open("wb") as file:
            copy_verified(content, file, sha256, f"The source of {self.describe(name)}")
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        unfinished.replace(self.root / name)

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def parts(self) -> list[str]:
        return [f"{folder}/{path.name}" for folder in VIEW_FOLDERS for path in (self.root / folder).glob("part-*")]

    def locked(self) -> AbstractContextManager[None]:
        busy = f"{self.root} is in use by a run or another command. Wait for that."
        return sole_writer(view_staging(self.root), busy_message=busy)
