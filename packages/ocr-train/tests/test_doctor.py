import json
from importlib.metadata import PackageNotFoundError

import pytest
from typer.testing import CliRunner

from ocr_train import diagnose
from ocr_train.cli import app

ASCEND = {"torch": "2.10.0+cpu", "torch-npu": "2.10.0.post4", "transformers": "5.10.4", "verl": "0.9.1"}
ASCEND |= {"vllm": "0.23.0+empty", "vllm-ascend": "0.23.0"}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A machine with no device, whose packages are those in the returned dict."""
    packages = {}

    def version(name):
        if name not in packages:
            raise PackageNotFoundError(name)
        return packages[name]

    monkeypatch.setattr("ocr_train.installation.version", version)
    monkeypatch.setattr("ocr_train.checks.doctor._DEVICE_FILES", tmp_path)
    monkeypatch.setattr("ocr_train.checks.doctor._ASCEND", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    return packages


def test_an_ascend_node_is_held_against_the_supported_set(installed, tmp_path, monkeypatch):
    files = {"davinci0": "", "davinci1": "", "davinci_manager": ""}
    files |= {"driver/version.info": "ascendhal_version=7\nVersion=26.0.RC1\n"}
    files |= {"cann/aarch64-linux/ascend_toolkit_install.info": "package_name=toolkit\nversion=8.5.0\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "npu-smi").touch(0o755)
    installed.update(ASCEND)
    assert diagnose().problems == ("CANN is missing. Source its set_env.sh, or install 9.1.0, or use VERL's image.",)

    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    diagnosis = diagnose()
    assert (diagnosis.hardware, diagnosis.problems) == ("2 x Ascend NPU", ())
    assert diagnosis.warnings == ("CANN is 8.5.0, and VERL is made for 9.1.0.",)


@pytest.mark.parametrize(("driver", "status"), [("570.86.15", "differs"), ("590.1", "ok")])
def test_a_cuda_node_names_its_gpus_and_driver(installed, tmp_path, driver, status):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + f"echo 'NVIDIA H100, {driver}'\n" * 2)
    tool.chmod(0o755)
    diagnosis = diagnose()
    assert (diagnosis.device, diagnosis.hardware) == ("cuda", "2 x NVIDIA H100")
    assert (diagnosis.components[0].found, diagnosis.components[0].status) == (driver, status)
    assert "flash-attn is missing. Install 2.8.3, or turn the setting `remove_padding` off." in diagnosis.warnings


@pytest.mark.parametrize(("exported", "problems"), [("GRPOTrainer", 1), ("AutoModelForCausalLMWithValueHead", 0)])
def test_a_trl_without_the_class_that_verl_imports_is_a_problem(installed, tmp_path, monkeypatch, exported, problems):
    installed.update({"torch": "2.11.0", "transformers": "5.9.0", "verl": "0.9.1"})
    (tmp_path / "trl").mkdir()
    (tmp_path / "trl/__init__.py").write_text(f"class {exported}: ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert ["pip uninstall trl" in problem for problem in diagnose().problems] == [True] * problems


@pytest.mark.parametrize(("verl", "status"), [("0.9.1", 0), ("0.8.0.dev0", 1)])
def test_the_command_fails_on_another_verl(installed, verl, status):
    installed.update({"torch": "2.11.0", "transformers": "5.9.0", "verl": verl})
    table, as_json = (CliRunner().invoke(app, ["doctor", *options]) for options in ([], ["--json"]))
    assert table.exit_code == as_json.exit_code == len(json.loads(as_json.stdout)["problems"]) == status
    assert ("pip install" in table.stdout) == bool(status)
