"""JSON lines, and JSON lists too long to hold. ijson would refuse a whole file for one NaN, which Python writes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from ocr_data.errors import DataError, SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.text import MAX_ROW_CHARACTERS, lines_of, open_text
from ocr_data.sources.rows.row import Row

_CHUNK = 2**20
_LONGEST_NUMBER = 64
_MARK = re.compile(r"\S")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated!r} is there twice")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def json_rows(file: DataFile) -> Iterator[Row]:
    """Go by the content, since lists are saved as .jsonl and lines as .json."""
    with open_text(file.path, file.encoding) as text:
        stream = _Stream(text)
        if stream.next_mark() == "[":
            yield from (_row(file, f"item {number}", item) for number, item in enumerate(stream.items(), 1))
            stream.expect_end()
            return
    with open_text(file.path, file.encoding) as text:
        for number, line in enumerate(lines_of(text), 1):
            if not (line := line.lstrip("\ufeff").strip()):  # joined files keep their marks
                continue
            if line == "{":
                raise DataError(
                    f"{file.path}, line {number}: an object runs over several lines. Write one object on each line, "
                    "or one list of objects with nothing before its `[`."
                )
            try:
                yield _row(file, f"line {number}", decode_json(line))
            except SampleError as error:
                yield Row(file, f"line {number}", {}, str(error))


def json_sections(file: DataFile) -> Iterator[tuple[str, Row]]:
    """Yield the items of each list in a file that is one object, with the list's key."""
    with open_text(file.path, file.encoding) as text:
        stream = _Stream(text)
        for _ in stream.members("{", "}"):
            key = str(stream.value())
            stream.expect(":")
            if stream.next_mark() == "[":
                for number, item in enumerate(stream.items()):
                    yield key, _row(file, f"{key}[{number}]", item)
            else:
                stream.value()
        stream.expect_end()


def decode_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise SampleError(f"this is not valid JSON: {_cause(error)}. Correct the line.") from None


def _row(file: DataFile, place: str, value: object) -> Row:
    if isinstance(value, dict):
        return Row(file, place, value)
    return Row(file, place, {}, "this is not a JSON object. Write each row as {...}, with named values.")


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at {error.doc[error.pos : error.pos + 20]!r}"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


class _Stream:
    """A window on a file, from which the standard parser takes one value at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._lines_before = file, "", 0, 0

    def next_mark(self) -> str:
        while not (mark := _MARK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = mark.start()
        return mark[0]

    def expect(self, marks: str) -> str:
        if not (mark := self.next_mark()) or mark not in marks:
            raise self._error(f"expected {' or '.join(marks)}, not {repr(mark) if mark else 'the end'}", self._at)
        self._at += 1
        return mark

    def expect_end(self) -> None:
        if self.next_mark():
            raise self._error("more follows the end of the first value", self._at)

    def members(self, opening: str, closing: str) -> Iterator[None]:
        self.expect(opening)
        if self.next_mark() == closing:
            self._at += 1
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.members("[", "]"))

    def value(self) -> Any:
        self.next_mark()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_NUMBER > len(self._text)
                if not (may_be_cut and self._read_more()):
                    raise self._error(_cause(error), error.pos) from None
            except (ValueError, RecursionError) as error:
                raise self._error(_cause(error), self._at) from None
            else:
                if end + _LONGEST_NUMBER < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        if (pending := len(self._text) - self._at) >= MAX_ROW_CHARACTERS:
            raise self._error(f"one item is over the limit of {MAX_ROW_CHARACTERS:,} characters", self._at)
        if more := self._file.read(max(_CHUNK, pending)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _error(self, cause: str, position: int) -> DataError:
        line = self._lines_before + self._text.count("\n", 0, position) + 1
        return DataError(f"{self._file.name}, line {line}: this JSON cannot be read: {cause}. Correct the file.")
