"""Export a source: plan its units, run them, and publish all tables together."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from ocr_data.canonical.advice import advice_for
from ocr_data.canonical.corrections import Corrections
from ocr_data.canonical.export_unit import ExportReceipt, ExportUnit, export_unit
from ocr_data.canonical.folders import embedded_images, source_staging, table_folders
from ocr_data.errors import DataError
from ocr_data.sources import list_source
from ocr_data.sources.files.embedded import EmbeddedImages
from ocr_data.units.plan import plan_units
from ocr_data.units.publish import publish, sole_writer
from ocr_data.units.staging import add_up
from ocr_data.units.workers import Workers, map_units
from ocr_schema import FORMAT_VERSION, TASKS, DataRoots, Source, SourceConfig, SourceManifest, Task, ids
from ocr_schema.manifests import ExportReport
from ocr_schema.source import source_manifest_path

logger = logging.getLogger(__name__)

_CORRECTIONS_SHOWN = 20
# These say how an export runs or which samples it takes, not what a sample becomes.
_NOT_IN_UNIT_KEY = {
    "allow_unreadable_images",
    "benchmark",
    "canonical_output",
    "corrections",
    "data_file",
    "export",
    "export_tasks",
    "max_in_flight",
    "max_samples",
    "num_workers",
    "shard_size",
    "skip_completed",
    "skip_errors",
    "worker_chunksize",
}


@dataclass(frozen=True)
class ExportResult:
    source: Source
    units: int
    reused_units: int


def export_source(
    config: SourceConfig, *, roots: DataRoots | None = None, overwrite: bool = False, workers: Workers | None = None
) -> ExportResult:
    """Export a source into the canonical store, redoing only the units whose input or settings changed.

    `overwrite` redoes every unit, and lets fewer samples or tasks replace a fuller export.
    """
    canonical_root = config.canonical_output or (roots or DataRoots.from_environment()).canonical
    name, workers = config.dataset_name, _with_defaults(workers, config)
    tasks = tuple(task for task in TASKS if task in (config.export_tasks or TASKS))
    staging, manifest_path = source_staging(canonical_root, name), source_manifest_path(canonical_root, name)
    busy = f"The source {name} is being exported or read by another command. Wait for that to end."
    with sole_writer(staging, busy_message=busy):
        corrections = Corrections(config.corrections, name)
        # Under the lock, because listing writes the embedded images, which `gc` would take for unused.
        embedded = EmbeddedImages(embedded_images(canonical_root, name))
        listing = list_source(config, embedded, workers.on_progress)
        if embedded.has_written:
            os.sync()  # once, where an fsync for each of a million images would take hours
        sample_ids = listing.sample_ids[: config.max_samples]
        is_trial = len(sample_ids) < len(listing.sample_ids)
        if not sample_ids:
            folder = next(iter(listing.roots.values()), config.source_path or f"the files of {name}")
            raise DataError(f"There are no samples in {folder}. Correct the source config.")
        if overwrite:
            staging.forget_receipts()
            (staging.work / "plan.jsonl").unlink(missing_ok=True)
        elif manifest_path.exists():
            _refuse_to_shrink(SourceManifest.read(manifest_path), tasks, len(sample_ids) if is_trial else None)
        plan = plan_units(
            staging.work / "plan.jsonl",
            sample_ids,
            lambda id_: listing.sample(id_).estimate_regions(),
            config.shard_size,
        )
        settings = config.model_dump(mode="json", exclude=_NOT_IN_UNIT_KEY)
        key = ids.fingerprint([FORMAT_VERSION, listing.adapter_version, tasks, settings])
        units = (
            ExportUnit(
                unit,
                [listing.sample(id_) for id_ in members],
                config,
                tasks,
                listing.roots,
                key,
                staging,
                corrections.of(members),
            )
            for unit, members in plan.items()
        )
        results = list(map_units(workers, export_unit, units, total=len(plan), step="export"))
        receipts = [receipt for receipt, _ in results]
        strays = [] if is_trial else corrections.not_of(sample_ids)
        unapplied = [*(message for receipt in receipts for message in receipt.unapplied_corrections), *strays]
        report = _report(receipts, tasks, len(unapplied))
        _refuse_nothing(name, report, tasks)
        files = [file for receipt in receipts for file in receipt.files.values()]
        hashes = sorted(file.sha256 for file in files if file.path.endswith(".parquet"))
        manifest = SourceManifest(
            fingerprint=ids.fingerprint([*hashes, "benchmark"] if config.benchmark else hashes),
            source_name=name,
            adapter=config.adapter,
            adapter_version=listing.adapter_version,
            tasks=tasks,
            is_benchmark=config.benchmark,
            roots={label: _from_data_root(root, canonical_root.parent) for label, root in listing.roots.items()},
            report=report,
            teachers={name: listing.teachers} if listing.teachers else {},
            parts={receipt.unit: receipt.files for receipt in receipts},
        )
        publish(staging, files, {manifest_path: manifest.to_bytes()}, list(table_folders(name).values()))
    for advice in advice_for(report):
        logger.warning("%s", advice)
    if unapplied:
        listed = "".join(f"\n  {message}" for message in unapplied[:_CORRECTIONS_SHOWN])
        logger.warning("%s corrections were not applied. Review these rows again.%s", f"{len(unapplied):,}", listed)
    return ExportResult(Source(canonical_root, manifest), len(results), sum(reused for _, reused in results))


def _with_defaults(workers: Workers | None, config: SourceConfig) -> Workers:
    workers = workers or Workers()
    return replace(
        workers,
        num_workers=workers.num_workers or config.export.num_workers or config.num_workers,
        max_in_flight=workers.max_in_flight or config.export.max_in_flight or config.max_in_flight,
    )


def _refuse_to_shrink(published: SourceManifest, tasks: tuple[Task, ...], trial_size: int | None) -> None:
    remedy = "Try it under another --canonical-root, or pass --overwrite-partitions."
    if lost := [task for task, rows in published.report.task_records.items() if rows and task not in tasks]:
        raise DataError(f"This would remove the {', '.join(lost)} records of {published.source_name}. {remedy}")
    if trial_size is not None and trial_size < published.report.scanned_samples:
        raise DataError(
            f"This would replace the {published.report.scanned_samples:,} samples of {published.source_name} "
            f"with {trial_size:,}. {remedy}"
        )


def _report(receipts: list[ExportReceipt], tasks: tuple[Task, ...], unapplied_corrections: int) -> ExportReport:
    rows = add_up([{table: file.rows for table, file in receipt.files.items()} for receipt in receipts])
    errors = [error for receipt in receipts for error in receipt.errors]
    unapplied = {"correction_not_applied": unapplied_corrections} if unapplied_corrections else {}
    return ExportReport(
        scanned_samples=sum(receipt.scanned_samples for receipt in receipts),
        skipped_samples=len(errors),
        documents=rows.get("documents", 0),
        pages=rows.get("pages", 0),
        regions=rows.get("regions", 0),
        assets=rows.get("assets", 0),
        task_records={task: rows.get(task, 0) for task in tasks},
        rejects=add_up([receipt.rejects for receipt in receipts]),
        repairs=add_up([*(receipt.repairs for receipt in receipts), unapplied]),
        errors=tuple(sorted(errors, key=lambda error: error.sample_id)),
    )


def _refuse_nothing(name: str, report: ExportReport, tasks: tuple[Task, ...]) -> None:
    if any(report.task_records.values()):
        return
    causes = advice_for(report) or [f"Its {report.documents:,} documents hold none; check the tasks and the source."]
    if report.errors:
        causes = [f"{report.skipped_samples:,} samples were skipped, the first because: {report.errors[0].message}"]
    raise DataError(f"{name} gives no {' or '.join(tasks)} records, so nothing was published. {' '.join(causes)}")


def _from_data_root(folder: Path, data_root: Path) -> str:
    return str(folder.relative_to(data_root) if folder.is_relative_to(data_root) else folder)
