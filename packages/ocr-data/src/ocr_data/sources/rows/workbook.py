"""The sheets of an Excel workbook. A cell gives the text that Excel shows, or is refused."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from ocr_data.errors import DataError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import on_disk
from ocr_data.sources.files.archives import refuse_growth
from ocr_data.sources.rows.row import Row, is_header
from ocr_data.sources.splits import split_of_folder

_MAX_TITLE_ROWS = 20
_LONGEST_PLAIN_NUMBER = 11
"""Excel shows more digits as 1.23E+11, and keeps only 15."""

warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which hold no text


def workbook_rows(file: DataFile) -> Iterator[Row]:
    import openpyxl  # which takes a third of a second

    try:
        with on_disk(file.path) as path:
            _check(path, file)
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook:
                sheets = {sheet: _header(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
                # A sheet of notes may lie beside those of labels.
                listing = [sheet for sheet, (_, names) in sheets.items() if is_header(names)]
                for sheet in listing or [sheet for sheet, (_, names) in sheets.items() if names]:
                    yield from _rows(file, sheet, *sheets[sheet])
    except (zipfile.BadZipFile, OSError, EOFError, LookupError, ValueError, TypeError, SyntaxError) as error:
        raise DataError(f"{file.path} cannot be read as a workbook ({error}). Save it again as .xlsx.") from None


def _check(path: str, file: DataFile) -> None:
    with zipfile.ZipFile(path) as parts:
        packed_bytes = sum(part.compress_size for part in parts.infolist())
        refuse_growth(file.path, packed_bytes, sum(part.file_size for part in parts.infolist()))
        for part in parts.infolist():
            if part.filename.endswith((".xml", ".rels")) and b"<!DOCTYPE" in parts.open(part).read(4096):
                raise DataError(f"{file.path} may use XML entities, which are never loaded. Save it again in Excel.")


def _header(sheet: Any) -> tuple[int, list[str]]:
    """Return the number of the row that names the columns, and their names."""
    sheet.reset_dimensions()  # some tools state a size of one cell
    rows = islice(sheet.iter_rows(values_only=True), _MAX_TITLE_ROWS)
    named = [(number, [str(value or "").strip() for value in row]) for number, row in enumerate(rows, 1)]
    full = [(number, names) for number, names in named if len(list(filter(None, names))) > 1]
    return next((own for own in full if is_header(own[1])), full[0] if full else (0, []))


def _rows(file: DataFile, sheet: Any, header_row: int, names: list[str]) -> Iterator[Row]:
    named = list(filter(None, names))
    if len(set(named)) < len(named):
        raise DataError(f"{file.path}, sheet {sheet.title}: two columns of {named!r:.200} have one name. Rename one.")
    own_split = "split" not in map(str.lower, names) and split_of_folder(sheet.title)
    split = {"split": own_split} if own_split else {}
    for number, cells in enumerate(sheet.iter_rows(min_row=header_row + 1, max_col=len(names)), header_row + 1):
        values = {name: _shown(cell) for name, cell in zip(names, cells, strict=False) if name}
        if any(value != "" for value in values.values()):
            yield Row(file, f"sheet {sheet.title}, row {number}", values | split, has_header=True)


def _shown(cell: Any) -> object:
    """A date, a fraction or an error stays what it is, and so is refused where text is needed."""
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return ValueError(cell.value)
    value = "" if cell.value is None else cell.value
    if isinstance(value, str):
        return unescape(value)
    if type(value) is not int:
        return value
    if re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    is_plain = cell.number_format in ("General", "@") and len(str(value)) <= _LONGEST_PLAIN_NUMBER
    return str(value) if is_plain else float(value)
