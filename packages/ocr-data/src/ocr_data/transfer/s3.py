"""A prefix of an S3 bucket as one end of a copy."""

import base64
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO

from ocr_data.transfer.storage import copy_verified, missing
from ocr_data.views.folders import VIEW_FOLDERS
from ocr_schema.s3 import S3Prefix

# S3 takes no more in one request. Below it, the server checks the whole file against our hash.
_MAX_PUT_BYTES = 5 * 10**9


class Bucket(S3Prefix):
    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self.explained(name):
            try:
                response = self.client.get_object(**self.at(name))
            except self.client.exceptions.NoSuchKey:
                raise missing(self.describe(name)) from None
            with closing(response["Body"]) as body:
                yield body

    def write(self, name: str, content: IO[bytes], sha256: str) -> None:
        with self.explained(name), SpooledTemporaryFile(2**24) as body:
            copy_verified(content, body, sha256, f"The source of {self.describe(name)}")
            size_bytes, metadata = body.tell(), {"sha256": sha256}
            body.seek(0)
            if size_bytes > _MAX_PUT_BYTES:
                self.client.upload_fileobj(body, **self.at(name), ExtraArgs={"Metadata": metadata})
            else:
                checksum = base64.b64encode(bytes.fromhex(sha256)).decode()
                self.client.put_object(**self.at(name), Body=body, Metadata=metadata, ChecksumSHA256=checksum)

    def parts(self) -> list[str]:
        return [name for folder in VIEW_FOLDERS for name in self.names(f"{folder}/part-")]

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()  # S3 has no lock that dies with its holder
