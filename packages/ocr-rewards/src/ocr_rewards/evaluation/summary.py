"""Scores by task and source, and the paired difference between two models."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, TypeVar

from ocr_rewards.evaluation.answers import ScoredAnswer
from ocr_rewards.evaluation.intervals import mean_interval

Figure = TypeVar("Figure")

_TIE = 1e-9


@dataclass(frozen=True)
class Score:
    """Failed requests count in `failed` alone. If all failed, the other figures are None."""

    rows: int
    """That have a scored response."""
    documents: int
    answers: int
    failed: int
    score: float | None
    """The mean over rows of each row's mean reward, from 0 to 1."""
    interval: tuple[float, float] | None
    """95%, from resampling documents."""
    best: float | None
    """The same mean, of each row's best response."""
    perfect: float | None
    """The share of responses that score 1."""
    loops: float | None
    """The share of responses that repeat themselves more than their ground truth does."""
    cut_off: float | None
    """The share that reached the token limit, of the responses that say how they ended."""


@dataclass(frozen=True)
class Difference:
    """Over the rows that both models have a score for."""

    rows: int
    baseline: float
    score: float
    difference: float
    interval: tuple[float, float] | None
    """95%, from resampling documents with both models' scores together."""
    wins: int
    losses: int
    documents: int = 0

    @property
    def verdict(self) -> str:
        low, high = self.interval or (0, 0)
        return "better" if low > _TIE else "worse" if high < -_TIE else "unclear" if self.wins + self.losses else "same"


@dataclass(frozen=True)
class Versions:
    prompts: tuple[str, ...]
    rewards: tuple[str, ...]


@dataclass(frozen=True)
class Breakdown(Generic[Figure]):
    overall: Figure
    tasks: dict[str, Figure]
    sources: dict[str, Figure]
    tasks_by_source: dict[str, dict[str, Figure]]

    def lines(self) -> Iterator[tuple[str, str, Figure]]:
        """Yield the task, the source and the figure of each line of a table, leaving out lines that repeat another."""
        for task, figure in self.tasks.items():
            parts = {source: tasks[task] for source, tasks in self.tasks_by_source.items() if task in tasks}
            yield from ((task, source, part) for source, part in parts.items())
            if len(parts) > 1:
                yield task, "all", figure
        if len(self.tasks) > 1:
            yield from (("all", source, figure) for source, figure in self.sources.items() if len(self.sources) > 1)
            yield "all", "all", self.overall


@dataclass(slots=True)
class Place:
    id: str
    task: str
    source: str
    document: str


_AnyRow = TypeVar("_AnyRow", bound=Place)


@dataclass(slots=True)
class _Row(Place):
    scores: list[float] = field(default_factory=list)
    failed: int = 0
    looped: int = 0
    ended: int = 0
    cut_off: int = 0


class ScoreSheet:
    """Takes responses one at a time and keeps their figures, not their text. The order does not matter."""

    def __init__(self, answers: Iterable[ScoredAnswer] = ()) -> None:
        self._rows: dict[str, _Row] = {}
        self._versions: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for answer in answers:
            self.add(answer)

    def add(self, answer: ScoredAnswer) -> None:
        row = self._rows.setdefault(answer.id, _Row(answer.id, answer.task, answer.source_name, answer.document_id))
        self._versions[answer.task].add((answer.prompt_version, answer.reward_profile))
        if answer.score is None:
            row.failed += 1
            return
        row.scores.append(answer.score)
        row.looped += bool(answer.repetition)
        row.ended += bool(answer.finish_reason)
        row.cut_off += answer.finish_reason == "length"

    def row_scores(self) -> dict[str, float]:
        return {row.id: fmean(row.scores) for row in self._rows.values() if row.scores}

    def versions(self) -> dict[str, Versions]:
        """By task."""
        return {
            task: Versions(*(tuple(sorted(set(column))) for column in zip(*pairs, strict=True)))
            for task, pairs in sorted(self._versions.items())
        }

    def scores(self) -> Breakdown[Score]:
        return break_down(self._rows.values(), _score)

    def compared_with(self, baseline: "ScoreSheet") -> Breakdown[Difference] | None:
        """Return None if no row has a score on both sheets."""
        ours, theirs = self.row_scores(), baseline.row_scores()

        def difference(rows: Sequence[_Row]) -> Difference:
            gains = [ours[row.id] - theirs[row.id] for row in rows]
            documents = [(row.source, row.document) for row in rows]
            return Difference(
                rows=len(rows),
                baseline=fmean(theirs[row.id] for row in rows),
                score=fmean(ours[row.id] for row in rows),
                difference=fmean(gains),
                interval=mean_interval(gains, documents),
                wins=sum(gain > _TIE for gain in gains),
                losses=sum(gain < -_TIE for gain in gains),
                documents=len(set(documents)),
            )

        paired = [self._rows[row_id] for row_id in ours.keys() & theirs.keys()]
        return break_down(paired, difference) if paired else None


def break_down(unordered: Iterable[_AnyRow], measure: Callable[[Sequence[_AnyRow]], Figure]) -> Breakdown[Figure]:
    def groups(rows: Sequence[_AnyRow], by: str) -> dict[str, list[_AnyRow]]:
        grouped = defaultdict(list)
        for row in rows:
            grouped[getattr(row, by)].append(row)
        return dict(sorted(grouped.items()))

    def measured(rows: Sequence[_AnyRow], by: str) -> dict[str, Figure]:
        return {name: measure(group) for name, group in groups(rows, by).items()}

    rows = sorted(unordered, key=lambda row: row.id)
    crossed = {source: measured(group, "task") for source, group in groups(rows, "source").items()}
    return Breakdown(measure(rows), measured(rows, "task"), measured(rows, "source"), crossed)


def _score(asked: Sequence[_Row]) -> Score:
    rows = [row for row in asked if row.scores]
    means, documents = [fmean(row.scores) for row in rows], [(row.source, row.document) for row in rows]
    answers, ended = sum(len(row.scores) for row in rows), sum(row.ended for row in rows)
    return Score(
        rows=len(rows),
        documents=len(set(documents)),
        answers=answers,
        failed=sum(row.failed for row in asked),
        score=fmean(means) if rows else None,
        interval=mean_interval(means, documents),
        best=fmean(max(row.scores) for row in rows) if rows else None,
        perfect=sum(row.scores.count(1) for row in rows) / answers if rows else None,
        loops=sum(row.looped for row in rows) / answers if rows else None,
        cut_off=sum(row.cut_off for row in rows) / ended if ended else None,
    )
