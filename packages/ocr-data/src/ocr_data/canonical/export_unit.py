"""Export one unit of samples to one part of each table."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq

from ocr_data.canonical.corrections import Correction, apply_corrections
from ocr_data.canonical.folders import table_folders
from ocr_data.canonical.part_tables import PartTables
from ocr_data.errors import SampleError, UnreadableImageError, printable, reason_of
from ocr_data.sources.document import Document, Sample
from ocr_data.units.staging import Receipt, RejectsTable, Staging
from ocr_schema import SourceConfig, Task, ids
from ocr_schema.images import DRAWING_VERSION, StretchedPage
from ocr_schema.manifests import SkippedSample

# Parts are read whole, and zstd finds the repeats that a dictionary would.
_PARQUET_OPTIONS = {
    "compression": "zstd",
    "use_dictionary": False,
    "write_statistics": False,
    "write_batch_size": 16384,
}


class ExportReceipt(Receipt):
    scanned_samples: int
    errors: list[SkippedSample]
    unapplied_corrections: list[str] = []


@dataclass(frozen=True)
class ExportUnit:
    name: str
    samples: list[Sample]
    config: SourceConfig
    tasks: tuple[Task, ...]
    roots: dict[str, Path]
    settings_key: str
    staging: Staging
    corrections: tuple[Correction, ...] = ()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A unit keeps 100,000 small objects alive, and searching them for cycles would take a sixth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def export_unit(unit: ExportUnit) -> tuple[ExportReceipt, bool]:
    """Return the unit's receipt, and whether an earlier run had made it."""
    # Stamps are taken before reading, so a file that changes meanwhile is read again next time.
    stamps = [(sample.sample_id, sample.stamp()) for sample in unit.samples]
    reads_heic = find_spec("pillow_heif") is not None  # samples that were skipped without it are read again
    key = ids.fingerprint([unit.settings_key, DRAWING_VERSION, reads_heic, stamps, *unit.corrections])
    if receipt := unit.staging.finished(ExportReceipt, unit.name, key):
        for error in receipt.errors:
            _stop_unless_allowed(error, unit.config)
        return receipt, True
    receipt = _export(unit, key)
    unit.staging.save(receipt)
    return receipt, False


def _export(unit: ExportUnit, key: str) -> ExportReceipt:
    source_name = unit.config.dataset_name
    stems = {table: f"{folder}/part-{unit.name}" for table, folder in table_folders(source_name).items()}
    documents, repairs, errors, strays = {}, Counter[str](), [], 0
    with RejectsTable(unit.staging) as rejects:
        for sample in unit.samples:
            document = _read(sample)
            if isinstance(document, SkippedSample):
                _stop_unless_allowed(document, unit.config)
                errors.append(document)
                rejects.add(document.reason, {"sample_id": document.sample_id, "detail": document.message})
            elif document is None:
                strays += 1
                rejects.add("not_a_sample", {"sample_id": sample.sample_id})
            else:
                if document.pages or document.records:
                    documents[sample.sample_id] = document
                document.repairs += ["page_stretched" for page in document.pages if type(page.image) is StretchedPage]
                if document.repairs:
                    repairs.update(document.repairs)
                for reason, task, page_index, position, detail in document.rejects:
                    if task is None or task in unit.tasks:
                        place = {"sample_id": sample.sample_id, "page_index": page_index, "block": position}
                        rejects.add(reason, place | {"detail": detail})
        built = dict(PartTables(source_name, unit.roots, documents).build(unit.tasks))
        unapplied = apply_corrections(built, unit.corrections, rejects, repairs)
        files = rejects.keep(stems["rejects"])
    for name, table in built.items():
        written = unit.staging.new_file()
        pq.write_table(table, written, **_PARQUET_OPTIONS)
        files[name] = unit.staging.keep(written, stem=stems[name], suffix=".parquet", rows=table.num_rows)
    return ExportReceipt(
        unit=unit.name,
        key=key,
        files=files,
        rejects=rejects.counts,
        repairs=repairs,
        scanned_samples=len(unit.samples) - strays,
        errors=errors,
        unapplied_corrections=unapplied,
    )


def _read(sample: Sample) -> Document | SkippedSample | None:
    try:
        _check_name(sample.sample_id)
        if document := sample.read():
            _check_name(document.path)
            if document.pages:
                _check_name(document.pages[0].image.path)
    except SampleError as error:
        reason = reason_of(error)
        return SkippedSample(sample_id=printable(sample.sample_id), reason=reason, message=printable(str(error)))
    return document


def _check_name(name: str) -> None:
    if not name.isascii() and printable(name) != name:
        raise SampleError(f"The name {name} is not UTF-8. Rename it, for instance with convmv.")


def _stop_unless_allowed(error: SkippedSample, config: SourceConfig) -> None:
    is_unreadable = error.reason == "unreadable_image"
    if not (config.skip_errors or (is_unreadable and config.allow_unreadable_images)):
        flag = "--allow-unreadable-images" if is_unreadable else "--skip-errors"
        raise (UnreadableImageError if is_unreadable else SampleError)(
            f"Sample {error.sample_id!r}: {error.message}\n"
            f"Nothing was published. To leave such samples out and list them, pass {flag}."
        )
