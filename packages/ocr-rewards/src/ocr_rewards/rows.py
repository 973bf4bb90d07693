"""Score a response to a row that names its reward, for training and for evaluation."""

from ocr_rewards.errors import RewardError
from ocr_rewards.limits import MAX_CHARACTERS
from ocr_rewards.loops import repetition
from ocr_rewards.profiles import DEFAULT_PROFILE
from ocr_rewards.result import Result
from ocr_rewards.reward import Reward, as_reward


def score_row(
    name: str, profile: str | Reward | None, answer: str | None, truth: str, *, forgive_format: bool = False
) -> tuple[Result, float]:
    """Return the result, and the share of the response that is loops."""
    try:
        reward = as_reward(profile or DEFAULT_PROFILE)
        result = reward.score(answer, truth, forgive_format=forgive_format)
    except RewardError as error:
        raise RewardError(f"Row {name}: {error}") from None
    looped = result.parts.get("repetition")
    if looped is None:
        looped = repetition((answer or "")[:MAX_CHARACTERS], truth=reward.ideal(truth) or "")
    return result, looped
