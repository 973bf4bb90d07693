"""A part's selected records as view rows, page by page: all that can be decided without pixels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from ocr_data.canonical.part import STORED_LABEL
from ocr_data.units.staging import RejectsTable
from ocr_data.views.drops import DroppedRowError
from ocr_data.views.rows import targets
from ocr_data.views.rows.recipe import Recipe
from ocr_data.views.rows.whole_pages import LabelledRegion, compose_page, layout_regions
from ocr_data.views.selection.records import Selection
from ocr_rewards.formats import FormatError, Frame, Page
from ocr_schema import Task
from ocr_schema.images import Cut, PageImage, Size, breaks_the_processor
from ocr_schema.manifests import RowCount
from ocr_schema.vocabulary import CONTINUES_FLAG


class ViewRow(NamedTuple):
    record_id: str
    task: Task
    document_id: str
    page_id: str | None
    region_id: str | None
    asset_id: str | None
    split: str
    cut: Cut | None
    """None for a question with no image."""
    size: Size | None
    target: targets.Target
    pair: tuple[str, str] | None
    """The chosen and the rejected response, in a preference view."""


@dataclass
class Tally:
    """What became of a unit's records."""

    rejects: RejectsTable
    rows: Counter[tuple[Task, str]] = field(default_factory=Counter)
    """By task and split."""
    repairs: Counter[str] = field(default_factory=Counter)
    deselected: dict[str, int] = field(default_factory=dict)

    def keep(self, row: ViewRow) -> None:
        self.rows[row.task, row.split] += 1
        if row.target.repair:
            self.repairs[row.target.repair] += 1

    def drop(self, record_id: str, image: PageImage | None, why: DroppedRowError | FormatError) -> None:
        name = image and Path(image.path).name
        self.rejects.add(why.reason, {"canonical_record_id": record_id, "image": name, "detail": str(why)})

    def row_counts(self, source_name: str) -> list[RowCount]:
        return [
            RowCount(task=task, source_name=source_name, split=split, rows=rows)
            for (task, split), rows in self.rows.items()
        ]


class _Record(Struct, frozen=True, gc=False):
    image_asset_id: str | None
    record_id: str
    task: Task
    document_id: str
    page_id: str | None
    region_id: str | None
    upstream_split: str | None
    text: str | None
    elements: list[dict[str, Any]] | None
    bbox: list[float] | None
    rotation: int
    outline: list[list[float]] | None
    corners: list[list[float]] | None
    language: str | None
    page_facts: dict[str, Any] | None
    checks: str | None
    question: str | None
    answer: str | None
    rejected: str | None


def rows_by_page(
    selection: Selection, roots: dict[str, Path], recipe: Recipe, tally: Tally
) -> Iterator[tuple[PageImage | None, list[ViewRow]]]:
    maker, images = _RowMaker(selection, recipe), selection.images(roots)
    records = map(_Record, *(column.to_list() for column in _placed_records(selection, tally)))
    for asset_id, page_records in groupby(records, attrgetter("image_asset_id")):
        image, rows = images[asset_id] if asset_id else None, []
        for record in page_records:
            try:
                rows.append(maker.row(record, image))
            except (DroppedRowError, FormatError) as error:
                tally.drop(record.record_id, image, error)
        if rows:
            yield image, rows


def _placed_records(selection: Selection, tally: Tally) -> pl.DataFrame:
    """Return the records that stay, with their boxes, in page order and then reading order."""
    records = selection.records().collect()
    tally.deselected = dict(records["deselected"].drop_nulls().value_counts().iter_rows())
    regions = selection.shaped_regions().select("region_id", "bbox", "rotation", "outline", "corners", "reading_order")
    pages = selection.scan("pages").select("page_id").with_row_index("page_order")
    target = pl.col("target").struct
    return (
        records.lazy()
        .filter(pl.col("deselected").is_null())
        .join(regions, on="region_id", how="left")
        .join(pages, on="page_id", how="left")
        .sort("page_order", "reading_order", "task", "record_id")
        .with_columns(
            target.field("elements", "page_facts", "checks", "answer"),
            text=STORED_LABEL,
        )
        .select(_Record.__struct_fields__)
        .collect()
    )


class _RowMaker:
    def __init__(self, selection: Selection, recipe: Recipe) -> None:
        self._selection, self._recipe = selection, recipe
        self._last_split = "", ""

    def row(self, record: _Record, image: PageImage | None) -> ViewRow:
        """Raise `DroppedRowError` or `FormatError` for a record that cannot be a row."""
        own, cut, size, frame = self._recipe.tasks[record.task], None, None, None
        if overlaps := self._selection.overlaps:
            subject = record.page_id or record.document_id
            if overlap := overlaps.get((subject, None)) or overlaps.get((subject, record.task)):
                raise DroppedRowError(*overlap)
        if image:
            if record.bbox:
                cut = Cut.around(record.bbox, record.rotation, own.crop_rule, record.outline, record.corners)
            else:
                cut = Cut(0, 0, image.width, image.height, 0, own.crop_rule)
            size, frame = cut.size, Frame(*own.crop_rule.frame(cut.upright_size))
        if record.task == "question" or frame is None:
            target = targets.reply(own, record.question or "", record.text or "", record.answer, frame)
        elif record.task == "page":
            is_composed = record.elements or (own.format.needs_regions and record.page_id in self._pages_with_layout)
            page = compose_page(self._regions_by_page[record.page_id]) if is_composed else _stored_page(record)
            target = targets.whole_page(own, self._recipe.stage, page, record.checks, frame)
        elif record.elements:
            regions = layout_regions(record.elements, own.layout_types, self._continuations.get(record.page_id, ()))
            target = targets.transcript(own, regions, frame)
        else:
            target = targets.transcript(own, record.text or "", frame)
        # One ground truth that its reward refuses would stop a whole run of GRPO, or an evaluation.
        if (split := self._split(record)) != "train" or self._recipe.stage in ("rlvr", "eval"):
            targets.check_scorable(target.reward, target.truth)
        if size:
            _check_shape(size, self._recipe.max_aspect_ratio)
        pair = self._pair(record, target.label, frame) if self._recipe.stage == "preference" else None
        lineage = record.record_id, record.task, record.document_id, record.page_id, record.region_id
        return ViewRow(*lineage, record.image_asset_id, split, cut, size, target, pair)

    def _split(self, record: _Record) -> str:
        policy = self._recipe.split_policy
        if fixed := self._selection.held_out_as or (policy.upstream and record.upstream_split):
            return fixed
        subject = record.page_id or record.document_id
        key = record.document_id if policy.level == "document" else subject
        if shared := self._selection.shared_splits.get(key):
            return shared
        key = record.record_id if policy.level == "record" else key
        if key != self._last_split[0]:
            self._last_split = key, policy.split_of(key)
        return self._last_split[1]

    @cached_property
    def _pages_with_layout(self) -> set[str]:
        return set(self._selection.scan("layout").select("page_id").collect().to_series())

    @cached_property
    def _continuations(self) -> dict[str | None, list[int]]:
        regions = self._selection.scan("regions").filter(pl.col("quality_flags").list.contains(CONTINUES_FLAG))
        return dict(regions.group_by("page_id").agg("reading_order").collect().iter_rows())

    @cached_property
    def _regions_by_page(self) -> dict[str | None, list[LabelledRegion]]:
        regions = self._selection.labelled_regions()
        by_page: dict[str | None, list[LabelledRegion]] = {}
        for page_id, *region in regions.select("page_id", *LabelledRegion._fields).collect().iter_rows():
            by_page.setdefault(page_id, []).append(LabelledRegion(*region))
        return by_page

    def _pair(self, record: _Record, label: str, frame: Frame | None) -> tuple[str, str]:
        if self._selection.scored is not None:
            pair = self._selection.scored[record.record_id]
            assert pair is not None
            chosen, rejected = label if pair.best is None else pair.best, pair.worst
        elif record.rejected is None:
            raise DroppedRowError("no_rejected_answer", "The source has none. To mine pairs, set `scores`.")
        else:
            worse = _stored_page(replace(record, text=record.rejected)) if record.task == "page" else record.rejected
            own = self._recipe.tasks[record.task]
            chosen, rejected = label, targets.write_label(own, worse, frame)[0]
        if chosen.strip() == rejected.strip():
            raise DroppedRowError("equal_answers", "The chosen and the rejected response are the same.")
        return chosen, rejected


def _stored_page(record: _Record) -> Page | None:
    if record.text is None:
        return None
    facts = {key: value for key, value in (record.page_facts or {}).items() if value is not None}
    return Page(record.text, record.language, **facts)


def with_crop(row: ViewRow, recipe: Recipe, *, is_blank: bool, size: Size | None = None) -> ViewRow:
    """Check a row against its crop, and correct it by the size that the crop turned out to have."""
    if is_blank and recipe.drop_blank and not row.target.may_be_blank:
        raise DroppedRowError("blank_image", f"It is one colour, but labelled {row.target.label[:60]!r}.")
    if size is None:
        return row
    _check_shape(size, recipe.max_aspect_ratio)
    return row._replace(size=size)


def _check_shape(size: Size, max_aspect_ratio: float) -> None:
    if breaks_the_processor(size) or (max_aspect_ratio and max(size) > max_aspect_ratio * min(size)):
        raise DroppedRowError("aspect_ratio", f"The image would be {size[0]} x {size[1]}.")
