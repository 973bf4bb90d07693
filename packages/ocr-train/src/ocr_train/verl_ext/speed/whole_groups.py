"""Brings a prompt's answers together on few ranks, where its image is encoded once.

VERL deals them out by length alone. Rows move only within their update, so each update learns from the same rows.
"""

# mypy: allow-untyped-calls

from typing import Any

from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from ocr_train.data.passes import deal_groups

_verls_balance = PPOTrainer._balance_batch


def regrouped(keys: list[str], tokens: list[int], *, ranks: int, rows_per_update: int) -> list[int]:
    """Return a new order. In it, as before, each rank has a stretch, of which each update takes the next part."""
    stretch, part = len(keys) // ranks, rows_per_update // ranks
    stretches: list[list[int]] = [[] for _ in range(ranks)]
    for first in range(0, stretch, part):
        rows = [rank * stretch + first + within for rank in range(ranks) for within in range(part)]
        prompts = [keys[row].split("_")[0] for row in rows]
        for own, hand in zip(stretches, deal_groups(prompts, [tokens[row] for row in rows], ranks), strict=True):
            own += [rows[number] for number in hand]
    return [row for own in stretches for row in own]


def _balance_batch(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    batch, config = _verls_balance(trainer, *args, **kwargs), trainer.config.actor_rollout_ref
    ranks = max(trainer.actor_rollout_wg._dispatch_info["actor"]) + 1
    rows_per_update = config.actor.ppo_mini_batch_size * config.rollout.n
    # With a shuffle or a critic, the updates are cut in another way.
    if ranks > 1 and not (config.actor.shuffle or trainer.use_critic or len(batch) % rows_per_update):
        tokens = [tag["seq_len"] for tag in batch.tags]
        batch.reorder(regrouped(batch.keys, tokens, ranks=ranks, rows_per_update=rows_per_update))
    return batch


def install() -> None:
    PPOTrainer._balance_batch = _balance_batch  # type: ignore[method-assign, assignment]
