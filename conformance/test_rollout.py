"""A rollout goes through our agent loop to the CPU's server, and back into VERL's engine."""

import asyncio
from types import SimpleNamespace

import pytest
import torch
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker, DictConfigWrap
from verl.utils import tensordict_utils

from ocr_train.verl_ext.agent_loop import OcrAgentLoop
from ocr_train.verl_ext.cpu.rollout import Server
from ocr_train.verl_ext.rl_dataset import RlDataset


async def roll_out(config, model, server, row):
    arguments = DictConfigWrap(config), server, model.tokenizer, model.processor
    loop = OcrAgentLoop(*arguments, RlDataset, DictConfigWrap(config.data), model.hf_config.model_type)
    return await loop.run({"temperature": 1, "top_p": 1, "top_k": -1, "logprobs": True}, **row)


def as_trained(rollout, model):
    worker, ids = SimpleNamespace(**vars(model)), torch.tensor([rollout.prompt_ids + rollout.response_ids])
    images = AgentLoopWorker._compute_multi_modal_inputs(worker, rollout, ids)
    positions = AgentLoopWorker._compute_position_ids(worker, ids, torch.ones_like(ids), images)
    return {
        "input_ids": ids[0],
        "position_ids": positions[0],
        "loss_mask": 0 * ids[0] + 1,
        "multi_modal_inputs": images,
    }


def test_the_trainers_log_probabilities_equal_the_rollouts(either_base, in_verl, tmp_path):
    base = either_base
    grpo, server = base.config(base.run("grpo", tmp_path)), Server(str(base.folder), max_new_tokens=4, seed=0)
    sft = base.config(base.run("sft", tmp_path))
    with in_verl(sft) as trainer:
        model = trainer.model_config
        weights = {name: one.float() for name, one in trainer.engine.get_per_tensor_param()[0]}
    rows = RlDataset([str(base.file)], tokenizer=model.tokenizer, processor=model.processor, config=grpo.data)

    async def roll_out_together():
        await server.load_weights(weights, 0)
        return await asyncio.gather(*(roll_out(grpo, model, server, rows[number]) for number in range(len(rows))))

    rollouts = asyncio.run(roll_out_together())

    with in_verl(sft) as trainer:
        batch = trainer.collate_fn([as_trained(rollout, model) for rollout in rollouts])
        data = tensordict_utils.get_tensordict(batch, trainer.batch_options() | {"compute_loss": False})
        log_probs = trainer.training_client.infer_batch(data)["log_probs"].unbind()

    for row, rollout, own in zip(base.rows, rollouts, log_probs, strict=True):
        assert rollout.prompt_ids == base.plain_prompt(row)["input_ids"][0].tolist()
        assert own[len(rollout.prompt_ids) - 1 : -1].tolist() == pytest.approx(rollout.response_logprobs, abs=2e-5)
