"""Stream the rows of a JSON, JSONL, CSV, text, Excel, Parquet or LMDB file."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ocr_data.errors import DataError, SampleError, reason_of
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.example import Entry
from ocr_data.sources.files.access import suffix_of
from ocr_data.sources.files.text import read_start
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.rows.delimited import csv_rows, listed_rows
from ocr_data.sources.rows.json_stream import json_rows
from ocr_data.sources.rows.lmdb import lmdb_rows
from ocr_data.sources.rows.parquet import parquet_rows
from ocr_data.sources.rows.row import Row, is_header
from ocr_data.sources.rows.workbook import workbook_rows
from ocr_schema.configs import DatasetConfig

SUFFIXES = (".parquet", ".mdb", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".txt")
"""The most exact format first."""


def read_rows(file: DataFile, *, quoted: bool = True) -> Iterator[Row]:
    match suffix_of(file.path):
        case ".parquet":
            return parquet_rows(file)
        case ".mdb":
            return lmdb_rows(file)
        case ".jsonl" | ".ndjson" | ".json":
            return json_rows(file)
        case ".csv" | ".tsv":
            return csv_rows(file, quoted=quoted)
        case ".xlsx":
            return workbook_rows(file)
        case ".txt":
            first_line = read_start(file.path).partition("\n")[0]
            if first_line.startswith('{"'):
                return json_rows(file)
            # Excel saves a sheet as "Unicode Text" with its header.
            return csv_rows(file, quoted=quoted) if is_header(first_line.split("\t")) else listed_rows(file)
    raise DataError(f"{file.path} is not a data file. Save it as one of: {', '.join(SUFFIXES)}.")


def each_row(
    config: DatasetConfig, default: str, convert: Callable[[ImageFinder, Row], Entry], *, quoted: bool = True
) -> Iterator[Entry]:
    """Convert the rows of the config's files or, where it names none, of those that match `default`."""
    for file in data_files(config, default):
        yield from convert_rows(read_rows(file, quoted=quoted), partial(convert, ImageFinder(config, file)))


def convert_rows(rows: Iterable[Row], convert: Callable[[Row], Entry]) -> Iterator[Entry]:
    """A bad row becomes an entry that says so, and the rest are still read."""
    for row in rows:
        try:
            if row.fault:
                raise SampleError(row.fault)
            yield convert(row)
        except SampleError as error:
            yield row.dropped(reason_of(error), error)
