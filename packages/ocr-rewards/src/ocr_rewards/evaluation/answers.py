"""One response to one row of a view, with its score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from typing import Any, ClassVar

from ocr_rewards.errors import RewardError
from ocr_rewards.rows import score_row

_UNFINISHED = ("abort", "cancelled", "content_filter", "error", "recitation", "safety", "timeout")


@dataclass(frozen=True, slots=True)
class ScoredAnswer:
    """A row of a scored file."""

    FORMAT_VERSION: ClassVar[int] = 1
    """Of a scored file, and of the request and predictions that lie beside it."""
    COLUMNS: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("id", "canonical_record_id", "task", "source_name", "document_id"), "string"),
        "sample": "int32",
        "prediction": "string",
        "score": "double",
        "repetition": "double",
        **dict.fromkeys(("finish_reason", "error", "prompt_version", "reward_profile"), "string"),
        "keeps_format": "bool",
    }
    """Each field, with the name of its Arrow type."""
    VIEW_COLUMNS: ClassVar[tuple[str, ...]] = (
        *("id", "canonical_record_id", "task", "source_name", "document_id"),
        *("label", "reward_model", "extra_info", "prompt", "prompt_template_id", "target_format"),
    )
    """What scoring reads of a row. Not every view has `reward_model`."""

    id: str
    canonical_record_id: str
    task: str
    source_name: str
    document_id: str
    sample: int
    prediction: str | None
    score: float | None
    """None for a failed request, which says nothing of the model."""
    repetition: float | None
    """The share of the response that is loops."""
    finish_reason: str | None
    error: str | None
    prompt_version: str
    reward_profile: str
    keeps_format: bool | None = None
    """None where the row's reward names no format."""

    @classmethod
    def as_columns(cls, answers: Sequence["ScoredAnswer"]) -> dict[str, list[Any]]:
        return {name: [getattr(answer, name) for answer in answers] for name in cls.COLUMNS}

    @classmethod
    def file_metadata(cls, view_fingerprint: str) -> dict[str, str]:
        return {
            "ocr_format_version": str(cls.FORMAT_VERSION),
            "ocr_rewards_version": version("ocr-rewards"),
            "view_fingerprint": view_fingerprint,
        }


def score_answer(
    row: Mapping[str, Any],
    prediction: str | None,
    *,
    sample: int = 0,
    finish_reason: str | None = None,
    error: str | None = None,
) -> ScoredAnswer:
    """Score a response's content with its row's reward. One with an `error`, or with no prediction, gets no score.

    Unlike in training, a broken format costs nothing, so that a model gains nothing by learning only its wrappers.
    """
    error = error or failure_of(prediction, finish_reason)
    name, profile = f"{row['id']} of {row['source_name']}", row["extra_info"]["reward_profile"]
    result = looped = None
    try:
        if not error:
            result, looped = score_row(name, profile, prediction, truth_of(row), forgive_format=True)
    except RewardError as cause:
        raise RewardError(f"{cause} `ocr-data reward-smoke-test --limit 0` lists such rows.") from None
    return ScoredAnswer(
        id=row["id"],
        canonical_record_id=row["canonical_record_id"],
        task=row["task"],
        source_name=row["source_name"],
        document_id=row["document_id"],
        sample=sample,
        prediction=prediction,
        score=result.score if result else None,
        repetition=looped,
        finish_reason=finish_reason,
        error=error,
        prompt_version=_prompt_version(row),
        reward_profile=profile,
        keeps_format=bool(result.parts["format"]) if result and "format" in result.parts else None,
    )


def failure_of(prediction: str | None, finish_reason: str | None) -> str | None:
    """Return why this is no response of the model's, or None if it is one."""
    if finish_reason in _UNFINISHED:
        return f"The response ended with {finish_reason!r}."
    return "There is no prediction." if prediction is None else None


def truth_of(row: Mapping[str, Any]) -> str:
    truth: str = row["reward_model"]["ground_truth"] if "reward_model" in row else row["label"]
    return truth


def _prompt_version(row: Mapping[str, Any]) -> str:
    """A template keeps its id when its words are edited, so they are hashed too. A question's words are the row's."""
    fixed = row["prompt"][:-1] if row["task"] == "question" else row["prompt"]
    words = "\0".join(f"{message['role']}\0{message['content']}" for message in fixed)
    return f"{row['prompt_template_id']}@{sha256(words.encode()).hexdigest()[:8]}"
