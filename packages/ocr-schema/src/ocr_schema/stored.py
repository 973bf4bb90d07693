"""Files that carry their format version, so that one from a newer release is refused."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from ocr_schema.closed_model import ClosedModel
from ocr_schema.errors import StoreError


class Stored(ClosedModel):
    format_version: int
    """A subclass's default is the version that this release writes."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


_Stored = TypeVar("_Stored", bound=Stored)


def refuse_newer(place: str | Path, version: int, newest: int) -> None:
    if version > newest:
        raise StoreError(
            f"{place} has format version {version}, and this release reads up to {newest}. Upgrade the toolkit."
        )


def read_stored(model: type[_Stored], path: Path, *, remedy: str) -> _Stored:
    try:
        return parse_stored(model, path.read_bytes(), str(path), remedy=remedy)
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None


def parse_stored(model: type[_Stored], content: bytes, place: str, *, remedy: str) -> _Stored:
    """`remedy` is a sentence that says what to do about a damaged file."""
    newest = model.model_fields["format_version"].default
    try:
        values = from_json(content.decode("utf-8-sig"))
        if isinstance(values, dict) and "format_version" not in values:
            raise StoreError(f"{place} has no format version, so another tool wrote it. {remedy}")
        refuse_newer(place, values["format_version"], newest)
        return model.model_validate(values)
    except (ValueError, TypeError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise StoreError(f"{place} is damaged ({cause}). {remedy}") from None
