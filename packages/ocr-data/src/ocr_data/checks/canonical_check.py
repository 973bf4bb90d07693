"""Validate a source in the canonical store, one part at a time."""

import os
from functools import partial
from pathlib import Path

import polars as pl

from ocr_data.canonical.folders import source_names_in, table_folders
from ocr_data.checks.findings import Findings, check_for_strays, check_stored_file
from ocr_data.units.workers import Workers, map_units
from ocr_schema import CATEGORIES, TASKS, DataRoots, Source, StoreError, tables
from ocr_schema.configs import did_you_mean
from ocr_schema.images import PageImage, needs_new_export
from ocr_schema.manifests import StoredFile
from ocr_schema.source import source_in_use

_REMEDY = "Export the source again, with --overwrite-partitions."
_EXPORT_AGAIN = "Export the source again, and build its views. Only the crops of these files are cut again."
_ID_COLUMNS = {
    "documents": "document_id",
    "pages": "page_id",
    "regions": "region_id",
    "polygons": "region_id",
    "assets": "asset_id",
}


def validate_canonical(
    source: str | None = None,
    *,
    task: str | None = None,
    roots: DataRoots | None = None,
    workers: Workers | None = None,
) -> Findings:
    """Check the schemas, ids, references, boxes and files of one source, or of all."""
    canonical_root = (roots or DataRoots.from_environment()).canonical
    if task and task not in TASKS:
        raise StoreError(f"There is no task {task!r}. {did_you_mean(task, TASKS)}")
    if not (present := source_names_in(canonical_root)):
        raise StoreError(f"{canonical_root} has no sources. Run `ocr-data export-source` first.")
    findings = Findings()
    for name in [source] if source else present:
        with source_in_use(canonical_root, name):
            _check_source(findings, Source.open(canonical_root, name), task, workers or Workers())
    return findings


def _check_source(findings: Findings, source: Source, task: str | None, workers: Workers) -> None:
    manifest, root = source.manifest, source.canonical_root
    skipped = set(TASKS) - {task} if task else set()
    parts = [{table: file for table, file in own.items() if table not in skipped} for own in manifest.parts.values()]
    check = partial(_check_part, root, source.roots)
    document_ids = [pl.Series(dtype=pl.String)]
    for found, ids in map_units(workers, check, parts, total=len(parts), step=f"check {manifest.source_name}"):
        findings.merge(found)
        document_ids.append(ids.unique())
    everything = pl.concat(document_ids)
    for repeated in everything.filter(everything.is_duplicated()).unique():
        findings.add("duplicate_id", f"{repeated} is in two parts", _REMEDY)
    files = [file for part in manifest.parts.values() for file in part.values()]
    check_for_strays(findings, root, table_folders(manifest.source_name).values(), files)


def _check_part(store: Path, roots: dict[str, Path], files: dict[str, StoredFile]) -> tuple[Findings, pl.Series]:
    findings = Findings()
    readable = [
        check_stored_file(findings, store, file, tables.canonical_schema(table), _REMEDY)
        for table, file in files.items()
        if table != "rejects"
    ]
    if rejects := files.get("rejects"):
        check_stored_file(findings, store, rejects, None, _REMEDY)
    if not all(readable):
        return findings, pl.Series(dtype=pl.String)
    frames = {table: pl.DataFrame(tables.canonical_schema(table).empty_table()) for table in (*_ID_COLUMNS, *TASKS)}
    paths = {table: store / files[table].path for table in frames if table in files}
    for table, file in paths.items():
        try:
            frames[table] = pl.read_parquet(file, glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            findings.add("unreadable_file", f"{file}: {error}", _REMEDY)
            return findings, pl.Series(dtype=pl.String)
    for table, file in paths.items():
        findings.rows += frames[table].height
        id_column = _ID_COLUMNS.get(table, "record_id")
        for kind, bad_rows in _faults(table, id_column, frames).items():
            for bad_id in bad_rows[id_column]:
                findings.add(kind, f"{file}: {bad_id}", _REMEDY)
    for root, path, size_bytes in frames["assets"].select("root", "path", "size_bytes").unique().iter_rows():
        _check_page_file(findings, f"{roots.get(root, root)}/{path}", size_bytes)
    for root, path, *facts in frames["assets"].select("root", *PageImage._fields).iter_rows():
        image = PageImage(f"{roots.get(root, root)}/{path}", *facts)
        if needs_new_export(image):
            findings.add("needs_new_export", f"{image.path} is not of the shape that a viewer shows", _EXPORT_AGAIN)
    return findings, frames["documents"]["document_id"]


def _faults(table: str, id_column: str, frames: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return the table's bad rows, by kind."""
    frame, pages = frames[table], frames["pages"]

    def failing(rows: pl.DataFrame, rule: pl.Expr) -> pl.DataFrame:
        return rows.filter(~rule.fill_null(False))

    def without(parent: pl.DataFrame, *keys: str, rows: pl.DataFrame = frame) -> pl.DataFrame:
        return rows.join(parent, on=keys, how="anti")

    faults = {"duplicate_id": failing(frame, pl.col(id_column).is_unique() & pl.col(id_column).is_not_null())}
    if table == "documents":
        counted = frame.join(pages.group_by("document_id").len(), on="document_id", how="left")
        return faults | {"wrong_page_count": failing(counted, pl.col("len").fill_null(0) == pl.col("num_pages"))}
    if table == "pages":
        assets = frames["assets"].rename({"asset_id": "page_image_asset_id"})
        return faults | {
            "missing_document": without(frames["documents"], "document_id"),
            "missing_asset": without(assets, "page_image_asset_id", "page_id", "width", "height"),
        }
    if table == "polygons":
        outline, corners = pl.col("outline").list.len(), pl.col("corners").list.len()
        is_whole = (outline.fill_null(3) >= 3) & (corners.fill_null(4) == 4) & (pl.coalesce(outline, corners) > 0)
        return faults | {
            "missing_region": without(frames["regions"], "region_id"),
            "bad_polygon": failing(frame, is_whole),
        }
    if table == "question":
        faults["missing_document"] = without(frames["documents"], "document_id")
        faults["empty_question"] = failing(frame, pl.col("question").str.len_bytes() > 0)
    on_pages = frame.filter(pl.col("page_id").is_not_null()) if table == "question" else frame
    faults["missing_page"] = without(pages, "page_id", "document_id", rows=on_pages)
    if table == "regions":
        x0, y0, x1, y1 = (pl.col("bbox").list.get(at, null_on_oob=True) for at in range(4))
        is_on_page = (x0 >= 0) & (y0 >= 0) & (x1 <= pl.col("width")) & (y1 <= pl.col("height"))
        has_area = (x0.round() < x1.round()) & (y0.round() < y1.round())
        faults["bad_box"] = failing(frame.join(pages, on="page_id"), is_on_page & has_area)
        faults["bad_rotation"] = failing(frame, pl.col("rotation").is_in([0, 90, 180, 270]))
        faults["unknown_category"] = failing(frame, pl.col("category").is_in(list(CATEGORIES)))
    elif table in TASKS:
        target = pl.col("target").struct.field(tables.TARGET_FIELDS[table])
        length = target.list.len() if table == "layout" else target.str.len_bytes()
        has_checks = pl.col("target").struct.field("checks").is_not_null()
        faults["empty_target"] = failing(frame, target.is_not_null() | has_checks if table == "page" else length > 0)
        faults["wrong_task"] = failing(frame, pl.col("task") == table)
        faults["missing_asset"] = without(
            frames["assets"].rename({"asset_id": "image_asset_id"}), "image_asset_id", "page_id", rows=on_pages
        )
        crops = frame.filter(pl.col("region_id").is_not_null())
        faults["missing_region"] = without(frames["regions"], "region_id", "page_id", rows=crops)
    return faults


def _check_page_file(findings: Findings, path: str, size_bytes: int) -> None:
    remedy = "Restore the file, or export the source again."
    if not os.access(path, os.R_OK):
        findings.add("missing_image", path, remedy)
    elif Path(path).stat().st_size != size_bytes:
        findings.add("changed_image", path, remedy)
