"""Request an evaluation's predictions, and write them to disk as they come, so that the same command resumes it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from pydantic import Field, ValidationError

from ocr_rewards.evaluation import ScoredAnswer, lacks_markup
from ocr_schema import ConfigError, StoreError
from ocr_schema.configs import ClosedModel
from ocr_schema.disk import hold_lock, replacing, write_atomically
from ocr_schema.stored import refuse_newer
from ocr_train.evaluation.examples import Example
from ocr_train.inference.requests import LOST_MARKUP, UNUSABLE_IMAGE, Predictor, Response, seed_of
from ocr_train.inference.tasks import for_each_concurrently

PREDICTIONS = "predictions.jsonl"
SCORED = "scored.parquet"
SCORES = "scores.json"
_REQUEST = "request.json"


class Prediction(ClosedModel):
    """A line of `predictions.jsonl`."""

    id: str
    sample: int
    prediction: str | None
    finish_reason: str | None
    error: str | None = None


class Journal:
    """Keeps where each line is, not its text."""

    def __init__(self, file: IO[bytes], offsets: dict[tuple[str, int], int]) -> None:
        self._file, self._offsets = file, offsets

    def __contains__(self, key: tuple[str, int]) -> bool:
        return key in self._offsets

    def __getitem__(self, key: tuple[str, int]) -> Prediction:
        self._file.seek(self._offsets[key])
        return Prediction.model_validate_json(self._file.readline())

    def add(self, prediction: Prediction) -> None:
        self._offsets[prediction.id, prediction.sample] = self._file.seek(0, 2)
        self._file.write(prediction.model_dump_json().encode() + b"\n")
        self._file.flush()


@contextmanager
def open_journal(folder: Path, request: dict[str, Any], *, overwrite: bool) -> Iterator[Journal]:
    """Open the responses that `folder` holds for these settings. Failed ones are dropped, and so requested again."""
    if folder.is_file():
        raise ConfigError(f"--output is a folder for an evaluation's files, and {folder} is a file. Choose another.")
    with hold_lock(folder / ".lock", shared=False, busy_message=f"Another evaluation is writing to {folder}."):
        path = folder / PREDICTIONS
        if overwrite:
            path.unlink(missing_ok=True)
        elif path.exists() and path.stat().st_size:
            _require_same(folder, request)
        for stale in (SCORED, SCORES):
            (folder / stale).unlink(missing_ok=True)
        write_atomically(
            folder / _REQUEST, json.dumps({"format_version": ScoredAnswer.FORMAT_VERSION, **request}, indent=1).encode()
        )
        offsets = _keep_answered(path) if path.exists() else {}
        with path.open("a+b") as file:
            yield Journal(file, offsets)


def _require_same(folder: Path, request: dict[str, Any]) -> None:
    remedy = "Choose another --output, or pass --overwrite."
    try:
        earlier = json.loads((folder / _REQUEST).read_bytes())
        refuse_newer(folder / _REQUEST, earlier["format_version"], ScoredAnswer.FORMAT_VERSION)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise StoreError(f"{folder} holds predictions, but no {_REQUEST} to say of what. {remedy}") from None
    changes = [f"{key} was {earlier.get(key)}, not {now}" for key, now in request.items() if earlier.get(key) != now]
    if changes:
        raise ConfigError(f"{folder} holds another evaluation: {'; '.join(changes)}. {remedy}")


def _keep_answered(path: Path) -> dict[tuple[str, int], int]:
    offsets = {}
    with path.open("rb") as lines, replacing(path) as kept:
        for number, line in enumerate(lines, 1):
            try:
                prediction = Prediction.model_validate_json(line)
            except ValidationError:
                if line.strip() and line.endswith(b"\n"):  # else a kill cut it short
                    raise StoreError(f"{path}, line {number}, is no prediction. Remove that line.") from None
                continue
            key = prediction.id, prediction.sample
            if prediction.error is None and key not in offsets:
                offsets[key] = kept.tell()
                kept.write(line.rstrip() + b"\n")
    return offsets


class Decoding(ClosedModel):
    max_new_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0, allow_inf_nan=False)
    """0 is greedy."""
    top_p: float = Field(gt=0, le=1)
    seed: int


async def predict(
    predictor: Predictor,
    wanted: Iterable[tuple[Example, int]],
    decoding: Decoding,
    journal: Journal,
    on_response: Callable[[], None],
) -> None:
    """Request a response for each pair of a row and a sample's number, and add it to the journal."""

    async def predict_one(one: tuple[Example, int]) -> None:
        (row_id, request, ground_truth), sample = one
        response = await predictor.respond(
            replace(
                request,
                max_new_tokens=min(decoding.max_new_tokens, request.max_new_tokens or decoding.max_new_tokens),
                temperature=decoding.temperature,
                top_p=decoding.top_p,
                seed=seed_of(decoding.seed, row_id, sample),
            )
        )
        if (
            response.text is not None
            and not response.keeps_special_tokens
            and lacks_markup(response.text, ground_truth)
        ):
            response = Response.failed(LOST_MARKUP)
        if response.error and response.error.startswith(UNUSABLE_IMAGE):
            response = Response.failed(f"{response.error} Run `ocr-data validate-view`.")
        text, finish_reason, error, _ = response
        journal.add(Prediction(id=row_id, sample=sample, prediction=text, finish_reason=finish_reason, error=error))
        on_response()

    async with aclosing(predictor):
        await for_each_concurrently(wanted, predict_one, at_once=predictor.slots)
