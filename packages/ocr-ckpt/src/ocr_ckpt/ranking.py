"""Which of a run's steps is the best."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from ocr_ckpt.catalog import RecordedCheckpoint
from ocr_schema import ConfigError
from ocr_schema.configs import did_you_mean

_TASK_REWARD = re.compile(r"val-(?:core|aux)/.+/reward/mean@\d+")
_REWARD = "validation reward"
_LOSS = "val/loss"


@dataclass(frozen=True)
class Criterion:
    metric: str
    lowest_wins: bool

    @classmethod
    def choose(cls, logged: Iterable[Mapping[str, float]], written: str | None = None) -> Self | None:
        """Read `KEY`, `min:KEY` or `max:KEY`. Without it, take what the run was validated by, if anything."""
        keys = {key for metrics in logged for key in metrics}
        if written is None:
            if any(map(_TASK_REWARD.fullmatch, keys)):
                return cls(_REWARD, lowest_wins=False)
            return cls(_LOSS, lowest_wins=True) if _LOSS in keys else None
        metric = written.removeprefix("min:").removeprefix("max:")
        if metric not in keys:
            raise ConfigError(f"No step logged {metric!r}. {did_you_mean(metric, keys)}")
        return cls(metric, lowest_wins=written.startswith("min:") or (metric == written and "loss" in metric))

    def value(self, metrics: Mapping[str, float]) -> float | None:
        if self.metric != _REWARD:
            return metrics.get(self.metric)
        rewards = [value for key, value in metrics.items() if _TASK_REWARD.fullmatch(key)]
        return fmean(rewards) if rewards else None

    def ranked(self, steps: Sequence[RecordedCheckpoint]) -> list[RecordedCheckpoint]:
        """Order the steps that have the metric, the best first. Steps with the same value keep their order."""
        scored = [step for step in steps if self.value(step.record.metrics) is not None]
        return sorted(scored, key=lambda step: self.value(step.record.metrics) or 0, reverse=not self.lowest_wins)


def rankings(steps: Sequence[RecordedCheckpoint], metric: str | None = None) -> list[list[RecordedCheckpoint]]:
    """Rank apart each series of steps whose figures can be compared. The latest step's series comes first."""
    series: dict[object, list[RecordedCheckpoint]] = {}
    for step in reversed(steps):
        validated_on = tuple(view.fingerprint for view in step.record.views if view.role == "validation")
        series.setdefault((step.record.first_launch, validated_on), []).append(step)
    ranked = []
    for latest_first in series.values():
        criterion = Criterion.choose((step.record.metrics for step in (steps if metric else latest_first)), metric)
        ranked.append(criterion.ranked(latest_first) if criterion else [])
    return ranked


def main_metric(metrics: Mapping[str, float]) -> str:
    """Return the figure that a checkpoint is judged by, with its name, or nothing if it was not validated."""
    criterion = Criterion.choose([metrics])
    return f"{criterion.metric} {criterion.value(metrics):.4g}" if criterion else ""
