"""Read users' JSON within stated limits, and say where it is wrong."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from ocr_data.errors import SampleError
from ocr_data.sources.files.text import read_text

MAX_JSON_MARKS = 12_000_000
"""Opening brackets and commas, which decide the memory that a file takes. A middle file has about 2,000 a page."""
MAX_JSON_DEPTH = 200
"""The parser's own limit."""

Shape = TypeVar("Shape")
Items = Annotated[list[Shape], Field(fail_fast=True)]
"""A list whose check stops at its first fault, rather than describing millions."""


def read_json(path: str, encoding: str | None = None) -> Any:
    text = read_text(path, encoding)
    if len(text) > MAX_JSON_MARKS and sum(map(text.count, "[{,")) > MAX_JSON_MARKS:
        raise SampleError(f"{path} is over the limit of {MAX_JSON_MARKS:,} brackets and commas. Split the document.")
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise SampleError(f"{path} is nested over the limit of {MAX_JSON_DEPTH} levels. Replace it.") from None
        raise SampleError(f"{path} is not valid JSON: {error}. Correct it, or produce it again.") from None


def check_shape(shape: TypeAdapter[Shape], value: object, path: str) -> Shape:
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    found = "" if first["type"] == "missing" else f", not {first['input']!r:.80}"
    raise SampleError(f"{path}, at {place.lstrip('.') or 'the top'}: {first['msg']}{found}. Correct that entry.")
