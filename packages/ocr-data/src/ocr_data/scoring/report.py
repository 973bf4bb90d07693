"""One offline page: the verdict, the scores, and the rows behind them."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple

from ocr_data.html.page import write_page
from ocr_data.scoring.cases import Section
from ocr_data.scoring.result import Scoring, few_documents_warning, figure_of, figure_tables
from ocr_rewards.evaluation import confusion_table


class _Point(NamedTuple):
    name: str
    rows: int
    value: float
    interval: tuple[float, float] | None
    verdict: str = ""


class _Plot(NamedTuple):
    title: str
    points: list[_Point]
    ticks: tuple[float, float, float]


def write_report(
    scoring: Scoring, files: Sequence[Path], sections: Mapping[str, Section], warnings: Sequence[str]
) -> None:
    selections = product(["", *scoring.tasks], ["", *scoring.sources])  # as in the menus, where "" stands for all
    unscored = {"Rows without a prediction": scoring.missing_ids, "Ids that are not in the view": scoring.unknown_ids}
    write_page(
        scoring.report_file,
        "scores.html",
        title=f"Scores on {scoring.view}",
        filters={"task": list(scoring.tasks), "source": list(scoring.sources)},
        scoring=scoring,
        files=[f"{file.absolute().parent.name}/{file.name}" for file in files],
        plots={selection: _plot(scoring, *selection) for selection in selections},
        figure_of=figure_of,
        few_documents_warning=few_documents_warning,
        warnings=warnings,
        unscored={what: ids for what, ids in unscored.items() if ids},
        tables=figure_tables(scoring),
        confusions=confusion_table(scoring.confusions),
        sections=sections,
    )


def _plot(scoring: Scoring, task: str, source: str) -> _Plot | None:
    """Plot by task, or by source where the rows are of one task and several sources."""
    tasks = [task] if task else list(scoring.tasks)
    if len(tasks) == 1 and not source and len(scoring.sources) > 1:
        by, selections = "source", {name: (task, name) for name in scoring.sources}
    else:
        by, selections = "task", {name: (name, source) for name in tasks}
    points = []
    for name, selection in selections.items():
        score, change = figure_of(scoring.breakdown, *selection), figure_of(scoring.comparison, *selection)
        if change:
            points.append(_Point(name, change.rows, change.difference, change.interval, change.verdict))
        elif score and score.score is not None and not scoring.comparison:
            points.append(_Point(name, score.rows, score.score, score.interval))
    if not points:
        return None
    values = [value for point in points for value in (point.value, *(point.interval or ()))]
    if scoring.comparison:
        reach = _rounded_up(max(map(abs, values)))
        return _Plot(f"Change of the score by {by}", points, (-reach, 0, reach))
    reach = _rounded_up(1 - min(values))
    return _Plot(f"Score by {by}", points, (1 - reach, 1 - reach / 2, 1))


def _rounded_up(value: float) -> float:
    """Round up to one significant digit, and at least 0.01."""
    value = max(value, 0.01)
    step = 10.0 ** floor(log10(value))
    return ceil(value / step) * step
