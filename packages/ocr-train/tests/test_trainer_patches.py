"""What we change in VERL's trainers, each beside what VERL does without it."""

import runpy
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import datasets
import torch
import transformers
from omegaconf import OmegaConf
from torchdata.stateful_dataloader import StatefulDataLoader
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.trainer.sft_trainer import SFTTrainer
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.checkpoint.checkpoint_handler import CheckpointHandler, OrchestrationMode
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

from ocr_train import check_run, plan_launch, resolve_run
from ocr_train.checks.hydra_keys import compose_config
from ocr_train.verl_ext.rl_dataset import RlDataset
from ocr_train.verl_ext.sft_dataset import SftDataset
from ocr_train.verl_ext.sft_trainer import ExactCheckpointHandler, SftTrainer


def batches_after_resuming(handler_type, folder, step):
    def start():
        loader = StatefulDataLoader(range(4), batch_size=1)
        engine = SimpleNamespace(save_checkpoint=lambda **_: None, load_checkpoint=lambda _: None)
        return loader, handler_type(engine, loader, default_local_dir=str(folder), mode=OrchestrationMode.RAY)

    loader, handler = start()
    list(zip(range(step), loader, strict=False))
    handler.save_checkpoint(step)
    loader, handler = start()
    handler.load_checkpoint()
    return [int(batch) for batch in loader]


@pytest.mark.parametrize(("step", "ours", "verls"), [(3, [3], [3]), (4, [0, 1, 2, 3], [])])
def test_sft_resumes_from_an_epochs_end_into_the_next_epoch(tmp_path, step, ours, verls):
    assert batches_after_resuming(ExactCheckpointHandler, tmp_path / "ours", step) == ours
    assert batches_after_resuming(CheckpointHandler, tmp_path / "verls", step) == verls


@pytest.mark.parametrize("augment", [(), ["scan"]], ids=["VERL's sampler", "our sampler"])
def test_grpo_resumes_with_the_prompts_that_it_would_have_had(tmp_path, text_model, write_rows, augment):
    file = write_rows(tmp_path / "rows.parquet", [[]] * 9, without=["images"])
    flags = {"model_path": text_model, "train_files": file, "val_files": file, "ckpts_dir": tmp_path, "device": "cpu"}
    tokenizer = hf_tokenizer(str(text_model))

    def start(seed=0):
        run = resolve_run("grpo", flags=flags | {"batch_size": 2, "augment": augment, "seed": seed})
        config, _ = compose_config(plan_launch(run))
        trainer = SimpleNamespace(config=config, tokenizer=tokenizer, processor=None)
        trainer.trainer_mode, trainer.parameter_sync_step = "sync", 1
        PPOTrainer._init_dataloader(trainer)
        assert type(trainer.train_dataset).__name__ == RlDataset.__name__
        return trainer

    def take(trainer, steps):
        batches = (PPOTrainer._fetch_one_gen_batch(trainer) for _ in range(steps))
        return [[extra["index"] for extra in batch["extra_info"]] for batch in batches]

    whole = take(start(), 10)
    assert whole != take(start(seed=1), 10)
    for step in (2, 4, 6):  # an epoch has four steps
        killed, resumed = start(), start()
        before = take(killed, step)
        resumed.train_dataloader.load_state_dict(killed.train_dataloader.state_dict())
        assert before + take(resumed, 10 - step) == whole


@pytest.mark.parametrize(
    "module",
    [
        *("sft_trainer", "sft_dataset", "rl_dataset", "dpo.trainer", "dpo.dataset", "merger", "cpu.plugin"),
        *("imageless_batches", "position_ids", "step_clock", "frozen_vision", "reward_manager", "rollout_metrics"),
    ],
)
def test_each_module_that_a_released_command_names_is_still_there(module):
    assert find_spec(f"ocr_train.verl_ext.{module}")


def test_the_seed_shuffles_sft_with_our_trainer_and_not_with_verls():
    def order(trainer_type, seed):
        trainer = object.__new__(trainer_type)
        data = {"train_batch_size": 2, "pad_mode": "no_padding", "num_workers": 0}
        trainer.config = OmegaConf.create({"data": data, "trainer": {"seed": seed}})
        trainer.engine = SimpleNamespace(get_data_parallel_rank=lambda: 0, get_data_parallel_size=lambda: 1)
        trainer.train_dataset, trainer.val_dataset = range(20), None
        trainer._build_dataloader()
        return list(trainer.train_sampler)

    assert order(SFTTrainer, 0) == order(SFTTrainer, 1) == order(SftTrainer, 0) != order(SftTrainer, 1)


@pytest.mark.parametrize(
    ("name", "parts"), [("tiny_model", {"visual"}), ("tiled_model", {"vision_model", "connector"})]
)
def test_the_tower_and_projector_are_frozen_before_verl_shards_the_model(request, monkeypatch, name, parts):
    folder = request.getfixturevalue(name)
    monkeypatch.setattr(FSDPEngine, "_build_fsdp_module", lambda _, module: module)
    runpy.run_module("ocr_train.verl_ext.frozen_vision")
    model = FSDPEngine._build_fsdp_module(None, transformers.AutoModelForImageTextToText.from_pretrained(folder))

    assert all(weight.requires_grad == parts.isdisjoint(name.split(".")) for name, weight in model.named_parameters())
    assert "_build_fsdp_module" in FSDPEngine._build_model_optimizer.__code__.co_names


@pytest.mark.parametrize("cap", [-1, 12])
@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_the_datasets_leave_out_just_the_rows_that_check_dropped(
    tmp_path, monkeypatch, tiny_model, write_rows, png, method, cap
):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    small, large = [{"bytes": png(0)}], [{"bytes": png(0, (420, 420))}]
    files = [
        write_rows(tmp_path / "1.parquet", [small, large] * 4),
        write_rows(tmp_path / "2.parquet", [large, small] * 4),
    ]
    flags = {"model_path": tiny_model, "train_files": files, "ckpts_dir": tmp_path, "device": "cpu", "batch_size": 1}
    flags |= {"max_train_rows": cap, "overlong_rows": "drop", "use_validation": False, "seed": 3}
    report = check_run(
        resolve_run(method, flags=flags | {"max_tokens" if method == "sft" else "max_prompt_tokens": 99})
    )
    (listing := tmp_path / "dropped").write_text("".join(f"{row.model_dump_json()}\n" for row in report.dropped))
    config = {"pad_mode": "no_padding", "max_length": 99, "filter_overlong_prompts": False, "shuffle": True, "seed": 3}

    dataset = (SftDataset if method == "sft" else RlDataset)(
        list(map(str, files)),
        tokenizer=hf_tokenizer(str(tiny_model)),
        processor=hf_processor(str(tiny_model)),
        config=OmegaConf.create(config | {"dropped_rows_file": str(listing)}),
        max_samples=cap,
    )

    rows = [dataset[number] for number in range(len(dataset))]  # SFT's raises on a row that is too long
    assert len(rows) == report.train_rows == (16 if cap < 0 else cap) - len(report.dropped) > 0
    assert method == "sft" or len({row["raw_prompt"][0]["content"][0]["image"] for row in rows}) == 1
    assert method == "grpo" or all(torch.equal(row["position_ids"], rows[0]["position_ids"]) for row in rows)
