"""Real MinerU output, through every public command and real VERL, to a registered checkpoint."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ocr_ckpt import CheckpointRecord
from ocr_schema import View

pytestmark = pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")

SOURCES = {"Old": "vlm-2.6.8", "New": "vlm-3.4.4"}
VIEW = """
stage: {stage}
prompt_profile: mineru2.5
paths: {{view_root: views/{name}}}
include:
  - {{task: layout, sources: [Old, New]}}
  - {{task: table, sources: [Old, New]}}
  - {{task: formula, sources: [Old, New]}}
  - {{task: text, sources: [Old, New]}}
split_policy: {{level: record, train_ratio: 0.85, val_ratio: 0.15}}
image_policy: {{materialization: {{mode: {mode}}}}}
"""
RECORDING_REWARD = """
import json, pathlib, ray
from ocr_rewards import verl

def compute_score(**call):
    seen = {"id": call["extra_info"]["sample_id"], "answer": call["solution_str"], "truth": call["ground_truth"]}
    result = verl.compute_score(**call)
    if ray.is_initialized():  # the launch's check calls it too
        with pathlib.Path(__file__).with_suffix(".jsonl").open("a") as file:
            file.write(json.dumps(seen) + "\\n")
    return result
"""


def check(job, method, **settings):
    from ocr_train import check_run, resolve_run

    flags = {"device": "cpu", "model_path": job.root / "models/random", "ckpts_dir": job.root / "unused"}
    return check_run(resolve_run(method, environment={}, flags=flags | settings))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def series(run, key):
    return [
        line["data"][key] for line in read_lines(Path(run["launch_folder"], "metrics.jsonl")) if key in line["data"]
    ]


@pytest.fixture(scope="module")
def job(tmp_path_factory, job_in, samples):
    job = job_in(tmp_path_factory.mktemp("job") / "it's a $root")
    job.root.mkdir()
    for name, folder in SOURCES.items():
        config = {"dataset_name": name, "mineru_root": str(samples / "mineru" / folder)}
        (job.root / "source.yaml").write_text(json.dumps(config))
        job.run("ocr-data export-source mineru --source-config source.yaml")
        job.run("ocr-data validate-canonical --source", name)
    for name, stage, mode in [
        ("sft", "sft", "source_reference"),
        ("rlvr", "rlvr", "source_reference"),
        ("embedded", "sft", "embedded"),
    ]:
        (job.root / "view.yaml").write_text(VIEW.format(name=name, stage=stage, mode=mode))
        job.run("ocr-data build-view view.yaml")
        # There are only two documents, and both are to be trained on.
        job.run("ocr-data validate-view --allow-split-documents", name)
    job.run("ocr-data reward-smoke-test --view rlvr")
    job.run("ocr-train tiny-model models/random")
    return job


@pytest.fixture(scope="module")
def sft(job, job_in):
    """Train as a node does: on a copy of the view, with the data root out of reach."""
    node = job_in(job.root.with_name("node"))
    del node.environment["OCR_DATA_ROOT"]
    job.run("ocr-data sync sft", node.root / "arriving")
    (node.root / "arriving").rename(node.root / "copy")
    shutil.copytree(job.root / "models/random", node.root / "model")
    away = job.root.rename(job.root.with_name("away"))
    try:
        run = node.run(
            "ocr-train sft --device cpu",
            MODEL_PATH="model",
            TRAIN_FILE="copy/train",
            VAL_FILE="copy/val",
            CKPTS_DIR="run",
            TRAIN_BATCH_SIZE=4,
            MAX_LENGTH=8192,
            LR=3e-3,
        )
    finally:
        away.rename(job.root)
    job.run("ocr-train export", run["checkpoints"], "models/sft")
    return run


@pytest.fixture(scope="module")
def grpo(job, sft):
    (job.root / "reward.py").write_text(RECORDING_REWARD)
    return job.run(
        "ocr-train grpo --device cpu --model-path models/sft --ckpts-dir runs/grpo",
        "--train-file=views/rlvr/train",
        "--val-file=views/rlvr/val",
        f'reward.custom_reward_function.path="{job.root}/reward.py"',
        "trainer.val_before_train=false",
        TRAIN_BATCH_SIZE=len(job.rows("rlvr")) // 2,
        ROLLOUT_N=2,
        MAX_PROMPT_LENGTH=2304,
        MAX_RESPONSE_LENGTH=24,
        LR=1e-4,
        FREEZE_VISION_TOWER=True,
    )


def test_the_views_mix_both_sources_and_reference_their_images(job):
    for name in ("sft", "rlvr"):
        rows = job.rows(name)
        assert {row["source_name"] for row in rows} == SOURCES.keys()
        assert {row["task"] for row in rows} >= {"layout", "table", "text"}
        assert not any(Path(image["image"]).is_absolute() for row in rows for image in row["images"])


def test_sft_learns_from_a_synced_copy_and_records_its_view(job, sft):
    losses = series(sft, "train/loss")
    assert len(losses) == sft["last_step"] == len(job.rows("sft")) // 4
    assert series(sft, "val/loss")[-1] < losses[0] - 0.5

    record = json.loads(Path(sft["checkpoints"], "run.json").read_text())
    assert record["config_hash"] == sft["config_hash"]
    assert [view["fingerprint"] for view in record["views"]] == [
        View.open(job.root.with_name("node") / "copy").manifest.fingerprint
    ]


def test_grpo_updates_the_weights_that_it_samples_from(grpo):
    assert series(grpo, "training/global_step") == [1, 2]
    assert min(series(grpo, "actor/grad_norm")) > 0
    # The sampler starts from random weights and sees the images by another road than the trainer.
    assert max(series(grpo, "training/rollout_probs_diff_max")) < 1e-3


def test_every_rollout_reaches_the_reward_with_its_markup(job, grpo):
    calls = read_lines(job.root / "reward.jsonl")
    train, val = job.rows("rlvr"), job.rows("rlvr", "val")
    rows = {row["extra_info"]["sample_id"]: row for row in train + val}

    # VERL drops a rollout whose image or reward fails, and goes on.
    assert len(calls) == len(train) // 2 * 2 * 2 + len(val)
    assert all(call["truth"] == rows[call["id"]]["reward_model"]["ground_truth"] for call in calls)
    assert any("<|box_start|>" in call["truth"] for call in calls)
    assert any("<|box_start|>" in call["answer"] or "<fcel>" in call["answer"] for call in calls)
    assert not any("<|im_end|>" in call["answer"] for call in calls)


def test_the_grpo_checkpoint_is_registered_by_reference(job, grpo):
    job.run(
        "ocr-ckpt register-checkpoint --checkpoint-dir runs/grpo --training-mode grpo --model-id tiny",
        *("--global-step", grpo["last_step"], "--config-hash", grpo["config_hash"], "--wandb-project", "test"),
    )

    record = CheckpointRecord.read(job.root / "runs/grpo/records/global_step_2.json")
    assert "actor/model_world_size_1_rank_0.pt" in {file.path for file in record.files}
    (run_file,) = Path(record.wandb.offline_folder).glob("*.wandb")
    assert (job.root / "runs/grpo/global_step_2/actor/fsdp_config.json").as_uri().encode() in run_file.read_bytes()


def test_the_grpo_checkpoint_is_exported_with_its_vision_frozen_and_scored_by_task(job, grpo):
    from safetensors.torch import load_file

    job.run("ocr-train export runs/grpo models/grpo")
    before, after = (load_file(job.root / "models" / name / "model.safetensors") for name in ("sft", "grpo"))
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed
    assert any("visual" in name for name in before)
    assert not any("visual" in name for name in changed)

    scores = job.run(
        "ocr-train evaluate --model-path models/grpo --view rlvr --split val --max-new-tokens 8 --output p"
    )

    rows, predictions = job.rows("rlvr", "val"), pq.read_table(job.root / "p/scored.parquet").to_pylist()
    assert {task: score["rows"] for task, score in scores["tasks"].items()} == Counter(row["task"] for row in rows)
    assert sorted(line["id"] for line in predictions) == sorted(row["id"] for row in rows)
    assert scores["overall"]["score"] == pytest.approx(sum(line["score"] for line in predictions) / len(rows))


def images_of(row):
    from ocr_train.data.images import open_image
    from ocr_train.models.chat import image_parts

    return [open_image(part).convert("RGB") for part in image_parts(row["raw_prompt"])]


def test_sft_trains_on_the_prompt_that_grpo_and_evaluate_ask(job, tmp_path, monkeypatch):
    import torch
    from omegaconf import OmegaConf
    from verl.utils import hf_processor, hf_tokenizer
    from verl.utils.tokenizer.continuous_token_wiring import create_continuous_token_builder

    from ocr_train.evaluation.examples import read_examples
    from ocr_train.inference.local_model import LocalModel
    from ocr_train.models.responses import decode_response
    from ocr_train.verl_ext.rl_dataset import RlDataset
    from ocr_train.verl_ext.sft_dataset import SftDataset

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path))
    model = job.root / "models/random"
    tokenizer, processor = hf_tokenizer(str(model)), hf_processor(str(model))
    config = OmegaConf.create({"pad_mode": "no_padding", "max_length": 8192, "filter_overlong_prompts": False})
    tools = {"tokenizer": tokenizer, "processor": processor, "config": config}
    referenced = SftDataset(str(job.root / "views/sft/train"), **tools)
    embedded = SftDataset(str(job.root / "views/embedded/train"), **tools)
    prompts = RlDataset(str(job.root / "views/rlvr/train"), **tools)
    rollout = create_continuous_token_builder(tokenizer, hf_model_type="qwen2_vl", processor=processor)
    predictor = LocalModel(model, "cpu")
    examples = list(read_examples(job.view("rlvr"), "train"))
    assert len(examples) == len(referenced) == len(prompts) > 0

    for number, example in enumerate(examples):
        trained, asked = referenced[number], prompts[number]
        grpo_prompt = rollout.build_initial_tokens(asked["raw_prompt"], images=images_of(asked))
        evaluated = predictor.encode([example.request])
        answer_start = int(trained["loss_mask"].argmax())

        assert trained["input_ids"][:answer_start].tolist() == grpo_prompt == evaluated["input_ids"][0].tolist()
        assert torch.equal(trained["multi_modal_inputs"]["pixel_values"], evaluated["pixel_values"])
        assert decode_response(tokenizer, trained["input_ids"][answer_start:].tolist()) == asked["label"]
        torch.testing.assert_close(trained, embedded[number], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sft", "embedded", "rlvr"])
def test_check_counts_the_tokens_of_every_row_as_verl_does(job, tmp_path, monkeypatch, name):
    from omegaconf import OmegaConf
    from verl.utils import hf_processor, hf_tokenizer
    from verl.utils.tokenizer.continuous_token_wiring import create_continuous_token_builder

    from ocr_train.verl_ext.rl_dataset import RlDataset
    from ocr_train.verl_ext.sft_dataset import SftDataset

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path))
    model, splits = job.root / "models/random", [str(job.root / "views" / name / split) for split in ("train", "val")]
    tokenizer, processor = hf_tokenizer(str(model)), hf_processor(str(model))
    config = OmegaConf.create({"pad_mode": "no_padding", "max_length": 10**5, "filter_overlong_prompts": False})
    dataset = (RlDataset if name == "rlvr" else SftDataset)(
        splits, tokenizer=tokenizer, processor=processor, config=config
    )
    rollout = create_continuous_token_builder(tokenizer, hf_model_type="qwen2_vl", processor=processor)

    def real_tokens(row):
        if name != "rlvr":
            return row["input_ids"]
        return rollout.build_initial_tokens(row["raw_prompt"], images=images_of(row))

    # With room for one token, every row is dropped and listed with its count.
    limit = {"max_prompt_tokens" if name == "rlvr" else "max_tokens": 1, "overlong_rows": "drop"}
    report = check(job, "grpo" if name == "rlvr" else "sft", train_files=splits, use_validation=False, **limit)

    assert len(dataset) == len(job.rows(name)) + len(job.rows(name, "val"))
    assert [row.tokens for row in report.dropped] == [len(real_tokens(dataset[at])) for at in range(len(dataset))]


def test_check_names_a_stale_view_and_rows_that_two_views_share(job, job_in, samples, tmp_path):
    shutil.copytree(job.root / "views", tmp_path / "views")
    shutil.copytree(job.root / "canonical", tmp_path / "canonical")
    files = {"train_files": tmp_path / "views/embedded/train", "max_tokens": 8192}
    assert check(job, "sft", val_files=tmp_path / "views/embedded/val", **files).errors == []

    (overlap,) = check(job, "sft", val_files=job.root / "views/sft/train", **files).errors
    assert (overlap.check, len(overlap.rows)) == ("overlap", len(job.rows("sft")))

    config = {"dataset_name": "Old", "mineru_root": str(samples / "mineru" / SOURCES["New"])}
    (tmp_path / "source.yaml").write_text(json.dumps(config))
    job_in(tmp_path).run("ocr-data export-source mineru --source-config source.yaml")
    (stale,) = check(job, "sft", **files).errors
    assert "older than its sources Old. Run `ocr-data build-view` again" in stale.message


@pytest.mark.parametrize("limit", [2, 7, 1000])
def test_a_limit_spreads_over_the_split_and_shuffling_moves_every_image(job, limit):
    from ocr_train.evaluation.examples import read_examples, with_shuffled_images

    ids = [row["id"] for row in job.rows("sft")]
    examples = {example.id: example for example in read_examples(job.view("sft"), "train", limit)}
    shuffled = list(with_shuffled_images(iter(examples.values())))

    assert len(examples) == len(shuffled) == min(limit, len(ids))
    assert max(map(ids.index, examples)) >= len(ids) // 2
    assert all(
        row.request != examples[row.id].request and row.ground_truth == examples[row.id].ground_truth
        for row in shuffled
    )


def test_a_view_of_the_wrong_stage_is_refused(job):
    result = job.attempt(
        "ocr-train sft --device cpu --model-path models/random --train-file views/rlvr/train --ckpts-dir x"
    )
    assert result.returncode == 1
    assert "Give it a view of stage sft" in result.stderr


@pytest.mark.integration
def test_the_chain_learns_to_read_and_its_last_model_names_every_ancestor_and_source(tmp_path):
    chain = Path(__file__).parents[1] / "examples" / "chain.py"
    result = subprocess.run([sys.executable, chain, tmp_path, "--seed=0"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

    shown = result.stdout.partition("$ ocr-ckpt show")[2]
    names = ("dpo-0:step-", "grpo-0:step-", "sft-0:step-", "words_pairs_0", "words_rlvr", "words_sft", "Sample")
    assert [name for name in names if name not in shown] == []
    # A guess among the eight words scores about 0.17.
    results = json.loads((tmp_path / "results-test.json").read_text())
    assert results["dpo"]["by_seed"][0] > 0.4
    assert results["GRPO less SFT"]["by_seed"][0] > 0
