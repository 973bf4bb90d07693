"""Upload to a prefix of an S3 bucket."""

import json
from collections.abc import Mapping
from pathlib import Path

from ocr_ckpt.hashing import Progress, byte_counter
from ocr_ckpt.layout import MODEL_RECORD
from ocr_ckpt.publishing.leftovers import leftovers
from ocr_ckpt.record import CheckpointRecord
from ocr_schema import StoreError
from ocr_schema.s3 import S3Prefix


def upload_to_s3(
    folder: Path,
    record: CheckpointRecord,
    written: Mapping[str, bytes],
    url: str,
    *,
    overwrite: bool,
    on_progress: Progress | None,
) -> None:
    """Upload the record last, so that a prefix that has one is whole."""
    advance = byte_counter(on_progress, record.size_bytes)
    prefix = S3Prefix(url)
    with prefix.explained(""):
        there = {file.path: prefix.sha256(file.path) for file in record.files}
        differs = any(there[file.path] not in (None, file.sha256) for file in record.files)
        pushed = there.keys() | written.keys()
        # No record lists what another tool, or a push that was cut off, has left.
        stale = (_recorded_files(prefix) - pushed) | leftovers(prefix.names(), pushed)
        if (differs or stale) and not overwrite:
            raise StoreError(f"{url} holds another model. Choose another prefix, or pass --overwrite.")
        for name in [MODEL_RECORD, *sorted(stale)] if differs or stale else ():
            prefix.remove(name)
        for file in record.files:
            if there[file.path] == file.sha256:
                advance(file.size_bytes)
                continue
            extra = {"Metadata": {"sha256": file.sha256}}
            prefix.client.upload_file(
                str(folder / file.path), **prefix.at(file.path), ExtraArgs=extra, Callback=advance
            )
        for name, content in written.items():
            prefix.client.put_object(**prefix.at(name), Body=content)


def _recorded_files(prefix: S3Prefix) -> set[str]:
    if prefix.sha256(MODEL_RECORD) is None:
        return set()
    try:
        record = json.load(prefix.client.get_object(**prefix.at(MODEL_RECORD))["Body"])
        return {file["path"] for file in record["files"]}
    except (ValueError, LookupError, TypeError):
        raise StoreError(f"{prefix.describe(MODEL_RECORD)} is damaged. Delete it, or choose another prefix.") from None
