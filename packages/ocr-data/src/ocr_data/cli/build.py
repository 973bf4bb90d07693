"""`build-view`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

import ocr_data
import ocr_schema
from ocr_data.cli import options
from ocr_data.cli.output import print_counts, print_json, print_line, print_table
from ocr_schema.progress import showing_progress

if TYPE_CHECKING:
    from ocr_data.views.dry_run import ViewEstimate
    from ocr_schema.manifests import MixturePart, RowCount


def build_view(
    view_config: Annotated[Path, typer.Argument(metavar="YAML", help="The view's YAML file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count rows, drops and disk, and write nothing.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Redo every unit, and replace another view.")] = False,
    recut: Annotated[bool, typer.Option("--recut", help="Cut stored crops again, as after adding a font.")] = False,
    skip_failure: Annotated[bool, typer.Option("--skip-failure", help="Leave out rows with a bad image.")] = False,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    executor: options.ExecutorFlag = options.Executor.local,
    progress: options.Progress = True,
    log_every: options.LogEvery = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
    worker_batch_size: options.Ignored = None,
    schema_sample_size: options.Ignored = None,
) -> None:
    """Build a training view from the canonical store. Running it again resumes it."""
    processing = options.read_processing(config)
    view = ocr_schema.load_view_config(view_config, roots=processing.roots())
    if not view.execution.view_workers:
        view = view.model_copy(update={"execution": processing.execution})
    with showing_progress(progress and not quiet, log_every) as on_progress:
        workers = ocr_data.Workers(num_workers, executor=executor.value, on_progress=on_progress)
        try:
            if dry_run:
                estimate = ocr_data.estimate_view(view, workers=workers)
            else:
                result = ocr_data.build_view(
                    view, overwrite=overwrite, recut=recut, skip_failure=skip_failure, workers=workers
                )
        except ocr_schema.ConfigError as error:
            raise ocr_schema.ConfigError(f"{view_config}: {error}") from None
    if dry_run and as_json:
        return print_json(estimate)
    if dry_run:
        _print_rows(estimate.row_counts)
        _print_mixture(estimate.mixture)
        print_counts(dropped=estimate.rejects, deselected=estimate.deselected)
        _print_modes(estimate)
        return print_line(
            f"The build would cut {estimate.crops_to_cut:,} images and need about {decimal(estimate.disk_bytes)}. "
            "It may also find damaged or blank images."
        )
    manifest = result.view.manifest
    if as_json:
        summary = {"path": result.view.root, "split_counts": manifest.split_counts}
        details = manifest.model_dump(exclude={"splits", "reject_files"})
        return print_json(summary | details | {"units": result.units, "reused_units": result.reused_units})
    _print_rows(manifest.row_counts)
    _print_mixture(manifest.mixture.parts if manifest.mixture else ())
    print_counts(dropped=manifest.rejects, deselected=manifest.deselected, noted=manifest.repairs)
    if manifest.rejects:
        print_line(f"The dropped rows are listed in {result.view.root / 'rejects'}.")
    return print_line(
        f"Built {manifest.name}, reusing {result.reused_units} of {result.units} units: {result.view.root}"
    )


def _print_rows(counts: Sequence["RowCount"]) -> None:
    rows = {(count.task, count.source_name, count.split): count.rows for count in counts}
    parts = dict.fromkeys((count.task, count.source_name) for count in counts)
    lines = [[*part, *(rows.get((*part, split), 0) for split in ocr_schema.SPLITS)] for part in parts]
    totals = [sum(count.rows for count in counts if count.split == split) for split in ocr_schema.SPLITS]
    if len(lines) > 1:
        lines.append(["all", "", *totals])
    print_table(["task", "source", *ocr_schema.SPLITS], lines)


def _print_mixture(mixture: Sequence["MixturePart"]) -> None:
    places = sum(part.drawn for part in mixture)
    shares = [
        [part.name, part.rows, part.drawn, part.weight, part.drawn / places, part.drawn / max(1, part.rows)]
        for part in mixture
    ]
    print_table(["mixture", "train rows", "in an epoch", "weight", "share", "passes"], shares)


def _print_modes(estimate: "ViewEstimate") -> None:
    seconds = estimate.cut_seconds_per_row
    loader_work = {"page_reference": "Cuts its page" + (f": {seconds * 1000:.1f} ms of CPU time" if seconds else "")}
    sizes = estimate.disk_bytes_by_mode
    lines = [[mode, decimal(size), loader_work.get(mode, "Opens its crop")] for mode, size in sizes.items()]
    print_table(["image mode", "disk", "for each row, the loader"], lines)
