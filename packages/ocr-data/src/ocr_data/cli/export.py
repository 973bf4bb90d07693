"""`export-source`."""

from pathlib import Path
from typing import Annotated

import typer

import ocr_data
import ocr_schema
from ocr_data.cli import options
from ocr_data.cli.output import print_counts, print_json, print_line, print_table
from ocr_schema.progress import showing_progress


def export_source(
    source_config: Annotated[Path, typer.Option(help="The source's YAML file.")],
    adapter: Annotated[str | None, typer.Argument(help="Such as pairs.", show_default="the config's")] = None,
    tasks: Annotated[str | None, typer.Option(help="Such as layout,table,formula,text.", show_default="all")] = None,
    max_samples: Annotated[int | None, typer.Option(min=1, help="Take only the first N samples.")] = None,
    skip_errors: Annotated[bool, typer.Option("--skip-errors", help="Leave out and list malformed samples.")] = False,
    allow_unreadable_images: Annotated[
        bool,
        typer.Option("--allow-unreadable-images", help="Leave out and list samples with a missing or denied image."),
    ] = False,
    overwrite_partitions: Annotated[
        bool, typer.Option(help="Redo every unit, and let fewer samples or tasks replace a fuller export.")
    ] = False,
    canonical_root: options.CanonicalRoot = None,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    executor: options.ExecutorFlag = options.Executor.local,
    max_in_flight: Annotated[int | None, typer.Option(min=0, help="Units handed out at once.")] = None,
    progress: options.Progress = True,
    log_every: options.LogEvery = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
    skip_completed: Annotated[bool, typer.Option("--skip-completed", hidden=True)] = False,
    worker_chunksize: options.Ignored = None,
) -> None:
    """Export annotated documents to the canonical store. Running it again resumes it."""
    from ocr_schema.source import source_manifest_path

    processing = options.read_processing(config)
    roots = processing.roots()
    source = ocr_schema.load_source_config(source_config, adapter=adapter, roots=roots)
    source = source.with_settings(
        export_tasks=tasks,
        max_samples=max_samples,
        skip_errors=skip_errors or None,
        allow_unreadable_images=allow_unreadable_images or None,
        canonical_output=canonical_root,
        num_workers=source.num_workers or processing.execution.num_workers,
    )
    with showing_progress(progress and not quiet, log_every) as on_progress:
        workers = ocr_data.Workers(
            num_workers, executor=executor.value, max_in_flight=max_in_flight, on_progress=on_progress
        )
        result = ocr_data.export_source(source, roots=roots, overwrite=overwrite_partitions, workers=workers)
    manifest, report = result.source.manifest, result.source.manifest.report
    if as_json:
        summary = {"source_name": manifest.source_name, "fingerprint": manifest.fingerprint}
        return print_json(summary | report.model_dump() | {"units": result.units, "reused_units": result.reused_units})
    entities = [("documents", report.documents), ("pages", report.pages), ("regions", report.regions)]
    # A task with no records is shown only where it was asked for by name.
    records = [(f"{task} records", rows) for task, rows in report.task_records.items() if rows or source.export_tasks]
    print_table(["table", "rows"], entities + records)
    print_counts(dropped=report.rejects, noted=report.repairs)
    for error in report.errors[:5]:
        print_line(f"Skipped {error.sample_id}: {error.message}")
    path = source_manifest_path(result.source.canonical_root, manifest.source_name)
    return print_line(f"Exported {manifest.source_name}, reusing {result.reused_units} of {result.units} units: {path}")
