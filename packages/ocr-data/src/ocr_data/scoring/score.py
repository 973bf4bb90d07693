"""Match predictions with a view's rows, score them, and write the scored file and the report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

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
from ocr_data.scoring.cases import choose_cases
from ocr_data.scoring.report import write_report
from ocr_data.scoring.result import Scoring
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.folders import check_shards_are_whole, locked_view, read_shard, rows_by_id
from ocr_rewards import RewardError
from ocr_rewards.evaluation import (
    Edits,
    ErrorSheet,
    Folding,
    MarkupSurvey,
    ScoredAnswer,
    ScoreSheet,
    edits_of_answer,
    score_answer,
)
from ocr_schema import ConfigError, DataRoots, View
from ocr_schema.disk import write_atomically

logger = logging.getLogger(__name__)

_ROWS_PER_UNIT = 1000

_Unit = list[tuple[dict[str, Any], dict[int, Prediction]]]


class _Scored(NamedTuple):
    answers: list[ScoredAnswer]
    edits: ErrorSheet
    warnings: list[str]


_BaselineCache = dict[tuple[str, ...], _Scored]
"""The baseline's scores, by the splits that they are of."""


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
    paths = [baseline, *predictions] if baseline else predictions
    by_file = {predictions_file(Path(path)).resolve(): path for path in paths}
    owners: dict[Path, Path] = {}
    for file in by_file:
        other = owners.setdefault(file.with_suffix(""), file)
        if other != file:
            raise ConfigError(f"{other} and {file} would share one scored file and one report. Rename one.")
    first, *others = by_file.values()
    score = partial(_score, split=split, output=None, report=None, worst=worst, folding=folding, roots=roots)
    cache: _BaselineCache = {}
    pairs = [(first, None), *((path, first) for path in others)]
    return {str(path): score(view, path, against, workers=workers, cache=cache) for path, against in pairs}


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
    cache: _BaselineCache,
) -> Scoring:
    files = [predictions_file(Path(path)) for path in (predictions, baseline) if path]
    output = Path(output or files[0].with_suffix(".scored.parquet")).absolute()
    report = Path(report or files[0].with_suffix(".report.html")).absolute()
    _check_outputs(files, output, report)
    given = read_predictions(files[0])
    with locked_view(view, roots) as opened:
        check_shards_are_whole(opened)
        other_inputs = [one for file in files for one in warn_of_other_inputs(file, opened.manifest.fingerprint)]
        by_split = {name: _shard_of_each_row(opened, name) for name in opened.manifest.splits}
        asked = {split: _shard_of_each_row(opened, split)} if split else by_split
        splits = tuple(name for name, rows in asked.items() if not given.keys().isdisjoint(rows))
        if not splits:
            example = next(row_id for rows in asked.values() for row_id in rows)
            raise DataError(
                f"No id in {files[0]} is a row of {opened.root / (split or '')}: its first is "
                f"{next(iter(given))!r:.100}, and the view's is {example!r}. Give the view that was predicted."
            )
        shard_of = {row_id: path for name in splits for row_id, path in asked[name].items()}
        score_all = partial(_score_all, shard_of=shard_of, folding=folding, workers=workers or Workers())
        if baseline and splits not in cache:
            cache[splits] = score_all(read_predictions(files[1]), files[1])
        before = cache[splits] if baseline else _Scored([], ErrorSheet(), [])
        scored = score_all(given, files[0])
        cache.setdefault(splits, scored)
        answers, edits, warnings = scored
        sheet = ScoreSheet(answers)
        comparison = sheet.compared_with(ScoreSheet(before.answers))
        if baseline and comparison is None:
            raise DataError(f"{files[0]} and {files[1]} answer no row in common. Predict the same view and split.")
        scoring = Scoring(
            view=opened.manifest.name,
            view_fingerprint=opened.manifest.fingerprint,
            splits=splits,
            **vars(sheet.scores()),
            versions=sheet.versions(),
            missing_ids=tuple(row_id for row_id in shard_of if row_id not in given),
            unknown_ids=tuple(row_id for row_id in given if all(row_id not in rows for rows in by_split.values())),
            errors=dict(Counter(answer.error for answer in answers if answer.error).most_common(5)),
            comparison=comparison,
            scored_file=output,
            report_file=report,
            error_rates=edits.rates(),
            error_rate_changes=edits.compared_with(before.edits),
            confusions=edits.confusions(),
            folding=folding or Folding(),
        )
        if not scoring.overall.answers:
            raise DataError(f"Every request in {files[0]} failed, most with: {next(iter(scoring.errors))}")
        _write_scored(answers, output, opened)
        sections = choose_cases(answers, before.answers, shard_of, opened.images, worst)
        of_baseline = [f"The baseline: {warning}" for warning in before.warnings]
        write_report(scoring, files, sections, other_inputs + warnings + of_baseline)
    return scoring


def _check_outputs(inputs: Sequence[Path], output: Path, report: Path) -> None:
    taken = {file.resolve() for file in inputs}
    for flag, path, suffix in (("--output", output, ".parquet"), ("--report", report, ".html")):
        if path.resolve() in taken:
            raise ConfigError(f"{flag} would overwrite the predictions in {path}. Choose another file.")
        if path.is_dir() or path.suffix.lower() != suffix:
            raise ConfigError(f"{flag} is {path}. Give a file whose name ends in {suffix}.")


def _shard_of_each_row(view: View, split: str) -> dict[str, Path]:
    return {row_id: path for path in view.files(split) for row_id in read_shard(path, "id")["id"].to_list()}


def _score_all(
    given: Predictions, file: Path, shard_of: dict[str, Path], folding: Folding | None, workers: Workers
) -> _Scored:
    answered = [row_id for row_id in shard_of if row_id in given]
    markup = MarkupSurvey()

    def rows() -> Iterator[tuple[dict[str, Any], dict[int, Prediction]]]:
        for row in rows_by_id(answered, shard_of, pl.selectors.by_name(ScoredAnswer.VIEW_COLUMNS, require_all=False)):
            for one in given[row["id"]].values():
                markup.add_text(row, one.prediction)
            yield row, given[row["id"]]

    waiting = rows()
    units = iter(lambda: list(islice(waiting, _ROWS_PER_UNIT)), [])
    total = ceil(len(answered) / _ROWS_PER_UNIT)
    answers, sheet = [], ErrorSheet()
    for pairs in map_units(workers, partial(_score_unit, folding), units, total=total, step=f"scoring {file.name}"):
        for answer, edits in pairs:
            answers.append(answer)
            sheet.add(answer, edits)
            markup.add_score(answer)
    warnings = list(markup.warnings())
    for warning in warnings:
        logger.warning("%s: %s", file, warning)
    return _Scored(answers, sheet, warnings)


def _score_unit(folding: Folding | None, rows: _Unit) -> list[tuple[ScoredAnswer, Edits | None]]:
    scored = []
    try:
        for row, samples in rows:
            for sample, (text, finish_reason, error) in sorted(samples.items()):
                answer = score_answer(row, text, sample=sample, finish_reason=finish_reason, error=error)
                scored.append((answer, None if answer.error else edits_of_answer(row, text or "", folding)))
    except RewardError as cause:
        raise DataError(str(cause)) from None
    return scored


def _write_scored(answers: Sequence[ScoredAnswer], path: Path, view: View) -> None:
    schema = pa.schema(ScoredAnswer.COLUMNS.items(), ScoredAnswer.file_metadata(view.manifest.fingerprint))
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(ScoredAnswer.as_columns(answers), schema), content, compression="zstd")
    write_atomically(path, content.getvalue())
