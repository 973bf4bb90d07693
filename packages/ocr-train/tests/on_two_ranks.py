"""Takes the same steps with each speed-up on and off, in VERL's engine, and writes down what came of them.

torchrun --nproc-per-node=2 on_two_ranks.py CASES.json RESULTS_FOLDER
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch
from verl.utils import tensordict_utils
from verl.workers.config import ActorConfig
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import response_from_nested

from ocr_train import plan_launch, resolve_run
from ocr_train.checks.hydra_keys import compose_config
from ocr_train.launch.speed_ups import VARIABLE
from ocr_train.verl_ext.sft_trainer import SftTrainer
from ocr_train.verl_ext.speed import feature_cache


def nested(rows):
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def as_rollouts(trainer, rows):
    """Return the rows as GRPO's batch, scored by the model as it is, and those scores."""
    lengths = [int(row["loss_mask"].sum()) for row in rows]
    mask = nested(torch.ones(length, dtype=torch.long) for length in lengths)
    columns = trainer.collate_fn(rows) | {
        "prompts": nested(row["input_ids"][:-length] for row, length in zip(rows, lengths, strict=True)),
        "responses": nested(row["input_ids"][-length:] for row, length in zip(rows, lengths, strict=True)),
        "loss_mask": mask,
        "response_mask": mask,
        "advantages": nested(torch.full([length], (-1.0) ** number) for number, length in enumerate(lengths)),
    }
    options = trainer.batch_options() | {"temperature": 0.7, "calculate_entropy": True}
    scored = trainer.training_client.infer_batch(
        tensordict_utils.get_tensordict(dict(columns), options | {"compute_loss": False})
    )
    old, entropy = (response_from_nested(scored[name], mask) for name in ("log_probs", "entropy"))
    batch = tensordict_utils.get_tensordict(columns | {"old_log_probs": old - 0.1}, options)
    scores = [old.values(), entropy.values()]
    if trainer.config.model.lora_rank:
        as_reference = options | {"compute_loss": False, "no_lora_adapter": True}
        scored = trainer.training_client.infer_batch(tensordict_utils.get_tensordict(dict(columns), as_reference))
        scores.append(response_from_nested(scored["log_probs"], mask).values())
    return batch, torch.cat(scores)


def take_steps(method, flags, steps):
    plan = plan_launch(resolve_run("sft", environment={}, flags=flags))
    os.environ[VARIABLE] = plan.environment[VARIABLE]
    trainer, results = SftTrainer(compose_config(plan)[0]), []
    engine, model = trainer.engine, trainer.engine.module
    if flags.get("lora_rank"):
        model = model.get_base_model()
        for name, weight in model.named_parameters():
            if "lora_B" in name:  # as if trained before, in the tower too
                weight.detach().to_local().normal_(std=0.05)
    if method == "grpo":
        actor = ActorConfig(strategy="fsdp2", rollout_n=1, ppo_micro_batch_size_per_gpu=1, entropy_coeff=0.01)
        trainer.training_client.set_loss_fn(partial(ppo_loss, config=actor))

    def note(name):
        return lambda _, __, output: results[-1][name].append(output[..., 0].numel())

    def keep_gradients(step=engine.optimizer_step):
        trained = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
        results[-1]["gradients"] = {name: gradient.full_tensor().clone() for name, gradient in trained.items()}
        return step()

    model.model.visual.patch_embed.register_forward_hook(note("patches"))
    model.model.visual.blocks[0].norm1.register_forward_hook(note("blocks"))
    model.lm_head.register_forward_hook(note("logits"))
    engine.optimizer_step = keep_gradients
    for by_rank in steps:
        results.append({"patches": [], "blocks": [], "logits": []})
        feature_cache._latest.clear()  # so that a later step has only the folder, which both ranks write
        rows = [trainer.train_dataset[number] for number in by_rank[trainer.rank]]
        batch = tensordict_utils.get_tensordict(trainer.collate_fn(rows), trainer.batch_options())
        if method == "grpo":
            batch, results[-1]["scores"] = as_rollouts(trainer, rows)
        results[-1]["loss"] = tensordict_utils.get(trainer.training_client.train_batch(batch), "metrics")["loss"]
    return results


def main():
    torch.distributed.init_process_group("gloo")
    results, unfrozen = {}, FSDPEngine._build_fsdp_module
    for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
        FSDPEngine._build_fsdp_module = unfrozen
        sys.modules.pop("ocr_train.verl_ext.frozen_vision", None)
        results[name] = take_steps(**case)
    torch.save(results, Path(sys.argv[2], f"{torch.distributed.get_rank()}.pt"))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
