"""Sizes and SHA-256 of a checkpoint's files, several files at a time."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

from ocr_ckpt.record import RecordedFile

Progress = Callable[[int, int], None]
"""Takes the bytes done and the bytes in all."""

# Enough to saturate a fast disk, and few beside the cores of a training node.
_THREADS = 8
_CHUNK_BYTES = 2**20


def byte_counter(on_progress: Progress | None, total: int) -> Callable[[int], None]:
    """Return a function that any thread may call with the bytes that it has just done."""
    done, counting = 0, Lock()

    def advance(count: int) -> None:
        nonlocal done
        with counting:
            done += count
            if on_progress:
                on_progress(done, total)

    return advance


def hash_files(folder: Path, names: Iterable[str], on_progress: Progress | None = None) -> tuple[RecordedFile, ...]:
    sizes = {name: (folder / name).stat().st_size for name in names}
    advance = byte_counter(on_progress, sum(sizes.values()))

    def hash_file(name: str) -> RecordedFile:
        digest, size, chunk = hashlib.sha256(), 0, memoryview(bytearray(_CHUNK_BYTES))
        with (folder / name).open("rb", buffering=0) as file:
            while count := file.readinto(chunk):
                digest.update(chunk[:count])
                size += count
                advance(count)
        return RecordedFile(path=name, size_bytes=size, sha256=digest.hexdigest())

    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
        largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
        return tuple(sorted(pool.map(hash_file, largest_first), key=lambda file: file.path))


def fingerprint_of(files: Iterable[RecordedFile]) -> str:
    return hashlib.sha256("".join(f"{file.sha256}  {file.path}\n" for file in files).encode()).hexdigest()[:16]
