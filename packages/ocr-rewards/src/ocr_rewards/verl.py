"""The reward function for VERL. It does not import VERL.

reward.custom_reward_function.path=pkg://ocr_rewards.verl
reward.custom_reward_function.name=compute_score
"""

from collections.abc import Mapping
from typing import Any

from ocr_rewards.errors import RewardError
from ocr_rewards.limits import MAX_CHARACTERS
from ocr_rewards.loops import repetition
from ocr_rewards.profiles import DEFAULT_PROFILE
from ocr_rewards.reward import as_reward

__all__ = ["compute_score"]


def compute_score(
    data_source: str,
    solution_str: str | None,
    ground_truth: str,
    extra_info: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> dict[str, float]:
    """Score one rollout with `extra_info["reward_profile"]`, else the keyword of that name, else edit similarity.

    VERL stacks each key over a batch, so every task returns the same four.
    """
    row = extra_info or {}
    try:
        reward = as_reward(row.get("reward_profile") or kwargs.get("reward_profile") or DEFAULT_PROFILE)
        result = reward.score(solution_str, ground_truth)
    except RewardError as error:
        raise RewardError(f"Row {row.get('sample_id', row.get('index', '?'))} of {data_source}: {error}") from None
    answer = solution_str or ""
    looped = result.parts.get("repetition")
    if looped is None:
        looped = repetition(answer[:MAX_CHARACTERS], truth=reward.ideal(ground_truth) or "")
    return {
        "score": result.score,
        "perfect": float(result.score == 1),
        "empty": float(not answer.strip()),
        "repetition": looped,
    }
