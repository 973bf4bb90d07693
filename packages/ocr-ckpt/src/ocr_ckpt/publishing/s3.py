"""Upload to a prefix of an S3 bucket. boto3 finds the endpoint and keys in its usual places."""

import json
from collections.abc import Mapping
from pathlib import Path
from threading import Lock
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ocr_ckpt.hashing import Progress
from ocr_ckpt.layout import MODEL_RECORD
from ocr_ckpt.publishing.leftovers import leftovers
from ocr_ckpt.record import CheckpointRecord
from ocr_schema import StoreError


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
    done, counting = 0, Lock()

    def advance(count: int) -> None:
        nonlocal done
        with counting:
            done += count
            if on_progress:
                on_progress(done, record.size_bytes)

    try:
        prefix = _Prefix(url)
        there = {file.path: prefix.sha256(file.path) for file in record.files}
        differs = any(there[file.path] not in (None, file.sha256) for file in record.files)
        pushed = there.keys() | written.keys()
        # No record lists what another tool, or a push that was cut off, has left.
        stale = (prefix.recorded_files() - pushed) | leftovers(prefix.names(), pushed)
        if (differs or stale) and not overwrite:
            raise StoreError(f"{url} holds another model. Choose another prefix, or pass --overwrite.")
        for name in [MODEL_RECORD, *sorted(stale)] if differs or stale else ():
            prefix.client.delete_object(**prefix.at(name))
        for file in record.files:
            if there[file.path] == file.sha256:
                advance(file.size_bytes)
                continue
            # An ETag is no hash of the content, so ours travels as metadata.
            extra = {"Metadata": {"sha256": file.sha256}}
            prefix.client.upload_file(
                str(folder / file.path), **prefix.at(file.path), ExtraArgs=extra, Callback=advance
            )
        for name, content in written.items():
            prefix.client.put_object(**prefix.at(name), Body=content)
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:  # the last is for a mistyped endpoint
        raise StoreError(
            f"{url}: {error}. Check the bucket, AWS_ENDPOINT_URL, and that your keys may list, read and write "
            "there. Then push again; it resumes."
        ) from None


class _Prefix:
    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, self._prefix = url.removeprefix("s3://").partition("/")
        self.client = boto3.Session().client("s3", config=Config(retries={"mode": "standard"}))

    def at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{name}"}

    def sha256(self, name: str) -> str | None:
        """Return None if there is no such object, and nothing if another tool uploaded it."""
        head = self._head(name)
        return head and next((value for key, value in head["Metadata"].items() if key.lower() == "sha256"), "")

    def names(self) -> list[str]:
        """List the objects of the top folder."""
        listing = self.client.get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}/", Delimiter="/")
        return [one["Key"].removeprefix(f"{self._prefix}/") for page in pages for one in page.get("Contents", [])]

    def recorded_files(self) -> set[str]:
        if self._head(MODEL_RECORD) is None:
            return set()
        try:
            return {
                file["path"] for file in json.load(self.client.get_object(**self.at(MODEL_RECORD))["Body"])["files"]
            }
        except (ValueError, LookupError, TypeError):
            raise StoreError(f"{self._url}/{MODEL_RECORD} is damaged. Delete it, or choose another prefix.") from None

    def _head(self, name: str) -> Any:
        try:
            return self.client.head_object(**self.at(name))
        except ClientError as error:
            if error.response["Error"]["Code"] == "404":
                return None
            raise
