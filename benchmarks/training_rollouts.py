"""The trainer's part of GRPO's steps, in VERL's own workers: old and reference scores, then the update.

python -m training_rollouts [HYDRA_OVERRIDE ...]

The answers are given, not sampled: eight to a prompt, each a label with a few tokens changed or left out.
"""

import itertools
import random
import sys
from pathlib import Path
from typing import Any

import torch
import verl
from hydra import compose, initialize_config_dir
from tensordict import NonTensorData, NonTensorStack
from verl.utils import tensordict_utils
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.workers.engine_workers import ActorRolloutRefWorker
from verl.workers.utils.padding import response_from_nested


def rollouts_of(row: dict[str, Any], count: int, step: int) -> list[dict[str, Any]]:
    generator, start = random.Random(0), int(row["loss_mask"].argmax())
    # No image comes again in a later step, as in a first epoch.
    images = row["multi_modal_inputs"] | {"pixel_values": row["multi_modal_inputs"]["pixel_values"] + step / 1000}
    rollouts = []
    for _ in range(count):
        label = row["input_ids"][start:].tolist()
        kept = label[:1] + [token for token in label[1:] if generator.random() > 0.05]
        answer = torch.tensor([token if generator.random() > 0.05 else generator.randrange(100, 300) for token in kept])
        rollouts.append(
            {
                "prompts": row["input_ids"][:start],
                "responses": answer,
                "input_ids": torch.cat([row["input_ids"][:start], answer]),
                "position_ids": row["position_ids"][:, : start + len(answer)],
                "response_mask": torch.ones_like(answer),
                "loss_mask": torch.ones_like(answer),
                "advantages": torch.full(answer.shape, generator.gauss()),
                "multi_modal_inputs": images,
            }
        )
    return rollouts


def as_batch(rollouts: list[dict[str, Any]], **options: Any) -> Any:
    columns = {
        name: NonTensorStack.from_list([NonTensorData(one[name]) for one in rollouts])
        if name == "multi_modal_inputs"
        else tensordict_utils.nested_tensor_from_tensor_list([one[name] for one in rollouts])
        for name in rollouts[0]
    }
    return tensordict_utils.get_tensordict(columns, {"temperature": 1.0, **options})


def main() -> None:
    with initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = compose("ppo_trainer", [*sys.argv[1:], "actor_rollout_ref.actor.optim.total_training_steps=9"])
    actor, reference = (ActorRolloutRefWorker(config.actor_rollout_ref, role) for role in ("actor", "ref"))
    actor.init_model()
    reference.init_model()
    model = actor.actor.model_config
    dataset = MultiTurnSFTDataset(
        list(config.data.train_files), model.tokenizer, {"pad_mode": "no_padding", "max_length": 9999}, model.processor
    )
    rows, group = (
        [dataset[number] for number in range(config.data.train_batch_size)],
        config.actor_rollout_ref.rollout.n,
    )
    for step in itertools.count():
        rollouts = [one for row in (rows if step else rows[-1:]) for one in rollouts_of(row, group, step)]
        old = actor.compute_log_prob(as_batch(rollouts, calculate_entropy=True, compute_loss=False))
        of_reference = reference.compute_ref_log_prob(as_batch(rollouts, compute_loss=False))
        batch = as_batch(rollouts, global_batch_size=len(rollouts), mini_batch_size=len(rollouts))
        batch["old_log_probs"] = response_from_nested(old["log_probs"], batch["response_mask"])
        batch["ref_log_prob"] = response_from_nested(of_reference["log_probs"], batch["response_mask"])
        actor.update_actor(batch)


if __name__ == "__main__":
    main()
