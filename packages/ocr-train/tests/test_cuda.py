"""SFT, DPO, export and evaluation on one real GPU, held against the same runs on the CPU."""

import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ocr_train import diagnose, export_model, resolve_run, train
from ocr_train.inference.requests import Request

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not diagnose("cuda").hardware, reason="needs an NVIDIA GPU"),
]

STEPS = 6
SETTINGS = {"devices_per_node": 1, "batch_size": 8, "micro_batch_size": 2, "steps": STEPS, "save_every_steps": 3}
SETTINGS |= {"learning_rate": 1e-3, "warmup_ratio": 0, "remove_padding": False, "loggers": "console"}


@pytest.fixture
def launch(tmp_path, monkeypatch, tiny_model, png):
    """Train on rows with no image, one and two, and return the loss of each step."""
    monkeypatch.chdir(tmp_path)
    rows = []
    for number in range(32):
        images = [{"bytes": png(7 * number, (84 + 28 * page, 56))} for page in range(number % 3)]
        prompt = [{"role": "user", "content": "<image>" * len(images) + "Read:"}]
        answer = f"<fcel>{number}<nl>" * (1 + number % 4)
        messages = [*prompt, {"role": "assistant", "content": answer}]
        rows.append({"prompt": prompt, "messages": messages, "images": images, "chosen": answer, "rejected": "none"})
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")

    def run(method, folder, device="cuda", **settings):
        places = {"model_path": str(tiny_model), "train_files": "rows.parquet", "ckpts_dir": folder}
        result = train(resolve_run(method, environment={}, flags=SETTINGS | places | settings | {"device": device}))
        lines = map(json.loads, (result.launch_folder / "metrics.jsonl").read_text().splitlines())
        return [line["data"]["train/loss"] for line in lines if "train/loss" in line["data"]]

    return run


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_a_gpu_gives_the_losses_of_the_cpu_and_resumes_to_them(launch, method):
    on_cpu, on_gpu = launch(method, "cpu", "cpu"), launch(method, "gpu")
    resumed = launch(method, "resumed", resume_from="gpu/global_step_3")

    assert len(on_gpu) == STEPS
    assert on_gpu[-1] < 0.95 * on_gpu[0]
    assert on_gpu == pytest.approx(on_cpu, rel=0.01)  # bf16 against fp32
    assert resumed == pytest.approx(on_gpu[3:], rel=1e-3)
    if method == "dpo":
        assert on_gpu[0] == pytest.approx(math.log(2), rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"precision": "fp16"}, id="fp16"),
        pytest.param({"max_tokens": 128, "max_tokens_per_device": 256}, id="packing"),
        pytest.param({"offload_weights": True, "offload_optimizer": True}, id="offloading"),
    ],
)
def test_a_setting_for_speed_or_memory_leaves_the_losses_alone(launch, settings):
    assert launch("sft", "changed", **settings) == pytest.approx(launch("sft", "plain"), rel=0.01)


def test_lora_beside_a_frozen_tower_is_exported_into_the_weights(launch, tiny_model):
    import torch
    import transformers

    launch("sft", "run", lora_rank=4, freeze_vision_tower=True, learning_rate=1e-2)
    export_model(Path("run"), Path("exported"))

    load = transformers.AutoModelForImageTextToText.from_pretrained
    before, after = (load(folder, dtype=torch.bfloat16).state_dict() for folder in (tiny_model, "exported"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "language_model" in name and name.endswith("proj.weight")}


def test_evaluation_gives_the_cpus_responses_without_an_attention_that_compiles_for_each_token(launch, png):
    import torch

    from ocr_train.inference.local_model import LocalModel

    launch("sft", "run", steps=60, learning_rate=3e-3, save_every_steps=60)
    export_model(Path("run"), Path("exported"))
    prompt = [{"role": "user", "content": "<image>Read:"}]
    questions = [Request(prompt, [{"bytes": png(7, (84 + 28 * at, 56))}], max_new_tokens=1) for at in range(3)]

    def answers(device):
        return [answer.text for answer in LocalModel("exported", device).respond_to_batch(questions)]

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert answers("cuda") == answers("cpu") == ["<fcel>"] * 3
    operations = {event.name for event in profile.events()}
    assert "aten::scaled_dot_product_attention" in operations
    assert "aten::_scaled_dot_product_cudnn_attention" not in operations
