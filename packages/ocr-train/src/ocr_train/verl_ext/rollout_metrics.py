"""Adds the reward of each task, and the number of rollouts that failed, to GRPO's log.

VERL logs one mean over all tasks, and drops a failed rollout without counting it. It loads `RecordingLoopManager` into
the trainer's process by name. Its hook for a sampler would switch off `algorithm.filter_groups` and cannot add to
validation's metrics, so three private methods are wrapped instead.
"""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

import transfer_queue as tq  # type: ignore[import-untyped]
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils import tensordict_utils

from ocr_train.verl_ext import flat_groups
from ocr_train.verl_ext.speed import driver

_logger = logging.getLogger(__name__)


class _Prompt(NamedTuple):
    row: str
    task: str
    rollouts: int


@dataclass
class RolloutTracker:
    """Follows each prompt from when it is sent until its rollouts are in."""

    _waiting: dict[str, _Prompt] = field(default_factory=dict)
    _failed: Counter[str] = field(default_factory=Counter)

    def record(self, prompts: Any, rollouts: int) -> None:
        def column(name: str, default: object) -> Any:
            return tensordict_utils.get(prompts, name) if name in prompts else [default] * len(prompts)

        columns = column("uid", None), column("extra_info", {}), column("data_source", "unknown")
        for uid, extra, task, wanted in zip(*columns, column("__rollout_n__", rollouts), strict=True):
            self._waiting[uid] = _Prompt(str(extra.get("sample_id") or extra.get("index", "?")), str(task), int(wanted))

    def count_failures(self, buffer: Any) -> None:
        """Count what is missing from the groups that VERL's replay buffer has marked as failed."""
        for partition, uids in buffer.failure_keys.items():
            for uid in uids & self._waiting.keys():
                prompt = self._waiting.pop(uid)
                arrived = {key.split("_")[1] for key in buffer.partitions[partition] if key.startswith(f"{uid}_")}
                lost = prompt.rollouts - len(arrived)
                self._failed[partition] += lost
                _logger.warning(
                    "%d of %d %s rollouts of row %s (%s) failed and are left out. The cause is logged under uid=%s.",
                    *(lost, prompt.rollouts, partition, prompt.row, prompt.task, uid),
                )
        for uids in buffer.finished_keys.values():
            for uid in uids:
                self._waiting.pop(uid, None)

    def take_failed(self, partition: str) -> int:
        return self._failed.pop(partition, 0)


_tracker = RolloutTracker()


class RecordingLoopManager(AgentLoopManagerTQ):
    """VERL's own manager, which also notes the row that each prompt came from."""

    def generate_sequences(self, prompts: Any) -> None:
        rollout = self.config.actor_rollout_ref.rollout
        # VERL sets this key only on a validation batch.
        _tracker.record(prompts, rollout.val_kwargs.n if "validate" in prompts else rollout.n)
        super().generate_sequences(prompts)


def rewards_by_task(rollouts: Any) -> dict[str, float]:
    """Average, for each task, the score and every other number that the reward function returned."""
    values: defaultdict[str, list[float]] = defaultdict(list)
    tasks, extras = (tensordict_utils.get(rollouts, name) for name in ("data_source", "extra_fields"))
    for task, scores, extra in zip(tasks, rollouts["rm_scores"].unbind(), extras, strict=True):
        parts = {name: part for name, part in extra.get("reward_extra_info", {}).items() if isinstance(part, Real)}
        for name, value in (parts | {"score": scores.sum()}).items():
            values[f"reward/{task}/{name}"].append(float(value))
    counts = {f"reward/{task}/rollouts": count for task, count in Counter(tasks).items()}
    return {name: fmean(series) for name, series in values.items()} | counts


_verls_sync = ReplayBuffer._sync_metadata_from_transfer_queue
_verls_metrics = PPOTrainer._compute_metrics
_verls_validation_metrics = PPOTrainer._val_metrics_update


def _sync_and_count(self: Any) -> None:
    _verls_sync(self)
    _tracker.count_failures(self)


def _compute_metrics(self: Any, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> None:
    _verls_metrics(self, batch, metrics, *args, **kwargs)
    keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
    fields = ["data_source", "rm_scores", "extra_fields"]
    metrics |= rewards_by_task(tq.kv_batch_get(keys=keys, partition_id=batch.partition_id, select_fields=fields))
    metrics["training/failed_rollouts"] = _tracker.take_failed("train")


def _validation_metrics(self: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
    return _verls_validation_metrics(self, *args, **kwargs) | {"val-aux/failed_rollouts": _tracker.take_failed("val")}


ReplayBuffer._sync_metadata_from_transfer_queue = _sync_and_count  # type: ignore[method-assign]
PPOTrainer._compute_metrics = _compute_metrics  # type: ignore[method-assign]
PPOTrainer._val_metrics_update = _validation_metrics  # type: ignore[method-assign]
flat_groups.install()
driver.install()
