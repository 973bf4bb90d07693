"""CSV, TSV, and lists of `name label` lines. Every value is text: 007, NA and null stay as they are."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Literal

from ocr_data.errors import DataError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.text import MAX_ROW_CHARACTERS, lines_of, open_text
from ocr_data.sources.rows.row import Row

_DELIMITERS = "\t,;|"
_EXTENSION = r"\.(?:jpe?g|png|webp|tiff?|bmp|gif|jp2|ppm|pdf)"
_IMAGE_NAME = rf"[^\t]*?{_EXTENSION}"
_NAME_FIRST = re.compile(rf'"?{_IMAGE_NAME}"? *([{_DELIMITERS}])', re.IGNORECASE)
_LISTED = re.compile(rf"([^\t]+)\t(.*)|({_IMAGE_NAME})(?: (.*))?", re.IGNORECASE)
_MLT_SCRIPT = re.compile("(?:Arabic|Latin|English|Chinese|Japanese|Korean|Bangla|Hindi|Symbols|Mixed|None),")
_ICDAR_WORD = re.compile(rf"([^\t ,]*{_EXTENSION}),([^\t]*)", re.IGNORECASE)
_MJSYNTH = re.compile(r"(?:^|/)\d+_[^_/]+_(\d+)\.jpg \1$")
_EXCEL_HINT = re.compile(r"sep=(.)\s*")
_QUOTING = 'Put a value that holds a separator or a " in quotes, and double each " in it'


def csv_rows(file: DataFile, *, quoted: bool) -> Iterator[Row]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with open_text(file.path, file.encoding, newline="") as text:
        lines = lines_of(text)
        start = list(islice(lines, 20))
        if start and (hint := _EXCEL_HINT.fullmatch(start[0])):
            delimiter, start[0] = hint[1], "\n"
        else:
            delimiter = _delimiter(next((line for line in start if line.strip()), ""))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted and _may_quote(file, delimiter) else csv.QUOTE_NONE
        reader = csv.reader(
            chain(start, lines), delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True
        )
        header, number = None, 1
        row_start = re.compile(rf"[\r\n]\S{{1,255}}?{_EXTENSION}{re.escape(delimiter)}", re.IGNORECASE)
        try:
            for cells in reader:
                # Two stray quotation marks make valid CSV, in which one label holds all the rows between them.
                if reader.line_num > number and any(map(row_start.search, cells)):
                    raise csv.Error(f"its value runs on to line {reader.line_num}, over what look like other rows")
                if any(map(str.strip, cells)):
                    if header is None and not _NAME_FIRST.match(f"{cells[0]},"):
                        header = _header(cells, f"{file.path}, line {number}")
                    else:
                        header = header or ["image", "text"]
                        yield _row(file, f"line {number}", header, cells)
                number = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{file.path}, line {number}: a quotation mark is not closed, or has text after it ({error}). "
                f"{_QUOTING}; or set `quoted: false` if the file never quotes."
            ) from None


def _may_quote(file: DataFile, delimiter: str) -> bool:
    """A file with a bare 5" in it does not quote, unless another value shows that it does. Its "Hello" is text."""
    has_bare_mark = False
    with open_text(file.path, file.encoding) as text:
        for line in (line for line in lines_of(text) if '"' in line):
            cells = [cell.strip() for cell in line.split(delimiter)]
            for at, cell in enumerate(cells):
                is_open = cell.startswith('"') and cell.count('"') % 2 == 1
                is_wrapped = cell.startswith('"') and cell.endswith('"')
                if is_open or (is_wrapped and ('""' in cell or at == 0 or _NAME_FIRST.match(f"{cell},"))):
                    return True
                has_bare_mark |= '"' in cell and not cell.startswith('"')
    return not has_bare_mark


def _delimiter(first_line: str) -> str:
    named = _NAME_FIRST.match(first_line)
    return named[1] if named else max(_DELIMITERS, key=first_line.count)


def _header(cells: list[str], origin: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    named = list(filter(None, names))
    if len(named) < 2:
        raise DataError(
            f"{origin}: {named[0][:80]!r} is not a row of column names. Start the file with one, such as image,text."
        )
    if len(set(named)) < len(named):
        raise DataError(f"{origin}: two columns of {named!r:.200} have the same name. Rename one.")
    return names


def _row(file: DataFile, place: str, header: list[str], cells: list[str]) -> Row:
    # pandas leaves its first column without a name. A value under any other such column has slipped there.
    if len(cells) != len(header) or any(cell and not name for name, cell in zip(header[1:], cells[1:], strict=True)):
        return Row(file, place, {}, f"there are {len(cells)} values for the columns {header!r:.200}. {_QUOTING}.")
    return Row(file, place, dict(zip(header, cells, strict=True)), has_header=True)


def have_scripts(texts: Iterable[str]) -> bool:
    """ICDAR's multilingual sets write a script's name before every text."""
    return all(map(_MLT_SCRIPT.match, texts))


def icdar_text(written: str, *, has_script: bool) -> str:
    """ICDAR puts a text in quotes after a space, with a backslash before each quote in it."""
    if has_script and (script := _MLT_SCRIPT.match(written)):
        return written[script.end() :]
    quoted = re.fullmatch(r'\s+"(.*)"\s*', written)
    return re.sub(r'\\(["\\])', r"\1", quoted[1]) if quoted else written


def listed_rows(file: DataFile) -> Iterator[Row]:
    with open_text(file.path, file.encoding) as text:
        lines = lines_of(text)
        start = list(islice(lines, 50))
        has_script = have_scripts(line.partition(",")[2] for line in start if line.strip())
        for number, line in enumerate(chain(start, lines), 1):
            line = line.lstrip("\ufeff").rstrip("\n")
            if line.strip():
                yield _listed_row(file, f"line {number}", line, has_script=has_script)


def _listed_row(file: DataFile, place: str, line: str, *, has_script: bool) -> Row:
    if word := _ICDAR_WORD.fullmatch(line):
        return Row(file, place, {"image": word[1], "text": icdar_text(word[2], has_script=has_script)})
    if _MJSYNTH.search(line):
        raise DataError(f"{file.path}, {place}: the label is an index into a lexicon. Write out the word.")
    if found := _LISTED.fullmatch(line):
        label = found[2] or found[4] or ""
        if "\t" not in label.strip():
            return Row(file, place, {"image": found[1] or found[3], "text": label})
    return Row(file, place, {}, "expected an image's name, one tab or space, and its label.")
