"""`validate-canonical`, `validate-view` and `reward-smoke-test`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_json, print_line, print_table
from ocr_schema.progress import showing_progress

if TYPE_CHECKING:
    from ocr_data.checks.findings import Findings


def validate_canonical(
    source: Annotated[str | None, typer.Option(help="The source's name.", show_default="all")] = None,
    task: Annotated[str | None, typer.Option(help="Check only this task's records.")] = None,
    canonical_root: options.CanonicalRoot = None,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    as_json: options.Json = False,
) -> None:
    """Check a source's schemas, ids, references, boxes and files."""
    roots = options.data_roots(config, canonical_root)
    with showing_progress() as on_progress:
        workers = ocr_data.Workers(num_workers, on_progress=on_progress)
        findings = ocr_data.validate_canonical(source, task=task, roots=roots, workers=workers)
    _conclude(findings, as_json)


def validate_view(
    view: options.ViewName,
    require_images: Annotated[bool, typer.Option(help="Open every referenced image.")] = True,
    image_assets_dir: Annotated[Path | None, typer.Option(help="Where referenced paths start from.")] = None,
    max_aspect_ratio: Annotated[float, typer.Option(min=0, help="The longest shape to allow.")] = 200,
    allow_split_documents: Annotated[
        bool, typer.Option("--allow-split-documents", help="Accept a document in two splits.")
    ] = False,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    as_json: options.Json = False,
    worker_batch_size: options.Ignored = None,
) -> None:
    """Check a view for whatever would break VERL, and for documents in two splits."""
    with showing_progress() as on_progress:
        findings = ocr_data.validate_view(
            view,
            require_images=require_images,
            image_root=image_assets_dir,
            max_aspect_ratio=max_aspect_ratio,
            allow_split_documents=allow_split_documents,
            roots=options.data_roots(config),
            workers=ocr_data.Workers(num_workers, on_progress=on_progress),
        )
    _conclude(findings, as_json)


def reward_smoke_test(
    view: options.ViewFlag,
    limit: Annotated[int, typer.Option(min=0, help="Rows to try, shared among the tasks; 0 for all.")] = 100,
    model: Annotated[Path | None, typer.Option(help="Pass responses through this model folder's tokenizer.")] = None,
    config: options.Processing = None,
    as_json: options.Json = False,
) -> None:
    """Check that labels score 1, damaged responses less, empty ones 0, and that no reward hack pays."""
    result = ocr_data.smoke_test_rewards(view, limit=limit, model=model, roots=options.data_roots(config))
    if not as_json:
        answers = dict.fromkeys(answer for scores in result.tasks.values() for answer in scores.means)
        rows = [[answer, *(scores.means.get(answer, "") for scores in result.tasks.values())] for answer in answers]
        print_table(["mean score", *(f"{task} ({scores.rows})" for task, scores in result.tasks.items())], rows)
    _conclude(result.findings, as_json, tasks=result.tasks)


def _conclude(findings: "Findings", as_json: bool, **more: object) -> None:
    if as_json:
        print_json({"ok": findings.ok, "rows": findings.rows, "problems": findings.problems, **more})
    else:
        for kind, problem in findings.problems.items():
            print_line("\n  ".join([f"{kind} ({problem.count:,}). {problem.remedy}", *problem.examples]))
        print_line(f"{'Passed' if findings.ok else 'Failed'}: {findings.rows:,} rows checked.")
    if not findings.ok:
        raise typer.Exit(1)
