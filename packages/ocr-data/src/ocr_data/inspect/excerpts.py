"""A bounded sample of a view or a source: the work does not grow with its size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any, TypeVar

import numpy as np
import polars as pl
from PIL import Image

from ocr_data.canonical.part import STORED_LABEL, Part, parts_of
from ocr_data.inspect.drops import Drop, drops_of_source, drops_of_view
from ocr_data.views.folders import check_shards_are_whole, open_shard, shard_paths
from ocr_data.views.rows.whole_pages import layout_regions
from ocr_rewards.evaluation import canonical_form, checks_in, checks_of
from ocr_rewards.formats import Frame, Parsed, built_in_formats, label_format
from ocr_schema import TASKS, Source, Task, View
from ocr_schema.images import CropRule, Cut, ImageFinder, PageDecoder, PageImage, shaped_cut

_MAX_ROWS = 10_000
_ROW_GROUPS, _PARTS = 32, 8
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class SampledRow:
    id: str
    task: Task
    source_name: str
    label: str
    content: Parsed
    """The label in canonical form."""
    size: tuple[int, int] | None
    open_image: Callable[[], Image.Image] | None
    """Raises `SampleError`."""
    question: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    """What else the row holds, such as a rejected response."""
    checks: list[dict[str, Any]] = field(default_factory=list)
    writes_a_box: bool = False


@dataclass(frozen=True)
class Excerpt:
    title: str
    counts: dict[tuple[str, str], dict[str, int]]
    """All rows, by task and source, and then by split."""
    rows: list[SampledRow]
    drops: list[Drop]
    notes: list[str] = field(default_factory=list)
    """Why `drops` may not be those that the view was built with."""


def excerpt_of_view(view: View, random: Random) -> Excerpt:
    check_shards_are_whole(view)
    manifest = view.manifest
    counts: dict[tuple[str, str], dict[str, int]] = {}
    for count in manifest.row_counts:
        counts.setdefault((count.task, count.source_name), {})[count.split] = count.rows
    # A shard holds one source, and is named after it. The longest name first, where one begins with another.
    names = sorted(manifest.sources, key=len, reverse=True)
    by_source: dict[str, list[Path]] = {}
    for path in shard_paths(view):
        source_name = next(name for name in names if path.name.startswith(f"part-{name}-"))
        by_source.setdefault(source_name, []).append(path)
    share = max(1, _ROW_GROUPS // len(by_source))
    groups = [group for paths in by_source.values() for group in _row_groups(paths, share, random)]
    rows = [row for group in groups for row in _view_rows(*group, view.images, _MAX_ROWS // len(groups), random)]
    return Excerpt(f"View {manifest.name}", counts, rows, *drops_of_view(view))


def excerpt_of_source(source: Source, random: Random) -> Excerpt:
    name, report, parts = source.manifest.source_name, source.manifest.report, list(parts_of(source))
    chosen = _at_most(_PARTS, parts, random)
    rows = [row for part in chosen for row in _source_rows(part, source.roots, _MAX_ROWS // len(chosen), random)]
    counts = {(task, name): {"records": size} for task, size in report.task_records.items() if size}
    return Excerpt(f"Source {name}", counts, rows, drops_of_source(source))


def _row_groups(paths: list[Path], count: int, random: Random) -> list[tuple[Path, int]]:
    groups = []
    for path in _at_most(count, paths, random):
        with open_shard(path) as shard:
            groups += [(path, group) for group in range(shard.num_row_groups)]
    return _at_most(count, groups, random)


def _at_most(count: int, items: Sequence[_Item], random: Random) -> list[_Item]:
    return random.sample(items, min(count, len(items)))


def _view_rows(path: Path, group: int, images: ImageFinder, count: int, random: Random) -> Iterator[SampledRow]:
    with open_shard(path) as shard:
        columns = [name for name in shard.schema_arrow.names if name not in ("images", "messages")]
        table = shard.read_row_group(group, columns)
        positions = sorted(_at_most(count, range(len(table)), random))
        rows = table.take(positions).to_pylist()
    for position, row in zip(positions, rows, strict=True):
        size = next(((size["width"], size["height"]) for size in row["image_sizes"]), None)
        checks = checks_of(row)
        truth = None if checks else row.get("reward_model", {}).get("ground_truth")
        notes = {"ground truth": truth, "chosen": row.get("chosen"), "rejected": row.get("rejected")}
        yield SampledRow(
            **{column: row[column] for column in ("id", "task", "source_name", "label")},
            content=canonical_form(row, row["label"]),
            size=size,
            open_image=partial(view_image, path, group, position, images) if size else None,
            question=row["prompt"][-1]["content"] if row["task"] == "question" else None,
            notes={name: value for name, value in notes.items() if value not in (None, row["label"])},
            checks=checks,
            writes_a_box=label_format(row["target_format"]).writes_a_box,
        )


@lru_cache(maxsize=1)
def _images_of(path: Path, group: int) -> Any:
    with open_shard(path) as shard:
        return shard.read_row_group(group, ["images"])["images"]


def view_image(path: Path, group: int, position: int, images: ImageFinder) -> Image.Image:
    return images.find(_images_of(path, group)[position].as_py()[0]).open()


def _source_rows(part: Part, roots: dict[str, Path], count: int, random: Random) -> Iterator[SampledRow]:
    images = part.images(roots)
    regions = part.shaped_regions().select("region_id", "bbox", "rotation", "outline", "corners")
    records = pl.concat([part.scan(task) for task in TASKS]).join(regions, on="region_id", how="left")
    table = records.with_columns(label=STORED_LABEL).sort("record_id").collect()
    for record in table[sorted(_at_most(count, range(len(table)), random))].iter_rows(named=True):
        target, label = record["target"], record["label"] or ""
        size = open_crop = None
        content = Parsed(label)
        if image := images.get(record["image_asset_id"]):
            box = record["bbox"] or (0, 0, image.width, image.height)
            cut = Cut.around(box, record["rotation"] or 0, CropRule(), record["outline"], record["corners"])
            size, open_crop = cut.size, partial(_source_image, image, cut)
            if target["elements"]:
                layout = label_format(built_in_formats("layout")[-1])
                label = layout.write(layout_regions(target["elements"], {}), Frame(*CropRule().frame(size))).text
                content = layout.parse(label)
        checks = checks_in(target["checks"]) if target["checks"] else []
        notes = {"answer": target["answer"], "rejected": record["rejected"]}
        notes = {name: value for name, value in notes.items() if value is not None}
        names = record["record_id"], record["task"], part.source_name
        yield SampledRow(*names, label, content, size, open_crop, record["question"], notes, checks)


def _source_image(page: PageImage, cut: Cut) -> Image.Image:
    with PageDecoder() as decoder:
        return Image.fromarray(np.array(shaped_cut(decoder.decode(page), cut)))
