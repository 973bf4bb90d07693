"""SFT launches on real VERL. They also fail when VERL changes a private method that our trainer overrides."""

import json
from pathlib import Path

import pytest

from ocr_schema import OcrError
from ocr_train import export_model, resolve_run, train

pytestmark = pytest.mark.integration

# A user's own trainer, which is killed once in the step after an epoch's end, and once in the middle of an epoch.
PREEMPTED_TRAINER = """
import os, pathlib, signal
from verl.trainer import sft_trainer

class Trainer(sft_trainer.SFTTrainer):
    def _get_batch_seqlens(self, data):
        self.step = getattr(self, "step", self.resume_global_step) + 1
        if (self.resume_global_step, self.step) in [(0, 6), (4, 8)]:
            os.kill(os.getpid(), signal.SIGKILL)
        return super()._get_batch_seqlens(data)

sft_trainer.SFTTrainer = Trainer
sft_trainer.main()
"""


def logged(launch_folder, key="train/loss"):
    lines = map(json.loads, Path(launch_folder, "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["data"][key] for line in lines if key in line["data"]}


def smoke_run(variables):
    return resolve_run("sft", environment=variables, flags={"device": "cpu"})


def test_a_killed_run_on_two_ranks_resumes_to_the_same_losses(
    tmp_path, monkeypatch, tiny_model, write_rows, png, slack
):
    import torch
    from safetensors.torch import load_file

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    images = [[{"bytes": png(7 * shade)}] for shade in range(32)]
    write_rows(Path("rows.parquet"), [*images[:9], [{"bytes": png(0, (840, 560))}], *images[9:]])
    Path("preempted.py").write_text(PREEMPTED_TRAINER)
    variables = {"MODEL_PATH": str(tiny_model), "TRAIN_FILE": "rows.parquet", "NPUS_PER_NODE": "2", "SEED": "5"}
    variables |= {"TOTAL_TRAINING_STEPS": "9", "SAVE_FREQ": "2", "LR": "1e-2", "FREEZE_VISION_TOWER": "True"}
    variables |= {"MAX_LENGTH": "99", "OVERLONG_ROWS": "drop", "DATA_NUM_WORKERS": "1"}
    # A trainer of one's own turns these three off, and both runs must round alike.
    variables |= {"FILL_PASSES": "True", "TRAINED_LOGITS_ONLY": "True", "FUSED_OPTIMIZER": "False"}
    whole = train(smoke_run(variables | {"CKPTS_DIR": "whole"}))

    slack.clear()
    run = smoke_run(
        variables | {"CKPTS_DIR": "it's $a [run]", "ENTRY_POINT": "preempted.py", "TRAINER_LOGGER": "wandb"}
    )
    for launch in ("001", "002"):
        with pytest.raises(OcrError, match=f"launches/{launch}/output.log"):
            train(run)
    resumed, repeated = train(run), train(run)

    launches = sorted(Path(run.ckpts_dir, "launches").iterdir())
    losses = logged(whole.launch_folder)
    assert [list(logged(folder)) for folder in launches] == [[1, 2, 3, 4, 5], [5, 6, 7], [7, 8, 9]]
    assert all(logged(folder).items() <= losses.items() for folder in launches)
    assert (whole.last_step, resumed.last_step, repeated.last_step, repeated.already_finished) == (9, 9, 9, True)
    # Every launch logs to one W&B run, and checkpoints go to one beside it.
    name = f"run-{resumed.record.wandb_run_id}"
    wandb_runs = [{file.stem for file in folder.glob("wandb/offline-*/*.wandb")} for folder in launches]
    assert [runs - {f"{name}-checkpoints"} for runs in wandb_runs] == [{name}] * 3
    assert f"{name}-checkpoints" in wandb_runs[-1]
    assert resumed.record.wandb_run_id != whole.record.wandb_run_id
    events = ["started", "failed", "resumed from step 4", "failed", "resumed from step 6", "finished"]
    assert all(text.startswith(f"SFT run it's $a [run] {event}") for text, event in zip(slack, events, strict=True))
    assert json.loads((resumed.launch_folder / "dropped_rows.jsonl").read_text())["row"] == 9

    export_model(Path(run.ckpts_dir), Path("exported"))
    before, after = load_file(tiny_model / "model.safetensors"), load_file("exported/model.safetensors")
    after = {name.replace("model.visual", "visual").replace(".language_model", ""): after[name] for name in after}
    unchanged = {name for name in before if torch.equal(before[name].bfloat16(), after[name])}
    assert unchanged == {name for name in before if "visual" in name} != set()


def test_rows_of_a_recurrent_model_do_not_reach_each_other(tmp_path, monkeypatch, text_model, write_rows):
    import transformers

    monkeypatch.chdir(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_model)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    shape |= {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "initializer_range": 0.5}
    transformers.Lfm2ForCausalLM(transformers.Lfm2Config(vocab_size=len(tokenizer), **shape)).save_pretrained("model")
    tokenizer.save_pretrained("model")
    write_rows(Path("train.parquet"), [[]] * 8)
    variables = {"MODEL_PATH": "model", "TRAIN_FILE": "train.parquet", "TOTAL_TRAINING_STEPS": "1"}

    joined, padded = (
        train(smoke_run(variables | {"USE_REMOVE_PADDING": choice, "CKPTS_DIR": choice}))
        for choice in ("True", "False")
    )

    assert logged(joined.launch_folder) == pytest.approx(logged(padded.launch_folder), rel=1e-5)
    assert "image-features" not in str(joined.record.environment)  # since no row comes twice


def test_a_text_model_trains_from_its_config_and_validates_alone(tmp_path, monkeypatch, text_model, write_rows):
    monkeypatch.chdir(tmp_path)
    write_rows(Path("train.parquet"), [[]] * 32)
    write_rows(Path("val.parquet"), [[]] * 8, label="<ecel>{}")
    Path("config").mkdir()
    for file in text_model.iterdir():
        if file.suffix != ".safetensors":
            Path("config", file.name).write_bytes(file.read_bytes())
    variables = {"MODEL_PATH": "config", "TRAIN_FILE": "train.parquet", "VAL_FILE": "val.parquet", "CKPTS_DIR": "run"}
    variables |= {"RANDOM_WEIGHTS": "True", "LORA_RANK": "4", "LR": "1e-2", "TRAIN_MAX_SAMPLES": "24"}

    trained = train(smoke_run(variables | {"VAL_BEFORE_TRAIN": "True", "PROFILE_STEPS": "2"}))
    validated = train(smoke_run(variables | {"VALIDATE_ONLY": "True"}))

    losses = logged(trained.launch_folder, "val/loss")
    assert list(losses) == [0, 3]
    assert losses[3] < losses[0]
    assert logged(validated.launch_folder, "val/loss") == {3: losses[3]}
    assert logged(validated.launch_folder) == {}
    assert list((trained.launch_folder / "profile").rglob("*.json*"))
    assert Path("run/global_step_3/lora_train_meta.json").is_file()
