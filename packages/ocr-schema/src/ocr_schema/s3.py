"""A prefix of an S3 bucket. It needs boto3, which finds the endpoint and keys in its usual places."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ocr_schema.errors import StoreError

__all__ = ["S3Prefix"]


class S3Prefix:
    """The objects under `s3://BUCKET/PREFIX`, by their names from there."""

    def __init__(self, url: str, connections: int = 10) -> None:
        import boto3
        from botocore.config import Config

        self._url = url.rstrip("/")
        self._bucket, _, prefix = self._url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with self.explained("", ValueError):  # for a mistyped endpoint
            config = Config(max_pool_connections=connections, retries={"mode": "standard"})
            self.client: Any = boto3.Session().client("s3", config=config)

    def describe(self, name: str) -> str:
        return f"{self._url}/{name}"

    def at(self, name: str) -> dict[str, str]:
        """Return the arguments by which the client knows an object."""
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def sha256(self, name: str) -> str | None:
        """Return None if there is no such object, and an empty text if another tool uploaded it."""
        with self.explained(name):
            try:
                metadata = self.client.head_object(**self.at(name))["Metadata"]
            except self.client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] == "404":
                    return None
                raise
        # An ETag is no hash of the content, so ours travels as metadata.
        return next((str(value) for key, value in metadata.items() if key.lower() == "sha256"), "")

    def names(self, start: str = "") -> list[str]:
        """List the objects whose names begin with `start` and have no further slash."""
        with self.explained(""):
            listing = self.client.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=self._bucket, Prefix=self._prefix + start, Delimiter="/")
            return [one["Key"].removeprefix(self._prefix) for page in pages for one in page.get("Contents", [])]

    def remove(self, name: str) -> None:
        with self.explained(name):
            self.client.delete_object(**self.at(name))

    @contextmanager
    def explained(self, name: str, *also: type[Exception]) -> Iterator[None]:
        """Turn the client's errors into a `StoreError` that says what to check."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, *also) as error:
            raise StoreError(
                f"{self.describe(name)}: {error}. Check the bucket, AWS_ENDPOINT_URL, and that your keys may list "
                "and read there, and write for an upload. Then run the command again; it resumes."
            ) from None
