"""Speed-ups in the process that drives GRPO's steps."""

# mypy: allow-untyped-calls

from typing import Any

from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

from ocr_train.launch.speed_ups import SpeedUps
from ocr_train.verl_ext.speed import whole_groups

_POLL_SECONDS = 0.2
verls_wait = ReplayBuffer._wait_for_next_poll


def _wait_briefly(buffer: Any, *args: Any, **kwargs: Any) -> float:
    """VERL looks for finished rollouts every two seconds, and the devices stand idle until it does."""
    if buffer.trainer_mode == "sync":
        buffer.poll_interval = min(buffer.poll_interval, _POLL_SECONDS)
    return verls_wait(buffer, *args, **kwargs)


def install() -> None:
    ReplayBuffer._wait_for_next_poll = _wait_briefly  # type: ignore[method-assign, assignment]
    if SpeedUps.of_this_process().encode_images_once:
        whole_groups.install()
