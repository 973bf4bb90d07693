"""`preview`, `trace` and `export-view`."""

from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_counts, print_json, print_line, print_table
from ocr_schema.progress import showing_progress
from ocr_schema.vocabulary import Augmentation

_SHOWN_CHARACTERS = 300


class Trainer(StrEnum):
    ms_swift = "ms-swift"
    llama_factory = "llama-factory"


def preview(
    subject: Annotated[str, typer.Argument(metavar="SOURCE|VIEW", help="A source's name, or a view's name or folder.")],
    output: Annotated[Path | None, typer.Option(help="The HTML file.", show_default="<name>.preview.html")] = None,
    samples: Annotated[int, typer.Option(min=0, max=2000, help="Rows to show, shared among tasks and sources.")] = 48,
    seed: Annotated[int, typer.Option(help="Another seed shows other rows.")] = 0,
    augment: Annotated[Augmentation | None, typer.Option(help="Show the images as training damages them.")] = None,
    config: options.Processing = None,
    as_json: options.Json = False,
) -> None:
    """Write one offline page of counts, plots, rejects, suspicious labels and samples."""
    roots = options.data_roots(config)
    result = ocr_data.write_preview(subject, output=output, samples=samples, seed=seed, augment=augment, roots=roots)
    if as_json:
        return print_json(result)
    print_counts(suspicious=result.suspicious)
    return print_line(f"Examined {result.sampled_rows:,} rows. Open {result.path.resolve()}")


def trace(
    row_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A view row's id, or a canonical record's.")
    ] = None,
    view: Annotated[str | None, typer.Option(help="The row's view.", show_default="the one named in the id")] = None,
    canonical_root: options.CanonicalRoot = None,
    config: options.Processing = None,
    as_json: options.Json = False,
    flagged_id: Annotated[str | None, typer.Option("--view-record-id", "--canonical-record-id", hidden=True)] = None,
    view_root: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Follow a view row back to its record, box, page and source file."""
    if not (row_id := row_id or flagged_id):
        raise typer.BadParameter("give the id of a row or a record.", param_hint="ID")
    roots = options.data_roots(config, canonical_root)
    result = ocr_data.trace(row_id, view=view, roots=replace(roots, view_root=view_root or roots.view_root))
    if as_json:
        return print_json(result)
    shown: set[tuple[str, str]] = set()
    for step, values in asdict(result).items():
        # Each table repeats the ids of those above it.
        lines = [(key, _brief(value)) for key, value in (values or {}).items() if value not in (None, [])]
        lines = [line for line in lines if line not in shown]
        shown.update(lines)
        if lines:
            print_line("\n".join([step, *(f"  {key:<22}{value}" for key, value in lines)]))
    return None


def export_view(
    view: options.ViewName,
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    trainer: Annotated[Trainer, typer.Option("--for", help="They differ only for pairs and RL.")] = Trainer.ms_swift,
    config: options.Processing = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Write a view as the `messages` and `images` records that ms-swift and LLaMA-Factory read."""
    roots = options.data_roots(config)
    with showing_progress(not quiet) as on_progress:
        result = ocr_data.write_messages(view, destination, trainer=trainer.value, roots=roots, on_progress=on_progress)
    if as_json:
        return print_json(result)
    return print_table(["file", "rows"], [(path, result.rows[split]) for split, path in result.files.items()])


def _brief(value: object) -> str:
    if isinstance(value, list) and isinstance(value[0], dict):
        return f"{len(value)} regions"
    if isinstance(value, list) and isinstance(value[0], list):
        return f"{len(value)} points"
    if isinstance(value, list):
        return ", ".join(f"{item:.1f}" if isinstance(item, float) else item for item in value)
    if isinstance(value, str) and (not value.isprintable() or len(value) > _SHOWN_CHARACTERS):
        return repr(value[:_SHOWN_CHARACTERS]) + (" ..." if len(value) > _SHOWN_CHARACTERS else "")
    return str(value)
