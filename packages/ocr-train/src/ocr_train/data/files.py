"""Expand what users give as training data into Parquet files, and tell what those hold."""

import glob
import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

from ocr_schema import OcrError, View, ids
from ocr_schema.images import ImageFinder
from ocr_schema.view import image_finder_for


def list_parquet_files(locations: str | Iterable[str]) -> list[Path]:
    """Expand files, folders, patterns and the split folders of views, in a stable order."""
    return [
        file for location in ([locations] if isinstance(locations, str) else locations) for file in _expand(location)
    ]


def image_finders(files: Iterable[Path]) -> list[ImageFinder]:
    """Return what finds each file's images, reading a folder's manifest once."""
    found = []
    for _, group in groupby(files, lambda file: file.resolve().parent):
        neighbours = list(group)
        found += [image_finder_for(neighbours[0])] * len(neighbours)
    return found


def views_of(files: Iterable[Path]) -> list[View]:
    """Return the views that these files belong to, each once."""
    folders = dict.fromkeys(file.resolve().parent for file in files)
    return list({view.root: view for view in map(View.containing, folders) if view}.values())


def processor_options(files: Iterable[Path]) -> list[dict[str, dict[str, Any]]]:
    """Return, for each file, the processor options by task that its view's profile sets."""
    found: list[dict[str, dict[str, Any]]] = []
    for folder, group in groupby(files, lambda file: file.resolve().parent):
        profile = view.profile if (view := View.containing(folder)) else None
        options = {str(task): dict(own) for task, own in profile.processor.items()} if profile else {}
        tasks = {count.task for count in view.manifest.row_counts} if view else set()
        found += [{task: own for task, own in options.items() if task in tasks}] * len(list(group))
    return found


def content_hashes(files: Sequence[Path]) -> list[str]:
    """Return each file's SHA-256, mixed with any processor options. A view's manifest spares reading its files."""
    known = {
        view.root / stored.path: stored.sha256
        for view in views_of(files)
        for stored_files in view.manifest.splits.values()
        for stored in stored_files
    }
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(lambda file: known.get(file.resolve()) or _sha256(file), files)
    pairs = zip(hashes, processor_options(files), strict=True)
    return [ids.fingerprint([content, options]) if options else content for content, options in pairs]


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ocr-train")
    return Path(os.environ.get("OCR_CACHE_DIR") or default).expanduser().absolute()


def _sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _expand(location: str) -> list[Path]:
    path = Path(location)
    if path.is_file():
        return [path]
    if not path.is_dir():
        files = sorted(map(Path, glob.glob(location, recursive=True)))  # noqa: PTH207 (the pattern is absolute)
    elif view := View.containing(path):
        files = list(view.files(path.resolve().name))
    else:
        files = sorted(file for file in path.glob("*.parquet") if not file.name.startswith("."))
    if files:
        return files
    if not path.is_dir():
        raise OcrError(f"{location} does not exist. Give a Parquet file, a folder of them, or a view's split folder.")
    remedy = f" Did you mean {path / 'train'}?" if (path / "train").is_dir() else ""
    raise OcrError(f"{location} holds no Parquet file.{remedy}")
