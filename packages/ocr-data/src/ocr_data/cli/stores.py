"""`status`, `sync` and `gc`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_error, print_json, print_line, print_table
from ocr_schema.progress import showing_progress

if TYPE_CHECKING:
    from ocr_data.inspect.status import SourceStatus, ViewStatus


def status(
    canonical_root: options.CanonicalRoot = None, config: options.Processing = None, as_json: options.Json = False
) -> None:
    """List sources and views with their sizes, and say which views are stale."""
    found = ocr_data.read_status(roots=options.data_roots(config, canonical_root))
    if as_json:
        print_json(found)
    else:
        print_table(["source", "documents", "pages", "records", "skipped", "size"], map(_source_line, found.sources))
        print_table(["view", "stage", "rows", "size", "shared crops", "state"], map(_view_line, found.views))
        if not (found.sources or found.views or found.errors):
            print_line("There are no sources or views yet. Start with `ocr-data export-source`.")
        for error in found.errors:
            print_error(error)
    if found.errors:
        raise typer.Exit(1)


def _source_line(source: "SourceStatus") -> list[object]:
    records = sum(source.records.values())
    return [source.name, source.documents, source.pages, records, source.skipped_samples, decimal(source.size_bytes)]


def _view_line(view: "ViewStatus") -> list[object]:
    changed = [*view.stale_sources, "its config"] if view.stale_config else view.stale_sources
    state = f"stale ({', '.join(changed)})" if changed else "current"
    shared_crops = decimal(view.referenced_bytes) if view.referenced_bytes else ""
    return [view.name, view.stage, sum(view.rows.values()), decimal(view.size_bytes), shared_crops, state]


def sync(
    view: Annotated[str, typer.Argument(metavar="VIEW", help="A view's folder, name or s3:// address.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The copy's own folder or s3:// address.")],
    num_workers: Annotated[int, typer.Option(min=1, help="Files to copy at once.")] = 16,
    config: options.Processing = None,
    progress: options.Progress = True,
    as_json: options.Json = False,
) -> None:
    """Copy a view with just its images, verified by hash. Running it again resumes it."""
    roots = options.data_roots(config)
    with showing_progress(progress) as on_progress:
        result = ocr_data.sync_view(view, destination, num_threads=num_workers, roots=roots, on_progress=on_progress)
    if as_json:
        return print_json(result)
    return print_line(
        f"{destination} is up to date: {result.copied_files:,} files copied, {result.unchanged_files:,} already there, "
        f"{result.removed_files:,} removed."
    )


def gc(
    delete: Annotated[bool, typer.Option("--delete", help="Remove them; without this, only count them.")] = False,
    forget_missing: Annotated[
        bool, typer.Option("--forget-missing", help="Go on though a view outside the data root is not there.")
    ] = False,
    canonical_root: options.CanonicalRoot = None,
    config: options.Processing = None,
    as_json: options.Json = False,
) -> None:
    """Find the stored crops and embedded images that nothing uses."""
    roots = options.data_roots(config, canonical_root)
    garbage = ocr_data.collect_garbage(delete=delete, forget_missing=forget_missing, roots=roots)
    if as_json:
        return print_json(garbage)
    for folder in garbage.missing_views:
        print_line(f"There is no view at {folder}, so its crops count as unused.")
    unused = f"{garbage.unused_files:,} unused images ({decimal(garbage.unused_bytes)})"
    print_line(f"Images in use: {garbage.kept_files:,}. Views: {len(garbage.views)}.")
    if not garbage.unused_files:
        return print_line("There is nothing to remove.")
    return print_line(f"Removed {unused}." if delete else f"Pass --delete to remove {unused}.")
