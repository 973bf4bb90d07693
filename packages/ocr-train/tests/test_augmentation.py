"""Augmentation in VERL's own loaders."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils import hf_processor, hf_tokenizer

from ocr_schema import ConfigError
from ocr_train import plan_launch, resolve_run, train
from ocr_train.checks.hydra_keys import compose_config
from ocr_train.data.augmentation import IndexInEpoch, Schedule, SeededPreset, augmented
from ocr_train.verl_ext.sft_dataset import SftDataset

BOXES = "<|box_start|>100 100 900 900<|box_end|><|ref_start|>text<|ref_end|><|rotate_up|>"


def noise(seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (56, 84), np.uint8)).save(file := io.BytesIO(), "PNG")
    return [{"bytes": file.getvalue()}]


@pytest.fixture
def run_of(tmp_path, tiny_model, write_rows):
    file = write_rows(tmp_path / "rows.parquet", list(map(noise, range(9))))
    table = pq.read_table(file).append_column("chosen", pa.array(["yes"] * 9))
    pq.write_table(table.append_column("rejected", pa.array(["no"] * 9)), file)

    def run_of(method, **settings):
        usual = {"model_path": tiny_model, "train_files": file, "val_files": file, "ckpts_dir": tmp_path / "run"}
        usual |= {"device": "cpu", "batch_size": 4, "augment": "scan,photo,fax", "augment_probability": 1}
        return resolve_run(method, flags=usual | settings)

    return run_of


def test_a_rows_pixels_change_with_the_epoch_and_its_tokens_never(run_of, tiny_model):
    config, tools = (
        compose_config(plan_launch(run := run_of("sft")))[0].data,
        (hf_tokenizer(str(tiny_model)), hf_processor(str(tiny_model))),
    )
    dataset = SftDataset(run.train_files, tokenizer=tools[0], processor=tools[1], config=config)
    rows = [dataset[item] for item in (3, IndexInEpoch(3, 0), IndexInEpoch(3, 1), IndexInEpoch(3, 1))]
    assert all(torch.equal(row["input_ids"], rows[0]["input_ids"]) for row in rows)
    clean, first, second, again = (row["multi_modal_inputs"]["pixel_values"].numpy().tobytes() for row in rows)
    assert len({clean, first, second}) == 3
    assert second == again


@pytest.mark.parametrize("workers", [0, 1])
def test_grpo_resumes_with_the_same_images_and_validates_on_clean_ones(run_of, tiny_model, workers):
    config = compose_config(plan_launch(run_of("grpo", data_workers=workers)))[0]
    tools = {"tokenizer": hf_tokenizer(str(tiny_model)), "processor": hf_processor(str(tiny_model))}

    def start():
        PPOTrainer._init_dataloader(
            trainer := SimpleNamespace(config=config, trainer_mode="sync", parameter_sync_step=1, **tools)
        )
        return trainer

    def take(trainer, steps):
        batches = (PPOTrainer._fetch_one_gen_batch(trainer) for _ in range(steps))
        return [json.dumps(list(prompt)) for batch in batches for prompt in batch["raw_prompt"]]

    whole = take(trainer := start(), 6)
    clean = [json.dumps(list(prompt)) for batch in trainer.val_dataloader for prompt in batch["raw_prompt"]]
    assert len({*whole, *clean}) == 6 * 4 + 9
    assert all("base64,iVBOR" in prompt for prompt in clean)
    for step in (1, 2, 3):
        killed, resumed = start(), start()
        before = take(killed, step)
        resumed.train_dataloader.load_state_dict(killed.train_dataloader.state_dict())
        assert before + take(resumed, 6 - step) == whole


def test_the_probability_is_the_share_of_rows():
    damages = [Schedule(("scan", "fax"), 0.3, seed=1).draw(0, row) for row in range(2000)]
    assert sum(map(bool, damages)) == pytest.approx(600, abs=60)
    assert {damage.preset for damage in damages if damage} == {"scan", "fax"}


@pytest.mark.parametrize(
    ("row", "moves"),
    [
        ({"task": "text", "label": "a", "target_format": "plain_text_v1"}, True),
        ({"task": "page", "label": "a", "target_format": "page_markdown_v1"}, True),
        (
            {
                "task": "page",
                "label": "<doctag><text><loc_1><loc_1><loc_9><loc_9>a</text></doctag>",
                "target_format": "doctags_page_v1",
            },
            False,
        ),
        ({"task": "text", "label": "a", "target_format": "doctags_text_v1"}, False),
        ({"task": "layout", "label": BOXES, "target_format": "mineru_layout_box_v1"}, False),
        ({"task": "question", "label": "At 10, 20", "target_format": "plain_text_v1"}, False),
        ({}, False),
    ],
)
def test_pixels_move_only_under_a_label_that_is_known_to_hold_no_box(monkeypatch, row, moves):
    monkeypatch.setattr("ocr_schema.images.damage._moved", lambda image, *_, **__: calls.append(image) or image)
    calls = []
    augmented(noise(0), row, SeededPreset("scan", "0"))
    assert bool(calls) == moves


@pytest.mark.parametrize("settings", [{"augment": "scann"}, {"use_ocr_dataset": False}])
def test_an_augmentation_that_cannot_happen_is_refused(run_of, settings):
    with pytest.raises(ConfigError, match=r"(?i)augment"):
        run_of("sft", **settings)


def losses_of(run):
    lines = (
        line
        for log in sorted(Path(run.ckpts_dir).glob("launches/*/metrics.jsonl"))
        for line in log.read_text().splitlines()
    )
    return {line["step"]: line["data"]["train/loss"] for line in map(json.loads, lines) if "train/loss" in line["data"]}


@pytest.mark.integration
def test_dpos_reference_sees_the_damage_of_each_epoch(run_of):
    """The weights hardly change, so the loss is log 2 if the policy and its reference see one image."""
    train(
        run := run_of("dpo", steps=5, learning_rate=1e-12, dpo_beta=10, augment_probability=0.7, use_validation=False)
    )
    assert list(losses_of(run).values()) == pytest.approx([np.log(2)] * 5, abs=1e-4)


@pytest.mark.integration
def test_sft_resumes_exactly(run_of, tmp_path):
    settings = {"steps": 6, "save_every_steps": 3, "learning_rate": 1e-3, "use_validation": False, "data_workers": 1}
    train(whole := run_of("sft", **settings))
    step = Path(whole.ckpts_dir, "global_step_3")
    train(resumed := run_of("sft", **settings, ckpts_dir=tmp_path / "resumed", resume_from=step))
    assert losses_of(resumed) == {step: loss for step, loss in losses_of(whole).items() if step > 3}
