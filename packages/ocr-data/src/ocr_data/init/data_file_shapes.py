"""Tell which adapter reads a file of many rows, from its first ones."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

from ocr_data.errors import DataError
from ocr_data.init.inventory import IMAGE_EXTENSIONS, is_image
from ocr_data.sources.adapters.chat import is_chat
from ocr_data.sources.adapters.label_studio import is_label_studio
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.access import suffix_of
from ocr_data.sources.files.text import read_start
from ocr_data.sources.rows import read_rows
from ocr_data.sources.rows.json_stream import json_sections
from ocr_data.sources.rows.row import Row, is_header

_EXTENSIONS = "|".join(map(re.escape, IMAGE_EXTENSIONS))
_IMAGE_FIRST = re.compile(rf"[^\t]{{1,400}}?(?:{_EXTENSIONS})[\t ,]", re.IGNORECASE)
_IMAGE_NAME = re.compile(rf"(?<![^/\\\"',;\t\n])([^/\\\"',;\t\n]{{1,255}}?)(?:{_EXTENSIONS})\b", re.IGNORECASE)
_PADDLE_LINE = re.compile(r'[^\t\n]+\t\[(?:\]|\s*\{[^\n]*?"points")')


def may_be_list(path: str) -> bool:
    """Tell whether a .txt file lists images, rather than being the transcript of one."""
    if suffix_of(path) != ".txt" or not (lines := read_start(path).splitlines()):
        return False
    return bool(_IMAGE_FIRST.match(lines[0])) or lines[0].startswith('{"filename"') or is_header(lines[0].split("\t"))


def named_stems(path: str) -> set[str]:
    """Return the stems of the images that a file names near its start."""
    return {normalize("NFC", stem) for stem in _IMAGE_NAME.findall(unquote(read_start(path, 2**16)))}


def adapter_of(file: DataFile, settings: Mapping[str, Any]) -> str:
    if suffix_of(file.path) == ".json":
        with suppress(DataError):
            for section, row in islice(json_sections(file), 50):
                if section in ("images", "annotations", "categories") and "id" in row.values:
                    return "coco"
    if suffix_of(file.path) == ".txt" and _PADDLE_LINE.match(read_start(file.path)):
        return "paddleocr"
    rows = list(islice(read_rows(file, quoted=settings.get("quoted", True)), 5))
    if not (sound := next((row for row in rows if not row.fault), None)):
        raise DataError(f"{file.path}, {rows[0].place}: {rows[0].fault}" if rows else f"{file.path} has no rows.")
    return _adapter_of_row(sound, settings.get("columns", {}))


def _adapter_of_row(row: Row, columns: Mapping[str, str]) -> str:
    match row.values:
        case {"layout_dets": _, "page_info": {"image_path": _}}:
            return "omnidocbench"
        case {"html": {"structure": _, "cells": _}}:
            return "pubtabnet"
        case {"pdf": _, "page": _, "type": _}:
            return "olmocr-bench"
        case {"html_with_text": _}:
            return "pubtable"
        case {"record_id": _, "image_path": _, "label_empty": _}:
            return "unirec"
    if is_label_studio(row.values):
        return "label-studio"
    if is_chat(row.values) and not columns:
        return "hybrid_message"
    if row.column("answers") and row.column("question"):
        return "teacher-answers"
    if not row.column("image", columns.get("image")):
        raise DataError(
            f"{row.file.path} has no image column among {list(row.values)!r:.200}. Call it `image`, or name it with "
            "`columns: {image: NAME}`."
        )
    if suffix_of(row.file.path) == ".txt" and not (row.has_header or is_image(str(row.get("image")))):
        raise DataError(f"{row.file.path} is not a list of images with their labels.")
    row.column("label", columns.get("label"), required=True)
    return "pairs"
