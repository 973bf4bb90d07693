"""The figures of one file of predictions, and their tables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ocr_rewards.evaluation import (
    Breakdown,
    Confusion,
    Difference,
    ErrorRates,
    Folding,
    Score,
    Versions,
    difference_table,
    error_table,
    score_table,
)

_ENOUGH_DOCUMENTS = 20
_Figure = TypeVar("_Figure")


@dataclass(frozen=True)
class Scoring:
    view: str
    view_fingerprint: str
    splits: tuple[str, ...]
    overall: Score
    tasks: dict[str, Score]
    sources: dict[str, Score]
    tasks_by_source: dict[str, dict[str, Score]]
    versions: dict[str, Versions]
    missing_ids: tuple[str, ...]
    """Rows of those splits that have no prediction. Like failed requests, they are left out of the scores."""
    unknown_ids: tuple[str, ...]
    errors: dict[str, int]
    """The five commonest reasons for which requests failed."""
    comparison: Breakdown[Difference] | None
    scored_file: Path
    report_file: Path
    error_rates: Breakdown[ErrorRates] | None = None
    """Of the text and page rows."""
    error_rate_changes: Breakdown[ErrorRates] | None = None
    """Against the baseline."""
    confusions: tuple[Confusion, ...] = ()
    folding: Folding = field(default_factory=Folding)

    @property
    def breakdown(self) -> Breakdown[Score]:
        return Breakdown(self.overall, self.tasks, self.sources, self.tasks_by_source)


def figure_of(breakdown: Breakdown[_Figure] | None, task: str = "", source: str = "") -> _Figure | None:
    """Return the figure of a task in a source, if there is one. An empty name stands for all."""
    if breakdown is None:
        return None
    if task and source:
        return breakdown.tasks_by_source.get(source, {}).get(task)
    if task:
        return breakdown.tasks.get(task)
    return breakdown.sources.get(source) if source else breakdown.overall


def few_documents_warning(scoring: Scoring, task: str = "", source: str = "") -> str | None:
    """One document gives no interval at all, so there is nothing to warn of."""
    figure = figure_of(scoring.comparison, task, source) or figure_of(scoring.breakdown, task, source)
    if figure and 1 < figure.documents < _ENOUGH_DOCUMENTS:
        return (
            f"The rows are of only {figure.documents} documents. "
            f"With fewer than {_ENOUGH_DOCUMENTS}, the interval is too narrow, so this result is uncertain."
        )
    return None


def figure_tables(scoring: Scoring) -> dict[str, list[list[str]]]:
    """Return the tables by task and source, under their headings. The first row of each is its header."""
    tables = {"Scores": score_table(scoring.breakdown)}
    if scoring.comparison:
        tables["Scores against the baseline"] = difference_table(scoring.comparison)
    if scoring.error_rates:
        folded = [name for name in ("case", "width", "punctuation") if getattr(scoring.folding, name)]
        folded += [f"{old} to {new or 'nothing'}" for old, new in scoring.folding.replacements.items()]
        heading = f"Error rates, folding {', '.join(folded)}" if folded else "Error rates"
        tables[heading] = error_table(scoring.error_rates)
    if scoring.error_rate_changes:
        heading = "Error rates against the baseline, in percentage points"
        tables[heading] = error_table(scoring.error_rate_changes, is_change=True)
    return tables
