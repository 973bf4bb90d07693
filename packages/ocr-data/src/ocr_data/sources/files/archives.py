"""A zip or tar file as a tree of folders. No member is ever written under its own name."""

import io
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple, cast

from ocr_data.errors import DataError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_GROWTH = 100
"""How many times its own size a file may unpack to, beyond `ALWAYS_ALLOWED_BYTES`."""
ALWAYS_ALLOWED_BYTES = 2**30

_DAMAGE = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_MAX_PATH_BYTES = 4096


class Member(NamedTuple):
    size: int
    open: Callable[[], IO[bytes] | None]


class Unpacking(io.RawIOBase):
    """A stream that is unpacked as it is read, up to the limit of its packed file."""

    def __init__(self, stream: io.BufferedIOBase | IO[bytes], name: str, packed_bytes: int) -> None:
        self._stream, self.name, self._packed_bytes, self._done = stream, name, packed_bytes, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            content = self._stream.read(len(buffer))
        except _DAMAGE as error:
            raise _damaged(self.name, error) from None
        self._done += len(content)
        refuse_growth(self.name, self._packed_bytes, self._done)
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self._stream.close()
        super().close()


class Archive:
    def __init__(self, path: str) -> None:
        self.path, self._size = path, os.path.getsize(path)
        self.members: dict[str, Member] = {}
        self.folders: dict[str, tuple[list[str], list[str]]] = {"": ([], [])}
        """The names of the folders and of the files in each folder."""
        links, unpacked_bytes = {}, 0
        try:
            for name, found in self._zip_members() if path.lower().endswith(".zip") else self._tar_members():
                if isinstance(found, Member):
                    self._add(self._inside(name, name), found)
                    unpacked_bytes += found.size
                    refuse_growth(path, self._size, unpacked_bytes)
                else:
                    links[self._inside(name, name)] = self._inside(found, name)
        except (*_DAMAGE, NotImplementedError) as error:
            raise _damaged(path, error) from None
        for name, target in links.items():
            if target not in self.members:
                raise DataError(f"{path} holds {name}, a link to none of its files. Pack it again without links.")
            self._add(name, self.members[target])

    def open(self, name: str) -> IO[bytes]:
        try:
            stream = cast(IO[bytes], self.members[name].open())
        except (*_DAMAGE, NotImplementedError) as error:
            raise _damaged(f"{self.path}/{name}", error) from None
        return io.BufferedReader(Unpacking(stream, f"{self.path}/{name}", self._size))

    def _inside(self, written: str, member: str) -> str:
        name = posixpath.normpath(written)
        if name.startswith("/") or name.partition("/")[0] == "..":
            raise DataError(f"{self.path} holds {member[:200]!r}, which leads outside it. Pack it again from within.")
        if len(name) > _MAX_PATH_BYTES:
            raise DataError(f"{self.path} holds a path over the limit of {_MAX_PATH_BYTES:,} bytes. Rename it.")
        return name

    def _add(self, path: str, member: Member) -> None:
        is_new, self.members[path] = path not in self.members, member  # as in tar, a later one replaces an earlier
        is_file = True
        while is_new:
            path, _, name = path.rpartition("/")
            is_new = path not in self.folders
            folders, files = self.folders.setdefault(path, ([], []))
            (files if is_file else folders).append(name)
            is_file = False

    def _zip_members(self) -> Iterator[tuple[str, Member | str]]:
        """Yield each file, or each link's target."""
        archive = zipfile.ZipFile(self.path)
        for info in archive.infolist():
            if info.flag_bits & _ENCRYPTED:
                raise DataError(f"{self.path} needs a password. Unpack it, and give the folder.")
            name = info.filename.replace("\\", "/") if info.filename.isascii() else _zip_name(info)
            if stat.S_ISLNK(info.external_attr >> 16):
                target = archive.open(info).read(_MAX_PATH_BYTES).decode()
                yield name, posixpath.join(posixpath.dirname(name), target)
            elif not name.endswith("/"):
                yield name, Member(info.file_size, partial(archive.open, info))

    def _tar_members(self) -> Iterator[tuple[str, Member | str]]:
        archive = tarfile.open(self.path)  # noqa: SIM115 (its members keep it open)
        if not isinstance(archive.fileobj, io.BufferedReader):
            archive = tarfile.open(fileobj=self._uncompressed(cast(IO[bytes], archive.fileobj)))  # noqa: SIM115
        for info in archive:
            if info.isfile():
                yield info.name, Member(info.size, partial(archive.extractfile, info))
            elif info.issym():
                yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
            elif info.islnk():
                yield info.name, info.linkname
        # tarfile takes a header that is cut off or damaged for the end.
        file = cast(IO[bytes], archive.fileobj)
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut off")

    def _uncompressed(self, stream: IO[bytes]) -> IO[bytes]:
        """A compressed tar can only be read in order, and labels name their images in any."""
        stream.seek(0)
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with Unpacking(stream, self.path, self._size) as limited:
                shutil.copyfileobj(limited, copy)
            copy.seek(0)
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}. Point TMPDIR at a disk with room.") from None
        return copy


def open_archive(path: str) -> Archive:
    status = os.stat(path)
    return _opened(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=4)
def _opened(path: str, *_version: int) -> Archive:
    return Archive(path)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so. Bytes of any other encoding are spelled out."""
    if info.flag_bits & _UTF8_NAME:
        return info.filename.replace("\\", "/")
    return info.filename.encode("cp437").decode(errors="backslashreplace")


def refuse_growth(path: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * packed_bytes):
        raise DataError(
            f"{path} is over the limit for a packed file: it holds over {ALWAYS_ALLOWED_BYTES >> 20:,} MiB, and over "
            f"{MAX_GROWTH} times its own size. If you trust it, unpack it yourself."
        )


def _damaged(path: str, error: Exception) -> DataError:
    cause = str(error).partition("\n")[0].removesuffix(":")
    return DataError(f"{path} cannot be unpacked ({cause}). Copy or download it again, or unpack it yourself.")
