"""A model with tiles and its own format, from pages to an export, through real VERL."""

import json
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")

# A page takes 13 tiles, and a crop three or five.
VIEW = """
view_root: views/{stage}
stage: {stage}
prompt_profile: granite-docling
include: [{{tasks: [page, text, table, formula], sources: [Pages]}}]
sample: [{{task: text, level: record, count: 3}}, {{task: page, level: record, count: 1}}]
split_policy: {{train_ratio: 1}}
"""
RUN = {"MODEL_PATH": "models/base", "MAX_LENGTH": 8192, "TRAIN_BATCH_SIZE": 4, "MICRO_BATCH_SIZE_PER_GPU": 4}


@pytest.fixture(scope="module")
def job(tmp_path_factory, job_in):
    job = job_in(tmp_path_factory.mktemp("tiled"))
    job.run("ocr-data init . --profile granite-docling")
    job.run("ocr-data export-source --source-config configs/source_pages.yaml")
    for stage in ("sft", "rlvr"):
        (job.root / f"{stage}.yaml").write_text(VIEW.format(stage=stage))
        job.run(f"ocr-data build-view {stage}.yaml")
    job.run("ocr-train tiny-model models/base --family idefics3")
    return job


def metrics(job, result):
    lines = (job.root / result["launch_folder"] / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["data"] for line in lines]


def plain_transformers(job, rows):
    """Return each row's number of tokens and tiles, and the mean loss of all their answers' tokens."""
    from io import BytesIO

    import torch
    import transformers
    from PIL import Image

    processor = transformers.AutoProcessor.from_pretrained(job.root / "models/base")
    model = transformers.AutoModelForImageTextToText.from_pretrained(job.root / "models/base")
    tokens, tiles, losses = [], [], []
    for row in rows:
        prompt = processor.apply_chat_template(row["prompt"], add_generation_prompt=True)
        answer = f"{row['label']}<|end_of_text|>"
        size = {"longest_edge": 2048 if row["task"] == "page" else 1024}
        image = Image.open(BytesIO(row["images"][0]["bytes"]))
        inputs = processor(text=prompt + answer, images=[image], size=size, return_tensors="pt")
        count = len(processor.tokenizer.encode(answer))
        with torch.no_grad():
            logits = model(**inputs).logits[0, -count - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, inputs["input_ids"][0, -count:], reduction="none").tolist()
        tokens.append(inputs["input_ids"].shape[1] + 1)  # the template ends with a newline, which is not trained
        tiles.append(inputs["pixel_values"].shape[1])
    return tokens, tiles, sum(losses) / len(losses)


@pytest.fixture(scope="module")
def sft(job):
    """One step on all rows, in one pass."""
    rows = len(job.rows("sft"))
    sizes = {"TRAIN_BATCH_SIZE": rows, "MICRO_BATCH_SIZE_PER_GPU": rows, "LR": 1e-2, "LR_SCHEDULER": "constant"}
    command = "ocr-train sft --device cpu --train-file views/sft/train --ckpts-dir runs/sft --export-dir models/sft"
    return job.run(command, **RUN | sizes, WARMUP_RATIO=0, FREEZE_VISION_TOWER=True)


def test_sft_has_the_tokens_and_the_loss_of_plain_transformers(job, sft):
    tokens, tiles, loss = plain_transformers(job, job.rows("sft"))
    (step,) = metrics(job, sft)
    check = json.loads((job.root / sft["launch_folder"] / "check.json").read_text())

    assert {3, 13} <= set(tiles)
    assert (step["train/global_tokens"], check["longest_row_tokens"]) == (sum(tokens), max(tokens))
    assert step["train/loss"] == pytest.approx(loss, abs=1e-5)


def test_the_export_is_the_base_with_other_weights_and_its_profile(job, sft):
    import torch
    from safetensors.torch import load_file

    from ocr_schema import stored_profiles

    base, export = job.root / "models/base", job.root / "models/sft"
    files = {file.name for file in base.iterdir()}
    assert {file.name for file in export.iterdir()} == files | {"ocr_profiles.json", "ocr-checkpoint.json"}
    assert [name for name in files if (base / name).read_bytes() != (export / name).read_bytes()] == [
        "model.safetensors"
    ]
    assert stored_profiles(export) == {"sft": job.view("sft").profile}
    before, after = load_file(base / "model.safetensors"), load_file(export / "model.safetensors")
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name].bfloat16(), after[name]) for name in before if "text_model" not in name)
    assert not any(torch.equal(before[name].bfloat16(), after[name]) for name in before if "text_model" in name)


def test_a_run_that_kept_no_base_files_exports_with_those_of_its_base(job, sft):
    (kept := job.root / "runs/sft/base_files").rename(aside := job.root / "aside")
    job.run("ocr-train export runs/sft models/again")
    aside.rename(kept)
    for name in ("config.json", "tokenizer_config.json", "processor_config.json"):
        assert (job.root / "models/again" / name).read_bytes() == (job.root / "models/base" / name).read_bytes()


@pytest.mark.integration
def test_dpo_runs_on_two_ranks_from_the_models_own_responses(job, sft):
    job.run("ocr-train evaluate --view sft --split train --model-path models/sft --max-new-tokens 6 --output answers")
    scores = "scores: {file: answers/scored.parquet, pair: label_worst}"
    (job.root / "pairs.yaml").write_text(VIEW.format(stage="preference") + scores)
    job.run("ocr-data build-view pairs.yaml")

    command = "ocr-train dpo --device cpu --devices-per-node 2 --train-file views/preference/train --ckpts-dir runs/dpo"
    steps = metrics(job, job.run(command, **RUN | {"MICRO_BATCH_SIZE_PER_GPU": 2}, TOTAL_TRAINING_STEPS=6, LR=1e-3))

    assert steps[0]["train/loss"] == pytest.approx(0.6931, abs=1e-3)
    assert steps[-1]["train/loss"] < 0.5


@pytest.mark.integration
def test_grpo_trains_on_the_pixels_that_it_sampled_with(job):
    settings = {"MODEL_PATH": "models/base", "TRAIN_BATCH_SIZE": 4, "ROLLOUT_N": 2, "MAX_RESPONSE_LENGTH": 12}
    settings |= {"PPO_MICRO_BATCH_SIZE_PER_GPU": 8, "TOTAL_TRAINING_STEPS": 2, "USE_VALIDATION": False}
    result = job.run("ocr-train grpo --device cpu --train-file views/rlvr/train --ckpts-dir runs/grpo", **settings)
    steps = metrics(job, result)
    longest = json.loads((job.root / result["launch_folder"] / "check.json").read_text())["longest_row_tokens"]

    assert result["last_step"] == len(steps) == 2
    assert all(step["training/rollout_probs_diff_max"] < 1e-4 for step in steps)
    # A crop with the processor's own size would take more tiles.
    assert min(step["prompt_length/min"] for step in steps) < 4 * 16 + 60 < longest
