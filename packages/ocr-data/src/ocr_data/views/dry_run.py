"""What a build would give, without writing it."""

import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import polars as pl

from ocr_data.errors import SampleError
from ocr_data.units.staging import RejectsTable, add_up
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.drops import DroppedRowError
from ocr_data.views.mixture import Kind, mixture_parts, positions_by_kind
from ocr_data.views.plan import merge_row_counts, no_rows_error, planned
from ocr_data.views.rows.planning import Tally, rows_by_page, with_crop
from ocr_data.views.writing.unit import ViewUnit
from ocr_schema import ViewConfig
from ocr_schema.configs import TaskMixture
from ocr_schema.images import PageDecoder, cut_and_encode
from ocr_schema.manifests import MixturePart, RowCount

_TRIAL_UNITS, _TRIAL_PAGES = 4, 2
_USUAL_BYTES_PER_PIXEL = 0.3
_ROW_BYTES, _CUT_BYTES, _PAGE_BYTES = 60, 15, 45


@dataclass(frozen=True)
class ViewEstimate:
    row_counts: tuple[RowCount, ...]
    rejects: dict[str, int]
    """Lacks the damaged and blank images that no earlier build has met."""
    deselected: dict[str, int]
    mixture: tuple[MixturePart, ...]
    crops_to_cut: int
    disk_bytes: int
    """The shards, and the crops that are not stored yet; scaled up from a trial cut of a few pages."""
    disk_bytes_by_mode: dict[str, int] = field(default_factory=dict)
    """The same for each `image_policy.materialization.mode`."""
    cut_seconds_per_row: float = 0
    """The CPU time that `page_reference` costs a loader, in that trial. It is 0 if no page could be read."""


@dataclass
class _UnitEstimate:
    source_name: str
    tally: Tally
    crops_to_cut: int = 0
    pixels_to_cut: int = 0
    text_bytes: int = 0
    pages: int = 0
    images: int = 0
    stored_bytes: int = 0
    mixture_rows: Counter[Kind] = field(default_factory=Counter)


class _Trial(NamedTuple):
    bytes_per_pixel: float
    seconds_per_row: float


def estimate_view(config: ViewConfig, *, workers: Workers | None = None) -> ViewEstimate:
    """Count the rows that `build_view` would keep and drop, and estimate the disk that it would need."""
    with planned(config, workers) as plan:
        estimate_unit = partial(_estimate_unit, config.task_mixture)
        units = list(map_units(plan.workers, estimate_unit, plan.units, total=len(plan.units), step="count"))
        trials = {
            name: _trial_cut([unit for unit in plan.units if unit.selection.source_name == name])
            for name in {unit.source_name for unit in units if unit.images}
        }
    row_counts = merge_row_counts([unit.tally.row_counts(unit.source_name) for unit in units])
    pictured = [(unit, trials[unit.source_name]) for unit in units if unit.images]
    text, images = sum(unit.text_bytes for unit in units), sum(unit.images for unit in units)
    new_crops = sum(round(unit.pixels_to_cut * trial.bytes_per_pixel) for unit, trial in pictured)
    by_mode = {
        "embedded": text + new_crops + sum(unit.stored_bytes for unit in units),
        "source_reference": text + new_crops,
        "page_reference": text + images * _CUT_BYTES + sum(unit.pages for unit in units) * _PAGE_BYTES,
    }
    mixture_rows = sum((unit.mixture_rows for unit in units), Counter[Kind]())
    estimate = ViewEstimate(
        row_counts=row_counts,
        mixture=mixture_parts(config.task_mixture, mixture_rows) if config.task_mixture and row_counts else (),
        rejects=add_up([unit.tally.rejects.counts for unit in units]),
        deselected=add_up([unit.tally.deselected for unit in units]),
        crops_to_cut=0 if config.image_mode == "page_reference" else sum(unit.crops_to_cut for unit in units),
        disk_bytes=by_mode["source_reference" if config.image_mode == "referenced" else config.image_mode],
        disk_bytes_by_mode=by_mode,
        cut_seconds_per_row=sum(unit.images * trial.seconds_per_row for unit, trial in pictured) / max(1, images),
    )
    if not estimate.row_counts:
        raise no_rows_error(plan, estimate.rejects | estimate.deselected)
    return estimate


def _estimate_unit(mixture: TaskMixture | None, unit: ViewUnit) -> _UnitEstimate:
    tally, trained = Tally(RejectsTable(None)), []
    estimate = _UnitEstimate(unit.selection.source_name, tally)
    with PageDecoder() as decoder:
        for image, rows in rows_by_page(unit.selection, unit.roots, unit.recipe, tally):
            stored = unit.store.page(image, str(rows[0].asset_id), decoder) if image else None
            estimate.pages += bool(image)
            for row in rows:
                crop = stored.find(row.cut) if stored and row.cut else None
                try:
                    tally.keep(with_crop(row, unit.recipe, is_blank=bool(crop and crop.is_blank)))
                except DroppedRowError as error:
                    tally.drop(row.record_id, image, error)
                    continue
                if mixture and row.split == "train":
                    trained.append((row.task, row.record_id))
                estimate.text_bytes += _ROW_BYTES + len(row.target.truth)
                estimate.images += bool(row.size)
                if crop:
                    estimate.stored_bytes += crop.size_bytes
                elif row.size:
                    estimate.crops_to_cut += 1
                    estimate.pixels_to_cut += math.prod(row.size)
    if mixture:
        table = pl.DataFrame(trained, {"task": pl.String, "record_id": pl.String}, orient="row")
        for kind, positions in positions_by_kind(mixture, table, unit.selection).items():
            estimate.mixture_rows[kind] = len(positions)
    return estimate


def _trial_cut(units: list[ViewUnit]) -> _Trial:
    """Measure a source, since a pixel of a scan takes ten times the bytes of one of a clean page."""
    size_bytes, pixels, seconds = 0, 0, list[float]()
    with PageDecoder() as decoder:
        for unit in units[:: math.ceil(len(units) / _TRIAL_UNITS)]:
            pages = rows_by_page(unit.selection, unit.roots, unit.recipe, Tally(RejectsTable(None)))
            for image, rows in islice(((image, rows) for image, rows in pages if image), _TRIAL_PAGES):
                with suppress(SampleError):  # the build names it
                    started = time.thread_time()
                    page = decoder.decode(image)
                    decoding = time.thread_time() - started
                    for cut in (row.cut for row in rows if row.cut):
                        started = time.thread_time()
                        size_bytes += len(cut_and_encode(page, cut).content)
                        pixels += cut.size[0] * cut.size[1]
                        seconds.append(decoding + time.thread_time() - started)
    return _Trial(size_bytes / pixels, sum(seconds) / len(seconds)) if seconds else _Trial(_USUAL_BYTES_PER_PIXEL, 0)
