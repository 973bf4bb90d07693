"""Speed-ups in the process that drives GRPO's steps."""

from typing import Any

from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from ocr_train.data.passes import assign_groups
from ocr_train.launch.speed_ups import SpeedUps

_POLL_SECONDS = 0.2
verls_wait = ReplayBuffer._wait_for_next_poll
_verls_balance = PPOTrainer._balance_batch


def _wait_briefly(buffer: Any, *args: Any, **kwargs: Any) -> float:
    """VERL looks for finished rollouts every two seconds, and the devices stand idle until it does."""
    if buffer.trainer_mode == "sync":
        buffer.poll_interval = min(buffer.poll_interval, _POLL_SECONDS)
    return verls_wait(buffer, *args, **kwargs)


def install() -> None:
    ReplayBuffer._wait_for_next_poll = _wait_briefly  # type: ignore[method-assign, assignment]
    if SpeedUps.of_this_process().encode_images_once:
        PPOTrainer._balance_batch = _balance_batch  # type: ignore[method-assign, assignment]


def regrouped(keys: list[str], tokens: list[int], *, ranks: int, rows_per_update: int) -> list[int]:
    """Return a new order. In it, as before, each rank has a stretch, of which each update takes the next part."""
    stretch, part = len(keys) // ranks, rows_per_update // ranks
    stretches: list[list[int]] = [[] for _ in range(ranks)]
    for first in range(0, stretch, part):
        rows = [rank * stretch + first + within for rank in range(ranks) for within in range(part)]
        prompts = [keys[row].split("_")[0] for row in rows]
        for own, assigned in zip(stretches, assign_groups(prompts, [tokens[row] for row in rows], ranks), strict=True):
            own += [rows[number] for number in assigned]
    return [row for own in stretches for row in own]


def _balance_batch(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Bring a prompt's responses together on few ranks, where its image is encoded once.

    VERL deals them out by length alone. Rows move only within their update, so each update learns from the same rows.
    """
    batch, config = _verls_balance(trainer, *args, **kwargs), trainer.config.actor_rollout_ref
    ranks = max(trainer.actor_rollout_wg._dispatch_info["actor"]) + 1
    rows_per_update = config.actor.ppo_mini_batch_size * config.rollout.n
    # With a shuffle or a critic, the updates are cut in another way.
    if ranks > 1 and not (config.actor.shuffle or trainer.use_critic or len(batch) % rows_per_update):
        tokens = [tag["seq_len"] for tag in batch.tags]
        batch.reorder(regrouped(batch.keys, tokens, ranks=ranks, rows_per_update=rows_per_update))
    return batch
