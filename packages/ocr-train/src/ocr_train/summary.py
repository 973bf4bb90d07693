"""How a run went, or is going, from the metrics that VERL logged on disk. It needs neither W&B nor torch."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from ocr_schema import StoreError
from ocr_schema.configs import ClosedModel
from ocr_train.launch.record import record_beside
from ocr_train.settings import RUN_TYPES
from ocr_train.settings.spelling import Spelling

_TREND_POINTS = 16
# Our name for each of VERL's keys, in the order that they are shown.
_SERIES = (
    (r"train/loss|actor/loss", "loss"),
    (r"val/loss", "validation loss"),
    (r"dpo/accuracy", "pairs ranked right"),
    (r"val/dpo/accuracy", "validation pairs ranked right"),
    (r"dpo/margin", "reward margin"),
    (r"dpo/chosen_loss", "loss of chosen answers"),
    (r"critic/score/mean", "reward"),
    (r"reward/(.+)/score", r"reward: \1"),
    (r"val-(?:core|aux)/(.+)/reward/mean@\d+", r"validation reward: \1"),
    (r"actor/kl_loss", "KL"),
    (r"(?:train|actor)/grad_norm", "gradient norm"),
    (r"ocr/row_tokens", "tokens a row"),
    (r"prompt_length/mean", "tokens a prompt"),
    (r"response_length/mean", "tokens an answer"),
    (r"response_length/clip_ratio", "answers cut off"),
    (r"perf/time_per_step", "seconds a step"),
    (r"ocr/loader_share", "waiting for the loader"),
    (r"perf/throughput", "tokens a second a device"),
    (r"train/mfu|perf/mfu/actor", "MFU"),
)

_Steps = dict[int, dict[str, Any]]


class Series(ClosedModel):
    """The values that are no finite number are left out of the figures, and their steps are listed."""

    first: float | None
    last: float | None
    median: float | None
    lowest: float | None
    highest: float | None
    trend: tuple[float, ...]
    """The means of up to 16 equal stretches of the run."""
    steps_not_finite: tuple[int, ...]

    @classmethod
    def of(cls, by_step: dict[int, float | None]) -> Self:
        finite = {step: value for step, value in by_step.items() if value is not None and math.isfinite(value)}
        values = list(finite.values())
        points = min(len(values), _TREND_POINTS)
        edges = [len(values) * point // points for point in range(points + 1)] if values else []
        return cls(
            first=values[0] if values else None,
            last=values[-1] if values else None,
            median=median(values) if values else None,
            lowest=min(values, default=None),
            highest=max(values, default=None),
            trend=tuple(fmean(values[start:end]) for start, end in pairwise(edges)),
            steps_not_finite=tuple(step for step in by_step if step not in finite),
        )


class RunSummary(ClosedModel):
    """The main metrics of a run, such as its loss, reward and throughput, over all of its launches."""

    format_version: Literal[1] = 1
    launches: int
    last_step: int
    series: dict[str, Series]
    """Each metric by its name, such as `loss`. MFU is absent if VERL does not know the device's peak rate."""
    failed_rollouts: dict[str, int]
    """The number of GRPO's rollouts that failed, in `training` and in `validation`."""


class _Line(BaseModel):
    step: int
    data: dict[str, Any]


def summarize(location: Path) -> RunSummary:
    """Summarise a run's folder, one launch's folder or a `metrics.jsonl`. A resume replaces the steps that it redid."""
    logs = _find_logs(Path(location))
    steps: _Steps = {}
    for log in logs:
        launch = _read_launch(log)
        # A validation before training is logged under the checkpoint's own step, which still stands.
        trained = [step for step, data in launch.items() if not all(key.startswith("val") for key in data)]
        resumed_at = min(trained, default=math.inf)
        steps = {step: data for step, data in steps.items() if step < resumed_at}
        for step, data in launch.items():
            steps[step] = steps.get(step, {}) | data
    if not steps:
        raise StoreError(f"{location} has logged no step yet. Its output is in {logs[-1].with_name('output.log')}.")
    steps = dict(sorted(steps.items()))
    failures = {"training": "training/failed_rollouts", "validation": "val-aux/failed_rollouts"}
    counts = {name: _column(steps, key).values() for name, key in failures.items()}
    return RunSummary(
        launches=len(logs),
        last_step=max(steps),
        series=dict(_series(steps)),
        failed_rollouts={name: int(sum(filter(None, values))) for name, values in counts.items() if values},
    )


def spelling_at(location: Path) -> Spelling:
    """Return how the user wrote the settings of the last launch there."""
    record = record_beside(_find_logs(location)[-1])
    return Spelling(RUN_TYPES[record.method].variables(), record.origins) if record else Spelling({}, {})


def _find_logs(location: Path) -> list[Path]:
    if location.is_file():
        return [location]
    launches = [log for log in location.glob("launches/*/metrics.jsonl") if log.parent.name.isdecimal()]
    if logs := sorted(launches, key=lambda log: int(log.parent.name)) or list(location.glob("metrics.jsonl")):
        return logs
    raise StoreError(f"{location} has no launches/*/metrics.jsonl. Give the folder of a run that has started.")


def _read_launch(log: Path) -> _Steps:
    steps: _Steps = {}
    record = record_beside(log)
    batch_size = record.settings.get("batch_size") if record else None
    with log.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, text in enumerate(lines, 1):
            try:
                line = _Line.model_validate_json(text)
            except ValidationError:
                # A line without its end is being written, or was cut by the kill that ended the launch.
                if not text.strip() or not text.endswith("\n"):
                    continue
                raise StoreError(f"{log}, line {number}, is not one of VERL's metrics. Remove that line.") from None
            data = steps.setdefault(line.step, {})
            data |= {key: value if isinstance(value, int | float) else None for key, value in line.data.items()}
            if batch_size and data.get("train/global_tokens"):
                data["ocr/row_tokens"] = data["train/global_tokens"] / batch_size
            if data.get("perf/time_per_step") and data.get("perf/loader_wait") is not None:
                data["ocr/loader_share"] = data["perf/loader_wait"] / data["perf/time_per_step"]
    return steps


def _column(steps: _Steps, key: str) -> dict[int, float | None]:
    return {step: data[key] for step, data in steps.items() if key in data}


def _series(steps: _Steps) -> Iterator[tuple[str, Series]]:
    keys = sorted(set[str]().union(*steps.values()))
    for pattern, name in _SERIES:
        for key in keys:
            if match := re.fullmatch(pattern, key):
                series = Series.of(_column(steps, key))
                if name != "MFU" or series.highest:
                    yield match.expand(name), series
