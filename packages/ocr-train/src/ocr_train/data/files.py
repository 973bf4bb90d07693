"""Expand what users give as training data into Parquet files, and tell what those hold."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from ocr_schema import OcrError, StoreError, View, ids
from ocr_schema.disk import sha256_of
from ocr_schema.images import ImageFinder
from ocr_schema.view import image_finder_for

_Fact = TypeVar("_Fact")


def list_parquet_files(locations: str | Iterable[str]) -> list[Path]:
    """Expand files, folders, patterns and the split folders of views, in a stable order."""
    locations = [locations] if isinstance(locations, str) else locations
    return [file for location in locations for file in _expand(location)]


@contextmanager
def open_parquet(file: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    """Open a file, and name it in a `StoreError` if it cannot be read during the block."""
    try:
        with pq.ParquetFile(file, **options) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"{file} cannot be read as Parquet. Build or copy it again. ({error})") from None


def image_finders(files: Iterable[Path]) -> list[ImageFinder]:
    """Return what finds each file's images."""
    return _once_per_folder(files, image_finder_for)


def views_of(files: Iterable[Path]) -> list[View]:
    """Return the views that these files belong to, each once."""
    folders = dict.fromkeys(file.resolve().parent for file in files)
    return list({view.root: view for view in map(View.containing, folders) if view}.values())


def processor_options(files: Iterable[Path]) -> list[dict[str, dict[str, Any]]]:
    """Return, for each file, the processor options by task that its view's profile sets."""
    return _once_per_folder(files, _processor_options_of)


def _processor_options_of(file: Path) -> dict[str, dict[str, Any]]:
    view = View.containing(file.resolve().parent)
    if view is None or view.profile is None:
        return {}
    tasks = {count.task for count in view.manifest.row_counts}
    return {str(task): dict(own) for task, own in view.profile.processor.items() if task in tasks}


def _once_per_folder(files: Iterable[Path], read: Callable[[Path], _Fact]) -> list[_Fact]:
    """Return `read(file)` for each file. Neighbours have one manifest, which is read once."""
    facts = []
    for _, (first, *others) in groupby(files, lambda file: file.resolve().parent):
        facts += [read(first)] * (1 + len(others))
    return facts


def content_hashes(files: Sequence[Path]) -> list[str]:
    """Return each file's SHA-256, mixed with any processor options. A view's manifest spares reading its files."""
    known = {
        view.root / stored.path: stored.sha256
        for view in views_of(files)
        for stored_files in view.manifest.splits.values()
        for stored in stored_files
    }
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(lambda file: known.get(file.resolve()) or sha256_of(file), files)
    pairs = zip(hashes, processor_options(files), strict=True)
    return [ids.fingerprint([content, options]) if options else content for content, options in pairs]


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ocr-train")
    return Path(os.environ.get("OCR_CACHE_DIR") or default).expanduser().absolute()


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
