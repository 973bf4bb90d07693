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
from ocr_schema.disk import hold_lock, write_atomically
from ocr_schema.stored import refuse_newer
from ocr_train.evaluation.examples import Example
from ocr_train.inference.requests import LOST_MARKUP, UNUSABLE_IMAGE, Answer, Predictor, seed_of
from ocr_train.inference.tasks import work_through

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
    """Open the answers that `folder` holds to this very request. Failed ones are forgotten, and so asked again."""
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
    if changes := [
        f"{key} was {earlier.get(key)}, not {now}" for key, now in request.items() if earlier.get(key) != now
    ]:
        raise ConfigError(f"{folder} holds another evaluation: {'; '.join(changes)}. {remedy}")


def _keep_answered(path: Path) -> dict[tuple[str, int], int]:
    offsets, rewritten = {}, path.with_name(f".{path.name}.tmp")
    try:
        with path.open("rb") as lines, rewritten.open("wb") as kept:
            for number, line in enumerate(lines, 1):
                try:
                    prediction = Prediction.model_validate_json(line)
                except ValidationError:
                    if line.strip() and line.endswith(b"\n"):  # else a kill cut it short
                        raise StoreError(f"{path}, line {number}, is no prediction. Remove that line.") from None
                    continue
                if prediction.error is None and (key := (prediction.id, prediction.sample)) not in offsets:
                    offsets[key] = kept.tell()
                    kept.write(line.rstrip() + b"\n")
        rewritten.replace(path)
    finally:
        rewritten.unlink(missing_ok=True)
    return offsets


class Decoding(ClosedModel):
    max_new_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0, allow_inf_nan=False)
    """0 is greedy."""
    top_p: float = Field(gt=0, le=1)
    seed: int


async def predict(
    predictor: Predictor,
    asked: Iterable[tuple[Example, int]],
    decoding: Decoding,
    journal: Journal,
    on_answer: Callable[[], None],
) -> None:
    """`asked` pairs each row with the number of a sample."""

    async def ask(one: tuple[Example, int]) -> None:
        (row_id, question, truth), sample = one
        answer = await predictor.answer(
            replace(
                question,
                max_new_tokens=min(decoding.max_new_tokens, question.max_new_tokens or decoding.max_new_tokens),
                temperature=decoding.temperature,
                top_p=decoding.top_p,
                seed=seed_of(decoding.seed, row_id, sample),
            )
        )
        if answer.text is not None and not answer.keeps_special_tokens and lacks_markup(answer.text, truth):
            answer = Answer.failed(LOST_MARKUP)
        if answer.error and answer.error.startswith(UNUSABLE_IMAGE):
            answer = Answer.failed(f"{answer.error} Run `ocr-data validate-view`.")
        text, finish_reason, error, _ = answer
        journal.add(Prediction(id=row_id, sample=sample, prediction=text, finish_reason=finish_reason, error=error))
        on_answer()

    async with aclosing(predictor):
        await work_through(asked, ask, at_once=predictor.slots)
