import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_schema import ConfigError
from ocr_train import resolve_run
from ocr_train.settings.hydra import format_overrides, parse_override

REQUIRED = {"MODEL_PATH": "/model", "TRAIN_FILE": "/train", "VAL_FILE": "/val", "CKPTS_DIR": "/ckpts"}


def test_each_layer_outranks_the_one_before(tmp_path):
    (config := tmp_path / "run.yaml").write_text("devices_per_node: 2")
    layers = {"environment": REQUIRED}
    seen = [resolve_run("sft", **layers).devices_per_node]
    for layer in (
        {"config": config},
        {"environment": REQUIRED | {"NPUS_PER_NODE": "3"}},
        {"flags": {"devices_per_node": 4}},
        {"overrides": ["trainer.n_gpus_per_node=5"]},
    ):
        layers |= layer
        seen.append(resolve_run("sft", **layers).devices_per_node)
    assert seen == [8, 2, 3, 4, 5]


def test_only_overrides_without_a_setting_are_passed_on(tmp_path):
    (config := tmp_path / "run.yaml").write_text("overrides: [optim.lr=1e-3, optim.min_lr_ratio=0.1]")
    run = resolve_run("sft", config=config, environment=REQUIRED, overrides=["data.max_length=99", "+a.b=c"])
    assert (run.learning_rate, run.max_tokens, run.overrides) == (1e-3, 99, ("optim.min_lr_ratio=0.1", "+a.b=c"))


def test_each_changed_value_knows_its_origin(tmp_path):
    (config := tmp_path / "run.yaml").write_text("seed: 3\nlearning_rate: 1\noverrides: [a.b=1]")
    layers = {"environment": REQUIRED | {"LR": "2"}, "flags": {"nnodes": 1}, "overrides": ["optim.clip_grad=2"]}
    origins = resolve_run("sft", config=config, **layers).origins
    expected = {"seed": str(config), "a.b": str(config), "learning_rate": "$LR", "nnodes": "the flags"}
    assert origins.items() >= (expected | {"max_grad_norm": "the override optim.clip_grad=2"}).items()
    assert "batch_size" not in origins


@pytest.mark.parametrize("method", ["sft", "grpo", "dpo"])
def test_a_records_settings_serve_as_a_config(tmp_path, method):
    run = resolve_run(method, environment=REQUIRED | {"PROFILE_STEPS": "2,3", "FSDP_SIZE": "-1"}, overrides=["a.b=c"])
    (config := tmp_path / "run.yaml").write_text(run.model_dump_json())
    assert resolve_run(method, config=config, environment={}).model_dump() == run.model_dump()


def test_variables_are_read_as_shell_scripts_leave_them():
    variables = {
        "TRAIN_FILE": "",
        "TRAIN_FILES": "[/a.parquet,'/b c']",
        "SAVE_FREQ": "-1",
        "RAY_ADDRESS": "",
        "LR": "1e-5",
    }
    run = resolve_run("grpo", environment=REQUIRED | variables)
    assert run.train_files == ("/a.parquet", "/b c")
    assert (run.save_every_steps, run.ray_address, run.learning_rate) == (None, None, 1e-5)


def test_paths_become_absolute_and_hub_ids_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()

    def resolved(model):
        return resolve_run("sft", environment=REQUIRED | {"MODEL_PATH": model, "TRAIN_FILE": "~/v/train/"})

    assert resolved("Qwen/Qwen2-VL-2B").model_path == "Qwen/Qwen2-VL-2B"
    assert resolved("models/tiny").model_path == str(tmp_path / "models/tiny")
    assert resolved("tiny").train_files == (str(Path.home() / "v/train"),)


@pytest.mark.parametrize(
    ("method", "variables", "overrides", "message"),
    [
        ("sft", {"MODEL_PATH": ""}, [], "MODEL_PATH is not set. Pass --model-path, set MODEL_PATH, or write"),
        ("sft", {"CKPTS_DIR": ""}, [], "Pass --ckpts-dir, set CKPTS_DIR, or write `ckpts_dir`"),
        ("grpo", {"VAL_FILE": ""}, [], "VAL_FILE is not set. Set it, or use USE_VALIDATION=False"),
        ("sft", {"NNODES": "two"}, [], "NNODES is 'two'"),
        ("sft", {"LR": "inf"}, [], "LR is 'inf'"),
        ("grpo", {"NNODES": "2", "RAY_ADDRESS": "local"}, [], "is one node, but NNODES is 2"),
        ("sft", {"NNODES": "2", "MASTER_ADDR": "a", "NODE_RANK": "2"}, [], "Ranks count from 0"),
        ("sft", {"CKPTS_DIR": "/a/${oc.env:HOME}"}, [], "a reference to another setting"),
        ("grpo", {"RAY_ADDRESS": "http://127.0.0.1:8265"}, [], "is a Ray dashboard"),
        ("grpo", {"ROLLOUT_N": "1"}, [], "ROLLOUT_N is '1'"),
        ("sft", {"RECIPE": "small"}, [], "RECIPE is 'small'. Choose fsdp2 or megatron"),
        ("sft", {"FREEZE_VISION_TOWER": "Ture"}, [], "FREEZE_VISION_TOWER is 'Ture'"),
        ("sft", {"RESUME_MODE": "resume_path"}, [], "set RESUME_FROM_PATH"),
        ("sft", {"VALIDATE_ONLY": "True", "VAL_FILE": ""}, [], "Set VAL_FILE"),
        ("sft", {"ENTRY_POINT": "my trainer"}, [], "a script that ends in .py"),
        ("grpo", {}, ["model_engine=megatron"], "Use RECIPE=megatron"),
        ("grpo", {}, ["+a.env_vars.WANDB_API_KEY=x"], "a.env_vars.WANDB_API_KEY would be recorded"),
        ("sft", {}, ["optim.lr"], "is not a Hydra override"),
        ("sft", {}, ["optim.lr=1,2"], "several runs"),
        ("sft", {}, ["trainer.device=cpu"], "Use --device"),
    ],
)
def test_a_bad_value_is_named_with_its_origin_or_remedy(method, variables, overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        resolve_run(method, environment=REQUIRED | variables, overrides=overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1", "Did you mean 'learning_rate'"),
        ("device: gpu", "npu, cuda or cpu"),
        ("overrides: a=b", "a list"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (config := tmp_path / "run.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message) as refusal:
        resolve_run("sft", config=config, environment=REQUIRED)
    assert str(config) in str(refusal.value)


TEXT = st.text() | st.text("\\'\" ,=[]{}$:/.-e1") | st.sampled_from(["true", "Null", "NaN", "inf", "1e5", "007", "e5"])


@given(TEXT | st.lists(TEXT) | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none())
def test_hydra_reads_back_what_was_written(value):
    (override,) = format_overrides({"key": value})
    read = parse_override(override).value()
    assert (read, type(read)) == (value, type(value))
