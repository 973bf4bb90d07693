"""Tell which adapter reads a folder or a file, from the shape of what is in it."""

import os
import shlex
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ocr_data.errors import DataError
from ocr_data.sources.adapters.chat import TURN_KEYS
from ocr_data.sources.adapters.side_by_side import PAGE_OF_PDF
from ocr_data.sources.data_files import DataFile, data_files
from ocr_data.sources.mineru.file_names import Role, parse_file_name
from ocr_data.sources.rows import SUFFIXES, read_rows
from ocr_data.sources.rows.json_stream import json_sections
from ocr_data.sources.rows.row import Row
from ocr_schema.configs.source import PairsConfig
from ocr_schema.folders import list_folder
from ocr_schema.parsed import SUFFIX, WORK

_MAX_FOLDERS, _MAX_DEPTH = 400, 4
_MAX_DATA_FILES, _MAX_NAMED_FILES = 200, 20
_IMAGE_EXTENSIONS = PairsConfig.model_fields["image_extensions"].default
_LABEL_EXTENSIONS = (".gt.txt", ".md", ".txt", ".mmd", ".tex", ".html")


@dataclass
class Guess:
    keys: dict[str, Any]
    """The source config's keys, with paths as `Path`."""
    notes: list[str] = field(default_factory=list)


def recognise(location: str) -> Guess:
    if location.startswith("hf://"):
        first = data_files(PairsConfig(dataset_name="Hub", data_file=(location,)), "")[0]
        return Guess({"adapter": _adapter_of(first), "data_file": location})
    path = Path(os.path.normpath(Path(location).expanduser().absolute()))
    if path.name.lower().endswith(_IMAGE_EXTENSIONS) and path.is_file():
        raise DataError(f"{path} holds no labels. Give the folder that holds them too. {_labelling(path)}")
    if path.name.endswith(SUFFIX):
        raise DataError(f"{path} is one record of `ocr-train parse`. Give the folder that was its --output.")
    if path.is_file():
        return _with_files(_adapter_of(DataFile(str(path), path.name)), path.parent, [path.name])
    if not path.is_dir():
        raise DataError(f"There is no {path}. Give a dataset's folder, or its file of labels.")
    tree, causes = dict(_walk(path)), list[str]()
    if guess := _parsed(path, tree) or _mineru(path, tree) or _listed(path, tree, causes) or _side_by_side(path, tree):
        return guess
    kinds = Counter(Path(name).suffix.lower() or "other" for names in tree.values() for name in names)
    found = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.most_common(6)) or "no"
    raise DataError(
        f"No adapter fits {path}, which holds {found} files. {' '.join(causes[:1])}\n"
        "Put a .md or .txt file of the same name beside each image, or list them in a CSV file with the columns "
        "image and text. docs/sources.md has the other formats, and how to add an adapter."
        + f"\n{_labelling(path)}"
        * any(suffix in _IMAGE_EXTENSIONS for suffix in kinds)
    )


def _labelling(pages: Path) -> str:
    return (
        "If there are no labels yet, have a model write them, and then give `--from labels`:\n"
        f"  ocr-train parse {shlex.quote(str(pages))} --model-path MODEL --profile PROFILE --output labels"
    )


def _parsed(root: Path, tree: dict[Path, list[str]]) -> Guess | None:
    """Each output of `parse` is a teacher. A copy may have lost the hidden folder that marks one."""
    if outputs := [root / folder for folder in tree if (root / folder / WORK).is_dir()]:
        return Guess({"adapter": "parse", "teachers": [root] if root in outputs else outputs})
    if any(name.endswith(SUFFIX) for names in tree.values() for name in names):
        return Guess({"adapter": "parse", "teachers": [root]})
    return None


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield the files of the topmost folders, by relative path."""
    waiting = deque([Path()])
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            return
        folders, files = list_folder(root / (folder := waiting.popleft()))
        yield folder, sorted(files)
        if len(folder.parts) < _MAX_DEPTH:
            # A few of each folder's own, so that one of many samples is seen to its depth.
            chosen = [name for name in sorted(folders)[:40] if not (root / folder / name / ".work").is_dir()]
            waiting += [folder / name for name in chosen]


def _mineru(root: Path, tree: dict[Path, list[str]]) -> Guess | None:
    for folder, names in tree.items():
        if parsed := next(
            (found for found in map(parse_file_name, names) if found and found.role != Role.UNNAMED), None
        ):
            # A sample is <stem>/<method>/, a folder with fixed names, or loose files.
            depth = 1 if parsed.stem in ("", folder.name) else 2 if parsed.stem == folder.parent.name else 0
            keys: dict[str, Any] = {"adapter": "mineru", "mineru_root": root.joinpath(*folder.parts[: -depth or None])}
            for other, files in tree.items():
                if parsed.stem and other != folder and any(_image_stem(name) == parsed.stem for name in files):
                    keys.setdefault("source_image_root", root / other)
            return Guess(keys)
    return None


def _listed(root: Path, tree: dict[Path, list[str]], causes: list[str]) -> Guess | None:
    """Take the files of the most exact format, since a dataset often lists its labels in two."""
    found: dict[tuple[str, str], list[str]] = {}
    transcripts = {f"{_image_stem(name)}.txt" for names in tree.values() for name in names}
    for suffix in SUFFIXES:
        names = [
            str(folder / name) for folder, files in tree.items() for name in files if name.lower().endswith(suffix)
        ]
        for name in islice((name for name in names if Path(name).name not in transcripts), _MAX_DATA_FILES):
            try:
                found.setdefault((suffix, _adapter_of(DataFile(str(root / name), name))), []).append(name)
            except DataError as error:
                causes += [str(error)] * (suffix != ".txt")
    if not found:
        return None
    ((suffix, adapter), names), *others = found.items()
    guess = _with_files(adapter, root, names if len(names) < _MAX_NAMED_FILES else [_pattern_for(names, suffix)])
    guess.notes += [
        f"{files[0]} is not read. To use it, add it to data_file or name it in --from." for _, files in others
    ]
    return guess


def _pattern_for(names: list[str], suffix: str) -> str:
    file_names = {Path(name).name for name in names}
    return f"**/{file_names.pop()}" if len(file_names) == 1 else f"**/*{suffix}"


def _with_files(adapter: str, root: Path, names: list[str]) -> Guess:
    # Without the dot, a config would look for these under the data root.
    names = [f"./{name}" if name.startswith(("sources/", "views/", "canonical")) else name for name in names]
    return Guess({"adapter": adapter, "source_path": root, "data_file": names[0] if len(names) == 1 else names})


def _adapter_of(file: DataFile) -> str:
    if file.path.lower().endswith(".json"):
        with suppress(DataError):
            for section, row in islice(json_sections(file), 50):
                if section in ("images", "annotations", "categories") and "id" in row.values:
                    return "coco"
    rows = list(islice(read_rows(file), 5))
    if not (sound := next((row for row in rows if not row.fault), None)):
        raise DataError(f"{file.path}, {rows[0].place}: {rows[0].fault}" if rows else f"{file.path} has no rows.")
    return _adapter_of_row(sound)


def _adapter_of_row(row: Row) -> str:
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
    if any(isinstance(row.values.get(key), list) for key in (*TURN_KEYS, "chosen")):
        return "hybrid_message"
    if row.column("answers") and row.column("question"):
        return "teacher-answers"
    if not row.column("image"):
        raise DataError(
            f"{row.file.path} has no image column among {list(row.values)!r:.200}. Call it `image`, or write a "
            "source config that names it under `columns`."
        )
    if row.file.path.lower().endswith(".txt") and not _image_stem(row.values["image"]):
        raise DataError(f"{row.file.path} is not a list of images with their labels.")
    row.column("label", required=True)
    return "pairs"


def _image_stem(name: str) -> str | None:
    return name.rpartition(".")[0] if name.lower().endswith(_IMAGE_EXTENSIONS) else None


def _side_by_side(root: Path, tree: dict[Path, list[str]]) -> Guess | None:
    """Find labels beside their images, or in a twin tree such as labels/ and images/."""
    images: dict[str, list[Path]] = {}
    for folder, names in tree.items():
        for stem in filter(None, map(_image_stem, names)):
            images.setdefault(stem, []).append(folder)
    pdfs = {name[:-4] for names in tree.values() for name in names if name.lower().endswith(".pdf")}
    matches = Counter[tuple[Path, Path, str]]()
    for folder, names in tree.items():
        for name in names:
            extension = next(filter(name.lower().endswith, _LABEL_EXTENSIONS), None)
            stem = name[: -len(extension)] if extension else ""
            if stem not in images and (page := PAGE_OF_PDF.fullmatch(stem)) and page[1] in pdfs:
                stem = page[1]
            if extension and (places := images.get(stem) or images.get(_image_stem(stem) or "")):
                twins = min((_without_shared_end(folder, place) for place in places), key=lambda pair: len(str(pair)))
                matches[*((Path(), Path()) if folder in places else twins), extension] += 1
    if not matches:
        return None
    labels, pictures, _ = matches.most_common(1)[0][0]
    extensions = [extension for *folders, extension in matches if folders == [labels, pictures]]
    keys = {"adapter": "pairs", "source_path": root / labels, "label_extensions": extensions}
    return Guess(keys | ({"source_image_root": root / pictures} if pictures != labels else {}))


def _without_shared_end(first: Path, second: Path) -> tuple[Path, Path]:
    while first.name and first.name == second.name:
        first, second = first.parent, second.parent
    return first, second
