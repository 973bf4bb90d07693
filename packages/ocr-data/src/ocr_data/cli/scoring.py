"""`score-predictions`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ocr_data
from ocr_data.cli import options
from ocr_data.cli.output import print_figures, print_json, print_line
from ocr_schema.progress import showing_progress

if TYPE_CHECKING:
    from ocr_data.scoring.result import Scoring
    from ocr_rewards.evaluation import Folding

logger = logging.getLogger(__name__)


def score_predictions(
    view: options.ViewFlag,
    predictions: Annotated[
        list[Path],
        typer.Option(
            help="Parquet or JSONL of id and prediction, or the --output of `ocr-train evaluate`. One or more."
        ),
    ],
    baseline: Annotated[
        Path | None,
        typer.Option(help="Another model's predictions, to compare row by row.", show_default="of several, the first"),
    ] = None,
    split: Annotated[str | None, typer.Option(show_default="those that the predictions touch")] = None,
    output: Annotated[Path | None, typer.Option(help="The scored file.", show_default="<name>.scored.parquet")] = None,
    report: Annotated[Path | None, typer.Option(help="The HTML report.", show_default="<name>.report.html")] = None,
    worst: Annotated[int, typer.Option(min=0, max=2000, help="Cases to show in the report.")] = 48,
    fold: Annotated[
        list[str] | None, typer.Option(help="In the error rates, forgive case, width or punctuation.")
    ] = None,
    replace: Annotated[
        list[str] | None, typer.Option(help="OLD=NEW, such as ſ=s: done to both texts for the error rates.")
    ] = None,
    require_all: Annotated[
        bool, typer.Option("--require-all", help="Exit 1 if an id is missing or unknown, or a request failed.")
    ] = False,
    config: options.Processing = None,
    num_workers: options.NumWorkers = None,
    as_json: options.Json = False,
) -> None:
    """Score any tool's predictions, compare them with a baseline, and write a report of the worst cases."""
    if len(predictions) > 1 and (output or report):
        raise typer.BadParameter("Each of several gets its files beside it.", param_hint="--output and --report")
    with showing_progress() as on_progress:
        shared: dict[str, Any] = {
            "baseline": baseline,
            "split": split,
            "worst": worst,
            "folding": _folding(fold or (), replace or ()),
            "roots": options.data_roots(config),
            "workers": ocr_data.Workers(num_workers, on_progress=on_progress),
        }
        if len(predictions) > 1:
            scorings = ocr_data.compare_predictions(view, predictions, **shared)
        else:
            scorings = {"": ocr_data.score_predictions(view, predictions[0], output=output, report=report, **shared)}
    first, *others = scorings.values()
    if as_json:
        print_json(scorings if others else first)
    elif others:
        _print_side_by_side(scorings)
    else:
        _print_scores(first)
    have_gaps = [_warn_of_gaps(one, f"{name}: " if others else "") for name, one in scorings.items()]
    if require_all and any(have_gaps):
        raise typer.Exit(1)


def _folding(kinds: Sequence[str], replacements: Sequence[str]) -> "Folding":
    from ocr_rewards.evaluation import Folding

    chosen = {kind.strip().lower() for given in kinds for kind in given.split(",")}
    if unknown := chosen - {"case", "width", "punctuation"}:
        raise typer.BadParameter(f"{min(unknown)!r} is not case, width or punctuation.", param_hint="--fold")
    pairs = {}
    for replacement in replacements:
        sign = replacement.find("=", 1)  # OLD may itself be "="
        if sign < 0:
            raise typer.BadParameter(f"{replacement!r} is not OLD=NEW, such as ſ=s.", param_hint="--replace")
        pairs[replacement[:sign]] = replacement[sign + 1 :]
    return Folding("case" in chosen, "width" in chosen, "punctuation" in chosen, pairs)


def _warn_of_gaps(scoring: "Scoring", lead: str) -> bool:
    from ocr_data.scoring.result import few_documents_warning

    if few_documents := few_documents_warning(scoring):  # which is no gap for --require-all
        logger.warning("%s%s", lead, few_documents)
    unscored = {"Rows without a prediction": scoring.missing_ids, "Ids that are not in the view": scoring.unknown_ids}
    gaps = [
        f"{what}, which are not scored: {len(ids):,}, such as {ids[0]}. --json lists all."
        for what, ids in unscored.items()
        if ids
    ]
    if failed := scoring.overall.failed:
        gaps.append(f"Failed requests, which are not scored: {failed:,}, most with: {next(iter(scoring.errors))}")
    if scoring.comparison and scoring.comparison.overall.rows < scoring.overall.rows:
        unpaired = scoring.overall.rows - scoring.comparison.overall.rows
        gaps.append(f"Rows that the baseline lacks or failed, which are not compared: {unpaired:,}.")
    for gap in gaps:
        logger.warning("%s%s", lead, gap)
    return bool(gaps)


def _print_scores(scoring: "Scoring") -> None:
    from ocr_data.scoring.result import figure_tables
    from ocr_rewards.evaluation import confusion_table

    print_line(f"{scoring.view}: {', '.join(scoring.splits)}")
    for heading, rows in figure_tables(scoring).items():
        if not heading.startswith("Scores"):  # the line above heads those
            print_line(heading)
        print_figures(rows)
    if scoring.confusions:
        print_line("The most common confusions")
        print_figures(confusion_table(scoring.confusions))
    for task, versions in scoring.versions.items():
        print_line(f"{task}: prompt {', '.join(versions.prompts)}; reward {', '.join(versions.rewards)}")
    print_line(f"Scored file: {scoring.scored_file}\nReport: {scoring.report_file}")


def _print_side_by_side(scorings: "dict[str, Scoring]") -> None:
    from ocr_data.scoring.side_by_side import side_by_side

    name, baseline = next(iter(scorings.items()))
    print_line(
        f"{baseline.view}: {', '.join(baseline.splits)}. Each change is against {name}, on the rows that both answer."
    )
    print_figures(side_by_side(scorings))
    print_line("\n".join(f"Report: {one.report_file}" for one in scorings.values()))
