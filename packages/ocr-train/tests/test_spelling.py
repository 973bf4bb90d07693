"""A message names a setting as the user wrote it."""

import ast
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
import typer.main

import ocr_ckpt
import ocr_train
from ocr_schema import ConfigError
from ocr_train import JobSettings, plan_launch, plan_submission, resolve_run
from ocr_train.checks.settings import check_settings
from ocr_train.cli import app
from ocr_train.cli.submit import JobOptions
from ocr_train.cluster.job import JOB_FLAGS
from ocr_train.cluster.job_spec import JOB_SPEC_VARIABLE, JobSpec
from ocr_train.launch.recording import record_of, write_record
from ocr_train.settings import RUN_TYPES
from ocr_train.settings.spelling import FLAGS
from ocr_train.summary import spelling_at

KEYS = {"model_path": "/model", "train_files": "/train", "ckpts_dir": "/ckpts"}
VARIABLES = {"MODEL_PATH": "/model", "TRAIN_FILES": "/train", "CKPTS_DIR": "/ckpts"}
ALL_VARIABLES = {name: env for run_type in RUN_TYPES.values() for name, env in run_type.variables().items()}


@pytest.fixture
def run_of(tmp_path):
    def resolve(config=None, environment=None, **layers):
        (tmp_path / "run.yaml").write_text(json.dumps(config))
        return resolve_run("sft", config=config and tmp_path / "run.yaml", environment=environment or {}, **layers)

    return resolve


def source_nodes():
    for package in (ocr_train, ocr_ckpt):
        for file in Path(package.__file__).parent.rglob("*.py"):
            yield from ((file, node) for node in ast.walk(ast.parse(file.read_text())))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ({"config": KEYS | {"batch_size": 7}}, "Set `batch_size` to a multiple of 8"),
        ({"config": KEYS, "environment": {"TRAIN_BATCH_SIZE": "7"}}, "Set TRAIN_BATCH_SIZE to"),
        ({"config": KEYS, "environment": {"GLOBAL_BATCH_SIZE": "7"}}, "Set GLOBAL_BATCH_SIZE to"),
        ({"config": KEYS, "overrides": ["data.train_batch_size=7"]}, "Set data.train_batch_size to"),
        ({"config": KEYS, "flags": {"devices_per_node": 7}}, "Set `batch_size` to"),
        ({"environment": VARIABLES, "flags": {"devices_per_node": 7}}, "Set TRAIN_BATCH_SIZE to"),
        ({"flags": KEYS | {"batch_size": 7}}, "Set `batch_size` to"),
        ({"config": KEYS | {"tensor_parallel_size": 2}}, "is 2, which only `recipe: megatron` can do"),
        ({"environment": VARIABLES | {"TP_SIZE": "2"}}, "TP_SIZE is 2, which only RECIPE=megatron can do"),
        ({"flags": KEYS | {"ckpts_dir": "/global_step_1"}}, "out of --ckpts-dir /global_step_1"),
    ],
)
def test_a_check_names_a_setting_as_it_was_written_or_like_the_others(run_of, layers, expected):
    (finding,) = check_settings(run_of(**layers))
    assert expected in finding.message


def test_with_flags_alone_a_setting_is_its_flag_or_else_its_variable(run_of):
    spell = run_of(flags=KEYS).spell
    names = spell("allow", "disk"), spell("overlong_rows", "drop"), spell("max_tokens", 9)
    assert names == ("--allow disk", "--drop-overlong", "MAX_LENGTH=9")


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ({"config": KEYS | {"nnodes": 0}}, r"^`nnodes` is 0 in .*run\.yaml: "),
        ({"config": KEYS, "environment": {"NNODES": "0"}}, "^NNODES is '0': "),
        ({"config": KEYS, "flags": {"nnodes": 0}}, "^--nnodes is 0: "),
        ({"config": KEYS, "overrides": ["trainer.nnodes=0"]}, r"^trainer\.nnodes is 0: "),
        ({"config": KEYS | {"resume_mode": "resume_path"}}, "^`resume_mode` is resume_path, so set `resume_from` "),
        ({"config": {"model_path": "/model", "train_files": "/train"}}, "^`ckpts_dir` is not set"),
    ],
)
def test_a_refused_value_is_named_as_it_was_written(run_of, layers, expected):
    with pytest.raises(ConfigError, match=expected):
        run_of(**layers)


def test_a_cause_from_the_trainer_is_respelled_and_other_words_stay(run_of):
    spell = run_of(environment=VARIABLES).spell
    assert spell.within("Unset the setting lora_rank, not the setting sun or /seed.") == (
        "Unset LORA_RANK, not the setting sun or /seed."
    )
    paths = "Cannot read /data/the setting seed or /scans/of the setting seed.png"
    assert spell.within(paths) == paths


def test_a_submitted_job_and_a_summary_keep_the_users_spelling(run_of, tmp_path):
    run = run_of(environment=VARIABLES | {"CKPTS_DIR": str(tmp_path)})
    spec = json.loads(plan_submission(run, "ray").spec)["env_vars"][JOB_SPEC_VARIABLE]
    assert JobSpec.from_text(spec).run().spell("train_files") == "TRAIN_FILES"

    plan = plan_launch(run)
    write_record(record_of(plan), plan)
    (plan.folder / "metrics.jsonl").touch()
    assert spelling_at(tmp_path)("data_workers") == "DATA_NUM_WORKERS"


def test_a_job_setting_is_named_by_its_key_or_its_flag(run_of, tmp_path):
    (file := tmp_path / "job.yaml").write_text("queue: train")
    with pytest.raises(ConfigError, match="ray does not support `queue`, --time-limit-hours"):
        plan_submission(run_of(KEYS), "ray", settings=JobSettings.load(file, flags={"time_limit_hours": 1}))


def test_the_flags_in_messages_are_those_of_the_commands():
    commands = typer.main.get_command(app).commands
    first_flag = {name: {one.name: one.opts[0] for one in commands[name].params} for name in ("dpo", "submit")}
    first_flag["dpo"]["overlong_rows"] = first_flag["dpo"]["drop_overlong"]
    of_runs = {name: flag for name, flag in first_flag["dpo"].items() if name in ALL_VARIABLES or name == "device"}
    assert of_runs == FLAGS
    assert {field.name: first_flag["submit"][field.name] for field in fields(JobOptions)} == JOB_FLAGS


def test_each_setting_that_the_source_spells_exists():
    spelled = set()
    for _, node in source_nodes():
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("spell"):
            spelled |= {first.value for first in node.args[:1] if isinstance(first, ast.Constant)}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            spelled |= set(re.findall(r"the setting ([a-z]+_\w+)", node.value))
    assert len(spelled) > 30
    assert spelled <= {*ALL_VARIABLES, "device", *JobSettings.model_fields}


def test_no_message_names_a_settings_variable_itself_or_points_to_the_docs_folder():
    variable = "|".join(env.name for run_type in RUN_TYPES.values() for env in run_type.variables().values())
    found = [
        (file.name, node.value)
        for file, node in source_nodes()
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value
        if re.search(rf"(?<![\w$])({variable})\b|docs/", node.value)
    ]
    # `summary` has no run to go by, and reads the variable itself.
    assert found == [("summary.py", "Name a run's folder, or set CKPTS_DIR.")]
