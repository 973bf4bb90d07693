"""`score-benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_figures, print_json, print_line
from ocr_schema.progress import showing_progress

app = typer.Typer(name="score-benchmark", help="Give a public benchmark's own figure.", no_args_is_help=True)


@app.command("olmocr-bench")
def olmocr_bench(
    data: Annotated[Path, typer.Option(help="The folder with pdfs/ and the *.jsonl tests.")],
    predictions: Annotated[list[Path], typer.Option(help="Any tool's candidate folder. Give it once for each.")],
    num_workers: options.NumWorkers = None,
    as_json: options.Json = False,
) -> None:
    """Run olmOCR-bench's tests on candidates, with no browser, and average its groups as it does."""
    with showing_progress() as on_progress:
        workers = ocr_data.Workers(num_workers, on_progress=on_progress)
        scores = [ocr_data.score_olmocr_bench(data, folder, workers=workers) for folder in predictions]
    if as_json:
        print_json(scores if len(scores) > 1 else scores[0])
        return
    groups = [
        [name, f"{first.tests:,}", *(f"{100 * one.groups[name].score:.1f}" for one in scores)]
        for name, first in scores[0].groups.items()
    ]
    overall = ["overall", "", *(f"{100 * one.overall:.1f}" for one in scores)]
    interval = ["95% interval", "", *(f"{100 * one.interval[0]:.1f} to {100 * one.interval[1]:.1f}" for one in scores)]
    print_figures([["group", "tests", *map(str, predictions)], *groups, overall, interval], labels=1)
    if math := scores[0].types.get("math"):
        print_line(f"The {math.tests:,} math tests are judged without a browser, so some verdicts may differ.")
