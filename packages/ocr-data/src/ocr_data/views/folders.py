"""The folders of a view, and how commands find and open one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_data.units.publish import complete_if_interrupted
from ocr_data.units.staging import Staging
from ocr_data.views.crop_store import CropStore
from ocr_schema import SPLITS, DataRoots, StoreError, View
from ocr_schema.view import view_places
from ocr_schema.vocabulary import ImageMode

VIEW_FOLDERS = [*SPLITS, "rejects", "order"]


def view_staging(root: Path) -> Staging:
    return Staging(root, (root / View.LOCK).parent)


def complete_interrupted_build(root: Path) -> None:
    """Complete a build that crashed while it published."""
    complete_if_interrupted(view_staging(root))


@contextmanager
def locked_view(view: str | Path, roots: DataRoots | None = None) -> Iterator[View]:
    """Open a view, and keep it from being rebuilt meanwhile."""
    for folder in view_places(view, roots):
        complete_interrupted_build(folder)
    with View.open(view, roots=roots).in_use():
        yield View.open(view, roots=roots)  # again, since it may have been rebuilt before the lock was ours


def known_views(roots: DataRoots) -> list[Path]:
    """List the folders under `views/` that hold a view, and those elsewhere that were built from this store."""
    folders = set(CropStore(roots.canonical).registered_views())
    if roots.view_root or roots.dataset_root:
        for parent, children, files in os.walk(roots.views, followlinks=True):
            if View.CONFIG in files:
                folders.add(Path(parent))
                children.clear()
    return sorted({folder.resolve() for folder in folders})


def check_shards_are_whole(view: View) -> None:
    for file in view.manifest.shards:
        path = view.root / file.path
        if not file.is_at(path):
            raise StoreError(f"{path} is missing or changed. Build the view again.")


def damaged_shard(path: Path, error: BaseException) -> StoreError:
    return StoreError(f"{path} is damaged ({error}). Build the view again, with --overwrite.")


def open_shard(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowException as error:
        raise damaged_shard(path, error) from None


@contextmanager
def reading_shard(path: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(path, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged_shard(path, error) from None


def page_checksums(path: Path) -> dict[str, str]:
    """Return the SHA-256 of each page that a shard cuts, where the export took one."""
    with reading_shard(path) as shard:
        pages = shard.select(pl.col("images").explode().struct.field("page", "checksum")).unique()
        hashed = pages.select("page", pl.col("checksum").str.extract("^sha256:(.+)")).drop_nulls()
        return dict(hashed.collect().iter_rows())


def image_references(path: Path, mode: ImageMode = "referenced") -> pl.Series:
    """Return the distinct crops or pages that a shard names."""
    with reading_shard(path) as shard:
        images = shard.select(pl.col("images").explode().struct.field("image" if mode == "referenced" else "page"))
        return images.drop_nulls().unique().collect().to_series().sort()
