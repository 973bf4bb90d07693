"""Where a unit leaves its files and its receipt until they are published.

A file is named after its content and moved into place whole, so a unit that runs twice does no harm, and workers
need no locks.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO, TypeVar

from pydantic import ValidationError

from ocr_schema.configs import ClosedModel
from ocr_schema.disk import write_atomically
from ocr_schema.manifests import StoredFile


class Receipt(ClosedModel):
    """The proof that a unit is done."""

    unit: str
    key: str
    """A hash of everything that the unit's output depends on."""
    files: dict[str, StoredFile]
    rejects: dict[str, int]
    repairs: dict[str, int]


AnyReceipt = TypeVar("AnyReceipt", bound=Receipt)


@dataclass(frozen=True)
class Staging:
    root: Path
    """What the published paths are relative to."""
    work: Path
    """On the same disk, but outside the folders that people read."""

    def staged_path(self, file: StoredFile) -> Path:
        return self.work / "staged" / file.sha256

    def current_path(self, file: StoredFile) -> Path:
        """Return where a finished unit's file is: still staged, or published by an earlier run."""
        staged = self.staged_path(file)
        return staged if staged.exists() else self.root / file.path

    def new_file(self) -> Path:
        (self.work / "staged").mkdir(parents=True, exist_ok=True)
        return self.work / "staged" / f"{secrets.token_hex(8)}.tmp"

    def keep(self, written: Path, *, stem: str, suffix: str, rows: int) -> StoredFile:
        """Stage a file from `new_file`, to be published as `<stem>-<hash><suffix>`."""
        with written.open("rb") as content:
            sha256 = hashlib.file_digest(content, "sha256").hexdigest()
            os.fsync(content.fileno())
            size_bytes = content.tell()
        file = StoredFile(path=f"{stem}-{sha256[:8]}{suffix}", rows=rows, size_bytes=size_bytes, sha256=sha256)
        written.replace(self.staged_path(file))
        return file

    def save(self, receipt: Receipt) -> None:
        write_atomically(self.work / "receipts" / f"{receipt.unit}.json", receipt.model_dump_json().encode())

    def finished(self, kind: type[AnyReceipt], unit: str, key: str) -> AnyReceipt | None:
        """Return the unit's receipt, if it is for this key and its files are still there."""
        try:
            receipt = kind.model_validate_json((self.work / "receipts" / f"{unit}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        is_whole = all(file.is_at(self.current_path(file)) for file in receipt.files.values())
        return receipt if receipt.key == key and is_whole else None

    def forget_receipts(self) -> None:
        shutil.rmtree(self.work / "receipts", ignore_errors=True)


class RejectsTable:
    """A unit's dropped rows, as JSON lines: easy to grep, and never picked up by a glob for Parquet."""

    def __init__(self, staging: Staging | None) -> None:
        """Without `staging`, rows are only counted."""
        self.counts: dict[str, int] = {}
        self._staging = staging
        self._file: TextIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, reason: str, row: Mapping[str, object]) -> None:
        self.counts[reason] = self.counts.get(reason, 0) + 1
        if self._staging:
            self._file = self._file or self._staging.new_file().open("w", encoding="utf-8")
            self._file.write(json.dumps({"reason": reason, **row}, ensure_ascii=False) + "\n")

    def keep(self, stem: str) -> dict[str, StoredFile]:
        if not (self._staging and self._file):
            return {}
        self._file.close()
        rows = sum(self.counts.values())
        return {"rejects": self._staging.keep(Path(self._file.name), stem=stem, suffix=".jsonl", rows=rows)}


def add_up(tallies: list[dict[str, int]]) -> dict[str, int]:
    """Sum the counts of several units, in an order that does not depend on which finished first."""
    return {name: sum(tally.get(name, 0) for tally in tallies) for name in sorted(set().union(*tallies))}


def is_our_part(name: str) -> bool:
    """Tell a file that `Staging.keep` named from one that a user or another tool put in the same folder."""
    return re.search(r"-[0-9a-f]{8}\.(parquet|jsonl|npy)$", name) is not None


def file_stamp(path: str) -> str:
    """Return a text that changes when the file is edited, moved, removed or made readable."""
    try:
        status = os.stat(path)
    except OSError as error:
        return f"{path}:{error.errno}"
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_mode}:{status.st_uid}:{status.st_gid}"
