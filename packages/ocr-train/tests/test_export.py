"""Folding LoRA in, the trial of an export, and runs that start from a recorded step or ask for an export."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import peft
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

import ocr_ckpt
from ocr_schema import OcrError
from ocr_train import check_run, export_model, plan_launch, resolve_run, train
from ocr_train.verl_ext.merger import fold_lora, try_model


def adapted(model_folder, targets):
    model = AutoModelForImageTextToText.from_pretrained(model_folder)
    return peft.get_peft_model(
        model, peft.LoraConfig(r=4, lora_alpha=12, target_modules=targets, init_lora_weights=False)
    )


@pytest.mark.parametrize("targets", ["all-linear", ["embed_tokens", "lm_head", "patch_embed.proj"]])
def test_folding_gives_the_weights_that_peft_would(tiny_model, targets):
    model = adapted(tiny_model, targets)
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}

    fold_lora(weights, 12 / 4, is_tied=False)

    torch.testing.assert_close(weights, dict(model.merge_and_unload().state_dict()))


def test_an_adapter_on_shared_weights_is_not_folded_into_both(tiny_model):
    with pytest.raises(ValueError, match="lm_head has an adapter and shares its weights"):
        fold_lora(adapted(tiny_model, ["lm_head"]).state_dict(), 1, is_tied=True)


@pytest.mark.parametrize(
    ("damage", "words"),
    [("lost", "do not fit the model"), ("nan", "lm_head.weight holds"), ("processor", "processor")],
)
def test_the_trial_refuses_a_model_that_would_not_serve(tmp_path, tiny_model, damage, words):
    try_model(str(folder := shutil.copytree(tiny_model, tmp_path / "model")))
    weights = {name: weight.clone() for name, weight in load_file(tiny_model / "model.safetensors").items()}
    if damage == "lost":
        del weights["lm_head.weight"]
    elif damage == "nan":
        weights["lm_head.weight"][3, 3] = torch.nan
    else:
        for file in folder.glob("*processor_config.json"):
            file.unlink()
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    with pytest.raises((ValueError, OSError), match=words):
        try_model(str(folder))


def test_the_trial_shows_a_tiled_model_one_small_tile(tiled_model, monkeypatch):
    shapes = []

    def load(*arguments, **options):
        model, loading = AutoModelForImageTextToText.from_pretrained(*arguments, **options)
        model.register_forward_pre_hook(
            lambda _, __, inputs: shapes.append(inputs["pixel_values"].shape), with_kwargs=True
        )
        return model, loading

    monkeypatch.setattr("ocr_train.verl_ext.merger.auto_class", lambda _: SimpleNamespace(from_pretrained=load))
    try_model(str(tiled_model))
    assert shapes == [(1, 1, 3, 128, 128)]


def test_whoever_may_read_a_models_config_may_read_its_weights(tiny_model):
    assert (tiny_model / "model.safetensors").stat().st_mode == (tiny_model / "config.json").stat().st_mode


def test_an_export_never_replaces_the_folder_that_holds_its_run(tmp_path):
    (step := tmp_path / "run/global_step_1").joinpath("huggingface").mkdir(parents=True)
    for name in ("model_world_size_1_rank_0.pt", "fsdp_config.json", "huggingface/config.json", "../../config.json"):
        (step / name).write_text("{}")
    with pytest.raises(OcrError, match="holds the checkpoint"):
        export_model(step, tmp_path, overwrite=True)


@pytest.fixture
def sft(tmp_path, monkeypatch, tiny_model, write_rows, png):
    monkeypatch.chdir(tmp_path)
    write_rows(Path("train.parquet"), [[{"bytes": png(shade)}] for shade in range(16)])
    write_rows(Path("val.parquet"), [[{"bytes": png(shade)}] for shade in range(100, 108)])
    usual = {"MODEL_PATH": str(tiny_model), "TRAIN_FILE": "train.parquet", "VAL_FILE": "val.parquet"}
    usual |= {"CKPTS_DIR": "runs/first", "LR": "1e-2", "WARMUP_RATIO": "0"}
    return lambda **variables: resolve_run("sft", environment=usual | variables, flags={"device": "cpu"})


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"MODEL_PATH": "nothing:best"}, "There is no run named nothing"),
        ({"EXPORT_DIR": "runs"}, "would hold the checkpoints too"),
        ({"EXPORT_DIR": "train.parquet"}, "is not a model folder"),
        ({"EXPORT_DIR": "theirs"}, "holds a model that is not this run's"),
        ({"EVAL_VIEW": "nowhere"}, "EVAL_VIEW: There is no view at nowhere"),
        ({"PUSH_TO": "ftp://host/model"}, "PUSH_TO: Cannot push to"),
    ],
)
def test_what_would_fail_after_training_is_refused_before_it(sft, tiny_model, variables, words):
    shutil.copytree(tiny_model, "theirs")
    assert [words in finding.message for finding in check_run(sft(**variables)).errors] == [True]


def validation_losses(result):
    lines = map(json.loads, (result.launch_folder / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["data"]["val/loss"] for line in lines if "val/loss" in line["data"]}


@pytest.mark.integration
def test_a_run_starts_from_the_best_lora_step_of_another_and_its_export_knows_both(sft, monkeypatch):
    first = train(sft(LORA_RANK="4", SAVE_FREQ="1", TEST_FREQ="1"))
    losses = validation_losses(first)
    assert {step.record.global_step: step.record.metrics["val/loss"] for step in ocr_ckpt.list_checkpoints()} == losses

    run = sft(MODEL_PATH="first:best", CKPTS_DIR="runs/second", VAL_BEFORE_TRAIN="True", EXPORT_DIR="models/second")
    best = Path(f"runs/first/exports/global_step_{min(losses, key=losses.get)}").absolute()
    assert (check_run(run).errors, best.exists()) == ([], False)
    assert f"model.path={best}" in plan_launch(run).overrides

    # Its folder cannot be made, which shows only when the export is written.
    Path("models").touch()
    with pytest.raises(OcrError, match=r"checkpoint is safe.*try again the export"):
        train(run)
    Path("models").unlink()
    with monkeypatch.context() as killed:
        killed.setattr("ocr_train.export.checkpoint.record_export", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            train(run)
    second = train(run)

    assert (second.already_finished, second.ending.model_folder) == (True, Path("models/second").absolute())
    assert validation_losses(second)[0] == pytest.approx(min(losses.values()), abs=0.01)
    assert max(losses.values()) - min(losses.values()) > 0.05
    ancestors = ocr_ckpt.resolve("models/second").record.ancestors
    assert [(one.name, one.kind) for one in ancestors] == [
        ("second", "step"),
        ("first-export", "export"),
        ("first", "step"),
    ]
    written = Path("models/second/model.safetensors").stat().st_mtime_ns
    pushed = []
    monkeypatch.setattr("ocr_train.checks.post_training.check_destination", lambda _: None)
    monkeypatch.setattr(ocr_ckpt, "push", lambda *what: pushed.append(what) or ocr_ckpt.Pushed("url", 1, 1))
    assert train(run.model_copy(update={"push_to": "s3://bucket/model"})).ending.pushed_to == "url"
    assert pushed == [(second.ending.model_folder, "s3://bucket/model")]
    assert Path("models/second/model.safetensors").stat().st_mtime_ns == written

    # With its first choice gone, the reference would now mean another step.
    shutil.rmtree("runs/first/records")
    assert f"model.path={best}" in plan_launch(run).overrides
