"""Atomic writes, hashes and locks, which keep files safe between processes, and the listing of a user's folder."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ocr_schema.errors import BusyError, StoreError

__all__ = ["hold_lock", "is_users", "list_folder", "replacing", "sha256_of", "write_atomically"]

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


@contextmanager
def replacing(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the name `path` only once it is whole. A power cut may still leave it empty."""
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    unfinished = f"{folder}/.{secrets.token_hex(8)}.tmp"
    try:
        with open(unfinished, "wb") as file:
            yield file
        os.replace(unfinished, path)
    except BaseException:
        Path(unfinished).unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path`, so that a reader or a crash finds the old content or the new."""
    with replacing(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def hold_lock(path: Path, *, shared: bool, busy_message: str) -> Iterator[None]:
    """Hold a lock that the kernel drops when the process ends, or raise `BusyError` at once.

    A reader goes on without the lock where none can be had, such as in a read-only copy.
    """
    descriptor = None
    try:
        try:
            path.parent.mkdir(parents=not shared, exist_ok=True)
            descriptor = os.open(path, os.O_CREAT | (os.O_RDONLY if shared else os.O_RDWR), 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
        except BlockingIOError:
            raise BusyError(busy_message) from None
        except OSError as error:
            if not shared:
                raise StoreError(
                    f"Cannot lock {path}: {error.strerror}. Write to a folder of yours, on a disk that has flock."
                ) from None
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_users(name: str) -> bool:
    """Tell a user's file from one that an operating system left."""
    return name[0] != "." and name not in _SYSTEM_FOLDERS


def list_folder(folder: Path | str) -> tuple[list[str], list[str]]:
    """Return the names of the folders and of the files."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_users(entry.name):
                (folders if entry.is_dir() else files).append(entry.name)
    return folders, files
