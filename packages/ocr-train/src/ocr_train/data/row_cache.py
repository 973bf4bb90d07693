"""Read single rows of Parquet files, through uncompressed Arrow copies that the processes of a node share.

The cache of `datasets` keeps hundreds of megabytes in a process after a copy, needs file locks, and is never cleaned.
"""

import fcntl
import hashlib
import json
import os
import secrets
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from ocr_schema import StoreError
from ocr_schema.progress import showing_step
from ocr_train.data.files import cache_root, open_parquet

ROWS_PER_BATCH_KEY = b"ocr_train.rows_per_batch"

_FORMAT_FOLDER = "rows-v1"
_BATCH_BYTES = 2**21
_MOST_ROWS_PER_BATCH = 1024
_FOOTER_BYTES = 2**16
# An unfinished copy is written to all the time. A whole one is touched whenever a run starts on it.
_SECONDS_KEPT = {".tmp": 3600, ".arrow": 30 * 24 * 3600, ".lock": 30 * 24 * 3600}


class LazyRows:
    """Memory-maps a cached copy of each file, so that all the ranks and loader processes of a node share one."""

    def __init__(self, files: Sequence[Path], columns: Sequence[str] | None = None) -> None:
        self._copies = [_MappedCopy(copy) for copy in cached_copies(files, columns)]
        self._starts = [0, *accumulate(copy.rows for copy in self._copies)]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, number: int) -> tuple[int, int]:
        """Return the number of a row's file, and the row's number in that file."""
        if not 0 <= number < len(self):
            raise IndexError(number)
        file = bisect_right(self._starts, number) - 1
        return file, number - self._starts[file]

    def __getitem__(self, number: int) -> dict[str, Any]:
        file, row = self.locate(number)
        return self._copies[file].row(row)

    def tables(self) -> list[pa.Table]:
        """Return each file as a table. Its buffers are the mapping too."""
        return [copy.table() for copy in self._copies]


class _MappedCopy:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # The mapping outlives the descriptor, and a view can have more files than a process may open.
            with pa.memory_map(str(path)) as mapped:
                self._reader = pa.ipc.open_file(mapped.read_buffer())
            last = self._reader.num_record_batches - 1
            self._rows_per_batch = int(self._reader.schema.metadata[ROWS_PER_BATCH_KEY])
            self.rows: int = last * self._rows_per_batch + self._reader.get_batch(last).num_rows
        except (OSError, pa.ArrowInvalid) as error:
            raise StoreError(f"The cached rows in {path} cannot be read. Delete that file. ({error})") from None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self._path,)

    def table(self) -> pa.Table:
        return self._reader.read_all().replace_schema_metadata()

    def row(self, number: int) -> dict[str, Any]:
        batch, offset = divmod(number, self._rows_per_batch)
        row: dict[str, Any] = self._reader.get_batch(batch).slice(offset, 1).to_pylist()[0]
        return row


def cache_folder() -> Path:
    return cache_root() / _FORMAT_FOLDER


def cached_copies(files: Sequence[Path], columns: Sequence[str] | None) -> list[Path]:
    """Return the copy of each file, with those of `columns` that it has, or else all. Ranks share the work."""
    folder = cache_folder()
    copies = [folder / f"{_fingerprint(file, columns)}.arrow" for file in files]
    for copy in copies:
        with suppress(OSError):  # it is yet to be made, or another user's
            os.utime(copy)
    _remove_unused(folder, but=set(copies))
    missing = {copy: file for copy, file in zip(copies, files, strict=True) if not copy.exists()}
    try:
        with showing_step(f"Caching rows in {folder}", "files") as on_progress:
            # The first pass leaves out the files that another rank is copying. The second waits for them.
            for wait in (False, True):
                for done, (copy, file) in enumerate(missing.items()):
                    on_progress(done, len(missing))
                    _copy_once(file, copy, columns, wait=wait)
    except OSError as error:
        raise StoreError(
            f"Cannot write the row cache in {folder}: {error.strerror or error}. "
            "Set OCR_CACHE_DIR to a folder with room for the uncompressed rows."
        ) from None
    pa.default_memory_pool().release_unused()
    return copies


def _fingerprint(file: Path, columns: Sequence[str] | None) -> str:
    try:
        with file.open("rb") as content:
            status = os.fstat(content.fileno())
            # The footer tells apart two files that a copying tool gave the same size and time.
            content.seek(max(status.st_size - _FOOTER_BYTES, 0))
            footer = content.read()
    except OSError as error:
        raise StoreError(f"Cannot read {file}: {error.strerror}. Build or copy it again.") from None
    identity = json.dumps([str(file.resolve()), status.st_size, status.st_mtime_ns, columns and sorted(columns)])
    return hashlib.sha256(identity.encode() + footer).hexdigest()[:32]


def _copy_once(file: Path, copy: Path, columns: Sequence[str] | None, *, wait: bool) -> None:
    """The lock only saves work. Where nodes do not see each other's locks, each renames a whole copy of its own."""
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.with_suffix(".lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return
        except OSError:
            pass
        if copy.exists():
            return
        unfinished = copy.with_suffix(f".{secrets.token_hex(8)}.tmp")
        try:
            _write(file, unfinished, columns)
            # On NFS, replacing a copy would take it from under the node that has mapped it.
            if not copy.exists():
                unfinished.replace(copy)
        finally:
            unfinished.unlink(missing_ok=True)


def _remove_unused(folder: Path, *, but: set[Path]) -> None:
    for suffix, seconds in _SECONDS_KEPT.items():
        for file in set(folder.glob(f"*{suffix}")) - but:
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > seconds:
                    file.unlink()


def _write(file: Path, destination: Path, columns: Sequence[str] | None) -> None:
    batches = _read(file, columns)
    first = next(batches)
    with destination.open("wb") as sink:
        with pa.ipc.new_file(sink, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        sink.flush()
        os.fsync(sink.fileno())


def _read(file: Path, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
    """Yield one batch at least. All but the last have the number of rows that their schema states."""
    # With these options a row group is streamed, and not read whole.
    with open_parquet(file, pre_buffer=False, buffer_size=2**20) as parquet:
        footer = parquet.metadata
        size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
        rows = min(max(_BATCH_BYTES * footer.num_rows // max(size, 1), 1), _MOST_ROWS_PER_BATCH)
        fields = [field for field in parquet.schema_arrow if columns is None or field.name in columns]
        schema = pa.schema(map(_without_dictionary, fields), {ROWS_PER_BATCH_KEY: str(rows)})
        # Group by group, since Arrow cannot join the nested dictionaries of two.
        batches = (
            batch.cast(schema)
            for group in range(footer.num_row_groups)
            for batch in parquet.iter_batches(rows, [group], schema.names, use_threads=False)
        )
        yield from _rebatched(batches, schema, rows)


def _without_dictionary(field: pa.Field) -> pa.Field:
    """An Arrow file has one dictionary for a column, and Parquet has one for each row group."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_dictionary, kind))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_without_dictionary(kind.value_field))
    return field.with_type(kind)


def _rebatched(batches: Iterable[pa.RecordBatch], schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
    pending = pa.RecordBatch.from_pylist([], schema)
    for batch in batches:
        pending = pa.concat_batches([pending, batch]) if len(pending) else batch
        while len(pending) >= rows:
            yield pending.slice(0, rows)
            pending = pending.slice(rows)
    yield pending
