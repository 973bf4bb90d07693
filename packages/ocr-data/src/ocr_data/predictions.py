"""Read a Parquet or JSONL file of `id` and `prediction`, and optionally `sample`, `finish_reason` and `error`."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, StrictStr, ValidationError
from pydantic_core import from_json

from ocr_data.errors import DataError
from ocr_rewards.evaluation import ScoredAnswer, failure_of
from ocr_schema.stored import refuse_newer

logger = logging.getLogger(__name__)

_EVALUATED = "predictions.jsonl"
_SHAPE = 'Write Parquet, or JSONL with one {"id": ..., "prediction": ...} a line'
# What other APIs call `length`.
_TOKEN_LIMIT = ("max_tokens", "max_output_tokens", "max_new_tokens", "model_length")


class Prediction(NamedTuple):
    prediction: str | None
    finish_reason: str | None
    error: str | None
    """Set for every failed request."""


Predictions = dict[str, dict[int, Prediction]]
"""By row id, then by sample."""


class _Line(BaseModel):
    id: StrictStr
    # Strict, since 1.50 read as a number would come back as 1.5.
    prediction: StrictStr | None = None
    sample: int | None = Field(default=None, ge=0, lt=2**31)
    finish_reason: str | None = None
    error: Any = None


def predictions_file(path: Path) -> Path:
    """Return the file itself, or the one in a folder that `ocr-train evaluate` wrote."""
    file = path / _EVALUATED if path.is_dir() else path
    if not file.is_file():
        raise DataError(f"There is no file {file}. Give a predictions file, or the --output of `ocr-train evaluate`.")
    return file


def warn_of_other_inputs(file: Path, view_fingerprint: str) -> list[str]:
    """Log and return the warnings. Ids outlast a view's images, but `ocr-train evaluate` notes what it showed."""
    if file.name != _EVALUATED:
        return []
    try:
        request_file = file.with_name("request.json")
        request = from_json(request_file.read_bytes())
        refuse_newer(request_file, request["format_version"], ScoredAnswer.FORMAT_VERSION)
        is_other_view, is_shuffled = request["view"] != view_fingerprint, request["shuffled_rows"]
    except (OSError, ValueError, LookupError, TypeError):
        return []  # another tool's
    warnings = []
    if is_other_view:
        warnings.append("answers another build of this view, whose prompts or images may have differed")
    if preset := request.get("augment"):
        warnings.append(f"was made with --augment {preset}, so it answers damaged images")
    if is_shuffled:
        warnings.append("was made with --shuffle-images, so it answers other images than the report shows")
    for warning in warnings:
        logger.warning("%s %s.", file, warning)
    return [f"{file.absolute().parent.name}/{file.name} {warning}." for warning in warnings]


def refuse_newer_scores(path: Path, schema: pa.Schema) -> None:
    """Another tool's file has no version."""
    version = (schema.metadata or {}).get(b"ocr_format_version", b"")
    if version.isdigit():
        refuse_newer(path, int(version), ScoredAnswer.FORMAT_VERSION)


def prediction_lines(path: Path) -> Iterator[tuple[str, str, int, Prediction]]:
    """Yield each line's place, id, sample and response."""
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    for place, values in _parquet_rows(path) if is_parquet else _json_lines(path):
        line = _checked(values, f"{path}, {place}")
        ending = (line.finish_reason or "").strip().lower() or None
        error = str(line.error) if line.error else failure_of(line.prediction, ending)
        answer = Prediction(line.prediction, "length" if ending in _TOKEN_LIMIT else ending, error)
        yield place, line.id.strip(), line.sample or 0, answer


def read_predictions(path: Path) -> Predictions:
    predictions: Predictions = {}
    for place, row_id, sample, new in prediction_lines(path):
        samples = predictions.setdefault(row_id, {})
        # A tool that retries may log the failure as well as the response.
        if sample not in samples or samples[sample].error:
            samples[sample] = new
        elif not new.error:
            raise answered_twice(path, place, row_id)
    if not predictions:
        raise DataError(f"{path} holds no prediction. {_SHAPE}.")
    return predictions


def answered_twice(path: Path, place: str, row_id: str) -> DataError:
    return DataError(f"{path}, {place}: {row_id} is answered twice. Remove one response, or number them in `sample`.")


def _checked(values: object, place: str) -> _Line:
    if not isinstance(values, dict):
        raise DataError(f"{place} is no JSON object. {_SHAPE}.")
    # pandas holds an empty cell as NaN.
    values = {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in values.items()}
    if values.get("prediction") and values.get("error") and type(values["error"]) in (int, float):
        raise DataError(
            f"{place} has a response, and `error` is {values['error']}. That column says why a request failed. "
            "If yours holds a measure, rename it."
        )
    for key in ["id"] if values.get("error") else ["id", "prediction"]:
        if key not in values:
            raise DataError(f"{place} has no `{key}`, only: {', '.join(values)[:200]}. Rename the one that holds it.")
    try:
        return _Line.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(f"{place}: `{first['loc'][0]}` is {first['input']!r:.80}. {first['msg']}.") from None


def _parquet_rows(path: Path) -> Iterator[tuple[str, object]]:
    try:
        with pq.ParquetFile(path) as parquet:
            refuse_newer_scores(path, parquet.schema_arrow)
            names = parquet.schema_arrow.names
            wanted = (
                [name for name in names if name in _Line.model_fields] if {"id", "prediction"} <= {*names} else None
            )
            rows = (row for batch in parquet.iter_batches(1024, columns=wanted) for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged ({error}). Write it again.") from None


def _json_lines(path: Path) -> Iterator[tuple[str, object]]:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield f"line {number}", from_json(line.strip())
                except ValueError as error:
                    cause = str(error).replace("line 1 ", "")
                    raise DataError(f"{path}, line {number}, is not JSON ({cause}). {_SHAPE}.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is neither Parquet nor UTF-8 text. Save it as UTF-8, uncompressed.") from None
