"""What a build would give, without writing it."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ocr_data.errors import SampleError
from ocr_data.images.crops import cut_and_encode
from ocr_data.images.decode import PageDecoder
from ocr_data.units.staging import RejectsTable, add_up
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.build_unit import ViewUnit
from ocr_data.views.mixture import share_out
from ocr_data.views.plan import merge_row_counts, no_rows_error, planned
from ocr_data.views.rows import Tally, rows_by_page
from ocr_schema import ViewConfig
from ocr_schema.manifests import MixturePart, RowCount

_TRIAL_UNITS, _TRIAL_PAGES = 4, 2
_USUAL_BYTES_PER_PIXEL = 0.3
_ROW_BYTES = 60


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


class _UnitEstimate(NamedTuple):
    source_name: str
    row_counts: list[RowCount]
    rejects: dict[str, int]
    deselected: dict[str, int]
    crops_to_cut: int
    pixels_to_cut: int
    other_bytes: int


def estimate_view(config: ViewConfig, *, workers: Workers | None = None) -> ViewEstimate:
    """Count the rows that `build_view` would keep and drop, and estimate the disk that it would need."""
    with planned(config, workers) as plan:
        units = list(map_units(plan.workers, _estimate_unit, plan.units, total=len(plan.units), step="count"))
        bytes_per_pixel = {
            name: _trial_cut([unit for unit in plan.units if unit.selection.source_name == name])
            for name in {unit.source_name for unit in units if unit.pixels_to_cut}
        }
    row_counts = merge_row_counts([unit.row_counts for unit in units])
    estimate = ViewEstimate(
        row_counts=row_counts,
        mixture=share_out(config.task_mixture, row_counts) if config.task_mixture and row_counts else (),
        rejects=add_up([unit.rejects for unit in units]),
        deselected=add_up([unit.deselected for unit in units]),
        crops_to_cut=sum(unit.crops_to_cut for unit in units),
        disk_bytes=sum(
            unit.other_bytes + round(unit.pixels_to_cut * bytes_per_pixel.get(unit.source_name, 0)) for unit in units
        ),
    )
    if not estimate.row_counts:
        raise no_rows_error(plan, estimate.rejects | estimate.deselected)
    return estimate


def _estimate_unit(unit: ViewUnit) -> _UnitEstimate:
    tally, crops, pixels, other_bytes = Tally(RejectsTable(None)), 0, 0, 0
    for image, rows in rows_by_page(unit.selection, unit.roots, unit.recipe, tally):
        stored = unit.store.page(image, str(rows[0].asset_id)) if image else None
        for row in rows:
            crop = stored.find(row.cut) if stored and row.cut else None
            if crop and crop.is_blank and unit.recipe.drop_blank and not row.answer.may_be_blank:
                tally.drop("blank_image", row.record_id, image, "")
                continue
            tally.keep(row)
            other_bytes += _ROW_BYTES + len(row.answer.truth)
            if row.size and not crop:
                crops += 1
                pixels += row.size[0] * row.size[1]
            elif crop and unit.recipe.image_mode == "embedded":
                other_bytes += crop.size_bytes
    counts = unit.row_counts(tally)
    name = unit.selection.source_name
    return _UnitEstimate(name, counts, tally.rejects.counts, tally.deselected, crops, pixels, other_bytes)


def _trial_cut(units: list[ViewUnit]) -> float:
    """Measure a source's bytes per pixel, which is ten times as high for scans as for clean pages."""
    size_bytes = pixels = 0
    with PageDecoder() as decoder:
        for unit in units[:: -(-len(units) // _TRIAL_UNITS)]:
            pages = rows_by_page(unit.selection, unit.roots, unit.recipe, Tally(RejectsTable(None)))
            for image, rows in islice(((image, rows) for image, rows in pages if image), _TRIAL_PAGES):
                cuts = [row.cut for row in rows if row.cut]
                with suppress(SampleError):  # the build names it
                    page = decoder.decode(image)
                    size_bytes += sum(len(cut_and_encode(page, cut).content) for cut in cuts)
                    pixels += sum(cut.size[0] * cut.size[1] for cut in cuts)
    return size_bytes / pixels if pixels else _USUAL_BYTES_PER_PIXEL
