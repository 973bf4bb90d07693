"""One offline page of the scores and the worst cases."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ocr_data.errors import SampleError
from ocr_data.html.markup import canonical_form
from ocr_data.html.page import thumbnail, write_page
from ocr_data.scoring.difference import MAX_COMPARED_CHARACTERS, Kind, differences
from ocr_data.views.folders import reading_shard
from ocr_rewards import Reward
from ocr_rewards.evaluation import (
    ScoredAnswer,
    ScoreSheet,
    confusion_table,
    difference_table,
    error_table,
    score_table,
    truth_of,
)
from ocr_rewards.formats import Parsed
from ocr_schema.images import ImageFinder

if TYPE_CHECKING:
    from ocr_data.scoring.score import Scoring

_CONFUSIONS = "Commonest confusions"


@dataclass(frozen=True)
class _Case:
    answer: ScoredAnswer
    baseline: ScoredAnswer | None
    truth: str
    true_content: Parsed
    content: Parsed
    """Of the answer. Both are in canonical form."""
    checks: str | None
    """The stored truth, where that is more than the ideal answer."""
    question: str | None
    parts: Mapping[str, float]
    differences: list[tuple[Kind, str]]
    baseline_differences: list[tuple[Kind, str]]
    image: str | None
    image_error: str | None


def write_report(
    scoring: "Scoring",
    files: Sequence[Path],
    answers: Sequence[ScoredAnswer],
    before: Sequence[ScoredAnswer],
    shard_of: Mapping[str, Path],
    images: ImageFinder,
    count: int,
) -> None:
    lowest, baseline = _lowest_of_each_row(answers), _lowest_of_each_row(before)
    ours, theirs = ScoreSheet(answers).row_scores(), ScoreSheet(before).row_scores()
    gains = {row_id: ours[row_id] - theirs[row_id] for row_id in ours if row_id in theirs}
    rankings = {
        "Worse than the baseline": ({row_id: gain for row_id, gain in gains.items() if gain < 0}, count // 2),
        "Better than the baseline": ({row_id: -gain for row_id, gain in gains.items() if gain > 0}, count // 4),
        "Worst cases": ({row_id: score for row_id, score in ours.items() if score < 1}, count),
    }
    chosen = {title: _worst_of_each_kind(ranks, lowest, size) for title, (ranks, size) in rankings.items()}
    rows = _rows_with_images({row_id for ids in chosen.values() for row_id in ids}, shard_of)
    cases = {row["id"]: _case(row, lowest[row["id"]], baseline.get(row["id"]), images) for row in rows}
    tables = error_tables(scoring)
    confusions = tables.pop(_CONFUSIONS, None)
    write_page(
        scoring.report_file,
        "scores.html",
        title=f"Scores on {scoring.view}",
        filters={"task": list(scoring.tasks), "source": list(scoring.sources)},
        scoring=scoring,
        files=[f"{file.absolute().parent.name}/{file.name}" for file in files],
        scores=score_table(scoring.breakdown),
        comparison=difference_table(scoring.comparison) if scoring.comparison else None,
        error_tables=tables,
        confusions=confusions,
        sections={title: [cases[row_id] for row_id in ids] for title, ids in chosen.items() if ids},
        compared_characters=MAX_COMPARED_CHARACTERS,
    )


def error_tables(scoring: "Scoring") -> dict[str, list[list[str]]]:
    folding, tables = scoring.folding, {}
    folded = [name for name in ("case", "width", "punctuation") if getattr(folding, name)]
    folded += [f"{old} to {new or 'nothing'}" for old, new in folding.replacements.items()]
    if scoring.error_rates:
        tables["Error rates" + f", folding {', '.join(folded)}" * bool(folded)] = error_table(scoring.error_rates)
    if scoring.error_rate_changes:
        tables["Error rates against the baseline"] = error_table(scoring.error_rate_changes, is_change=True)
    return tables | ({_CONFUSIONS: confusion_table(scoring.confusions)} if scoring.confusions else {})


def _lowest_of_each_row(answers: Iterable[ScoredAnswer]) -> dict[str, ScoredAnswer]:
    scored = (answer for answer in answers if answer.score is not None)
    return {answer.id: answer for answer in sorted(scored, key=lambda answer: -(answer.score or 0))}


def _worst_of_each_kind(ranks: Mapping[str, float], answers: Mapping[str, ScoredAnswer], count: int) -> list[str]:
    """Take the worst of each task and source in turn, so that one broken task does not fill the page."""
    by_kind = defaultdict(list)
    for row_id in sorted(ranks, key=ranks.__getitem__):
        by_kind[answers[row_id].task, answers[row_id].source_name].append(row_id)
    in_turns = filter(None, chain.from_iterable(zip_longest(*by_kind.values())))
    return sorted(islice(in_turns, count), key=ranks.__getitem__)


def _rows_with_images(ids: set[str], shard_of: Mapping[str, Path]) -> Iterable[dict[str, Any]]:
    for path in sorted({shard_of[row_id] for row_id in ids}):
        with reading_shard(path) as shard:
            rows = shard.filter(pl.col("id").is_in(list(ids))).collect(engine="streaming")
        yield from rows.iter_rows(named=True)


def _case(row: dict[str, Any], answer: ScoredAnswer, baseline: ScoredAnswer | None, images: ImageFinder) -> _Case:
    reward, stored = Reward.parse(answer.reward_profile), truth_of(row)
    truth = row["label"] or reward.ideal(stored) or ""

    def scored_text(text: str | None) -> str:
        return reward.label_format.parse(text or "").text if reward.label_format else text or ""

    image = image_error = None
    try:
        image = thumbnail(images.find(row["images"][0]).open()) if row["images"] else None
    except SampleError as error:
        image_error = f"The image cannot be shown: {error}"
    return _Case(
        answer=answer,
        baseline=baseline,
        truth=truth,
        true_content=canonical_form(row, truth),
        content=canonical_form(row, answer.prediction or ""),
        checks=stored if stored != truth else None,
        question=row["prompt"][-1]["content"] if row["task"] == "question" else None,
        parts=reward.score(answer.prediction, stored, forgive_format=True).parts,
        differences=differences(scored_text(truth), scored_text(answer.prediction)),
        baseline_differences=differences(scored_text(truth), scored_text(baseline.prediction)) if baseline else [],
        image=image,
        image_error=image_error,
    )
