"""Files that carry their format version, so that one from a newer release is refused."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import SerializerFunctionWrapHandler, ValidationError, model_serializer
from pydantic_core import from_json

from ocr_schema.configs.closed_model import ClosedModel
from ocr_schema.errors import StoreError, refuse_newer

__all__ = ["Stored", "Teacher", "WithTeachers", "parse_stored", "read_stored", "refuse_newer"]


class Stored(ClosedModel):
    format_version: int
    """A subclass's default is the version that this release writes."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


class Teacher(ClosedModel):
    """A model whose responses are a source's labels."""

    model: str
    identity: str | None = None
    """Tells its weights from others of that name."""
    prompts: dict[str, str] = {}
    """By task, and `system`."""
    saw_pdf_text: bool = False


class WithTeachers(ClosedModel):
    teachers: dict[str, tuple[Teacher, ...]] = {}
    """By source. The key is written only if there are any, since the first release would refuse it."""

    @model_serializer(mode="wrap")
    def _without_empty_key(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in serialize(self).items() if value or key != "teachers"}


_Stored = TypeVar("_Stored", bound=Stored)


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
        refuse_newer(place, int(values["format_version"]), newest)
        return model.model_validate(values)
    except (ValueError, TypeError, OverflowError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
        raise StoreError(f"{place} is damaged ({cause}). {remedy}") from None
