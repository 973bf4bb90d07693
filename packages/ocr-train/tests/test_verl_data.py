"""The lazy dataset and the added metrics, beside real VERL. These fail when it changes a private method that we use."""

import asyncio
import inspect
import json
import pickle
import time
from types import SimpleNamespace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from omegaconf import OmegaConf
from PIL import UnidentifiedImageError
from verl import DataProto
from verl.models.transformers import qwen2_vl
from verl.trainer.ppo.v1 import replay_buffer
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.tensordict_utils import assign_non_tensor_data, get_tensordict, list_of_dict_to_tensordict
from verl.utils.tracking import Tracking

import ocr_train.verl_ext.step_clock  # noqa: F401
from ocr_schema import OcrError
from ocr_train.verl_ext import rollout_metrics
from ocr_train.verl_ext.patches import qwen2_vl as imageless_batches
from ocr_train.verl_ext.reward_manager import MarkupRewardManager
from ocr_train.verl_ext.rl_dataset import RlDataset
from ocr_train.verl_ext.sft_dataset import SftDataset


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def tools(tiny_model):
    config = OmegaConf.create({"pad_mode": "no_padding", "filter_overlong_prompts": False})
    return {"tokenizer": hf_tokenizer(str(tiny_model)), "processor": hf_processor(str(tiny_model)), "config": config}


@pytest.mark.parametrize("pad_mode", ["no_padding", "right"])
def test_loader_processes_yield_verls_tensors(tools, tmp_path, write_rows, png, pad_mode):
    images = [[{"bytes": png(shade)}] * (shade % 3) for shade in range(6)]
    files = [str(write_rows(tmp_path / f"{number}.parquet", images[number:])) for number in range(2)]
    tools = tools | {"config": {"pad_mode": pad_mode, "max_length": 200}}
    ours = SftDataset(files, **tools)

    loaded = torch.utils.data.DataLoader(ours, batch_size=None, num_workers=1)

    verls = list(MultiTurnSFTDataset(files, **tools))
    for row in verls:  # VERL also trains the newline after the end token, which the model never writes
        row["loss_mask"][row["loss_mask"].nonzero()[-1]] = 0
    torch.testing.assert_close(list(loaded), verls, rtol=0, atol=0)


def test_tools_and_thinking_reach_a_text_only_models_template(tiny_model, tmp_path):
    tokenizer = hf_tokenizer(str(tiny_model))
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'user' %}{{ tools }}{{ enable_thinking }}{% endif %}"
        "{{ m.role }}:{{ m.content }};{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    table = pa.table(
        {"messages": [chat] * 2, "tools": [[{"name": "x"}], [{"name": "y"}]], "enable_thinking": [True, False]}
    )
    pq.write_table(table, plain := str(tmp_path / "plain.parquet"))
    pq.write_table(table.append_column("images", pa.array([[], None])), with_column := str(tmp_path / "column.parquet"))
    tools = {"tokenizer": tokenizer, "config": {"pad_mode": "no_padding"}}

    ours = list(SftDataset(with_column, **tools))

    torch.testing.assert_close(ours, list(MultiTurnSFTDataset(plain, **tools)), rtol=0, atol=0)
    assert "[{'name': 'y'}]False" in tokenizer.decode(ours[1]["input_ids"])


def test_a_bad_sft_row_is_named(tools, tmp_path, write_rows, png):
    (tmp_path / "here.png").write_bytes(png(0))
    files = [write_rows(tmp_path / f"{name}.parquet", [["here.png"], [f"{name}.png"]]) for name in ("here", "gone")]
    with pytest.raises(OcrError, match=r"Row 1 of .*gone\.parquet cannot be trained on.*gone\.png"):
        list(SftDataset(list(map(str, files)), **tools))


def test_rl_rows_are_mapped_and_not_copied_whatever_their_files_are_called(tools, tmp_path, write_rows):
    files = [write_rows(tmp_path / "$HOME" / f"[{n}].parquet", [[{"bytes": bytes(2**20)}]] * 5) for n in range(2)]
    before = pa.total_allocated_bytes()

    dataset = RlDataset(list(map(str, files)), **tools)

    assert pa.total_allocated_bytes() - before < 2**20
    assert [row["index"] for row in dataset] == [*range(5)] * 2


def test_a_damaged_embedded_image_fails_its_rollout_and_not_the_loader(tools, tmp_path, write_rows):
    dataset = RlDataset(str(write_rows(tmp_path / "rows.parquet", [[{"bytes": b"no image"}]])), **tools)
    row = pickle.loads(pickle.dumps(dataset[0]))
    with pytest.raises(UnidentifiedImageError):
        asyncio.run(dataset.process_vision_info(row["raw_prompt"], 14, dataset.config))


@pytest.mark.parametrize("score", [float("nan"), {"score": float("inf")}])
def test_a_reward_that_is_no_finite_number_fails_its_rollout(tools, score):
    answer = torch.tensor([[1, 2]])
    rollout = DataProto.from_dict(
        tensors={"responses": answer, "attention_mask": torch.ones_like(answer)},
        non_tensors={"data_source": np.array(["text"], object), "reward_model": np.array([{"ground_truth": "a"}])},
    )

    async def reward():
        await MarkupRewardManager(None, tools["tokenizer"], lambda **_: score).run_single(rollout)

    with pytest.raises(ValueError, match="finite"):
        asyncio.run(reward())


def test_failed_rollouts_are_counted_once_and_their_row_is_named(monkeypatch, caplog):
    monkeypatch.setattr(rollout_metrics, "_tracker", tracker := rollout_metrics.RolloutTracker())
    manager = object.__new__(rollout_metrics.RecordingLoopManager)
    manager.config = OmegaConf.create({"actor_rollout_ref": {"rollout": {"n": 3, "val_kwargs": {"n": 1}}}})
    monkeypatch.setattr(rollout_metrics.AgentLoopManagerTQ, "generate_sequences", lambda *_: None)
    rows = {"uid": list("abc"), "data_source": ["text"] * 3, "extra_info": [{"sample_id": f"row-{n}"} for n in "abc"]}
    manager.generate_sequences(get_tensordict({name: np.array(values, object) for name, values in rows.items()}))
    statuses = {"a": "finished", "b": "failure", "c": "failure"}
    stored = {uid: {"is_prompt": True, "status": status, "global_steps": 1} for uid, status in statuses.items()}
    stored |= {key: {"status": "success"} for key in ("a_0_0", "a_1_0", "a_2_0", "b_1_0", "b_1_1")}
    monkeypatch.setattr(
        replay_buffer, "tq", SimpleNamespace(kv_list=lambda: {"train": stored}, kv_clear=lambda **_: None)
    )
    buffer = replay_buffer.ReplayBuffer("sync", {}, None, "drop", {})

    for _ in range(2):
        buffer.sample(global_steps=1, partition_id="train", batch_size=3)

    assert [tracker.take_failed(partition) for partition in ("train", "train", "val")] == [5, 0, 0]
    assert "2 of 3 train rollouts of row row-b (text) failed" in caplog.text
    assert "row-a" not in caplog.text


def test_a_validation_batch_has_its_own_number_of_rollouts(monkeypatch):
    monkeypatch.setattr(rollout_metrics, "_tracker", tracker := rollout_metrics.RolloutTracker())
    monkeypatch.setattr(rollout_metrics.AgentLoopManagerTQ, "generate_sequences", lambda *_: None)
    manager = object.__new__(rollout_metrics.RecordingLoopManager)
    manager.config = OmegaConf.create({"actor_rollout_ref": {"rollout": {"n": 3, "val_kwargs": {"n": 1}}}})
    batch = get_tensordict({"uid": np.array(["a", "b"], object), "dummy_tensor": torch.zeros(2, 1)})
    assign_non_tensor_data(batch, "validate", True)

    manager.generate_sequences(batch)
    tracker.count_failures(SimpleNamespace(failure_keys={"val": {"a"}}, partitions={"val": {}}, finished_keys={}))

    assert tracker.take_failed("val") == 1


def test_rewards_are_averaged_by_task():
    rollouts = [
        {"data_source": task, "rm_scores": torch.tensor(scores), "extra_fields": {"reward_extra_info": parts}}
        for task, scores, parts in [
            ("text", [0, 1.0], {"perfect": 1.0, "note": "text"}),
            ("table", [0.25], {}),
            ("text", [0, 0, 0.5], {"perfect": 0.0}),
        ]
    ]
    assert rollout_metrics.rewards_by_task(list_of_dict_to_tensordict(rollouts)) == {
        "reward/text/score": 0.75,
        "reward/text/perfect": 0.5,
        "reward/text/rollouts": 2,
        "reward/table/score": 0.25,
        "reward/table/rollouts": 1,
    }


def test_verls_trainer_still_calls_the_methods_that_we_wrap():
    trainer = rollout_metrics.PPOTrainer
    assert "self._compute_metrics(batch, metrics," in inspect.getsource(trainer)
    assert "return self._val_metrics_update(" in inspect.getsource(trainer._validate)


def test_sft_steps_are_timed(tmp_path, monkeypatch):
    monkeypatch.setenv("VERL_FILE_LOGGER_PATH", str(log := tmp_path / "metrics.jsonl"))
    monkeypatch.setenv("WORLD_SIZE", "2")
    tracking = Tracking("project", "run", ["file"])
    monkeypatch.setattr(time, "perf_counter", iter([1, 30, 34]).__next__)
    for data in ({"train/global_tokens": 10}, {"val/loss": 1}, {"train/global_tokens": 80}):
        tracking.log(data=data, step=1)
    monkeypatch.undo()

    lines = [json.loads(line)["data"] for line in log.read_text().splitlines()]
    assert [line.get("perf/throughput") for line in lines] == [None, None, 10]


def test_a_micro_batch_without_an_image_passes_with_our_patch_and_not_without(tiny_model):
    model = transformers.AutoModelForImageTextToText.from_pretrained(tiny_model).model
    ids = torch.tensor([[1, 2, 3]])
    positions = torch.arange(3).expand(3, 1, 3)

    qwen2_vl.qwen2_vl_base_forward(model, ids, position_ids=positions).last_hidden_state.sum().backward()

    # Every rank must reach the tower's weights, or FSDP's ranks would wait for each other.
    assert all(weight.grad is not None and not weight.grad.any() for weight in model.visual.parameters())
    with pytest.raises(AttributeError, match="mean"):
        imageless_batches.verls_input_embeds(model, ids)
