"""Turn one unit's documents into the aligned Arrow tables of a part."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ocr_data.sources.document import Document, Record, Region, Verdict
from ocr_schema import CATEGORIES, Task, ids, tables
from ocr_schema.vocabulary import CONTINUES_FLAG

_TARGET = tables.RECORDS.field("target").type


class PartTables:
    """Builds each column for all documents at once."""

    def __init__(self, source_name: str, roots: dict[str, Path], documents: dict[str, Document]) -> None:
        """`documents` are by their sample's id."""
        self._source_name = source_name
        # The longest first, where one root lies inside another.
        self._roots = sorted(((f"{root}".rstrip("/") + "/", name) for name, root in roots.items()), reverse=True)
        self._documents: list[tuple[object, ...]] = []
        self._page_rows: list[tuple[object, ...]] = []
        self._assets: list[tuple[object, ...]] = []
        self._pages = [page for document in documents.values() for page in document.pages]
        self._all_regions = [region for page in self._pages for region in page.regions]
        self._whole_image_records: dict[str, list[tuple[str, Record]]] = {}
        self._verdicts: dict[tuple[str, int | str], Verdict] = {}
        self._difficulties: list[tuple[str, str]] = []
        for sample_id, document in documents.items():
            document_id = ids.document_id(source_name, sample_id)
            for (page_index, subject), verdict in document.verdicts.items():
                self._verdicts[ids.page_id(document_id, page_index), subject] = verdict
            facts = document.document_type, len(document.pages), document.upstream_split
            self._documents.append((document_id, source_name, sample_id, *self._rooted(document.path), *facts))
            for record in document.records:
                self._whole_image_records.setdefault(record.task, []).append((document_id, record))
            for page in document.pages:
                page_id, image = ids.page_id(document_id, page.page_index), page.image
                asset_id, size = f"asset:{page_id}", (image.width, image.height)
                self._page_rows.append((page_id, source_name, document_id, page.page_index, asset_id, *size))
                self._assets.append(
                    (asset_id, source_name, document_id, page_id, *self._rooted(image.path), *image[1:])
                )

    def build(self, tasks: Sequence[Task]) -> Iterator[tuple[str, pa.Table]]:
        """Yield each table that has rows, with its name."""
        if not self._documents:
            return
        yield "documents", _from_rows("documents", self._documents)
        regions = None
        if self._pages:
            pages = _from_rows("pages", self._page_rows)
            yield "pages", pages
            yield "assets", _from_rows("assets", self._assets)
            if self._all_regions:
                pages = pages.append_column("image_asset_id", pages["page_image_asset_id"])
                pages = pages.append_column("language", pa.array([page.language for page in self._pages], pa.string()))
                regions = self._regions(pages)
                yield "regions", self._stored_regions(regions)
                if polygons := self._polygons(regions):
                    yield "polygons", _from_rows("polygons", polygons)
        for task in tasks:
            found = [self._listed_records(task)] if task in self._whole_image_records else []
            if regions is not None and task == "layout":
                found.append(self._layout_records(pages, regions))
            elif regions is not None and task in CATEGORIES.values():
                found.append(self._crop_records(task, regions))
            if any(records.num_rows for records in found):
                yield task, self._with_verdicts(task, pa.concat_tables(found))
        if self._difficulties:
            yield "difficulties", _from_rows("difficulties", self._difficulties)

    def _with_verdicts(self, task: Task, records: pa.Table) -> pa.Table:
        if not self._verdicts:
            return records
        subjects = [int(id_.rpartition(":")[2]) if id_ else task for id_ in records["region_id"].to_pylist()]
        verdicts = (self._verdicts[key] for key in zip(records["page_id"].to_pylist(), subjects, strict=True))
        agreements, difficulties = zip(*verdicts, strict=True)
        place = tables.RECORDS.get_field_index("agreement")
        judged = zip(records["record_id"].to_pylist(), difficulties, strict=True)
        self._difficulties += [(record_id, difficulty) for record_id, difficulty in judged if difficulty]
        return records.set_column(place, "agreement", pa.array(agreements, pa.float64()))

    def _rooted(self, path: str) -> tuple[str, str]:
        for root, name in self._roots:
            if path.startswith(root):
                return name, path[len(root) :]
        raise AssertionError(f"{path} is under none of the adapter's roots")

    def _regions(self, pages: pa.Table) -> pa.Table:
        """Build the regions table, with the further columns that records need."""
        counts = [len(page.regions) for page in self._pages]
        values = zip(*self._all_regions, strict=True)
        columns: dict[str, Any] = dict(zip(Region._fields, values, strict=True))
        own_page = pages.take(np.repeat(np.arange(len(counts)), counts))
        region_ids = _region_ids(own_page["page_id"], pa.array(columns["position"], pa.int32()))
        corners = np.fromiter(chain.from_iterable(columns["bbox"]), np.float64)
        places = np.arange(len(region_ids)) - np.repeat(np.cumsum(counts) - counts, counts)
        inherited = "source_name", "document_id", "page_id", "image_asset_id", "language"
        texts = "category", "source_type", "subcategory", "label"
        return pa.table(
            {
                "region_id": region_ids,
                "bbox": pa.ListArray.from_arrays(np.arange(0, len(corners) + 1, 4, np.int32), corners),
                "rotation": pa.array(columns["rotation"], pa.int32()),
                "reading_order": (places + 1).astype(np.int32),
                "quality_flags": pa.array(columns["quality_flags"], pa.list_(pa.string())),
                **{name: own_page[name] for name in inherited},
                **{name: pa.array(columns[name], pa.string()) for name in texts},
            }
        )

    def _stored_regions(self, regions: pa.Table) -> pa.Table:
        """Only here is a continuation flagged: on a record, a flag says that something may be wrong with it."""
        schema = tables.canonical_schema("regions")
        stored = regions.select(schema.names).cast(schema)
        own = self._all_regions
        if not any(region.continues for region in own):
            return stored
        flags = [
            (*region.quality_flags, CONTINUES_FLAG) if region.continues else region.quality_flags for region in own
        ]
        place = schema.get_field_index("quality_flags")
        return stored.set_column(place, schema[place], pa.array(flags, schema[place].type))

    def _polygons(self, regions: pa.Table) -> list[tuple[object, ...]]:
        polygons = [region.polygons for region in self._all_regions]
        if not any(polygons):
            return []
        return [(id_, *own) for id_, own in zip(regions["region_id"].to_pylist(), polygons, strict=True) if own]

    def _crop_records(self, task: Task, regions: pa.Table) -> pa.Table:
        categories = pa.array([category for category, its_task in CATEGORIES.items() if its_task == task], pa.string())
        rows = regions.filter(pc.and_(pc.is_in(regions["category"], categories), pc.is_valid(regions["label"])))
        return self._records(task, rows, rows["region_id"], rows["label"].combine_chunks())

    def _layout_records(self, pages: pa.Table, regions: pa.Table) -> pa.Table:
        offsets = np.cumsum([0, *(len(page.regions) for page in self._pages)], dtype=np.int32)
        fields = [regions[name].combine_chunks() for name in ("bbox", "category", "rotation", "reading_order")]
        elements = pa.ListArray.from_arrays(
            offsets, pa.StructArray.from_arrays(fields, fields=_TARGET.field("elements").type.value_type)
        )
        flags = pa.array([page.layout_flags for page in self._pages], pa.list_(pa.string()))
        rows = pages.append_column("quality_flags", flags)
        is_whole = pa.array([bool(page.regions) and page.layout_flags is not None for page in self._pages])
        return self._records("layout", rows, rows["page_id"], elements).filter(is_whole)

    def _listed_records(self, task: Task) -> pa.Table:
        rows, subject_ids, earlier = [], [], Counter[str]()
        for document_id, record in self._whole_image_records[task]:
            page_id = None if record.page_index is None else ids.page_id(document_id, record.page_index)
            lineage = {"document_id": document_id, "page_id": page_id, "image_asset_id": page_id and f"asset:{page_id}"}
            rows.append(record._asdict() | lineage | {"source_name": self._source_name})
            subject = page_id or document_id
            earlier[subject] += 1
            subject_ids.append(subject if earlier[subject] == 1 else f"{subject}:{earlier[subject]}")
        record_ids = _record_ids(task, self._source_name, pa.array(subject_ids))
        return pa.Table.from_pylist(rows, tables.RECORDS).set_column(0, "record_id", record_ids)

    def _records(self, task: Task, rows: pa.Table, subject_ids: pa.ChunkedArray, target: pa.Array) -> pa.Table:
        size, filled = rows.num_rows, tables.TARGET_FIELDS[task]
        fields = [target if field.name == filled else pa.nulls(size, field.type) for field in _TARGET]
        columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {
            "record_id": _record_ids(task, self._source_name, subject_ids),
            "task": pa.repeat(task, size),
            "target": pa.StructArray.from_arrays(fields, fields=_TARGET),
        }
        arrays = [columns.get(field.name, pa.nulls(size, field.type)) for field in tables.RECORDS]
        return pa.table(arrays, schema=tables.RECORDS)


def _from_rows(table: str, rows: list[Any]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=tables.canonical_schema(table))


def _region_ids(page_ids: pa.Array, positions: pa.Array) -> pa.Array:
    """Name regions by their position in the annotation, so that correcting a label keeps its id."""
    numbers = pc.ascii_lpad(positions.cast(pa.string()), 4, "0")
    return pc.binary_join_element_wise(pc.binary_replace_slice(page_ids, 0, len("page"), "region"), numbers, ":")


def _record_ids(task: str, source_name: str, page_or_region_ids: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(f"{task}:{source_name}", pc.replace_substring(page_or_region_ids, ":", "_"), ":")
