"""Hash a complete checkpoint, write its record, and link it to its parent."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ocr_ckpt.catalog import RecordedCheckpoint, record_of
from ocr_ckpt.hashing import Progress, fingerprint_of, hash_files
from ocr_ckpt.layout import Checkpoint, files_in
from ocr_ckpt.record import CheckpointRecord, Link, Provenance, record_path_for, update_record, write_stored
from ocr_schema import StoreError

_logger = logging.getLogger(__name__)


def write_record(
    checkpoint: Checkpoint,
    provenance: Provenance,
    *,
    parent_homes: Iterable[Path],
    on_progress: Progress | None = None,
    **fields: Any,
) -> RecordedCheckpoint:
    """Record the checkpoint. If its record already describes these very files, that record stays."""
    try:
        before = _stamps(checkpoint)
        files = hash_files(checkpoint.folder, before, on_progress)
        if _stamps(checkpoint) != before:
            raise StoreError(f"{checkpoint.folder} changed while it was read. Wait for the save to end.")
    except OSError as error:
        raise StoreError(
            f"Cannot read {error.filename or checkpoint.folder}: {error.strerror}. If it is a broken link, remove it."
        ) from None
    path = record_path_for(checkpoint.folder)
    earlier = CheckpointRecord.read(path) if path.exists() else None
    if earlier and earlier.files == files:
        return RecordedCheckpoint(earlier, path)
    record = CheckpointRecord(
        **{name: getattr(provenance, name) for name in Provenance.model_fields},
        kind="export" if checkpoint.layout == "huggingface" else "step",
        layout=checkpoint.layout,
        files=files,
        fingerprint=fingerprint_of(files),
        saved_at=datetime.fromtimestamp(max(modified for _, modified in before.values()), UTC),
        relatives=tuple(Link.between(path, home) for home in parent_homes),
        **fields,
    )
    write_stored(record, path)
    return RecordedCheckpoint(record, path)


def parent_at(model: str | Path | None) -> RecordedCheckpoint | None:
    """Return the record of the folder that training starts from, if it has one that is still true."""
    parent = record_of(Path(model)) if model else None
    if parent and parent.state != "present":
        _logger.warning("%s differs from its record, so its ancestry is not carried on.", parent.folder)
        return None
    return parent


def link_child(parent: RecordedCheckpoint, child_home: Path) -> None:
    """Leave the child's address with the parent, so that `prune` and `resolve` find it from there."""
    link = Link.between(parent.path, child_home)
    with suppress(StoreError, OSError):  # the parent may be someone else's
        update_record(parent.path, lambda record: {"relatives": tuple(dict.fromkeys([*record.relatives, link]))})


def _stamps(checkpoint: Checkpoint) -> dict[str, tuple[int, float]]:
    stats = {file.relative_to(checkpoint.folder).as_posix(): file.stat() for file in files_in(checkpoint.folder)}
    return {name: (stat.st_size, stat.st_mtime) for name, stat in stats.items()}
