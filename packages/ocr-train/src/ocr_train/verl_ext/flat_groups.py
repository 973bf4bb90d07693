"""Limits how many flat groups a step drops, and counts them. In a flat group, all responses have the same reward.

VERL draws new prompts until a batch has no flat group, and ignores its own `max_num_gen_batches`. With a model that
gets every row right, or every row wrong, that never ends. Its hook for a sampler would switch the filter off, so
`rollout_metrics` has the replay buffer's own methods wrapped.
"""

import logging
from collections import Counter
from statistics import fmean
from typing import Any

from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

_logger = logging.getLogger(__name__)

verls_sample = ReplayBuffer.sample
_verls_flat_groups = ReplayBuffer._dapo_filtered_keys
_verls_selection = ReplayBuffer._select_prompt_uids

# Of the step under way: how many groups were dropped with each reward, and the flat groups past the limit.
_dropped: Counter[float] = Counter()
_kept_anyway: set[str] = set()


def _sample(buffer: Any, global_steps: int, partition_id: str, batch_size: int) -> Any:
    _dropped.clear()
    _kept_anyway.clear()
    batch, metrics = verls_sample(buffer, global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
    if partition_id == "val" or buffer.filter_groups_metric is None:
        return batch, metrics
    kept = len(_kept_anyway & {key.split("_")[0] for key in batch.keys})
    metrics |= {"training/flat_groups/dropped": _dropped.total(), "training/flat_groups/kept": kept}
    if _dropped:
        metrics["training/flat_groups/score"] = fmean(_dropped.elements())
    if kept:
        _logger.warning(
            "Step %d: %d of its %d groups teach nothing, since their responses all have one reward. It had already "
            "dropped %d such groups, most often with reward %g. If that is high, use harder rows; if low, more SFT.",
            *(global_steps, kept, batch_size, _dropped.total(), _dropped.most_common(1)[0][0]),
        )
    return batch, metrics


def _groups_to_drop(buffer: Any, partition_id: str) -> tuple[set[str], Counter[float]]:
    uids, rewards = _verls_flat_groups(buffer, partition_id)
    # The asynchronous buffers have a `sample` of their own, and no step to count within.
    limit = buffer.trainer_mode == "sync" and (buffer.sampler_kwargs or {}).get("max_dropped_groups")
    if limit and _dropped.total() >= limit:
        _kept_anyway.update(uids)
        return set(), Counter()
    _dropped.update(rewards)
    return uids, rewards


def _select_flat_groups_last(buffer: Any, partition_id: str, sampleable_keys: set[str], batch_size: int) -> Any:
    # More groups may be ready than a batch holds. VERL sorts them by step alone, which keeps this order.
    flat_last: Any = sorted(sampleable_keys, key=lambda uid: uid in _kept_anyway)
    return _verls_selection(buffer, partition_id, flat_last, batch_size)


def install() -> None:
    buffer_type: Any = ReplayBuffer
    buffer_type.sample = _sample
    buffer_type._dapo_filtered_keys = _groups_to_drop
    buffer_type._select_prompt_uids = _select_flat_groups_last
