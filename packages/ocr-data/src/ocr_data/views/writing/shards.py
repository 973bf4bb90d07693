"""Write a split's rows as Parquet shards that both of VERL's readers can load."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_data.units.staging import Staging
from ocr_data.views.rows.planning import ViewRow
from ocr_data.views.rows.recipe import Recipe
from ocr_data.views.rows.targets import Target
from ocr_schema import ids, tables
from ocr_schema.images import PageCut
from ocr_schema.manifests import StoredFile

StoredImage = bytes | str | PageCut

_GROUP_ROWS = {"embedded": 256, "referenced": 4096, "page_reference": 4096}
_GROUP_BYTES = 64 * 2**20
"""Arrow's nested offsets overflow at 2 GB, and a reader holds one row group at a time."""
_REPETITIVE_COLUMNS = [
    "stage",
    "task",
    "split",
    "data_source",
    "source_name",
    "target_format",
    "prompt_template_id",
    "prompt.list.element.role",
    "prompt.list.element.content",
    "images.list.element.page",
    "images.list.element.checksum",
    "images.list.element.rule",
]


class ShardWriter:
    def __init__(self, staging: Staging, stem: str, recipe: Recipe, source_name: str) -> None:
        self._staging, self._stem, self._recipe, self._source_name = staging, stem, recipe, source_name
        self._schema = tables.view_schema(recipe.stage, recipe.image_mode)
        self._shards: list[StoredFile] = []
        self._open: tuple[Path, pq.ParquetWriter] | None = None
        self._rows: list[ViewRow] = []
        self._images: list[StoredImage] = []
        self._group_bytes = self._shard_bytes = self._shard_rows = 0

    def add(self, row: ViewRow, image: StoredImage | None) -> None:
        """Add a row with its image's bytes, its path or its cut."""
        size = len(image or "") + len(row.target.label) + len(row.target.truth) + sum(map(len, row.pair or ()))
        is_full = self._shard_rows == self._recipe.rows_per_shard
        if is_full or self._shard_bytes + size > self._recipe.max_shard_bytes:
            self._end_shard()
        elif len(self._rows) == _GROUP_ROWS[self._recipe.image_mode] or self._group_bytes > _GROUP_BYTES:
            self._end_group()
        self._rows.append(row)
        if image is not None:
            self._images.append(image)
        self._group_bytes += size
        self._shard_bytes += size
        self._shard_rows += 1

    def finish(self) -> list[StoredFile]:
        self._end_shard()
        return self._shards

    def _end_group(self) -> None:
        if not self._rows:
            return
        if self._open is None:
            path = self._staging.new_file()
            options = {"compression": "zstd", "use_dictionary": _REPETITIVE_COLUMNS, "write_statistics": ["task"]}
            self._open = path, pq.ParquetWriter(path, self._schema, **options)
        self._open[1].write_table(self._table())
        self._rows, self._images, self._group_bytes = [], [], 0

    def _end_shard(self) -> None:
        self._end_group()
        if self._open:
            path, writer = self._open
            writer.close()
            stem = f"{self._stem}-{len(self._shards):03d}"
            self._shards.append(self._staging.keep(path, stem=stem, suffix=".parquet", rows=self._shard_rows))
        self._open, self._shard_bytes, self._shard_rows = None, 0, 0

    def _table(self) -> pa.Table:
        recipe, size = self._recipe, len(self._rows)
        values = dict(zip(ViewRow._fields, zip(*self._rows, strict=True), strict=True))
        own = [recipe.tasks[task] for task in values["task"]]
        row_ids = [
            ids.view_row_id(recipe.view_name, record_id, task.prompt_template_id)
            for record_id, task in zip(values["record_id"], own, strict=True)
        ]
        targets = dict(zip(Target._fields, zip(*values["target"], strict=True), strict=True))
        id_, task, label = _texts(row_ids), _texts(values["task"]), _texts(targets["label"])
        turns = {"user": _texts(targets["prompt"])}
        if own[0].system_prompt:
            turns = {"system": pa.repeat(own[0].system_prompt, size)} | turns
        if recipe.image_mode == "embedded":
            images = _struct(
                bytes=pa.array(self._images, pa.large_binary()), path=pa.nulls(len(self._images), pa.string())
            )
        elif recipe.image_mode == "referenced":
            images = _struct(image=_texts(self._images))
        else:
            images = pa.array(self._images, self._schema.field("images").type.value_type)
        widths, heights = np.array(list(filter(None, values["size"])), np.int32).reshape(-1, 2).T
        offsets = np.cumsum([0, *map(bool, values["size"])], dtype=np.int32)
        columns = {
            "id": id_,
            "stage": pa.repeat(recipe.stage, size),
            "task": task,
            "split": _texts(values["split"]),
            "label": label,
            "prompt": _chat(turns),
            "images": pa.ListArray.from_arrays(offsets, images),
            "image_sizes": pa.ListArray.from_arrays(offsets, _struct(width=pa.array(widths), height=pa.array(heights))),
            "data_source": task,
            "extra_info": _struct(
                index=pa.array([int(row_id[-13:], 16) for row_id in row_ids], pa.int64()),  # exact in a float too
                sample_id=id_,
                task_type=task,
                reward_profile=_texts(targets["reward"]),
            ),
            "source_name": pa.repeat(self._source_name, size),
            "document_id": values["document_id"],
            "page_id": values["page_id"],
            "region_id": values["region_id"],
            "canonical_record_id": values["record_id"],
            "canonical_image_asset_id": values["asset_id"],
            "target_format": [task.target_format for task in own],
            "prompt_template_id": [task.prompt_template_id for task in own],
        }
        if recipe.stage == "sft":
            columns["messages"] = _chat(turns | {"assistant": label})
        elif recipe.stage == "preference":
            columns["chosen"], columns["rejected"] = zip(*values["pair"], strict=True)
        else:
            columns["reward_model"] = _struct(style=pa.repeat("rule", size), ground_truth=_texts(targets["truth"]))
        return pa.table(columns, schema=self._schema)


def _texts(values: object) -> pa.Array:
    return pa.array(values, pa.string())


def _struct(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _chat(turns: dict[str, pa.Array]) -> pa.Array:
    """Interleave one column for each role into a list of turns for each row."""
    by_role = pa.concat_arrays(
        [_struct(role=pa.repeat(role, len(content)), content=content) for role, content in turns.items()]
    )
    by_row = by_role.take(np.arange(len(by_role)).reshape(len(turns), -1).T.ravel())
    return pa.ListArray.from_arrays(np.arange(0, len(by_row) + 1, len(turns), np.int32), by_row)
