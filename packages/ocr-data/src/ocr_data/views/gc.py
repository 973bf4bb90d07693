"""Remove the stored crops that no view uses, and the embedded images that no source does."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ocr_data.canonical.folders import embedded_images, source_names_in
from ocr_data.canonical.part import parts_of
from ocr_data.views.crop_store import CropStore
from ocr_data.views.folders import check_shards_are_whole, image_references, known_views, shard_paths, view_staging
from ocr_schema import BusyError, DataRoots, Source, SourceManifest, StoreError, View
from ocr_schema.source import source_in_use, source_manifest_path


@dataclass
class UnusedImages:
    views: list[Path]
    """The views whose crops are kept."""
    missing_views: list[Path]
    """Views that were built from this store, but are no longer where they were."""
    kept_files: int = 0
    unused_files: int = 0
    unused_bytes: int = 0
    deleted: bool = False


def collect_garbage(
    *, delete: bool = False, forget_missing: bool = False, roots: DataRoots | None = None
) -> UnusedImages:
    """Count the crops and embedded images that nothing uses, and with `delete` remove them.

    An unfinished build keeps its crops.
    A view that is missing from outside the data root may be on an unmounted disk, so it takes `forget_missing`.
    """
    roots = roots or DataRoots.from_environment()
    if not roots.canonical.is_dir():
        raise StoreError(f"There is no canonical store at {roots.canonical}. Correct OCR_DATA_ROOT.")
    store = CropStore(roots.canonical)
    with store.locked():
        unused = UnusedImages([], [], deleted=delete)
        for folder in known_views(roots):
            is_there = (folder / View.MANIFEST).exists() or view_staging(folder).work.exists()
            (unused.views if is_there else unused.missing_views).append(folder)
        for folder in unused.missing_views:
            is_surely_gone = folder.parent.is_dir() and folder.is_relative_to(roots.canonical.parent.resolve())
            if delete and not (is_surely_gone or forget_missing):
                raise StoreError(
                    f"The view {folder} is not there, so nothing was removed. Mount its disk or, if it is gone for "
                    "good, pass --forget-missing."
                )
        used = _used_hashes(unused.views)
        for page_folder in Path(store.data_root, store.prefix).glob("??/*/"):
            names = os.listdir(page_folder)  # noqa: PTH208 (millions of names)
            prefix = page_folder.relative_to(store.data_root).as_posix()
            hashes = _hashes(pl.Series([f"{prefix}/{name}" for name in names], dtype=pl.String))
            is_used = used[np.searchsorted(used, hashes)] == hashes
            unused.kept_files += int(is_used.sum())
            for path in (page_folder / name for name, keep in zip(names, is_used, strict=True) if not keep):
                if delete and not unused.unused_files:
                    store.start_generation()
                _discard(path, unused)
            if delete:
                with suppress(OSError):
                    page_folder.rmdir()  # only if empty
        for folder, note in store.registered_views().items():
            if delete and folder.resolve() in unused.missing_views:
                note.unlink()
        _collect_embedded(roots.canonical, unused)
    return unused


def _collect_embedded(canonical_root: Path, unused: UnusedImages) -> None:
    """An export writes them again from the data file if it needs them."""
    source_names_in(canonical_root)  # which completes the exports that crashed
    named_by_views = _embedded_pages(unused.views)
    folders = embedded_images(canonical_root, "*")
    for folder in sorted(folders.parent.glob(folders.name)):
        name, used = folder.name.removeprefix("source="), set[str]()
        with suppress(BusyError), source_in_use(canonical_root, name):  # a running export keeps all of its own
            # Looked for under the lock, since the source's first export may have ended just now.
            if (manifest := source_manifest_path(canonical_root, name)).exists():
                for part in parts_of(Source(canonical_root, SourceManifest.read(manifest))):
                    paths = part.scan("assets").select("path").collect().to_series()
                    used.update(paths.str.split("/").list.last())
            for path in folder.glob("??/*"):
                if path.name in used or path.name in named_by_views:
                    unused.kept_files += 1
                else:
                    _discard(path, unused)


def _embedded_pages(folders: list[Path]) -> set[str]:
    """A stale view that stores no crops may name pages that its source has lost since."""
    names = set[str]()
    for view in (View.open(folder) for folder in folders if (folder / View.MANIFEST).exists()):
        if view.manifest.image_mode == "page_reference" and view.stale_sources():
            for shard in shard_paths(view):
                names.update(image_references(shard, "page_reference")["name"].str.split("/").list.last())
    return names


def _discard(path: Path, unused: UnusedImages) -> None:
    unused.unused_files += 1
    unused.unused_bytes += path.stat().st_size
    if unused.deleted:
        path.unlink()


def _used_hashes(folders: list[Path]) -> NDArray[np.uint64]:
    """Return the sorted hashes of all references, ending with the largest number so that every search lands."""
    used = np.array([np.iinfo(np.uint64).max], np.uint64)
    for folder in folders:
        hashes = [_hashes(image_references(path)["name"]) for path in _referencing_shards(folder)]
        used = np.unique(np.concatenate([used, *hashes]))
    return used


def _referencing_shards(folder: Path) -> Iterator[Path]:
    view = View.open(folder) if (folder / View.MANIFEST).exists() else None
    if view and view.manifest.image_mode == "referenced":
        check_shards_are_whole(view)  # or its crops would look unused
        yield from shard_paths(view)
    for staged in view_staging(folder).work.glob("staged/*"):
        with suppress(pa.ArrowException):  # not all staged files are shards
            if not staged.suffix and pq.read_schema(staged).field("images").type.value_type.names == ["image"]:
                yield staged


def _hashes(references: pl.Series) -> NDArray[np.uint64]:
    # From the crop's own folders on, so that it does not matter what the store was called at the time.
    return references.str.replace(r"^.*?/assets/files/", "").hash().to_numpy()
