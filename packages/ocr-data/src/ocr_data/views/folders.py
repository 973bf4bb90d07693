"""The folders of a view, and how commands find and open one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_data.units.publish import complete_if_interrupted
from ocr_data.units.staging import Staging
from ocr_data.views.crop_store import CropStore
from ocr_schema import SPLITS, DataRoots, Source, StoreError, View
from ocr_schema.view import view_places
from ocr_schema.vocabulary import ImageMode

VIEW_FOLDERS = [*SPLITS, "rejects", "order"]


def view_staging(root: Path) -> Staging:
    return Staging(root, (root / View.LOCK).parent)


@contextmanager
def locked_view(view: str | Path, roots: DataRoots | None = None) -> Iterator[View]:
    """Open a view, and keep it from being rebuilt meanwhile."""
    for folder in view_places(view, roots):
        complete_if_interrupted(view_staging(folder))
    with View.open(view, roots=roots).in_use():
        yield View.open(view, roots=roots)  # again, since it may have been rebuilt before the lock was ours


def known_views(roots: DataRoots) -> list[Path]:
    """List the views under `views/` and those built elsewhere from this store, completing any that crashed midway."""
    folders = set(CropStore(roots.canonical).registered_views())
    if roots.view_root or roots.dataset_root:
        for parent, children, files in os.walk(roots.views, followlinks=True):
            if View.CONFIG in files:
                folders.add(Path(parent))
                children.clear()
    resolved = sorted({folder.resolve() for folder in folders})
    for folder in resolved:
        complete_if_interrupted(view_staging(folder))
    return resolved


def sources_of(view: View) -> dict[str, Source]:
    """Return those of the view's sources that its store still holds. A copy that `sync` made has no store."""
    if not (store := view.canonical_root):
        return {}
    present = Source.names(store)
    return {name: Source.open(store, name) for name in view.manifest.sources if name in present}


def shard_paths(view: View) -> list[Path]:
    return [view.root / file.path for file in view.manifest.shards]


def rows_by_id(ids: Iterable[str], shard_of: Mapping[str, Path], columns: pl.Expr) -> Iterator[dict[str, Any]]:
    by_shard: dict[Path, list[str]] = {}
    for row_id in ids:
        by_shard.setdefault(shard_of[row_id], []).append(row_id)
    for path, own in by_shard.items():
        yield from read_shard(path, columns, where=pl.col("id").is_in(own)).iter_rows(named=True)


def check_shards_are_whole(view: View) -> None:
    for file in view.manifest.shards:
        path = view.root / file.path
        if not file.is_at(path):
            raise StoreError(f"{path} is missing or changed. Build the view again.")


@contextmanager
def open_shard(path: Path) -> Iterator[pq.ParquetFile]:
    """Do no other I/O in the block, since its failure would be blamed on the shard."""
    try:
        with pq.ParquetFile(path) as shard:
            yield shard
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _damaged(path, error) from None


def read_shard(path: Path, *columns: str | pl.Expr, where: pl.Expr | None = None) -> pl.DataFrame:
    try:
        shard = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if where is None:
            return shard.select(columns).collect()
        return shard.filter(where).select(columns).collect(engine="streaming")  # which holds no other row's image
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: BaseException) -> StoreError:
    return StoreError(f"{path} is damaged ({error}). Build the view again, with --overwrite.")


def image_references(path: Path, mode: ImageMode = "referenced") -> pl.DataFrame:
    """Return the `name` of each crop or page that a shard uses, and its `sha256` where the export took one."""
    image = pl.col("images").explode().struct
    if mode == "referenced":
        name, sha256 = image.field("image"), pl.lit(None, pl.String)
    else:
        name, sha256 = image.field("page"), image.field("checksum").str.extract("^sha256:(.+)")
    named = read_shard(path, name.alias("name"), sha256.alias("sha256"))
    return named.drop_nulls("name").unique().sort("name", "sha256")
