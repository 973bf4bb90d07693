"""An LMDB of text recognition, with the keys `num-samples`, `image-000000001` and `label-000000001`."""

import os
from collections.abc import Iterator
from itertools import takewhile

import lmdb

from ocr_data.errors import DataError, SampleError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import on_disk
from ocr_data.sources.rows.json_stream import decode_json
from ocr_data.sources.rows.row import Row


def lmdb_rows(file: DataFile) -> Iterator[Row]:
    try:
        with on_disk(file.path) as path, lmdb.open(path, subdir=False, readonly=True, lock=False) as database:
            # It is mapped into memory, where reading past its end would kill the process.
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > os.path.getsize(path):
                raise lmdb.Error("it is cut off")
            with database.begin() as records:
                cursor = records.cursor()
                if not cursor.set_range(b"label-") or not cursor.key().startswith(b"label-"):
                    raise DataError(f"{file.path} has no keys such as label-000000001. Save its rows as JSONL.")
                count = 0
                for key, label in takewhile(lambda record: record[0].startswith(b"label-"), cursor):
                    count += 1
                    yield _row(file, key, records.get(b"image-" + key.removeprefix(b"label-")), label)
                stated = records.get(b"num-samples", b"")
                if stated.isdigit() and int(stated) > count:
                    fault = f"it says {int(stated):,}, but there are {count:,} labels. Write it again."
                    yield Row(file, "num-samples", {}, fault)
    except lmdb.Error as error:
        raise DataError(f"{file.path} cannot be read as LMDB: {error}. Copy or download it again.") from None


def _row(file: DataFile, key: bytes, image: bytes | None, label: bytes) -> Row:
    place = key.decode(errors="backslashreplace")
    try:
        text = label.decode(file.encoding or "utf-8")
        # MMOCR can store labels alone, each with the name of its image.
        values = decode_json(text) if image is None and text.startswith("{") else {"image": image, "text": text}
    except UnicodeDecodeError:
        return Row(file, place, {}, f"the label is not {file.encoding or 'UTF-8'} text. State its `encoding`.")
    except SampleError as error:
        return Row(file, place, {}, str(error))
    return Row(file, place, values)
