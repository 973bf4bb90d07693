"""Hard-example mining: from a model's scored responses, find the records that it still gets wrong."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ocr_data.predictions import refuse_newer_scores
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.selection.records import ScoredPair, Selection
from ocr_schema import ConfigError
from ocr_schema.configs import ScoreFilter
from ocr_schema.disk import sha256_of
from ocr_schema.profiles import MEDIA_TOKENS

_COLUMNS = ("canonical_record_id", "prediction", "score", "finish_reason")
_REMEDY = "Give the scored Parquet file that `ocr-data score-predictions` writes."
_Value = TypeVar("_Value")
_Records = Callable[[Selection], pl.LazyFrame]
_NOISE = 1e-9
_IS_SCORED = pl.col("score").is_not_null() & pl.col("score").is_not_nan()  # a failed request says nothing of the model


def apply_scores(
    selections: list[Selection],
    scores: ScoreFilter,
    workers: Workers,
    chat_tokens: Sequence[str],
    *,
    keep_answers: bool,
) -> list[Selection]:
    pairs = _read_pairs(scores, chat_tokens, keep_answers)
    by_part = _by_part(pairs, selections, Selection.records, workers, f"scores.file: {scores.file}")
    return [replace(selection, scored=own) for selection, own in by_part]


def with_mean_scores(selections: list[Selection], file: Path, workers: Workers) -> list[Selection]:
    with _scored_file(file, "score_file") as answers:
        means = answers.filter(_IS_SCORED).group_by("canonical_record_id").agg(pl.col("score").mean().round(9))
        scores = dict(means.collect().iter_rows())
    by_part = _by_part(scores, selections, Selection.all_records, workers, f"score_file: {file}")
    return [replace(selection, mean_scores=own) for selection, own in by_part]


def scores_digest(path: Path, key: str = "scores.file") -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {path}: {error.strerror}. {_REMEDY}") from None


def _by_part(
    by_record: Mapping[str, _Value], selections: list[Selection], records: _Records, workers: Workers, setting: str
) -> Iterator[tuple[Selection, dict[str, _Value]]]:
    """Pair each part with the values of its own records."""
    record_ids = map_units(workers, partial(_record_ids, records), selections, total=len(selections), step="scores")
    values = [{id_: by_record[id_] for id_ in ids if id_ in by_record} for ids in record_ids]
    if selections and not any(values):
        raise ConfigError(f"{setting} scores no record of this view. Include the scored view's rows.")
    return zip(selections, values, strict=True)


def _record_ids(records: _Records, selection: Selection) -> list[str]:
    return sorted(records(selection).select("record_id").collect().to_series())


@contextmanager
def _scored_file(file: Path, key: str) -> Iterator[pl.LazyFrame]:
    try:
        refuse_newer_scores(file, pq.read_schema(file))
        answers = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        if missing := [name for name in _COLUMNS if name not in answers.collect_schema()]:
            raise ConfigError(f"{key}: {file} has no column {missing[0]!r}. {_REMEDY}")
        yield answers
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise ConfigError(f"{key}: cannot read {file} ({str(error)[:200]}). {_REMEDY}") from None


def _read_pairs(scores: ScoreFilter, chat_tokens: Sequence[str], keep_answers: bool) -> dict[str, ScoredPair | None]:
    with _scored_file(scores.file, "scores.file") as answers:
        extremes = _extremes(answers, chat_tokens, keep_answers).collect()
    against_label = scores.pair == "label_worst"
    if not against_label and extremes["answers"].max() == 1:
        raise ConfigError(
            f"scores.file: {scores.file} has one response to each row, so there is nothing to compare. "
            "Sample with `ocr-train evaluate --samples 4`, or set `pair: label_worst`."
        )
    pairs: dict[str, ScoredPair | None] = {}
    for record_id, _, highest, lowest, best, worst in extremes.iter_rows():
        highest, best = (1.0, None) if against_label else (highest, best)
        is_hard = highest is not None and highest - lowest > scores.min_margin + _NOISE
        pairs[record_id] = ScoredPair(best, worst) if is_hard else None
    return pairs


def _extremes(answers: pl.LazyFrame, chat_tokens: Sequence[str], keep_answers: bool) -> pl.LazyFrame:
    """Return each record's number of responses, its highest and lowest score, and the responses that got them."""
    score, text = pl.col("score"), pl.col("prediction")
    answers = answers.filter(_IS_SCORED)
    if keep_answers:
        answers = answers.filter(~text.str.contains_any([*MEDIA_TOKENS, *chat_tokens]))
        # Preferring a response that was cut off would teach the model to stop there.
        is_fit = pl.col("finish_reason").cast(pl.String).ne_missing("length")
        if "keeps_format" in answers.collect_schema():  # an evaluation forgives a broken format, and training must not
            is_fit &= pl.col("keeps_format").ne_missing(False)
        answers = answers.with_columns(is_fit=is_fit)
    else:
        answers = answers.with_columns(prediction=pl.lit(""), is_fit=True)
    return (
        answers.sort("score", "prediction")
        .group_by("canonical_record_id")
        .agg(
            answers=pl.len(),
            highest=score.filter(pl.col("is_fit")).last(),
            lowest=score.first(),
            best=text.filter(pl.col("is_fit")).last(),
            worst=text.first(),
        )
    )
