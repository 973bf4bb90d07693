"""The predictions of an evaluation, on disk as they come, so that the same command resumes it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from ocr_rewards.evaluation import ScoredAnswer
from ocr_schema import ConfigError, StoreError
from ocr_schema.configs import ClosedModel
from ocr_schema.disk import hold_lock, write_atomically
from ocr_schema.stored import refuse_newer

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
