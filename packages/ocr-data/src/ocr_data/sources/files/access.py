"""Users' files, on disk or packed. A path may go through an archive, as in `scans.zip/train/1.png`."""

import errno
import gzip
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO

from ocr_data.errors import SampleError
from ocr_data.sources.files import archives
from ocr_data.units.staging import file_stamp
from ocr_schema import disk
from ocr_schema.images import PageFile, read_page_file

BOOK_EXTENSIONS = (".pdf", ".tif", ".tiff")
_ARCHIVE_STEP = re.compile(rf"(?:{'|'.join(map(re.escape, archives.SUFFIXES))})(?=/|$)", re.IGNORECASE)


def is_archive(name: str) -> bool:
    return name.lower().endswith(archives.SUFFIXES)


def archive_of(path: str) -> str | None:
    """Return the archive that the path goes through or ends at."""
    if _ARCHIVE_STEP.search(path):
        return next(filter(os.path.isfile, (path[: step.end()] for step in _ARCHIVE_STEP.finditer(path))), None)
    return None


def _in_archive(path: str) -> tuple[archives.Archive, str] | None:
    if not archive_of(path):
        return None
    path = os.path.normpath(path)
    archive = archive_of(path)
    return (archives.open_archive(archive), path[len(archive) + 1 :]) if archive else None


def is_file(path: str) -> bool:
    found = _in_archive(path)
    return found[1] in found[0].members if found else os.path.isfile(path)


def is_folder(path: str) -> bool:
    found = _in_archive(path)
    return found[1] in found[0].folders if found else os.path.isdir(path)


def list_folder(path: str, *, with_archives: bool = False) -> tuple[list[str], list[str]]:
    """Return the names of the folders and of the files. An archive in an archive is always a file."""
    if found := _in_archive(path):
        if found[1] not in found[0].folders:
            raise FileNotFoundError(errno.ENOENT, "The archive has no such folder", path)
        below, files = found[0].folders[found[1]]
        return list(filter(disk.is_users, below)), list(filter(disk.is_users, files))
    below, files = disk.list_folder(path)
    if with_archives:
        return below + list(filter(is_archive, files)), [name for name in files if not is_archive(name)]
    return below, files


def size_of(path: str) -> int:
    found = _in_archive(path)
    return found[0].members[found[1]].size if found and found[1] in found[0].members else os.path.getsize(path)


def stamp(path: str) -> str:
    archive = archive_of(path)
    return f"{file_stamp(archive)}:{path}" if archive else file_stamp(path)


def suffix_of(path: str) -> str:
    """Such as `.jsonl` for `a.JSONL.gz`."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


@contextmanager
def open_binary(path: str) -> Iterator[IO[bytes]]:
    found = _in_archive(path)
    if found and found[1] not in found[0].members:
        raise FileNotFoundError(errno.ENOENT, "The archive has no such file", path)
    with found[0].open(found[1]) if found else open(path, "rb") as file:
        if path.lower().endswith(".gz"):
            packed_bytes = os.path.getsize(found[0].path if found else path)
            yield io.BufferedReader(archives.Unpacking(gzip.open(file), path, packed_bytes))  # noqa: SIM115
        else:
            yield file


@contextmanager
def on_disk(path: str) -> Iterator[str]:
    """For a library that needs a real file. A packed one is copied under TMPDIR meanwhile."""
    if not (archive_of(path) or path.lower().endswith(".gz")):
        yield path
        return
    with open_binary(path) as file, tempfile.NamedTemporaryFile(suffix=suffix_of(path)) as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name


def describe_pages(path: str, *, checksums: bool) -> PageFile:
    is_book = path.lower().endswith((*BOOK_EXTENSIONS, ".image"))
    return _described_once(path, checksums, stamp(path)) if is_book else _described(path, checksums)


@lru_cache(maxsize=64)  # each of a book's thousand questions may be a document of its own
def _described_once(path: str, checksums: bool, _stamp: str) -> PageFile:
    return _described(path, checksums)


def _described(path: str, checksums: bool) -> PageFile:
    if not archive_of(path):
        return read_page_file(path, checksums=checksums)
    with on_disk(path) as copy:
        try:
            file = read_page_file(copy, checksums=checksums)
        except SampleError as error:
            raise type(error)(str(error).replace(copy, path)) from None
    return file._replace(pages=[page._replace(path=path) for page in file.pages])
