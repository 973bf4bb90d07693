"""A prefix of an S3 bucket as one end of a copy. boto3 finds the endpoint and keys in its usual places."""

import base64
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ocr_data.transfer.storage import copy_verified
from ocr_data.views.folders import VIEW_FOLDERS
from ocr_schema import StoreError

# S3 takes no more in one request. Below it, the server checks the whole file against our hash.
_MAX_PUT_BYTES = 5 * 10**9


class Bucket:
    def __init__(self, url: str, connections: int) -> None:
        self._url = url.rstrip("/")
        self._bucket, _, prefix = self._url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with self._explained("", ValueError):  # for a mistyped endpoint
            config = Config(max_pool_connections=connections, retries={"mode": "standard"})
            self._client = boto3.client("s3", config=config)

    def describe(self, name: str) -> str:
        return f"{self._url}/{name}"

    def sha256(self, name: str) -> str | None:
        with self._explained(name):
            try:
                metadata = self._client.head_object(Bucket=self._bucket, Key=self._prefix + name)["Metadata"]
            except ClientError as error:
                if error.response["Error"]["Code"] == "404":
                    return None
                raise
        # An ETag is no hash of the content, so ours travels as metadata. Another tool's upload has none.
        return next((str(value) for key, value in metadata.items() if key.lower() == "sha256"), "")

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self._explained(name):
            response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            with closing(response["Body"]) as body:
                yield body

    def write(self, name: str, content: IO[bytes], sha256: str) -> None:
        with self._explained(name), SpooledTemporaryFile(2**24) as body:
            copy_verified(content, body, sha256, f"The source of {self.describe(name)}")
            size_bytes, key, metadata = body.tell(), self._prefix + name, {"sha256": sha256}
            body.seek(0)
            if size_bytes > _MAX_PUT_BYTES:
                self._client.upload_fileobj(body, self._bucket, key, ExtraArgs={"Metadata": metadata})
            else:
                checksum = base64.b64encode(bytes.fromhex(sha256)).decode()
                self._client.put_object(
                    Bucket=self._bucket, Key=key, Body=body, Metadata=metadata, ChecksumSHA256=checksum
                )

    def remove(self, name: str) -> None:
        with self._explained(name):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def parts(self) -> list[str]:
        with self._explained(""):
            listing = self._client.get_paginator("list_objects_v2")
            return [
                entry["Key"].removeprefix(self._prefix)
                for folder in VIEW_FOLDERS
                for page in listing.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/part-")
                for entry in page.get("Contents", [])
            ]

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()  # S3 has no lock that dies with its holder

    @contextmanager
    def _explained(self, name: str, *also: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, *also) as error:
            raise StoreError(
                f"{self.describe(name)}: {error}. Check the bucket, AWS_ENDPOINT_URL, and that your keys may list "
                "and read there, and write for an upload. Then run the command again; it resumes."
            ) from None
