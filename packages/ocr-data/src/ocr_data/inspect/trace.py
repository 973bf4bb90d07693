"""Follow a view's row back to its record, box, page and source file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from ocr_data.canonical.folders import source_names_in
from ocr_data.canonical.part import Part, parts_of
from ocr_data.errors import DataError
from ocr_data.views.folders import known_views, locked_view, read_shard, shard_paths
from ocr_schema import TASKS, DataRoots, Source, View, ViewManifest, tables
from ocr_schema.configs import did_you_mean

_EXAMPLE = "Give a row's `id`, such as view:papers:5c1f0e9d2b7a4c36, or its `canonical_record_id`."


@dataclass(frozen=True)
class Trace:
    """Each step's stored values. A step that this record does not have is None."""

    row: dict[str, Any] | None
    record: dict[str, Any]
    region: dict[str, Any] | None
    page: dict[str, Any] | None
    """`image` is the file, and `pdf_page` counts from 0."""
    document: dict[str, Any]
    """`annotation` is the file that the label was read from."""
    source: dict[str, Any]
    correction: dict[str, Any] | None = None
    """The last decision of a review. `label_before` is the source's own label."""


def trace(row_id: str, *, view: str | Path | None = None, roots: DataRoots | None = None) -> Trace:
    """Trace a view row's id or a canonical record's. The view is found by the name in the id, unless it is given."""
    roots, row_id = roots or DataRoots.from_environment(), row_id.strip()
    kind, name, *rest = [*row_id.split(":"), ""]
    if len(rest) != 2 or kind not in ("view", *TASKS):
        raise DataError(f"{row_id!r} is no id. {_EXAMPLE}")
    if kind != "view":
        return _trace_record(row_id, None, roots.canonical)
    with locked_view(view or _view_named(name, roots), roots) as opened:
        row = _row_of(opened, row_id)
        row["source_changed_since"] = row["source_name"] in opened.stale_sources()
        return _trace_record(row["canonical_record_id"], row, opened.canonical_root or roots.canonical)


def _view_named(name: str, roots: DataRoots) -> Path:
    built = [folder for folder in known_views(roots) if (folder / View.MANIFEST).is_file()]
    names = {folder: ViewManifest.read(folder / View.MANIFEST).name for folder in built}
    match [folder for folder, own in names.items() if own == name]:
        case [folder]:
            return folder
        case []:
            raise DataError(
                f"No view is named {name}. Give its folder with --view. {did_you_mean(name, names.values())}"
            )
        case folders:
            raise DataError(f"{' and '.join(map(str, folders))} are all named {name}. Choose one with --view.")


def _row_of(view: View, row_id: str) -> dict[str, Any]:
    for path in shard_paths(view):
        if (found := read_shard(path, pl.col("id").index_of(row_id)).item()) is not None:
            columns = "id", "task", "split", "label", "target_format", "source_name", "canonical_record_id"
            row = read_shard(path, *columns, where=pl.col("id") == row_id).row(0, named=True)
            return row | {"file": path, "position": found}
    raise DataError(f"The view {view.root} has no row {row_id}. It may have been built again since.")


def _trace_record(record_id: str, row: dict[str, Any] | None, canonical_root: Path) -> Trace:
    task, source_name, _ = record_id.split(":")
    source_names_in(canonical_root)
    source = Source.open(canonical_root, source_name)
    for part in parts_of(source):
        record = _find(part, task, record_id=record_id)
        if record is None and task == "page":  # composed by the view, from the regions of a layout
            record = _find(part, "layout", record_id=record_id.replace("page", "layout", 1))
        correction = _correction(part, record["record_id"] if record else record_id)
        if record is not None:
            return replace(_steps(source, part, row, record), correction=correction)
        if correction:
            raise DataError(f"{record_id} was dropped in a review, by {correction['place']}.")
    raise DataError(f"The source {source_name} has no record {record_id}. It may have been exported again since.")


def _steps(source: Source, part: Part, row: dict[str, Any] | None, record: dict[str, Any]) -> Trace:
    document = _find(part, "documents", document_id=record["document_id"]) or {}
    document["annotation"] = source.roots[document.pop("root")] / document.pop("document_path")
    if page := _find(part, "pages", page_id=record["page_id"]):
        image = part.images(source.roots)[page["page_image_asset_id"]]
        page |= {"image": Path(image.path), "pdf_page": image.pdf_page, "checksum": image.checksum}
    target = record.pop("target")
    record |= {"label": target.pop(tables.TARGET_FIELDS[record["task"]])} | target
    manifest = source.manifest.model_dump(include={"source_name", "adapter", "adapter_version", "fingerprint"})
    if region := _find(part, "regions", region_id=record["region_id"]):
        region |= _find(part, "polygons", region_id=record["region_id"]) or {}
    return Trace(row, record, region, page, document, manifest)


def _correction(part: Part, record_id: str) -> dict[str, Any] | None:
    decisions = part.scan("corrections").filter(record_id=record_id).collect().to_dicts()
    return decisions[-1] | {"label_before": decisions[0]["label_before"]} if decisions else None


def _find(part: Part, table: str, **key: str | None) -> dict[str, Any] | None:
    if table not in part.files or None in key.values():
        return None
    found = part.scan(table).filter(**key).collect()
    return found.row(0, named=True) if len(found) else None
