"""The reward function for TRL's `GRPOTrainer`. It does not import TRL."""

from collections.abc import Mapping, Sequence
from typing import Any

from ocr_rewards.errors import RewardError
from ocr_rewards.profiles import DEFAULT_PROFILE
from ocr_rewards.reward import Reward, as_reward

__all__ = ["RewardFunction"]

Completion = str | Sequence[Mapping[str, Any]]


class RewardFunction:
    """An entry for `reward_funcs`. It can be pickled, and TRL logs it under its profile's name.

    Args:
        profile: The reward for every row. Left out, each row's `reward_profile` or `extra_info` names its own.
        truth_column: The dataset column with the ground truth. Where it is missing, a view's `reward_model` is read.
        tokenizer: TRL drops special tokens from completions, layout markers among them. Given the tokenizer, this
            function decodes the ids itself and keeps them.
    """

    def __init__(
        self, profile: str | Reward | None = None, *, truth_column: str = "ground_truth", tokenizer: Any = None
    ) -> None:
        self._reward = None if profile is None else as_reward(profile)
        self._truth_column = truth_column
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor wraps its tokenizer
        self.__name__ = "+".join(self._reward.weights) if self._reward else "ocr_reward"

    def __call__(self, completions: Sequence[Completion], **columns: Any) -> list[float]:
        if self._tokenizer is None:
            predictions = [_text(completion) for completion in completions]
        else:
            predictions = [self._decode(ids) for ids in columns["completion_ids"]]
        return [
            self._reward_of(row, columns).score(prediction, truth).score
            for row, (prediction, truth) in enumerate(zip(predictions, self._truths(columns), strict=True))
        ]

    def _truths(self, columns: Mapping[str, Any]) -> list[str]:
        if self._truth_column in columns:
            return list(columns[self._truth_column])
        if "reward_model" in columns:
            return [entry["ground_truth"] for entry in columns["reward_model"]]
        raise RewardError(
            f"The dataset has no column {self._truth_column!r}. Set truth_column to one of: {', '.join(columns)}."
        )

    def _reward_of(self, row: int, columns: Mapping[str, Any]) -> Reward:
        if self._reward:
            return self._reward
        if "reward_profile" in columns:
            return as_reward(columns["reward_profile"][row] or DEFAULT_PROFILE)
        extra_info = columns["extra_info"][row] if "extra_info" in columns else None
        return as_reward((extra_info or {}).get("reward_profile") or DEFAULT_PROFILE)

    def _decode(self, ids: Sequence[int]) -> str:
        """Only the last end tokens go, since a completion of several turns has others inside it."""
        kept = list(ids)
        while kept and kept[-1] in (self._tokenizer.eos_token_id, self._tokenizer.pad_token_id):
            kept.pop()
        return str(self._tokenizer.decode(kept, skip_special_tokens=False))


def _text(completion: Completion) -> str:
    """Return a plain completion as it is, and of a conversation the assistant's last message."""
    if isinstance(completion, str):
        return completion
    replies = [message for message in completion if message.get("role", "assistant") == "assistant"]
    content = replies[-1].get("content") or "" if replies else ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
