"""Several models' figures in one table."""

from collections.abc import Mapping

from ocr_data.scoring.result import Scoring, figure_of

_HEADER = "task|predictions|rows|score|change|95% interval|verdict|CER|CER change|95% interval|WER"


def side_by_side(scorings: Mapping[str, Scoring]) -> list[list[str]]:
    """The first row is the header. Columns that are empty are left out."""
    tasks = sorted({task for scoring in scorings.values() for task in scoring.tasks})
    if len(tasks) > 1:
        tasks.append("")
    rows = [_row(task, name, scoring) for task in tasks for name, scoring in scorings.items()]
    columns = [column for column in zip(_HEADER.split("|"), *rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _row(task: str, name: str, scoring: Scoring) -> list[str]:
    score, change = figure_of(scoring.breakdown, task), figure_of(scoring.comparison, task)
    rates, rate_change = figure_of(scoring.error_rates, task), figure_of(scoring.error_rate_changes, task)
    return [
        task or "all",
        name,
        _cell(score, "rows", ","),
        _cell(score, "score", ".3f"),
        _cell(change, "difference", "+.3f"),
        _cell(change, "interval", "+.3f"),
        _cell(change, "verdict", ""),
        _cell(rates, "cer", ".2%"),
        _cell(rate_change, "cer", "+.2%"),
        _cell(rate_change, "cer_interval", "+.2%"),
        _cell(rates, "wer", ".2%"),
    ]


def _cell(figures: object, field: str, style: str) -> str:
    value = getattr(figures, field, None)
    if isinstance(value, tuple):
        return f"{value[0]:{style}} to {value[1]:{style}}"
    return "" if value is None else format(value, style)
