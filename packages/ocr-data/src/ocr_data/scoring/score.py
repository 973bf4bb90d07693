"""Match predictions with a view's rows, score them, and write the scored file and the report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_data.errors import DataError
from ocr_data.predictions import (
    Prediction,
    Predictions,
    predictions_file,
    read_predictions,
    warn_of_other_inputs,
)
from ocr_data.scoring.report import write_report
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.folders import check_shards_are_whole, reading_shard, settled_view
from ocr_rewards import RewardError
from ocr_rewards.evaluation import (
    Breakdown,
    Confusion,
    Difference,
    Edits,
    ErrorRates,
    ErrorSheet,
    Folding,
    MarkupSurvey,
    Score,
    ScoredAnswer,
    ScoreSheet,
    Versions,
    edits_of_answer,
    score_answer,
)
from ocr_schema import ConfigError, DataRoots, View
from ocr_schema.disk import write_atomically

logger = logging.getLogger(__name__)

_ROWS_PER_UNIT = 1000

_Unit = tuple[int, list[tuple[dict[str, Any], dict[int, Prediction]]]]
_Kept = dict[tuple[str, ...], tuple[list[ScoredAnswer], ErrorSheet]]
"""The baseline's scores, by the splits that they are of."""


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


def score_predictions(
    view: str | Path,
    predictions: Path,
    *,
    baseline: Path | None = None,
    split: str | None = None,
    output: Path | None = None,
    report: Path | None = None,
    worst: int = 48,
    folding: Folding | None = None,
    roots: DataRoots | None = None,
    workers: Workers | None = None,
) -> Scoring:
    """Score each prediction with its row's reward. With `baseline`, also compare the two on the rows that both answer.

    Without `split`, the splits that the predictions touch are taken. The scored Parquet file and the HTML report of the
    `worst` cases go beside the predictions, unless `output` and `report` say otherwise. `folding` counts only in the
    error rates and the confusions.
    """
    return _score(view, predictions, baseline, split, output, report, worst, folding, roots, workers, {})


def compare_predictions(
    view: str | Path,
    predictions: Sequence[Path],
    *,
    baseline: Path | None = None,
    split: str | None = None,
    worst: int = 48,
    folding: Folding | None = None,
    roots: DataRoots | None = None,
    workers: Workers | None = None,
) -> dict[str, Scoring]:
    """Score several models against `baseline`, or else against the first. The result begins with that one."""
    by_file = {predictions_file(Path(path)).resolve(): path for path in (*filter(None, [baseline]), *predictions)}
    owners: dict[Path, Path] = {}
    for file in by_file:
        if (other := owners.setdefault(file.with_suffix(""), file)) != file:
            raise ConfigError(f"{other} and {file} would share one scored file and one report. Rename one.")
    first, *others = by_file.values()
    score = partial(_score, split=split, output=None, report=None, worst=worst, folding=folding, roots=roots)
    kept: _Kept = {}
    pairs = [(first, None), *((path, first) for path in others)]
    return {str(path): score(view, path, against, workers=workers, kept=kept) for path, against in pairs}


def _score(
    view: str | Path,
    predictions: Path,
    baseline: Path | None,
    split: str | None,
    output: Path | None,
    report: Path | None,
    worst: int,
    folding: Folding | None,
    roots: DataRoots | None,
    workers: Workers | None,
    kept: _Kept,
) -> Scoring:
    files = [predictions_file(Path(path)) for path in (predictions, baseline) if path]
    output = Path(output or files[0].with_suffix(".scored.parquet")).absolute()
    report = Path(report or files[0].with_suffix(".report.html")).absolute()
    _check_outputs(files, output, report)
    given, others = read_predictions(files[0]), files[1:]
    with settled_view(view, roots) as opened:
        check_shards_are_whole(opened)
        for file in files:
            warn_of_other_inputs(file, opened.manifest.fingerprint)
        ids = {name: _ids_by_shard(opened, name) for name in opened.manifest.splits}
        in_view = {row_id for shards in ids.values() for own in shards.values() for row_id in own}
        ids = {split: _ids_by_shard(opened, split)} if split else ids
        splits = tuple(name for name in ids if any(not given.keys().isdisjoint(own) for own in ids[name].values()))
        if not splits:
            example = next(row_id for shards in ids.values() for own in shards.values() for row_id in own)
            raise DataError(
                f"No id in {files[0]} is a row of {opened.root}{f'/{split}' if split else ''}: its first is "
                f"{next(iter(given))!r:.100}, and the view's is {example!r}. Give the view that was predicted."
            )
        shards = {path: own for name in splits for path, own in ids[name].items()}
        shard_of = {row_id: path for path, own in shards.items() for row_id in own}
        score_all = partial(_score_all, shards=shards, folding=folding, workers=workers or Workers())
        if others and splits not in kept:
            kept[splits] = score_all(read_predictions(others[0]), others[0])
        before, edits_before = kept[splits] if others else ([], ErrorSheet())
        answers, edits = score_all(given, files[0])
        kept.setdefault(splits, (answers, edits))
        sheet = ScoreSheet(answers)
        comparison = sheet.compared_with(ScoreSheet(before)) if others else None
        if others and comparison is None:
            raise DataError(f"{files[0]} and {files[1]} answer no row in common. Predict the same view and split.")
        scoring = Scoring(
            view=opened.manifest.name,
            view_fingerprint=opened.manifest.fingerprint,
            splits=splits,
            **vars(sheet.scores()),
            versions=sheet.versions(),
            missing_ids=tuple(row_id for row_id in shard_of if row_id not in given),
            unknown_ids=tuple(row_id for row_id in given if row_id not in in_view),
            errors=dict(Counter(answer.error for answer in answers if answer.error).most_common(5)),
            comparison=comparison,
            scored_file=output,
            report_file=report,
            error_rates=edits.rates(),
            error_rate_changes=edits.compared_with(edits_before),
            confusions=edits.confusions(),
            folding=folding or Folding(),
        )
        if not scoring.overall.answers:
            raise DataError(f"Every request in {files[0]} failed, most with: {next(iter(scoring.errors))}")
        _write_scored(answers, output, opened)
        write_report(scoring, files, answers, before, shard_of, opened.images, worst)
    return scoring


def _check_outputs(inputs: Sequence[Path], output: Path, report: Path) -> None:
    taken = {file.resolve() for file in inputs}
    for flag, path, suffix in (("--output", output, ".parquet"), ("--report", report, ".html")):
        if path.resolve() in taken:
            raise ConfigError(f"{flag} would overwrite the predictions in {path}. Choose another file.")
        if path.is_dir() or path.suffix.lower() != suffix:
            raise ConfigError(f"{flag} is {path}. Give a file whose name ends in {suffix}.")


def _ids_by_shard(view: View, split: str) -> dict[Path, list[str]]:
    ids = {}
    for path in view.files(split):
        with reading_shard(path) as shard:
            ids[path] = shard.select("id").collect().to_series().to_list()
    return ids


def _score_all(
    given: Predictions, file: Path, shards: dict[Path, list[str]], folding: Folding | None, workers: Workers
) -> tuple[list[ScoredAnswer], ErrorSheet]:
    answered = {path: own for path, ids in shards.items() if (own := [row_id for row_id in ids if row_id in given])}
    markup = MarkupSurvey()

    def rows() -> Iterator[tuple[dict[str, Any], dict[int, Prediction]]]:
        for path, ids in answered.items():
            with reading_shard(path) as shard:
                columns = [name for name in ScoredAnswer.VIEW_COLUMNS if name in shard.collect_schema()]
                table = shard.select(columns).filter(pl.col("id").is_in(ids)).collect()
            for row in table.iter_rows(named=True):
                for one in given[row["id"]].values():
                    markup.add_text(row, one.prediction)
                yield row, given[row["id"]]

    waiting = rows()
    units = enumerate(iter(lambda: list(islice(waiting, _ROWS_PER_UNIT)), []))
    total = -(-sum(map(len, answered.values())) // _ROWS_PER_UNIT)
    scored, sheet = {}, ErrorSheet()
    for number, pairs in map_units(
        workers, partial(_score_unit, folding), units, total=total, step=f"scoring {file.name}"
    ):
        scored[number] = [answer for answer, _ in pairs]
        for answer, edits in pairs:
            sheet.add(answer, edits)
    answers = [answer for number in sorted(scored) for answer in scored[number]]
    for answer in answers:
        markup.add_score(answer)
    for warning in markup.warnings():
        logger.warning("%s: %s", file, warning)
    return answers, sheet


def _score_unit(folding: Folding | None, unit: _Unit) -> tuple[int, list[tuple[ScoredAnswer, Edits | None]]]:
    number, rows = unit
    scored = []
    try:
        for row, samples in rows:
            for sample, (text, finish_reason, error) in sorted(samples.items()):
                answer = score_answer(row, text, sample=sample, finish_reason=finish_reason, error=error)
                scored.append((answer, None if answer.error else edits_of_answer(row, text or "", folding)))
    except RewardError as cause:
        raise DataError(str(cause)) from None
    return number, scored


def _write_scored(answers: Sequence[ScoredAnswer], path: Path, view: View) -> None:
    schema = pa.schema(ScoredAnswer.COLUMNS.items(), ScoredAnswer.file_metadata(view.manifest.fingerprint))
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(ScoredAnswer.as_columns(answers), schema), content, compression="zstd")
    write_atomically(path, content.getvalue())
