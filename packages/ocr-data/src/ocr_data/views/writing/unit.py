"""Build the shards of one canonical part, decoding each of its pages at most once."""

from dataclasses import dataclass
from pathlib import Path

from ocr_data.errors import SampleError
from ocr_data.units.staging import Receipt, RejectsTable, Staging, file_stamp
from ocr_data.views.crop_store import CropStore
from ocr_data.views.drops import DroppedRowError
from ocr_data.views.rows.planning import Tally, rows_by_page, with_crop
from ocr_data.views.rows.recipe import Recipe
from ocr_data.views.selection.records import Selection
from ocr_data.views.writing.cutter import Crop, Cutter
from ocr_data.views.writing.shards import ShardWriter
from ocr_schema import SPLITS
from ocr_schema.configs import ClosedModel
from ocr_schema.images import DRAWING_VERSION, PageDecoder, needs_new_export
from ocr_schema.manifests import RowCount


class FailedImage(ClosedModel):
    path: str
    stamp: str
    message: str


class ViewReceipt(Receipt):
    row_counts: list[RowCount]
    deselected: dict[str, int]
    image_bytes: int
    failed_images: list[FailedImage]
    drawing_version: int = 1


@dataclass(frozen=True)
class ViewUnit:
    selection: Selection
    roots: dict[str, Path]
    recipe: Recipe
    store: CropStore
    recut: bool = False

    @property
    def name(self) -> str:
        return f"{self.selection.source_name}-{self.selection.part}"


def finished_receipt(unit: ViewUnit, key: str, staging: Staging) -> ViewReceipt | None:
    """Return the receipt of an earlier run, unless an image that failed then has changed or moved since."""
    receipt = staging.finished(ViewReceipt, unit.name, key)
    roots = tuple(f"{root}/" for root in unit.roots.values())
    failed = receipt.failed_images if receipt else []
    return receipt if all(bad.path.startswith(roots) and file_stamp(bad.path) == bad.stamp for bad in failed) else None


def renewed_receipt(job: tuple[ViewUnit, ViewReceipt, Staging]) -> ViewReceipt:
    """Carry over the receipt of an earlier release, unless one of the unit's pages is now drawn otherwise."""
    unit, receipt, staging = job
    if not any(unit.selection.redrawn_files(unit.roots)):
        receipt = receipt.model_copy(update={"drawing_version": DRAWING_VERSION})
        staging.save(receipt)
    return receipt


def build_unit(job: tuple[ViewUnit, str, Staging]) -> ViewReceipt:
    unit, key, staging = job
    source_name = unit.selection.source_name
    writers = {split: ShardWriter(staging, f"{split}/part-{unit.name}", unit.recipe, source_name) for split in SPLITS}
    failed: dict[str, FailedImage] = {}
    image_bytes = 0
    with RejectsTable(staging) as rejects, PageDecoder() as decoder:
        tally, cutter = Tally(rejects), Cutter(unit.selection, unit.recipe.image_mode, unit.store, decoder, unit.recut)
        for image, rows in rows_by_page(unit.selection, unit.roots, unit.recipe, tally):
            try:
                crops = list(cutter.crops(image, rows)) if image else [Crop(None)] * len(rows)
            except SampleError as error:
                assert image is not None
                failed[image.path] = FailedImage(path=image.path, stamp=file_stamp(image.path), message=str(error))
                for row in rows:
                    tally.drop(row.record_id, image, DroppedRowError("bad_image", str(error)))
                continue
            if image and needs_new_export(image):
                tally.repairs["needs_new_export"] += 1
            for row, crop in zip(rows, crops, strict=True):
                try:
                    row = with_crop(row, unit.recipe, is_blank=crop.is_blank, size=crop.measured_size)
                except DroppedRowError as error:
                    tally.drop(row.record_id, image, error)
                    continue
                writers[row.split].add(row, crop.stored)
                tally.keep(row)
                image_bytes += crop.size_bytes
        files = rejects.keep(f"rejects/part-{unit.name}")
    receipt = ViewReceipt(
        unit=unit.name,
        key=key,
        files=files | {shard.path: shard for writer in writers.values() for shard in writer.finish()},
        rejects=rejects.counts,
        repairs=tally.repairs,
        row_counts=tally.row_counts(source_name),
        deselected=tally.deselected,
        image_bytes=image_bytes,
        failed_images=list(failed.values()),
        drawing_version=DRAWING_VERSION,
    )
    staging.save(receipt)
    return receipt
