"""Seeded mistakes, each of which `check` must name with its remedy, and runs that it must let through."""

import json
import re
import shutil
from collections import namedtuple
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from ocr_schema import OcrError
from ocr_train import check_run, export_model, plan_launch, resolve_run
from ocr_train.checks.hydra_keys import IGNORED_KEYS
from ocr_train.cli import app
from ocr_train.launch.recording import record_of, write_record
from ocr_train.settings.recipes import recipe_names

A = "actor_rollout_ref"
REWARD = "reward.custom_reward_function.path=reward.py"
VERLS_MANAGER = ["reward.reward_manager.source=register", "reward.reward_manager.name=naive"]
VARIABLES = {"MODEL_PATH": "model", "TRAIN_FILE": "train.parquet", "VAL_FILE": "val.parquet", "CKPTS_DIR": "ckpts"}


def check(method, settings=(), **variables):
    """Check a smoke run. A setting is `VARIABLE=value`, `device=name` or a Hydra override."""
    pairs = [text.partition("=")[::2] for text in settings]
    variables |= {name: value for name, value in pairs if name.isupper()}
    overrides = [text for text, (name, _) in zip(settings, pairs, strict=True) if "." in name]
    flags = {"device": dict(pairs).get("device", "cpu")}
    return check_run(resolve_run(method, environment=VARIABLES | variables, flags=flags, overrides=overrides))


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.fixture
def job(tmp_path, monkeypatch, tiny_model, text_model, write_rows, png):
    """A folder with a sound job, and beside it the files of each mistake."""
    monkeypatch.chdir(tmp_path)
    image = [{"bytes": png(0)}]
    write_rows(Path("train.parquet"), [[{"bytes": png(shade)}] for shade in range(16)])
    write_rows(Path("val.parquet"), [[{"bytes": png(shade)}] for shade in range(100, 108)])
    write_rows(Path("view/train/sft.parquet"), [image] * 16, without=["reward_model"])
    write_rows(Path("text.parquet"), [[]] * 16, without=["images"])
    write_rows(Path("literal.parquet"), [image] * 16, label="an <image> tag")
    write_rows(Path("pad.parquet"), [image] * 16, prompt_text="<|image_pad|>")
    write_rows(Path("thin.parquet"), [image] * 15 + [[{"bytes": png(0, (2010, 10))}]])
    write_rows(Path("large.parquet"), [image] * 16 + [[{"bytes": png(0, (840, 560))}]])
    write_rows(Path("noise.parquet"), [image] * 15 + [[{"bytes": b"<html>404</html>"}]])
    Path("crop.png").write_bytes(png(0))
    write_rows(Path("lost.parquet"), [[{"image": "crop.png"}]] * 15 + [[{"image": "gone.png"}]])
    rows = pq.read_table("train.parquet")
    pq.write_table(rows.drop(["messages"]).append_column("messages", rows["prompt"]), "unanswered.parquet")
    Path("cut.parquet").write_bytes(Path("train.parquet").read_bytes()[:-9])
    Path("torn.parquet").write_bytes(b"PAR1" + bytes(200) + Path("train.parquet").read_bytes()[204:])
    Path("reward.py").write_text("def compute_score(solution_str, **_):\n    return 1 / len(solution_str)\n")

    shutil.copytree(text_model, "text")
    for name in ("model", "bare", "smol", "remote"):
        shutil.copytree(tiny_model, name)
    Path("bare/model.safetensors").unlink()
    for file in Path("smol").glob("*processor_config.json"):
        file.unlink()
    edit_json("remote/config.json", model_type="mine", auto_map={"AutoConfig": "mine.Config"})


@pytest.fixture
def saved(job):
    """Leave step 2 of a run of two epochs in `ckpts`, as VERL and the launcher would."""
    run = resolve_run("sft", environment=VARIABLES | {"TOTAL_EPOCHS": "2"}, flags={"device": "cpu"})
    plan = plan_launch(run)
    write_record(record_of(plan, data_fingerprint=check_run(run).data_fingerprint), plan)
    Path("ckpts/global_step_2/huggingface").mkdir(parents=True)
    for name in ("model_world_size_1_rank_0.pt", "fsdp_config.json", "huggingface/config.json"):
        Path("ckpts/global_step_2", name).write_text("{}")
    Path("ckpts/latest_checkpointed_iteration.txt").write_text("2")


MISTAKES = [
    ("sft", ["optim.weight_decya=0.1"], "keys", "no key optim.weight_decya. Did you mean 'optim.weight_decay'"),
    ("sft", ["+data.max_lenght=9"], "keys", "never reads data.max_lenght"),
    ("grpo", ["custom_reward_function.path=reward.py"], "keys", "ignores it. Use reward.custom_reward_function"),
    ("grpo", [f"{A}.actor.freeze_vision_tower=true"], "keys", "Use FREEZE_VISION_TOWER."),
    ("grpo", [f"{A}.actor.grad_clip=0.1"], "keys", "Use CLIP_GRAD."),
    ("sft", ["data.truncation=right"], "keys", "cuts rows"),
    ("sft", ["NPUS_PER_NODE=3"], "batches", "does not divide among 3 devices"),
    ("sft", ["MICRO_BATCH_SIZE_PER_GPU=3"], "batches", "Set MICRO_BATCH_SIZE_PER_GPU to a divisor of 8"),
    ("sft", ["GRADIENT_ACCUMULATION_STEPS=3"], "batches", "do not divide into 3 passes"),
    ("sft", ["MAX_TOKEN_LEN_PER_GPU=1024"], "batches", "Raise MAX_TOKEN_LEN_PER_GPU"),
    ("grpo", ["PPO_MINI_BATCH_SIZE=3"], "batches", "Set PPO_MINI_BATCH_SIZE to a divisor of 8"),
    ("grpo", ["NPUS_PER_NODE=3"], "batches", "8 prompts x 4 responses does not divide among 3"),
    ("grpo", ["device=npu", "ROLLOUT_TP_SIZE=8"], "parallelism", "4 attention heads and 2 key-value heads"),
    ("sft", ["device=npu", "RECIPE=megatron", "TP_SIZE=8"], "parallelism", "TP_SIZE is 8, but the model has 4"),
    ("sft", ["device=cuda", "FSDP_SIZE=3"], "parallelism", "FSDP_SIZE is 3, which does not divide the 8"),
    ("sft", ["device=cuda", "TP_SIZE=2"], "combination", "only RECIPE=megatron"),
    ("sft", ["device=npu", "OPTIMIZER=adamw_8bit"], "combination", "runs only on CUDA"),
    ("sft", ["device=cuda", "SP_SIZE=2", "USE_REMOVE_PADDING=False"], "combination", "needs USE_REMOVE_PADDING"),
    ("sft", ["device=cuda", "PRECISION=fp32"], "combination", "fp32 is for a CPU"),
    ("sft", ["CKPTS_DIR=from_global_step_500"], "combination", "reads the step from the path"),
    ("grpo", ["device=npu", "CKPTS_DIR=a$PATH"], "combination", "Ray would expand the variable"),
    ("grpo", [f"{A}.actor.ppo_micro_batch_size=4"], "combination", "VERL refuses this config"),
    ("sft", ["data.pad_mode=right"], "keys", "only with data.pad_mode=no_padding"),
    ("grpo", [f"{A}.rollout.max_model_len=99"], "keys", "Raise it to 2112"),
    ("sft", ["+model.freeze_vision_tower=true"], "combination", "unexpected keyword argument 'freeze_vision_tower'"),
    ("sft", ["TRAINER_LOGGER=clearml"], "combination", "clearml, which is not installed"),
    ("sft", ["LORA_RANK=4", "LORA_TARGET_MODULES=q_prj"], "model", "Did you mean 'q_proj'"),
    ("sft", ["device=npu", "RECIPE=megatron"], "model", "Use RECIPE=fsdp2"),
    ("sft", ["MODEL_PATH=view"], "model", "has no config.json"),
    ("sft", ["MODEL_PATH=bare"], "model", "lacks model.safetensors"),
    ("sft", ["MODEL_PATH=smol"], "model", "does not load"),
    ("sft", ["MODEL_PATH=remote"], "model", "use TRUST_REMOTE_CODE=True"),
    ("sft", ["MODEL_PATH=text"], "model", "a text-only model cannot see"),
    ("sft", ["TRAIN_FILE=trian.parquet"], "files", "trian.parquet does not exist"),
    ("sft", ["TRAIN_FILE=view"], "files", "view/train?"),
    ("sft", ["VAL_FILE=cut.parquet"], "files", "cut.parquet cannot be read as Parquet"),
    ("sft", ["TRAIN_FILE=torn.parquet"], "files", "torn.parquet is damaged"),
    ("grpo", ["TRAIN_FILE=view/train"], "stage", "which grpo reads. Give it a view of stage rlvr"),
    ("sft", ["TRAIN_FILE=lost.parquet"], "images", "row 15 of ./lost.parquet: ./gone.png"),
    ("grpo", ["TRAIN_FILE=noise.parquet"], "images", "row 15 of ./noise.parquet: the image: not a picture"),
    ("sft", ["TRAIN_FILE=thin.parquet"], "images", "row 15 of ./thin.parquet: 2010 x 10 pixels"),
    ("sft", ["TRAIN_FILE=literal.parquet"], "rows", "2 <image> for 1 images"),
    ("grpo", ["TRAIN_FILE=pad.parquet"], "rows", "<|image_pad|> in the text"),
    ("sft", ["TRAIN_FILE=unanswered.parquet"], "rows", "the last turn is not the assistant's"),
    ("sft", ["TRAIN_FILE=large.parquet", "MAX_LENGTH=99"], "length", "row 16 of ./large.parquet: 632 tokens"),
    ("grpo", ["TRAIN_FILE=large.parquet", "MAX_PROMPT_LENGTH=99"], "length", "to 626, or use OVERLONG_ROWS=drop"),
    ("sft", ["VAL_FILE=train.parquet"], "overlap", "16 row(s) of the training set are also validation rows"),
    ("grpo", [REWARD], "reward", "row 0 of ./val.parquet: ZeroDivisionError"),
    ("grpo", [REWARD, "reward.custom_reward_function.name=score"], "reward", "does not load"),
    ("grpo", VERLS_MANAGER, "reward", "'<fcel>0<nl>' arrives as '0'"),
    ("sft", ["TRAIN_BATCH_SIZE=17"], "steps", "has 16 rows, too few for one batch of 17"),
    ("grpo", ["TOTAL_EPOCHS=2", "TOTAL_TRAINING_STEPS=5"], "steps", "2 epochs are 4 steps"),
    ("sft", ["TOTAL_TRAINING_STEPS=1000000000", "SAVE_FREQ=1"], "disk", "Set MAX_CKPT_TO_KEEP"),
    ("sft", ["CKPTS_DIR=crop.png/run"], "disk", "Cannot write to"),
    ("sft", ["RESUME_FROM_PATH=old/global_step_2"], "resume", "cannot resume"),
]  # fmt: skip
RESUME_MISTAKES = [
    ("sft", ["NPUS_PER_NODE=2"], "was saved by 1 device(s)"),
    ("sft", ["TRAIN_FILE=large.parquet"], "The training rows are not those"),
    ("sft", ["TRAIN_MAX_SAMPLES=12", "TOTAL_EPOCHS=3"], "The training rows are not those"),
    ("sft", ["TRAIN_BATCH_SIZE=4"], "TRAIN_BATCH_SIZE was 8 at step 2"),
    ("sft", ["LR=1e-3"], "LR was 2e-05 at step 2"),
    ("sft", ["DATA_NUM_WORKERS=2"], "DATA_NUM_WORKERS was 0 at step 2"),
    ("sft", ["TOTAL_EPOCHS=1"], "already holds step 2"),
    ("sft", ["RESUME_MODE=disable"], "would write over"),
    ("grpo", [], "was not written by grpo"),
]


def errors_of(report, name):
    return "\n".join(error.message for error in report.errors if error.check == name).replace(str(Path.cwd()), ".")


@pytest.mark.parametrize(
    ("method", "settings", "name", "message"), MISTAKES, ids=[" ".join(row[1]) for row in MISTAKES]
)
def test_a_mistake_is_named(job, method, settings, name, message):
    assert message in errors_of(check(method, settings), name)


@pytest.mark.parametrize(("method", "settings", "message"), RESUME_MISTAKES)
def test_a_resume_that_would_not_be_exact_is_refused(saved, method, settings, message):
    assert message in errors_of(check(method, settings, TOTAL_EPOCHS="2"), "resume")


def test_a_run_that_trained_a_random_output_layer_is_neither_resumed_nor_exported(saved):
    config = json.loads(Path("model/config.json").read_text())
    edit_json("ckpts/global_step_2/huggingface/config.json", tie_word_embeddings=config.pop("tie_word_embeddings"))
    config["text_config"]["tie_word_embeddings"] = True
    Path("model/config.json").write_text(json.dumps(config))

    assert "random output layer" in errors_of(check("sft", TOTAL_EPOCHS="2"), "resume")
    with pytest.raises(OcrError, match="random output layer"):
        export_model("ckpts", Path("export"))


def test_a_resume_reads_every_row_again_only_if_a_limit_has_changed(saved, monkeypatch):
    def rows_read(**variables):
        totals = []
        run = resolve_run("sft", environment=VARIABLES | variables, flags={"device": "cpu", "epochs": 2})
        check_run(run, on_progress=lambda done, _: totals.append(done))
        return totals[-1]

    monkeypatch.setattr("ocr_train.checks.data._ROWS_PER_FILE_ON_RESUME", 3)
    assert (rows_read(), rows_read(MAX_LENGTH="99")) == (3 + 8, 16 + 8)


def test_a_run_resumes_with_its_files_moved_and_is_done_at_its_last_step(saved):
    Path("train.parquet").rename("moved.parquet")
    report = check("sft", TOTAL_EPOCHS="2", TRAIN_FILE="moved.parquet")
    assert (report.errors, report.resume_step, report.finished) == ([], 2, False)

    Path("ckpts/global_step_2").rename("ckpts/global_step_4")
    Path("ckpts/latest_checkpointed_iteration.txt").write_text("4")
    report = check("sft", TOTAL_EPOCHS="2", TRAIN_FILE="moved.parquet")
    assert (report.errors, report.finished) == ([], True)


@pytest.mark.parametrize(
    ("method", "recipe", "device"),
    [
        (method, recipe, device)
        for method in ("sft", "grpo")
        for recipe in recipe_names(method)
        for device in ("npu", "cuda", "cpu")
        if (recipe, device) != ("megatron", "cpu")
    ],
)
def test_every_recipe_passes_with_verls_own_validation(job, write_rows, png, method, recipe, device):
    write_rows(Path("train.parquet"), [[{"bytes": png(shade % 99)}] for shade in range(128)])
    write_rows(Path("text.parquet"), [[]] * 128)
    # The tiny vision model is a Qwen2-VL, which Megatron lacks.
    text = ["MODEL_PATH=text", "TRAIN_FILE=text.parquet", "USE_VALIDATION=False"] if recipe == "megatron" else []
    report = check(method, [f"device={device}", *text], RECIPE=recipe)
    assert report.errors == []
    assert not [finding for finding in report.findings if finding.check == "keys" or "validation," in finding.message]


@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_a_text_model_and_a_bare_file_pass_and_what_is_unchecked_is_listed(job, method):
    report = check(method, MODEL_PATH="text", TRAIN_FILE="text.parquet", USE_VALIDATION="False")
    assert (report.errors, report.train_rows, report.steps) == ([], 16, 2)
    assert report.longest_row_tokens == {"sft": 30, "grpo": 24}[method]
    assert any(finding.level == "unchecked" and "not from a view" in finding.message for finding in report.findings)


def test_overlong_rows_are_dropped_on_request_and_listed(job):
    report = check("sft", TRAIN_FILE="large.parquet", MAX_LENGTH="99", OVERLONG_ROWS="drop")
    assert (report.errors, report.train_rows) == ([], 16)
    assert [(Path(row.file).name, row.row, row.tokens) for row in report.dropped] == [("large.parquet", 16, 632)]


def test_a_limit_on_the_rows_checked_is_kept_and_said(job):
    report = check("grpo", TRAIN_FILE="lost.parquet", VALIDATE_GRPO_MAX_ROWS_PER_FILE="15")
    assert report.errors == []
    assert any("after the first 15" in finding.message for finding in report.findings)


def test_wandb_online_without_a_key_is_named(job, monkeypatch):
    for name, value in {"NETRC": "absent", "WANDB_API_KEY": "", "WANDB_MODE": "online"}.items():
        monkeypatch.setenv(name, value)
    assert any("has no key" in finding.message for finding in check("sft", ["device=cuda"]).findings)


@pytest.mark.skipif(find_spec("flash_attn") is not None, reason="flash-attn is installed")
@pytest.mark.parametrize("removes_padding", [True, False])
def test_cuda_needs_flash_attn_only_to_remove_padding(job, removes_padding):
    findings = check("sft", ["device=cuda"], USE_REMOVE_PADDING=str(removes_padding)).findings
    assert any("flash-attn is not installed" in finding.message for finding in findings) == removes_padding


def test_the_room_for_checkpoints_counts_weights_and_optimiser(job, monkeypatch):
    weights = Path("model/model.safetensors").stat().st_size
    for free, fits in [(5.8 * weights, False), (6 * weights, True)]:
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: namedtuple("Usage", "free")(free))
        assert (check("sft", SAVE_FREQ="1", TOTAL_EPOCHS="9", MAX_CKPT_TO_KEEP="2").errors == []) == fits


def test_the_command_fails_on_an_error_unless_it_is_allowed(job):
    def run(*arguments):
        variables = VARIABLES | {"VAL_FILE": "train.parquet"}
        return CliRunner().invoke(app, ["check", "sft", "--device=cpu", *arguments], env=variables)

    refused, allowed = run(), run("--allow=overlap", "--json")
    assert (refused.exit_code, allowed.exit_code) == (1, 0)
    assert "Error [overlap] 16 row(s)" in refused.stdout
    assert len(json.loads(allowed.stdout)["findings"][0]["rows"]) == 16


def test_without_verl_the_files_are_still_checked(tmp_path, monkeypatch, write_rows):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ocr_train.checks.run.find_spec", lambda _: None)
    write_rows(Path("train.parquet"), [[{"image": "gone.png"}]] * 8)
    report = check("grpo", ["device=npu"], USE_VALIDATION="False", MODEL_PATH="lab/model", TRAIN_BATCH_SIZE="8")
    assert [error.check for error in report.errors] == ["images"]
    assert {"keys", "length", "reward"} <= {
        finding.check for finding in report.findings if finding.level == "unchecked"
    }


@pytest.mark.parametrize("column", ["messages", "images"])
@pytest.mark.parametrize("value", [None, "text", 3, [None], [{"other": 1}], [[]]])
def test_a_column_of_any_shape_is_a_finding_and_no_crash(job, column, value):
    rows = pq.read_table("train.parquet")
    pq.write_table(rows.drop([column]).append_column(column, pa.array([value] * 16)), "train.parquet")
    assert "16 row(s)" in errors_of(check("sft"), "rows")


def test_contents_in_parts_pass_and_are_listed_as_unchecked(job):
    for name in ("train", "val"):
        turns = [{"role": role, "content": [{"type": "text", "text": name}]} for role in ("user", "assistant")]
        pq.write_table(pa.table({"messages": [turns] * 8}), f"{name}.parquet")
    report = check("sft")
    assert report.errors == []
    assert any("16 row(s)" in finding.message for finding in report.findings if finding.level == "unchecked")


@pytest.mark.parametrize("name", ["freeze_vision_tower", "balance_dp_token", "balance_batch"])
def test_verl_still_ignores_these_keys(tiny_model, name):
    verl = Path(find_spec("verl").origin).parent
    readers = [
        verl / "trainer/sft_trainer.py",
        verl / "workers/engine_workers.py",
        *verl.glob("workers/engine/**/*.py"),
    ]
    assert any(key.endswith(name) for keys in IGNORED_KEYS.values() for key in keys)
    assert not [file for file in readers if re.search(rf"\b{name}\b", file.read_text())]
