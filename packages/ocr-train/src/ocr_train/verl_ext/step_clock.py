"""Importing this adds the time of a step and the throughput to SFT's log, under the names that GRPO's log has."""

import os
import time
from typing import Any

from verl.utils.tracking import Tracking

_verls_log = Tracking.log


def _log_with_time(self: Any, data: dict[str, Any], step: int, *args: Any, **kwargs: Any) -> None:
    now, previous = time.perf_counter(), getattr(self, "_last_logged_at", None)
    # The first step has nothing to be timed from, and is mostly warm-up.
    if "train/global_tokens" in data and previous:
        seconds, devices = now - previous, int(os.environ.get("WORLD_SIZE", "1"))
        data = data | {
            "perf/time_per_step": seconds,
            "perf/throughput": data["train/global_tokens"] / seconds / devices,
        }
    self._last_logged_at = now
    _verls_log(self, data, step, *args, **kwargs)


Tracking.log = _log_with_time  # type: ignore[method-assign]
