"""VERL's reward managers drop special tokens, so with them a perfect layout or table cannot match its label."""

import math
from typing import Any

import torch
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager

from ocr_train.models.responses import decode_response


class MarkupRewardManager(NaiveRewardManager):
    """VERL's default manager, but the reward function sees the response's special tokens."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any, **kwargs: Any) -> None:
        super().__init__(config, _MarkupDecoder(tokenizer), compute_score, **kwargs)

    async def run_single(self, data: Any) -> dict[str, Any]:
        result: dict[str, Any] = await super().run_single(data)
        score = result["reward_score"]
        # Raising loses this rollout, and it is counted. A NaN would reach the weights through its group's advantages.
        if not math.isfinite(score):
            raise ValueError(f"The reward function returned {score}. It must return a finite number.")
        return result


class _MarkupDecoder:
    """Stands in for the tokenizer, which the manager uses only to decode."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def decode(self, token_ids: torch.Tensor, **_: object) -> str:
        return decode_response(self._tokenizer, token_ids.tolist())
