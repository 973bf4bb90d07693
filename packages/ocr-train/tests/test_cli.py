import json
import os
import re
import subprocess
import sys

import pytest

# Reports on stderr which heavy modules the command loaded.
PROGRAM = """
import atexit, sys
heavy = {"hydra", "pyarrow", "ray", "torch", "transformers", "verl", "wandb"}
atexit.register(lambda: print("imported:", *sorted(heavy & sys.modules.keys()), file=sys.stderr))
from ocr_train.cli import main
main()
"""


def ocr_train(*arguments, **variables):
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("command", [[], ["sft"], ["check", "grpo"], ["doctor"], ["evaluate"]])
def test_help_imports_nothing_heavy(command):
    result = ocr_train(*command, "--help")
    assert (result.returncode, result.stderr) == (0, "imported:\n")


@pytest.mark.parametrize("method", ["sft", "grpo", "dpo"])
def test_flags_and_variables_give_one_dry_run_that_needs_no_torch_and_no_files(tmp_path, method):
    variables = {name: str(tmp_path / name) for name in ("MODEL_PATH", "TRAIN_FILE", "VAL_FILE", "CKPTS_DIR")}
    variables |= {"NNODES": "1", "NPUS_PER_NODE": "4", "RAY_ADDRESS": "auto"}
    flags = [f"--{name.lower().replace('_', '-')}={value}" for name, value in variables.items()]

    by_variables = ocr_train(method, "--device", "cuda", "--dry-run", "a.b=c", COLUMNS="300", **variables)
    by_flags = ocr_train(method, "--device", "cuda", "--dry-run", *flags, "a.b=c")

    assert by_flags.stdout == by_variables.stdout
    assert "trainer.n_gpus_per_node=4" in by_flags.stdout
    assert by_flags.stdout.endswith("a.b=c\n")
    assert re.search(r"devices_per_node +\d+ +\$NPUS_PER_NODE", by_variables.stderr)
    assert "torch" not in by_flags.stderr.rpartition("imported:")[2]
    assert list(tmp_path.iterdir()) == []
    assert json.loads(ocr_train(method, "--dry-run", "--json", *flags).stdout)["settings"]["device"] == "npu"


def test_names_need_not_be_ascii_where_the_locale_is(tmp_path):
    (config := tmp_path / "run.yaml").write_text("model_path: /模型\ntrain_files: /é\n", encoding="utf-8")
    result = ocr_train("sft", "--config", config, "--dry-run", CKPTS_DIR="/页", LC_ALL="C", PYTHONUTF8="0")
    assert all(f'"{path}"' in result.stdout for path in ("/模型", "/é", "/页")), result.stderr


def test_an_error_is_plain_text_without_a_traceback(tmp_path):
    result = ocr_train("export", tmp_path / "[bold]run", tmp_path / "model")
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: {tmp_path}/[bold]run is not a folder.")
    assert "Traceback" not in result.stderr


def test_resume_takes_its_method_from_the_environment_and_never_starts_afresh(tmp_path):
    variables = {name: str(tmp_path) for name in ("MODEL_PATH", "TRAIN_FILE", "VAL_FILE", "CKPTS_DIR")}
    assert "verl.trainer.sft_trainer" in ocr_train("resume", "--dry-run", TRAINING_MODE="sft", **variables).stdout
    refused = ocr_train("resume", "--device", "cuda", "a.b=c", **variables)
    assert (refused.returncode, refused.stderr.startswith(f"Error: {tmp_path} has no step")) == (1, True)
