"""Several models' figures in one table."""

from collections.abc import Mapping
from typing import TypeVar

from ocr_data.scoring.score import Scoring
from ocr_rewards.evaluation import Breakdown

_Figure = TypeVar("_Figure")

_HEADER = "task|predictions|rows|score|change|95% interval|verdict|CER|CER change|95% interval|WER"


def side_by_side(scorings: Mapping[str, Scoring]) -> list[list[str]]:
    """The first row is the header. Columns that are empty are left out."""
    tasks = sorted({task for one in scorings.values() for task in one.tasks})
    rows = [_row(task, name, one) for task in tasks + ["all"] * (len(tasks) > 1) for name, one in scorings.items()]
    columns = [column for column in zip(_HEADER.split("|"), *rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _row(task: str, name: str, scoring: Scoring) -> list[str]:
    def of(breakdown: Breakdown[_Figure] | None) -> _Figure | None:
        return None if breakdown is None else breakdown.overall if task == "all" else breakdown.tasks.get(task)

    def shown(figures: object, field: str, style: str) -> str:
        value = getattr(figures, field, None)
        return (
            ""
            if value is None
            else " to ".join(format(one, style) for one in (value if isinstance(value, tuple) else [value]))
        )

    score, change = of(scoring.breakdown), of(scoring.comparison)
    rates, rate_change = of(scoring.error_rates), of(scoring.error_rate_changes)
    return [
        *(task, name, shown(score, "rows", ","), shown(score, "score", ".3f")),
        *(shown(change, "difference", "+.3f"), shown(change, "interval", "+.3f"), shown(change, "verdict", "")),
        *(shown(rates, "cer", ".2%"), shown(rate_change, "cer", "+.2%"), shown(rate_change, "cer_interval", "+.2%")),
        shown(rates, "wer", ".2%"),
    ]
