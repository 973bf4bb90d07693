"""`audit`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_counts, print_json, print_line, print_table
from ocr_schema.progress import showing_progress

_SHOWN_ROWS = 10


def audit(
    view: options.ViewFlag,
    predictions: Annotated[
        list[Path] | None,
        typer.Option(help="Each reader's responses: Parquet, JSONL or the --output of `ocr-train evaluate`."),
    ] = None,
    more_predictions: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    split: Annotated[str | None, typer.Option(show_default="all")] = None,
    top: Annotated[int, typer.Option(help="How many suspects to list and to show.")] = 500,
    review: Annotated[Path | None, typer.Option(help="The HTML page.", show_default="<name>.review.html")] = None,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Rank the labels that are most likely wrong, and write a page on which to keep, correct or drop each."""
    files, roots = [*(predictions or ()), *(more_predictions or ())], options.data_roots(config)
    with showing_progress(not quiet) as on_progress:
        workers = ocr_data.Workers(num_workers, on_progress=on_progress)
        result = ocr_data.audit(view, files, split=split, top=top, review=review, roots=roots, workers=workers)
    if as_json:
        return print_json(result)
    listed = Counter(suspect.reason for suspect in result.suspects)
    print_table(
        ["id", "suspicion", "reason"], [(one.id, one.suspicion, one.reason) for one in result.suspects[:_SHOWN_ROWS]]
    )
    print_counts(suspects=dict(listed.most_common()), answered=result.answered, **{"passed over": result.passed_over})
    hard = f" {result.hard_images:,} more look like hard images." if result.hard_images else ""
    print_line(f"{result.doubted:,} of {result.rows:,} labels look suspicious.{hard}")
    if len(files) < 2:
        print_line("With the --predictions of two readers, a wrong label can be told from a hard image.")
    return print_line(f"To review the worst {len(result.suspects):,}, open {result.review_file}")
